"""Each published update, step for step against NumPy written from its equations."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import brentq, minimize
from scipy.special import logsumexp, softmax

import tightrope as tr
from tightrope.baselines import LOE2D, BeyondPrimalDual, DualDescent, LagrangeCBwLC

T, K, CHANCES = 120, 4, np.array([0.5, 0.3, 0.2])
random = np.random.default_rng(0)
TRUTH = np.array([[0.2, 0.5, 0.7, 0.9], [-0.5, 0.0, 0.4, 0.8], [0.3, 0.6, 0.1, -0.4]])
MEANS = TRUTH[:, None] + random.uniform(-0.1, 0.1, (T, 3, 3, K))  # by round, outcome, context and action
WIDTHS = random.uniform(0, 0.05, MEANS.shape)
OBSERVED = TRUTH + random.uniform(-0.1, 0.1, (T, 3, K))
CONTEXTS = random.choice(3, T, p=CHANCES)
SIGNS, LIMITS = np.array([1.0, -1.0]), np.array([0.1, 0.3])  # an upper limit on the mean of u, a lower one on v


class Scripted(tr.Model):
    t = -1

    def predict(self, x, actions):
        at = self.t, self.outcomes[0], int(x[0]), actions
        return MEANS[at], WIDTHS[at]

    def learn(self, x, action, value):
        self.t += 1


def rounds(policy, rows=2):
    """Yields each round's context, probabilities and action, and the reward and rows' costs that were observed."""
    limits = [tr.Average("u", at_most=0.1), tr.Average("v", at_least=0.3)][:rows]
    names = ["reward", "u", "v"][: rows + 1]
    bandit = tr.Bandit(range(K), constraints=limits, horizon=T, model=Scripted(), policy=policy, seed=1)
    bandit.warm_start([{"action": 0, "x": 0} | dict.fromkeys(names, -1.0)])  # so that no bound is held above zero
    for t, x in enumerate(CONTEXTS):
        decision = bandit.decide({"x": x}, explain=True)
        seen = OBSERVED[t, :, decision.action]
        bandit.learn(decision, dict(zip(names, seen, strict=False)))
        probabilities = [decision.explanation[a]["probability"] for a in range(K)]
        yield x, pytest.approx(probabilities, abs=1e-6), decision.action, seen[0], (SIGNS * (seen[1:] - LIMITS))[:rows]


def bounds(t, width):
    """Upper bounds of the reward (context, action) and lower bounds of the rows (row, context, action)."""
    costs = SIGNS[:, None, None] * (MEANS[t, 1:] - LIMITS[:, None, None]) - width * WIDTHS[t, 1:]
    return MEANS[t, 0] + width * WIDTHS[t, 0], costs


def inverse_gaps(scores, sharpness):
    gaps = sharpness * (scores.max() - scores)
    return 1 / (brentq(lambda nu: (1 / (nu + gaps)).sum() - 1, 1, K, xtol=1e-14) + gaps)


def test_optimistic3_with_known_contexts():
    pi, Q, last = np.full((3, K), 1 / K), np.zeros(2), 0
    policy = tr.Optimistic3(3, [{"x": x} for x in range(3)], CHANCES, width=1.5)
    for t, (x, got, *_) in enumerate(rounds(policy)):
        f, g = bounds(t, 1.5)
        pi = pi * np.exp((f - np.einsum("r,rxa->xa", Q, g)) / 3)
        pi /= pi.sum(1, keepdims=True)
        assert got == pi[x]
        cost = np.einsum("x,xa,rxa->r", CHANCES, pi, g)
        Q, last = np.maximum(Q - last + 2 * cost, 0), cost
    assert Q.max() > 0.1


def test_optimistic3_with_a_window():
    Q, S, last = np.zeros(2), 0, 0
    for t, (x, got, *_) in enumerate(rounds(tr.Optimistic3(window=5, capped=False))):
        (f, g), S = bounds(t, 2), S + Q
        pi = softmax(((t + 1) * f - np.einsum("r,rxa->xa", S, g)) / 2, axis=1)
        assert got == pi[x]
        cost = np.einsum("xa,rxa->xr", pi, g)[CONTEXTS[max(t - 4, 0) : t + 1]].mean(0)
        Q, last = np.maximum(Q - last + 2 * cost, 0), cost
    assert S.max() > 10


@pytest.mark.parametrize(
    ("settings", "alpha", "gamma", "nu", "shift"),
    [
        ({}, np.sqrt(T * K / np.log(K)), 9, 1, 1),
        ({"alpha": 40, "gamma": 0.001, "nu": 0.05, "estimator": "reward"}, 40, 0.001, 0.05, 0),
    ],
)
def test_best_of_both(settings, alpha, gamma, nu, shift):
    logs, r_hat, n, mean, (Q, last, S) = np.zeros(K), np.zeros(K), np.zeros(K), np.zeros((2, K)), np.zeros((3, 2))
    for _, got, a, r, c in rounds(tr.BestOfBoth(**settings, capped=False)):
        lower = mean - np.sqrt(gamma * np.log(T) / np.maximum(n, 1))
        logs += (r_hat - Q @ lower) / alpha
        pi = softmax(logs)
        assert got == pi
        Q, last = np.maximum(Q - last + 2 * lower @ pi, 0), lower @ pi
        r_hat, n[a], S = np.eye(K)[a] * (r - shift) / pi[a], n[a] + 1, S + c
        Gamma = np.clip(S - nu * np.sqrt(K * T), 0, nu * np.sqrt(K * T))
        mean[:, a] -= np.minimum((1 + Gamma) / n[a], 1) * (mean[:, a] - c)


def test_loe2d():
    U, Q = 2 * np.log(T), np.zeros(2)
    V, gamma = np.sqrt(T * U * np.log(T)), K * np.sqrt(T / U)
    for t, (x, got, _, _, c) in enumerate(rounds(LOE2D())):
        f, g = bounds(t, 0)
        assert got == inverse_gaps(f[x] - Q / V @ g[:, x], 2 * gamma * V / (V + Q.sum()))
        Q = np.maximum(Q + c, 0)


@pytest.mark.parametrize(("settings", "eta"), [({"capped": False}, 1), ({"eta": 4, "capped": False}, 4)])
def test_lagrange(settings, eta):
    weights, gamma = np.full(3, 1 / 3), 0.5 * np.sqrt(K * T / (4 * 2 * np.log(T)))
    for t, (x, got, _, _, c) in enumerate(rounds(LagrangeCBwLC(**settings))):
        f, g = bounds(t, 0)
        assert got == inverse_gaps(f[x] - eta * weights[:2] @ g[:, x], gamma)
        weights = weights * np.exp(np.sqrt(8 * np.log(3) / T) / (2 * eta) * eta * np.r_[c, 0])
        weights /= weights.sum()


@pytest.mark.parametrize("rows", [1, 2])
def test_beyond_primal_dual(rows):
    beta, surprise = np.sqrt(np.log(K / 0.05) / (K * T)), np.log(rows * K * T**2 / 0.05)
    logs, n, h, S, projected = np.zeros(K), np.zeros(K), np.zeros((rows, K)), np.zeros(rows), 0
    for t, (_, got, a, r, c) in enumerate(rounds(BeyondPrimalDual(bonus=0.4, patience=0.01), rows), 1):
        lower = h - 0.4 / np.sqrt(np.maximum(n, 1))

        def dual(mu, logs=logs, lower=lower):
            return logsumexp(logs - mu @ lower), -lower @ softmax(logs - mu @ lower)

        mu = minimize(dual, np.zeros(rows), jac=True, bounds=[(0, None)] * rows, options={"ftol": 0, "gtol": 1e-12}).x
        logs, projected = logs - mu @ lower, projected + (mu > 0)
        p = softmax(logs)
        assert got == p
        logs[a] -= beta * (1 - r) / (p[a] + beta / 2)
        n[a], C = n[a] + 1, 0.01 * np.sqrt(K * t * surprise)
        h[:, a] += np.minimum((1 + np.clip(S - C, 0, C)) / n[a], 1) * (c - h[:, a])
        S += c
    assert (projected > 5).all()


def test_dual_descent():
    Q, last, history = np.zeros(2), 0, [np.full(3, -1.0)]
    for t, (x, got, a, _, c) in enumerate(rounds(DualDescent(width=1.5, step=2))):
        f, g = bounds(t, 1.5)
        # A row's unit is the root mean square of its cost, and the reward's is its standard deviation.
        units = np.sqrt(((np.array(history)[:, 1:] - LIMITS) ** 2).mean(0))
        Q = np.maximum(Q + 2 / np.sqrt(T) * last / units, 0)
        prices = Q * (np.array(history)[:, 0].std() or 1) / units
        assert got == np.eye(K)[np.argmax(f[x] - prices @ g[:, x])]
        last = c
        history.append(OBSERVED[t, :, a])
    assert Q.max() > 0.1


def test_a_context_that_was_not_given_is_refused_and_changes_nothing():
    bandit = tr.Bandit(["a", "b"], policy=tr.Optimistic3(contexts=[{"x": "p"}, {"x": "q"}]), seed=0)
    twin = bandit.copy()
    with pytest.raises(ValueError, match="not one of those given"):
        bandit.decide({"x": "r"})
    for each in (bandit, twin):
        each.learn(each.decide({"x": "p"}), reward=1.0)
    assert bandit.decide({"x": "q"}, explain=True).explanation == twin.decide({"x": "q"}, explain=True).explanation


@pytest.mark.parametrize(
    ("contexts", "one"),
    [
        ([None], None),
        (np.eye(2), np.array([0.0, 1.0])),
        ({"x": ["p", "q"], "y": [1, None]}, {"x": "q"}),
        (pl.DataFrame({"x": ["p", "q"], "y": [1, None]}), {"x": "p", "y": 1}),
        (pd.DataFrame({"x": ["p", "q"], "y": [1, None]}), {"x": "q", "y": None}),
    ],
)
def test_contexts_of_any_form_are_matched_and_saved(contexts, one, tmp_path):
    tr.Bandit(["a", "b"], policy=tr.Optimistic3(contexts=contexts)).save(tmp_path / "saved")
    assert tr.load(tmp_path / "saved").fresh().decide(one).probability == 0.5


def test_a_model_that_fails_on_another_context_is_heard():
    class Picky(Scripted):
        def predict(self, x, actions):
            return 1 / int(x[0]), 0.0

    with pytest.raises(ZeroDivisionError):
        tr.Bandit(range(K), model=Picky(), policy=tr.Optimistic3(contexts=[[0], [1]])).decide([1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tr.Optimistic3(alpha=0), "alpha must be above 0"),
        (lambda: tr.Optimistic3(probabilities=[1]), "contexts, which are not given"),
        (lambda: tr.Optimistic3(2, [[0], [1]], [0.5, 0.6]), "sum to 1"),
        (lambda: tr.Optimistic3(2, [[0], [1]], [1.5, -0.5]), "at least 0"),
        (lambda: tr.Bandit([0, 1], policy=tr.Optimistic3(2, [[0], [1]], [1])), "1 probabilities for 2 contexts"),
        (lambda: tr.Bandit([0, 1], policy=tr.Optimistic3(2, [])), "contexts is empty"),
        (lambda: tr.Bandit(None, policy=tr.Optimistic3(2, [None])), "named actions"),
        (lambda: tr.BestOfBoth(estimator="los"), "did you mean 'loss'"),
        (lambda: LOE2D(gamma=float("nan")), "gamma must be finite"),
        (lambda: DualDescent(width=-1), "width must be at least 0"),
    ],
)
def test_bad_settings_are_refused_by_name(make, message):
    with pytest.raises(ValueError, match=message):
        make()

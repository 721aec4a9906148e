"""Each published method, step for step against NumPy written from its equations."""

import numpy as np
import pytest
from numpy.linalg import norm
from scipy.optimize import LinearConstraint

import tightrope as tr
from tests.convex.problems import cube, disc, play

T = 300
RANDOM = np.random.default_rng(0)
ROWS, LOSSES = RANDOM.uniform(0.1, 0.5, (3, 2)), RANDOM.normal(-0.5, 1, (T, 2))
CONSTRAINT = LinearConstraint(ROWS, [-np.inf, -0.01, -np.inf], [0.1, 0.02, 0.05])
A, B = np.vstack([ROWS, -ROWS[1]]), np.array([0.1, 0.02, 0.05, 0.01])  # the same, as Ax <= b
LARGEST = np.abs(B) + np.abs(A).sum(axis=1)  # of each |g| over the square


def decisions(method, gradients=LOSSES, constraints=(CONSTRAINT,)):
    return play(tr.Optimizer(cube(2), constraints, start=[0, 0], method=method), gradients)


def same(method, oracle, **keywords):
    assert decisions(method, **keywords) == pytest.approx(np.array(list(oracle)), abs=1e-9)


def optimistic(gradients, g, jacobian, F, G, R):
    x, Q, V, phi, stiffness, before = np.zeros(2), 0, 0, 2 * F + R, 0, 0
    for t, gradient in enumerate(gradients):
        yield x
        V += norm(gradient(x) - gradients[t - 1](x)) ** 2 if t else 0
        Q = np.maximum(Q + g(x), 0)
        now = gradient(x) + phi * jacobian(x).T @ Q
        phi = max(np.sqrt(V) + norm(Q) + 2 * F + R, phi)
        stiffness = max(4 * G * phi * norm(Q) + 4 * G**2 * phi + 4 * F, stiffness)
        x, before = np.clip(x - (2 * now - before) / (2 * stiffness), -1, 1), now


def test_optimistic_coco_with_linear_losses():
    gradients = [lambda x, c=c: c for c in LOSSES]
    oracle = optimistic(gradients, lambda x: A @ x - B, lambda x: A, 3, norm(A, 2), norm(LARGEST))
    same(tr.OptimisticCOCO(F=3), oracle)


def test_optimistic_coco_with_curved_losses_and_constraints():
    gradients = [lambda x, c=c: c + 0.3 * x for c in LOSSES]
    oracle = optimistic(gradients, lambda x: np.array([x @ x - 0.01]), lambda x: 2 * x[None], 1, 0.5, 2)
    same(tr.OptimisticCOCO(F=1, G=0.5, R=2), oracle, gradients=gradients, constraints=[disc(0.1)])


def test_mahdavi():
    def oracle(G=3):
        x, prices = np.zeros(2), np.zeros(4)
        eta, delta = np.sqrt(2) / np.sqrt(T * (5 * G**2 + 8 * LARGEST.max() ** 2)), 10 * G**2
        for c in LOSSES:
            yield x
            x, prices = (
                np.clip(x - eta * (c + A.T @ prices), -1, 1),
                np.maximum(prices + eta * (A @ x - B - delta * eta * prices), 0),
            )

    same(tr.baselines.Mahdavi(T, F=3), oracle())


def test_yu_neely_wei():
    def oracle():
        x, Q = np.zeros(2), np.zeros(4)
        for c in LOSSES:
            yield x
            new = np.clip(x - (np.sqrt(T) * c + A.T @ Q) / (2 * T), -1, 1)
            x, Q = new, np.maximum(Q + A @ x - B + A @ (new - x), 0)

    same(tr.baselines.YuNeelyWei(T), oracle())


def test_yu_neely():
    def oracle():
        x, Q, gamma, alpha = np.zeros(2), 0, T**0.25, (norm(A, 2) ** 2 + 1) * np.sqrt(T) / 2
        for c in LOSSES:
            yield x
            g = gamma * (A @ x - B)
            Q = np.maximum(-g, Q + g)
            x = np.clip(x - (c + A.T @ (gamma * (Q + g))) / (2 * alpha), -1, 1)

    same(tr.baselines.YuNeely(T), oracle())


@pytest.mark.parametrize(("Lf", "Lg"), [(0, 0), (2, 0.5)])
def test_qiu(Lf, Lg):
    def oracle(W=400):
        gamma, C, H = W**0.25, LARGEST.sum(), norm(A, axis=1).sum()

        def needed(Q):
            xi = gamma * Lg * np.sum(Q) + gamma**2 * (Lg * C + H**2)
            return 2 * (gamma**2 * Lg * C + Lf**2 / np.sqrt(W) + np.sqrt(W) + xi)

        x, z, Q, h, alpha = np.zeros(2), np.zeros(2), 0, 0, needed(0)
        for c in LOSSES:
            yield x
            z, g = np.clip(z - (c + h) / alpha, -1, 1), gamma * (A @ x - B)
            Q = np.maximum(-g, Q + g)
            h, alpha = gamma * A.T @ (Q + g), max(alpha, needed(Q))
            x = np.clip(z - (c + h) / alpha, -1, 1)

    same(tr.baselines.Qiu(400, Lf, Lg), oracle())


def test_a_constant_that_cannot_be_worked_out_is_asked_for():
    with pytest.raises(ValueError, match="OptimisticCOCO needs G"):
        tr.Optimizer(cube(2), [disc(1)], method=tr.OptimisticCOCO())
    optimizer = tr.Optimizer(cube(2), method=tr.baselines.YuNeely(T))
    with pytest.raises(ValueError, match="YuNeely needs beta"):
        optimizer.learn([1, 1], constraints=[CONSTRAINT])
    assert optimizer.status().constraints == []
    assert np.array_equal(play(optimizer, LOSSES), decisions(tr.baselines.YuNeely(T), constraints=()))

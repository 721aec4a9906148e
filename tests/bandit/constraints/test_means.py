"""Averages, shares and parities, against the optimum of a linear programme."""

import numpy as np
import pytest
from scipy.optimize import linprog

import tightrope as tr
from tests.bandit.worlds import limit, taken, tiled

# Mean outcomes, by context and action.
_rng = np.random.default_rng(0)
REWARD = np.array([0.2, 0.45, 0.6, 0.8]) + _rng.uniform(-0.15, 0.15, (4, 4))
SECONDS = np.array([1, 2, 3, 5]) * _rng.uniform(0.8, 1.2, (4, 4))
CLICK = np.array([0.1, 0.3, 0.3, 0.4]) * _rng.uniform(0.7, 1.3, (4, 4))
HARM = SECONDS * [0, 0, 1, 1]
IS = np.eye(4)[:, None].repeat(4, 1)


def optimum(reward, rows, weights=None):
    """The best mean reward of a policy under which each row's mean is at most zero."""
    weights = np.full((len(reward), 1), 1 / len(reward)) if weights is None else weights[:, None]
    sums = np.kron(np.eye(len(reward)), np.ones(reward.shape[1]))
    rows = [(weights * row).ravel() for row in rows]
    return -linprog(-(weights * reward).ravel(), rows, np.zeros(len(rows)), sums, np.ones(len(reward))).fun


def run(constraints, rounds=20_000, delay=0, seed=0, **settings):
    rng = np.random.default_rng(1)
    context = rng.integers(4, size=rounds)
    seconds = SECONDS[context] * rng.uniform(0.5, 1.5, (rounds, 4))
    outcomes = {"seconds": seconds, "saved": -seconds, "click": rng.random((rounds, 4)) < CLICK[context]}
    outcomes |= {"reward": REWARD[context] + 0.2 * rng.normal(size=(rounds, 4)), "harm": HARM[context]}
    bandit = tr.Bandit(range(4), constraints=constraints, categorical=["kind"], seed=seed, **settings)
    trace = bandit.replay({"kind": context}, {name: outcomes[name] for name in bandit.outcomes}, delay=delay)
    return bandit, lambda means: means[context, trace.actions].mean()


CASES = {
    "upper": ([tr.Average("seconds", at_most=2.5)], [SECONDS - 2.5]),
    "lower, of a negative outcome": ([tr.Average("saved", at_least=-2.5)], [SECONDS - 2.5]),
    "two-sided": ([tr.Average("seconds", at_least=2, at_most=2.2)], [SECONDS - 2.2, 2 - SECONDS]),
    "equal": ([tr.Average("seconds", at_least=2, at_most=2)], [SECONDS - 2, 2 - SECONDS]),
    "ratio": ([tr.Average("seconds", at_most=8, per="click")], [SECONDS - 8 * CLICK]),
    "lower ratio": ([tr.Average("click", at_least=1 / 8, per="seconds")], [SECONDS - 8 * CLICK]),
    "shares": ([tr.Share(0, at_least=0.2), tr.Share(3, at_most=0.3)], [0.2 - IS[0], IS[3] - 0.3]),
    "mixed": (
        [tr.Share(0, at_least=0.2), tr.Average("seconds", at_most=3), tr.Average("click", at_least=0.25)],
        [0.2 - IS[0], SECONDS - 3, 0.25 - CLICK],
    ),
}


@pytest.mark.repeats
@pytest.mark.parametrize("settings", [{}, {"horizon": 20_000}, {"delay": 300}], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_limits_hold_and_the_reward_is_near_the_optimum(case, settings):
    constraints, rows = CASES[case]
    runs = [run(constraints, seed=seed, **settings) for seed in range(3)]
    assert np.mean([mean(REWARD) for _, mean in runs]) > 0.96 * optimum(REWARD, rows)
    bandit, mean = runs[0]
    assert max(mean(row) / abs(row).mean() for row in rows) < 0.04
    assert {entry.state for entry in bandit.status().constraints} <= {"ok", "binding"}


def test_the_shadow_price_is_the_slope_of_the_optimum():
    slope = (optimum(REWARD, [SECONDS - 2.6]) - optimum(REWARD, [SECONDS - 2.4])) / 0.2
    assert limit(run(CASES["upper"][0])[0]).shadow_price == pytest.approx(slope, rel=0.4)


@pytest.mark.parametrize("horizon", [None, 20_000])
def test_a_limit_that_can_only_just_be_met_is_all_but_met(horizon):
    _, mean = run([tr.Average("harm", at_most=0)], horizon=horizon)
    assert mean(HARM) < 0.005 * HARM.mean()
    assert mean(REWARD) > 0.97 * optimum(REWARD, [HARM])


@pytest.mark.parametrize("delay", [0, 500])
@pytest.mark.parametrize("shares", [[0.1, 0, 0], [0.3, 0.3, 0.4], [0.019] * 50 + [0]], ids=len)
def test_shares_hold_all_along(shares, delay):
    limits = [tr.Share(a, at_least=share) for a, share in enumerate(shares) if share]
    bandit = tr.Bandit(range(len(shares)), constraints=limits, seed=0)
    actions = bandit.replay(None, {"reward": tiled(3000, range(len(shares)), 0.1)}, delay=delay).actions
    behind = np.cumsum(shares - np.eye(len(shares))[actions], axis=0)
    assert behind.max() <= 10


def test_greatest_shares_hold_all_along():
    limits = [tr.Share(2, at_most=0.1), tr.Share(3, at_most=0)]
    actions = tr.Bandit(range(4), constraints=limits, seed=0).replay(None, {"reward": tiled(2000, range(4))}).actions
    assert 0 < np.cumsum((actions == 2) - 0.1).max() <= 10
    assert 3 not in actions


@pytest.mark.parametrize("known", [(), ("usd",)], ids=str)
@pytest.mark.parametrize(("sizes", "start"), [([0.6, 0.4], 0), ([0.8, 0.198, 0.002], 0), ([0.6, 0.38, 0.02], 28_000)])
def test_parity_holds_for_small_groups_and_late_ones(sizes, start, known):
    rng, rounds, unit = np.random.default_rng(0), 30_000, 1e-4
    group, level = rng.choice(len(sizes), rounds, p=sizes), rng.integers(5, size=rounds)
    group[:start] %= 2
    gain = 0.2 * np.arange(5) + np.array([0.5, 0.1, 0])[: len(sizes), None]
    reward = np.column_stack([np.zeros(rounds), gain[group, level] + 0.2 * rng.normal(size=rounds)])
    limits = [tr.Budget("usd", 0.3 * rounds * unit), tr.Parity("usd", by="group", tolerance=0.1)]
    bandit = tr.Bandit(range(2), constraints=limits, horizon=rounds, features=["group", "level"], seed=0)
    contexts = {"group": [f"g{g}" for g in group], "level": level}
    called = bandit.replay(contexts, {"reward": reward, "usd": tiled(rounds, [0, unit])}, known=known).actions
    rates = np.bincount(group, called) / np.bincount(group)
    assert abs(rates / called.mean() - 1).max() == pytest.approx(limit(bandit, 1).level)
    assert limit(bandit, 1).level <= 0.1
    assert limit(bandit, 1).groups == pytest.approx({f"g{g}": rate * unit for g, rate in enumerate(rates)})

    weights = np.bincount(5 * group + level) / rounds
    usd, share = tiled(len(weights), [0, 1]), np.bincount(group) / rounds
    inside = [(np.arange(len(weights)) // 5 == g)[:, None] / share[g] for g in range(len(sizes))]
    rows = [usd - 0.3, *(usd * (i - 1.1) for i in inside), *(usd * (0.9 - i) for i in inside)]
    assert (called * gain[group, level]).mean() > 0.95 * optimum(usd * gain.reshape(-1, 1), rows, weights)


def test_a_tolerance_of_zero_still_leaves_room_to_choose():
    rng = np.random.default_rng(0)
    group, x = rng.random(10_000) < 0.5, rng.random(10_000)
    reward = np.column_stack([np.full(10_000, 0.6), x + 0.2 * group])
    bandit = tr.Bandit(range(2), constraints=[tr.Parity("usd", "group", 0)], features=["x", "group"], seed=0)
    trace = bandit.replay({"x": x, "group": group}, {"reward": reward, "usd": tiled(10_000, [0, 1])})
    assert limit(bandit).level < 0.01
    assert taken(trace, reward).mean() > 0.98 * 0.725  # the best is to call the upper half of each group


def test_the_key_of_a_parity_is_no_feature_unless_listed():
    for features, gap in ((None, 0), (["sex"], 1)):
        bandit = tr.Bandit(["a"], constraints=[tr.Parity("reward", by="sex")], features=features)
        bandit.warm_start({"action": ["a"] * 200, "sex": ["f", "m"] * 100, "reward": [3, 2] * 100})
        f, m = (bandit.decide({"sex": sex}, explain=True).explanation["a"]["predictions"]["reward"] for sex in "fm")
        assert f - m == pytest.approx(gap, abs=0.05)


@pytest.mark.parametrize("cure", ["new limit", "new action", "faster actions"])
def test_an_impossible_limit_shows_and_recovery_is_prompt(cure):
    bandit = tr.Bandit(range(2), constraints=[tr.Average("seconds", at_most=1)], seed=0)
    bandit.replay(None, {"reward": tiled(10_000, [0.2, 0.8], 0.1), "seconds": tiled(10_000, [2, 4], 0.1)})
    assert limit(bandit).state == "infeasible"
    assert bandit.status().actions[0] > 9500
    reward, seconds, bound = [0.2, 0.8], [0, 2], 1
    if cure == "new limit":
        seconds, bound = [2, 4], 3
        bandit.set_limit("seconds", at_most=3)
    elif cure == "new action":
        reward, seconds = [0.2, 0.8, 0.4], [2, 4, 0]
        bandit.add_action(2)
    trace = bandit.replay(None, {"reward": tiled(3000, reward, 0.1), "seconds": tiled(3000, seconds, 0.1)})
    assert limit(bandit).state != "infeasible"
    assert taken(trace, tiled(3000, seconds))[1000:].mean() == pytest.approx(bound, abs=0.15)
    assert taken(trace, tiled(3000, reward))[1000:].mean() > 0.46


def test_limits_that_are_impossible_only_together_show():
    limits = [tr.Average("seconds", at_most=1.2), tr.Average("quality", at_least=1.8)]
    bandit, table = tr.Bandit(range(2), constraints=limits, seed=0), tiled(5000, [1, 2], 0.1)
    bandit.replay(None, {"reward": table, "seconds": table, "quality": table})
    assert "infeasible" in [entry.state for entry in bandit.status().constraints]


@pytest.mark.parametrize(
    "rival", [tr.Share(1, at_least=0.8), tr.Average("reward", at_least=0.8)], ids=["share", "mean"]
)
def test_a_budget_comes_before_other_limits(rival):
    bandit = tr.Bandit(range(2), constraints=[tr.Budget("usd", 1500), rival], horizon=5000, seed=0)
    trace = bandit.replay(None, {"reward": tiled(5000, [0, 1], 0.1), "usd": tiled(5000, [0.1, 1])})
    assert 1480 < limit(bandit).spent <= 1500 + 1e-6
    assert (trace.actions >= 0).all()
    assert limit(bandit, 1).state in ("violated", "infeasible")


@pytest.mark.parametrize(
    "limits",
    [
        lambda: [tr.Average("x", at_least=2, at_most=1)],
        lambda: [tr.Quantile("x", 0.95, at_most=3), tr.Quantile("x", 0.5, at_least=5)],
        lambda: [tr.Average("x", at_least=2), tr.Average("x", at_most=1)],
        lambda: [tr.Average("x", at_least=2), tr.Budget("x", 100)],
        lambda: [tr.Share("a", at_least=0.6), tr.Share("b", at_least=0.6)],
        lambda: [tr.Share("a", at_most=0.4), tr.Share("b", at_most=0.4)],
        lambda: [tr.Share("a", at_most=0.4), tr.Share("a", at_least=0.5)],
    ],
)
def test_contradictory_limits_fail_at_construction(limits):
    with pytest.raises(ValueError, match="contradictory"):
        tr.Bandit(["a", "b"], constraints=limits(), horizon=100)

import numpy as np
import pytest
from scipy.optimize import linprog

from tightrope.evaluation.backtest.hindsight import best_mix, optimum
from tightrope.evaluation.backtest.problem import Problem
from tightrope.evaluation.limits.base import Limit
from tightrope.evaluation.limits.budget import BudgetLimit
from tightrope.evaluation.limits.parity import ParityLimit
from tightrope.evaluation.limits.quantities import DECIDED, Beyond, ByAction

T, K = 150, 3


def random_problem(seed, unit=1.0):
    """A problem, and the same limits written out as rows over (round, action)."""
    rng = np.random.default_rng(seed)
    gain = rng.random((T, K)).round(1) + np.arange(K) * 0.2
    usd = rng.lognormal(size=(T, K)) * np.arange(1, K + 1) * unit
    click = 1.0 * (rng.random((T, K)) < 0.4)
    one, day, sex = np.zeros(T, int), np.arange(T) * 3 // T, rng.integers(2, size=T)
    daily, cheap = rng.uniform(20, 150) * unit, rng.uniform(2, 6) * unit
    caps = np.tile([40.0, 30, 20], 3) * unit
    menu = [
        (BudgetLimit("a", "budget", "usd", None, one, high=2 * daily), [(usd, 2 * daily)]),
        (
            BudgetLimit("b", "budget", "usd", None, day, high=daily),
            [(usd * (day == d)[:, None], daily) for d in range(3)],
        ),
        (Limit("c", "average", "click", DECIDED, one, 0.5, 0.55), [(0.5 - click, 0), (click - 0.55, 0)]),
        (Limit("d", "average", "usd", "click", one, high=cheap), [(usd - cheap * click, 0)]),
        (Limit("e", "share", 0, DECIDED, one, low=0.4), [(np.tile([-0.6, 0.4, 0.4], (T, 1)), 0)]),
        (
            ParityLimit("f", "parity", "usd", "usd", sex, high=0.02),
            [
                (side * usd * ((sex == g)[:, None] / (sex == g).mean() - 1 - side * 0.02), 0)
                for g in range(2)
                for side in (1, -1)
            ],
        ),
        (
            BudgetLimit("g", "budget", ByAction("usd"), None, day, high=1, width=K, totals=caps),
            [(usd * (day == d)[:, None] * np.eye(K)[k], caps[d * K + k]) for d in range(3) for k in range(K)],
        ),
        (
            BudgetLimit("h", "budget", "usd", None, day, high=daily, owners=one[:3], ages=np.arange(3)),
            [(usd * (day <= d)[:, None], (d + 1) * daily) for d in range(3)],
        ),
        (
            Limit("i", "average", "click", DECIDED, sex, low=0.5),
            [((0.5 - click) * (sex == g)[:, None], 0) for g in range(2)],
        ),
        (
            Limit("j", "average", ByAction("click"), ByAction(DECIDED), one, low=0.45, width=K),
            [((0.45 - click) * np.eye(K)[k], 0) for k in range(K)],
        ),
        (Limit("k", "quantile", Beyond("usd", 3 * unit, 1), DECIDED, one, high=0.1), [((usd > 3 * unit) - 0.1, 0)]),
    ]
    picked = [entry for entry in menu if rng.random() < 0.35]
    available = (rng.random((T, K)) < 0.8) | (np.arange(K) == 1) if seed % 2 else None
    outcomes = {"gain": gain, "usd": usd, "click": click}
    problem = Problem(outcomes, "gain", seed % 5 > 0, [limit for limit, _ in picked], available, seed % 3 == 0)
    return problem, [row for _, rows in picked for row in rows]


def plain_program(problem, rows):
    each = np.kron(np.eye(T), np.ones(K))
    matrix = np.array([np.zeros(T * K), *(row.ravel() for row, _ in rows)])
    room = [0, *(bound for _, bound in rows)]
    offered = np.ones(T * K) if problem.available is None else problem.available.ravel()
    costs, bounds = -problem.sign * problem.outcomes["gain"].ravel(), np.c_[np.zeros(T * K), offered]
    if problem.may_refuse and problem.maximizes:
        return linprog(costs, np.r_[matrix, each], np.r_[room, np.ones(T)], bounds=bounds)
    return linprog(costs, matrix, room, each, np.ones(T), bounds)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("pooled", [8, 0])
def test_the_optimum_matches_a_program_written_out_by_hand(seed, pooled, monkeypatch):
    monkeypatch.setattr("tightrope.evaluation.backtest.hindsight._MOST_POOLED_WIDTH", pooled)
    problem, rows = random_problem(seed)
    plain, best = plain_program(problem, rows), optimum(problem)
    assert (best is not None) == plain.success
    if best is not None:
        assert best["gain"].sum() == pytest.approx(abs(plain.fun), rel=1e-6)
        assert not any(limit.excess(limit.level(best), 1e-6) for limit in problem.limits)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("seed", [3, 6, 9])
def test_units_do_not_matter(seed, unit):
    problem, scaled = random_problem(seed)[0], random_problem(seed, unit)[0]
    scaled.outcomes["gain"] *= unit
    assert optimum(scaled)["gain"].sum() == pytest.approx(optimum(problem)["gain"].sum() * unit, rel=1e-6, abs=0)
    assert best_mix(scaled) == pytest.approx(best_mix(problem), abs=1e-6)


def two_actions(budget, may_refuse=False):
    outcomes = {"gain": np.tile([1.0, 3.0], (10, 1)), "usd": np.tile([1.0, 5.0], (10, 1))}
    limit = BudgetLimit("usd", "budget", "usd", None, np.zeros(10, int), high=budget)
    return Problem(outcomes, "gain", True, [limit], may_refuse=may_refuse)


def test_best_mix_spends_the_budget():
    assert best_mix(two_actions(20)) == pytest.approx([0.75, 0.25])


def test_a_budget_below_the_cheapest_action_is_kept_only_by_refusing():
    assert best_mix(two_actions(4)) is None
    assert optimum(two_actions(4)) is None
    assert best_mix(two_actions(4, may_refuse=True)) == pytest.approx([0.4, 0])
    assert optimum(two_actions(4, may_refuse=True))["gain"].sum() == pytest.approx(4)


def test_an_action_that_is_not_available_gives_way_to_a_random_one():
    available = np.array([[True, True, True], [False, True, True]])
    problem = Problem({"gain": np.array([[1.0, 2, 3], [9, 4, 6]])}, "gain", True, [], available)
    assert problem.always(0)["gain"].tolist() == [1, 5]
    assert problem.random["gain"].tolist() == [2, 5]

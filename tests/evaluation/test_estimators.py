import numpy as np
import pytest

from tightrope.evaluation.limits.base import Limit
from tightrope.evaluation.limits.parity import ParityLimit
from tightrope.evaluation.offpolicy import estimators, intervals, support
from tightrope.evaluation.offpolicy.intervals import Terms
from tightrope.evaluation.report.page import Estimate


def test_hand_worked_estimates():
    seen, weights = np.array([1.0, 0, 2]), np.array([2.0, 0.5, 1.5])
    assert estimators.self_normalised(seen, weights, np.ones(3)).total().mean == pytest.approx(3 * 5 / 4)
    robust = estimators.doubly_robust(seen, weights, np.full(3, 0.8), np.array([0.5, 0.5, 1]))
    assert robust.total().mean == pytest.approx(2.4 + 1 - 0.25 + 1.5)
    assert support.effective_size(weights) == pytest.approx(16 / 6.5)


def test_with_symmetric_intervals_the_ratio_is_fiellers():
    top, bottom, a, b, correlation = 10.0, 4.0, 2.0, 1.0, 0.3
    found = intervals.ratio(Estimate(top, top - a, top + a), Estimate(bottom, bottom - b, bottom + b), correlation)
    roots = np.roots([bottom**2 - b**2, -2 * (top * bottom - correlation * a * b), top**2 - a**2])
    assert [found.low, found.high] == pytest.approx(sorted(roots))


def test_a_ratio_over_what_may_be_zero_has_no_upper_end():
    assert intervals.ratio(Estimate(10, 8, 12), Estimate(1, 0, 4), 0) == (10, 2, np.inf)


def test_a_log_without_clicks_does_not_prove_that_there_are_none():
    assert estimators.self_normalised(np.zeros(500), np.ones(500), np.ones(500)).total().high > 3


@pytest.mark.parametrize(("rate", "rounds"), [(0.2, 1000), (0.003, 4000)])
def test_intervals_cover_the_truth(rate, rounds):
    """The logger seldom takes the action that the policy prefers, and the model is wrong."""
    rng = np.random.default_rng(0)
    logger, policy = np.array([0.6, 0.3, 0.1]), np.array([0.1, 0.1, 0.8])
    clicks, costs, sex = rate * np.array([0.5, 1, 2]), np.array([1.0, 2, 4]), np.arange(rounds) % 2
    lift = np.array([0.7, 1.3])[sex]
    ratio = Limit("cost", "average", "usd", "click", 0 * sex, high=1)
    parity = ParityLimit("fair", "parity", "usd", "usd", sex)
    truths = [rounds * policy @ clicks] * 2 + [policy @ costs / (policy @ clicks), 0.3]
    found = []
    for _ in range(200):
        actions = rng.choice(3, rounds, p=logger)
        weights, ones = (policy / logger)[actions], np.ones(rounds)
        click, usd = 1.0 * (rng.random(rounds) < clicks[actions]), rng.exponential(costs[actions] * lift)
        scores = {
            "click": estimators.doubly_robust(click, weights, rate * ones, rate * ones),
            "usd": estimators.doubly_robust(usd, weights, 2 * ones, 2 * ones),
        }
        totals = estimators.self_normalised(click, weights, ones).total(), scores["click"].total()
        found.append([*totals, intervals.level(ratio, scores), intervals.level(parity, scores)])
    means, lows, highs = np.transpose(found, (2, 0, 1))
    assert (((lows <= truths) & (truths <= highs)).mean(0) >= 0.92).all()
    assert ((highs - lows).mean(0)[:2] < 1.4 * 2 * 1.96 * means.std(0)[:2]).all()  # and not by being wide


def test_the_worst_group_is_estimated_with_its_interval():
    limit = Limit("usd", "budget", "usd", None, np.array([0, 0, 1, 1]), high=9)
    assert intervals.level(limit, {"usd": Terms(np.array([1.0, 1, 3, 3]))}) == (6, 6, 6)

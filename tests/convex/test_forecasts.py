"""Hints, late feedback, unused room and wild gradients, under the default method."""

import copy
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import tightrope as tr
from tests.convex.problems import METHODS, build, cube, disc, play

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "optimizer_forecasts.py"))
NOISE = np.random.default_rng(0).normal(size=(2000, 5))


@pytest.mark.repeats
def test_load_follows_daily_prices_within_its_carbon_limit():
    scores = BENCHMARK["scores"](BENCHMARK["four_sites"](np.random.default_rng(7), 2000))
    saving = {name: share for name, (share, _) in scores.items()}
    assert all(abs(over) < 1 for _, over in scores.values())
    assert saving["Hints: the last round"] > max(90, saving["Dual rule on the last round, best step"] - 2)
    assert saving["Hints: noise"] > saving["No hints"] - 2
    assert saving["6 rounds late, hints: the last round"] > saving["6 rounds late, no hints"] > 0


@pytest.mark.parametrize("name", ["four_sites", "radio", "batch_jobs"])
@pytest.mark.repeats
def test_a_limit_holds_when_hinted_decisions_get_feedback_two_days_late(name):
    problem = BENCHMARK[name](np.random.default_rng(7), 4000)
    points = BENCHMARK["learner"](problem, lag=0, delay=48)
    levels = np.einsum("tmd,td->m", problem.rows, points) / len(points)
    assert levels == pytest.approx(problem.limits, rel=0.03)


def test_a_good_hint_is_followed_whatever_its_bias_and_a_useless_one_is_not():
    def share(hints):
        return tr.backtest(tr.Optimizer(cube(5)), NOISE, hints=hints).loss / -np.abs(NOISE).sum()

    assert min(share(NOISE), share(7 - 0.01 * NOISE)) > 0.9
    assert abs(share(NOISE[::-1]) - share(None)) < 0.01


def test_a_forecast_of_the_constraint_alone_moves_work_to_cheap_rounds():
    rows = [LinearConstraint([[cost]], ub=0.5) for cost in np.random.default_rng(0).choice([0.5, 1.5], 2000)]
    blind, told = (
        tr.backtest(tr.Optimizer(tr.Box([0], [1])), -np.ones((2000, 1)), constraints=rows, constraint_hints=each)
        for each in (None, rows)
    )
    assert -blind.loss / 2000 == pytest.approx(0.5, abs=0.03)
    assert -told.loss / 2000 == pytest.approx(2 / 3, abs=0.04)  # all of the cheap rounds, and a third of the others
    assert told.status.levels == pytest.approx([0.5], abs=0.01)


def run(optimizer, rounds, delay=3, unit=1.0, between=lambda optimizer: optimizer, reported=lambda x: x):
    """Hinted rounds on a moving target, with late feedback."""
    targets, points = np.sin(np.arange(rounds)[:, None] / [3, 4]), []
    for t, target in enumerate(targets):
        points.append(optimizer.decide(hint=lambda x, y=target: unit * (x - y), constraints=disc(0.8)))
        optimizer = between(optimizer)
        if t >= delay:
            x = points[t - delay]
            optimizer.learn(unit * (x - targets[t - delay]), disc(0.8), at=reported(x))
    return np.array(points)


def test_hints_and_late_feedback_are_free_of_units_and_of_rounding():
    expected = run(tr.Optimizer(cube(2)), 150)
    assert run(tr.Optimizer(cube(2)), 150, unit=1e-9) == pytest.approx(expected, abs=1e-6)
    assert run(tr.Optimizer(cube(2)), 80, reported=np.float32) == pytest.approx(expected[:80], abs=1e-3)


@pytest.mark.parametrize("kind", METHODS)
def test_a_file_keeps_hinted_decisions_that_await_feedback(kind, tmp_path):
    turns = iter(range(1000))

    def reloaded(optimizer):
        if next(turns) % 20 != 5:
            return optimizer
        optimizer.save(tmp_path / "file")
        return tr.load(tmp_path / "file")

    first, second = (tr.Optimizer(cube(2), method=build(kind)) for _ in range(2))
    assert np.array_equal(run(first, 100, between=reloaded), run(second, 100))


def test_a_hinted_decision_stands_and_an_earlier_hint_leaves_no_trace():
    run(optimizer := tr.Optimizer(cube(2)), 200, delay=0)
    twin, plain = copy.copy(optimizer), optimizer.decide()
    optimizer.decide(hint=[9, -9])
    hinted = optimizer.decide(hint=lambda x: x - 0.3)
    assert hinted.tolist() == optimizer.decide().tolist() == twin.decide(hint=lambda x: x - 0.3).tolist()
    assert not np.allclose(hinted, plain)
    assert np.array_equal(play(optimizer, NOISE[:9, :2]), play(twin, NOISE[:9, :2]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda o: o.decide(hint=[1, np.nan]), "hint must be finite"),
        (lambda o: o.decide(hint=lambda x: x[:1]), "hint must have shape"),
        (lambda o: o.decide(constraints=LinearConstraint(np.eye(2), ub=1)), "has 2 rows, but had 1"),
        (lambda o: o.learn([1, 1], at=[0, 3]), "at is outside the domain"),
        (lambda o: o.learn([1, 1], at=[0]), "at must have shape"),
        (lambda o: o.learn([1, np.nan], at=[0, 0]), "gradient must be finite"),
        (lambda o: o.learn(lambda x: [np.nan if x.any() else 1, 1], at=[0, 0]), "at the next decision"),
    ],
)
def test_a_bad_hint_or_late_report_is_refused_and_changes_nothing(call, message):
    run(optimizer := tr.Optimizer(cube(2)), 30)
    twin = copy.copy(optimizer)
    with pytest.raises(ValueError, match=message):
        call(optimizer)
    assert np.array_equal(run(optimizer, 30), run(twin, 30))


def test_feedback_may_come_in_shuffled_batches():
    optimizer, random, points = tr.Optimizer(cube(2), LinearConstraint([1, 1], ub=0.5)), np.random.default_rng(0), []
    for _ in range(150):
        points += [optimizer.decide() for _ in range(10)]
        for x in random.permutation(points[-20:-10]):
            optimizer.learn(x - [0.9, 0.5], at=x)
    assert optimizer.decide() == pytest.approx([0.45, 0.05], abs=0.01)
    assert optimizer.status().violations == pytest.approx([np.sum(points[:-10]) - 0.5 * 1490])


def test_room_left_in_a_cheap_season_is_spent_in_the_dear_one():
    costs = 300 - 150 * np.sin(2 * np.pi * np.arange(8760) / 8760)
    optimizer = tr.Optimizer(tr.Box([0], [1]))
    work = play(optimizer, -np.ones((8760, 1)), [LinearConstraint([[cost]], ub=270) for cost in costs])
    assert work.mean() >= 0.99 * 270 / 300
    assert 265 < optimizer.status().levels[0] <= 270
    assert optimizer.status().peak_violations[0] < 270


@pytest.mark.parametrize("wild", [[0], [1], [50], [1500], range(50, 56)])
def test_wild_gradients_do_no_lasting_harm(wild):
    optimizer, loss = tr.Optimizer(tr.Box([0], [1])), 0
    for t in range(4000):
        miss = optimizer.decide() - (0.3 if t < 2000 else 0.8)
        loss += miss @ miss
        optimizer.learn([1000] if t in wild else 2 * miss)
    assert loss < (2 if len(wild) == 1 else 30)
    assert optimizer.decide() == pytest.approx([0.8], abs=1e-3)


def test_a_change_is_followed_soon_after_a_long_run():
    def lag(rounds):
        gradients = np.random.default_rng(0).normal(1, 1, (rounds + 5000, 1))
        gradients[rounds:] *= -1
        losses = tr.backtest(tr.Optimizer(cube(1), start=[-1]), gradients).losses
        return (losses[-1] - losses[rounds - 1] - gradients[rounds:].sum()) / 2

    assert lag(1_000_000) < 5 * lag(10_000) < 1000  # steps of 1 / √t would take ten times as long

import itertools
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint

import tightrope as tr
from tests.convex.problems import cube, disc, paper, play
from tightrope.evaluation import experiments


@pytest.mark.parametrize("seed", range(3))
def test_regret_and_violation_agree_with_a_loop_and_the_best_vertex(seed):
    rows, c = paper(seed)
    losses = c + np.random.default_rng(seed).normal(size=(200, 2))
    optimizer = tr.Optimizer(cube(2), rows)
    result = tr.backtest(optimizer, losses, against=[tr.baselines.YuNeely(200)])
    assert optimizer.status().decisions == 0

    A, b = np.vstack([rows.A, np.eye(2), -np.eye(2)]), np.r_[rows.ub, np.ones(4)]
    pairs = [list(pair) for pair in itertools.combinations(range(7), 2) if np.linalg.det(A[list(pair)])]
    corners = [x for pair in pairs if (A @ (x := np.linalg.solve(A[pair], b[pair])) <= b + 1e-9).all()]
    best = min(corners, key=lambda x: losses.sum(axis=0) @ x)
    players = {"AutoCOCO": optimizer, "YuNeely": tr.Optimizer(cube(2), rows, method=tr.baselines.YuNeely(200))}
    for name, player in players.items():
        x, run = play(player, losses), result.runs[name]
        assert run.regrets == pytest.approx((losses * (x - best)).sum(axis=1).cumsum())
        assert run.violations == pytest.approx((x @ rows.A.T - rows.ub).cumsum(axis=0).max(axis=1))
        assert run.excesses == pytest.approx((x @ rows.A.T - rows.ub).clip(0).cumsum(axis=0).max(axis=1))
        assert run.status == player.status()
    assert result.regret == result.runs["AutoCOCO"].regret


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_the_best_point_of_curved_problems_has_its_closed_form(unit):
    def best(domain, constraints, losses):
        return tr.backtest(tr.Optimizer(domain, constraints), losses).best

    linear = np.array([[1, 3], [2, 1]]) * unit
    assert best(tr.Ball([1, 1], 5), [], linear) == pytest.approx([-2, -3], abs=1e-5)
    assert best(cube(2), disc(0.5), linear) == pytest.approx([-0.3, -0.4], abs=1e-5)
    targets = np.array([[1, 0, 0], [1, 0.4, 0]])
    squares = [lambda x, y=y: (unit * np.sum((x - y) ** 2), 2 * unit * (x - y)) for y in targets]
    assert best(tr.Simplex(3), [], squares) == pytest.approx([0.9, 0.1, 0], abs=1e-5)
    fixed = LinearConstraint(sparse.csr_array([[unit, 0, 0]]), unit / 2, unit / 2)
    assert best(tr.Simplex(3), fixed, squares) == pytest.approx([0.5, 0.35, 0.15], abs=1e-5)


def test_hints_and_a_delay_agree_with_a_loop():
    losses, row = np.random.default_rng(0).normal(-0.5, 1, (300, 2)), LinearConstraint([1, 1], ub=0.2)
    optimizer, x = tr.Optimizer(cube(2)), []
    result = tr.backtest(optimizer, losses, constraints=[row] * 300, hints=pl.DataFrame(losses), delay=4)
    for t in range(304):
        x += [optimizer.decide(hint=losses[t])] if t < 300 else []
        if t >= 4:
            optimizer.learn(losses[t - 4], row, at=x[t - 4])
    assert result.losses == pytest.approx((losses * x).sum(axis=1).cumsum())
    assert result.excess == pytest.approx((np.sum(x, axis=1) - 0.2).clip(0).sum())
    assert result.status == optimizer.status()


def test_the_best_point_allows_equalities_that_follow_from_others():
    conservation = np.array([[1, 0, 1], [-1, 1, 0], [0, -1, -1]])  # a path of two links, and a direct one
    optimizer = tr.Optimizer(tr.Box(np.zeros(3), 1), LinearConstraint(conservation, [1, 0, -1], [1, 0, -1]))
    assert tr.backtest(optimizer, [lambda x: (x @ x, 2 * x)] * 5).best == pytest.approx([1 / 3, 1 / 3, 2 / 3])


def test_the_best_point_meets_revealed_constraints_on_average():
    revealed = [[LinearConstraint([[1]], ub=0.1)], None, [LinearConstraint([[3]], ub=0.9)], [LinearConstraint([[9]])]]
    result = tr.backtest(tr.Optimizer(cube(1)), -np.ones((4, 1)), constraints=revealed)
    assert result.best == pytest.approx([0.25])
    result = tr.backtest(tr.Optimizer(cube(1)), -np.ones((2, 1)), constraints=[disc(0.1), disc(0.7)])
    assert result.best == pytest.approx([0.5])


@pytest.mark.parametrize("constraint", [LinearConstraint([1, 1], lb=3), disc(1, center=5.0)])
def test_without_a_feasible_point_there_is_no_regret(constraint):
    result = tr.backtest(tr.Optimizer(cube(2), constraint), np.ones((50, 2)))
    assert (result.best, result.regret) == (None, None)
    assert "infeasible" in result.report().html()
    assert json.loads(json.dumps(result.to_dict()))["violation"] == result.violation > 0


def test_losses_may_be_a_file_or_a_frame(tmp_path):
    (tmp_path / "losses.csv").write_text("a,b\n1,0.5\n-2,0.25\n3,1\n")
    optimizer, losses = tr.Optimizer(cube(2)), np.array([[1, 0.5], [-2, 0.25], [3, 1]])
    for table in tmp_path / "losses.csv", pl.DataFrame(losses), pd.DataFrame(losses):
        assert tr.backtest(optimizer, table).to_dict() == tr.backtest(optimizer, losses).to_dict()


def test_a_given_best_point_and_a_used_optimizer():
    optimizer = tr.Optimizer(cube(1), LinearConstraint([[1]], ub=5), start=[1])
    play(optimizer, [[-1]] * 10)
    result = tr.backtest(optimizer, [[-1]] * 3, best=[0], against=[tr.AutoCOCO()])
    assert (result.regret, result.violation) == (-3, -12)
    assert len(result.runs) == 2


@pytest.mark.parametrize(
    ("losses", "options", "message"),
    [
        (np.ones((3, 3)), {}, "2 columns"),
        ([], {}, "a row for each round"),
        ([[1, 1], [1, np.nan]], {}, "nan at position 1, 1"),
        ([lambda x: x], {}, "its value and its gradient"),
        (np.ones((3, 2)), {"constraints": [disc(1)]}, "each of the 3 rounds"),
        (np.ones((3, 2)), {"hints": np.ones((2, 2))}, "hints must be a list"),
        (np.ones((3, 2)), {"delay": -1}, "delay must be at least 0"),
    ],
)
def test_bad_input_is_refused(losses, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tr.backtest(tr.Optimizer(cube(2)), losses, **options)


def test_the_figure_shows_who_keeps_the_constraints():
    report = experiments.find("coco-figure").run(experiments.Settings(trials=4, rounds=2000, jobs=1))
    assert len(report.charts) == 8
    peaks = {row[0]: row[3].mean for row in report.tables[2].rows}  # slow, with the constraints binding
    assert max(peaks["OptimisticCOCO"], peaks["YuNeely"]) < 2 < 50 < peaks["Mahdavi"]
    assert peaks["AutoCOCO"] < 6  # it follows each block of 100 rounds, and makes up for an overrun in the next
    regrets = {row[0]: row[1].mean for row in report.tables[1].rows}
    assert regrets["OptimisticCOCO, searched"] < regrets["OptimisticCOCO"]


def test_the_sweep_finds_the_square_root():
    report = experiments.find("coco-variation").run(experiments.Settings(trials=8, rounds=30_000, jobs=1))
    for _, exponent, _, last_peak in report.tables[0].rows:
        assert 0.35 < exponent < 0.65
        assert last_peak < 2

"""The scoring and the worlds behind the experiments on Optimistic³."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.optimize import linprog

import tightrope as tr
from tightrope.evaluation.experiments import Settings, _contest, growth, knapsack, ranking
from tightrope.evaluation.experiments._contest import Entrant, Problem
from tightrope.files.formats.letor import Documents


@pytest.mark.parametrize("margin", [1, 0.1, 0])
def test_the_optimum_is_that_of_the_linear_program(margin):
    reward, cost = np.random.default_rng(0).random((2, 6, 4))
    cost -= cost.min(1, keepdims=True) + margin
    solved = linprog(-reward.ravel() / 6, [cost.ravel()], [0], np.kron(np.eye(6), np.ones(4)), np.ones(6))
    assert _contest.optimum(reward, cost) == pytest.approx(-solved.fun)


class Always(tr.Policy):
    def __init__(self, action=0):
        self.action = action

    def choose(self, round):
        round.probabilities[:] = np.arange(4) == self.action


def fixed(seeds, random, rounds):
    seeds.append(random.integers(2**62))
    reward, cost = np.tile([[[0.1, 0.5, 0.9, 1.0]], [[-1, 0, 0.5, 1]]], (1, rounds, 1))
    return Problem(reward, cost, {"reward": reward, "cost": cost}, 0.6, tr.Mean())


def test_the_search_takes_the_best_that_keeps_the_constraint_on_draws_of_its_own():
    seeds, settings = [], Settings(jobs=1)
    free = Entrant("free", Always, {"action": (3, 1, 2)})
    bound = Entrant("bound", partial(Always, action=3), {"action": (3, 2)})
    found = _contest.search(partial(fixed, seeds), [free, bound], 100, 2, settings)
    assert [each.chosen for each in found] == [{"action": 1}, {"action": 2}]
    curves = _contest.contest(partial(fixed, seeds), found, 100, 2, settings)
    assert not set(seeds[:4]) & set(seeds[4:])
    table, _ = _contest.standings("", found, curves, 100)
    means = [[*(cell.mean for cell in row[1:5]), bool(row[5])] for row in table.rows]
    assert means == [pytest.approx([0.5, 10, 0, 0, True]), pytest.approx([0.9, -30, -40, 50, False])]


def test_settings_scale_with_the_horizon():
    entrant = replace(_contest.DEFAULT, kind=dict, chosen={"a/√T": 2, "b·√T": 3, "c": 4})
    assert entrant.policy(100) == pytest.approx({"a": 20, "b": 0.3, "c": 4})


def test_an_exponent_is_recovered_or_left_out():
    horizons = [100, 1000, 10_000]
    assert growth.exponent(horizons, np.outer([1, 2, 5], np.power(horizons, 0.75))) == pytest.approx([0.75] * 3)
    assert growth.exponent(horizons, np.outer([1, 2, 5], [1, 0, 1])) is None


def test_with_no_margin_the_exact_form_grows_like_the_root_of_the_horizon():
    world, horizons = partial(growth.world, 0.0), [1000, 30_000]
    assert (world(np.random.default_rng(0), 50).cost.min(1) == 0).all()
    runs = np.array([_contest.contest(world, [_contest.EXACT], rounds, 4, Settings(jobs=1)) for rounds in horizons])
    assert growth.exponent(horizons, _contest.overshoot(runs)[..., 0].T).mean < 0.65
    assert runs[-1, :, 0, 2, -1].mean() < np.sqrt(30_000)


def test_no_entrant_overspends_a_knapsack():
    curves = _contest.play(partial(knapsack.world, 0.01), knapsack.ENTRANTS, 1000, [0])
    assert (curves[:, 1, -1] < 1e-9).all() and (curves[:, 0, -1] > 0).all()


def test_ranking_learns_relevance_from_features_and_cost_from_arms():
    features = np.random.default_rng(0).random((300, 3), np.float32)
    documents = Documents(4.0 * (features[:, 1] > 0.7), np.zeros(300), features)
    reward, cost, _ = _contest.play(partial(ranking.world, documents, [np.arange(300)]), [_contest.DEFAULT], 1000, [0])[
        0
    ]
    assert reward[-1] > 700 and cost[-1] < 32

"""A run of unlucky outcomes must not hide the best action."""

import numpy as np
import pytest
from scipy.stats import moment
from sklearn.linear_model import Ridge

import tightrope as tr

MODELS = [tr.Mean(), tr.Linear(), tr.Kernel(), tr.Trees(), tr.Regressor(Ridge())]


def sales(rng, chance, count):
    return (rng.random(count) < chance) * rng.gamma(2, 30, count)


def after_30_blanks(model, sign, **objective):
    """Action 0 has sold once in 50 times over 3,000, and action 1 never in 30."""
    bandit = tr.Bandit([0, 1], model=model, horizon=40_000, seed=0, **objective)
    log = {
        "action": np.repeat([1, 0], [30, 3000]),
        "usd": np.r_[np.zeros(30), sales(np.random.default_rng(0), 0.02, 3000)],
    }
    bandit.warm_start(log | {"usd": sign * log["usd"]})
    return bandit


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize(("sign", "objective"), [(1, "maximize"), (-1, "minimize")])
def test_an_action_that_has_yet_to_make_a_rare_sale_is_still_found_to_be_best(model, sign, objective):
    bandit, rng = after_30_blanks(model, sign, **{objective: "usd"}), np.random.default_rng(1)
    table = sign * np.c_[sales(rng, 0.02, 3000), sales(rng, 0.06, 3000)]
    assert np.mean(bandit.replay(None, {"usd": table}).actions) > 0.8


def test_rare_losses_widen_no_bound():
    gains, losses = (after_30_blanks(tr.Mean(), sign, maximize="usd") for sign in (1, -1))
    wide, narrow = (bandit.decide(explain=True).explanation[1]["widths"]["usd"] for bandit in (gains, losses))
    spread = 60 * np.sqrt(0.02 * 1.5)
    assert narrow < spread / np.sqrt(30) < wide


def test_the_running_third_moment_is_that_of_the_values():
    values = sales(np.random.default_rng(2), 0.1, 500)
    bandit = tr.Bandit([0, 1], horizon=1000)
    bandit.warm_start({"action": np.arange(500) % 2, "reward": values})
    assert bandit._core.engine.estimates.first.overall.third[0] == pytest.approx(moment(values, 3))


@pytest.mark.parametrize("model", [tr.Kernel(), tr.Mean(), tr.Trees()], ids=lambda model: type(model).__name__)
@pytest.mark.parametrize(("at", "wild"), [(0, -9999), (7, 9999), (500, -9999), (500, 1e25)])
def test_one_wild_value_has_no_lasting_effect(model, at, wild):
    random = np.random.default_rng(0)
    table = np.array([0.3, 0.5, 0.7]) + 0.2 * random.normal(size=(2000, 3))
    table[at] = wild
    bandit = tr.Bandit(range(3), model=model, horizon=2000, seed=0)
    assert (bandit.replay(random.normal(size=(2000, 2)), {"reward": table}).actions[-1000:] == 2).mean() > 0.95
    assert bandit.predict(np.zeros((1, 2)))["reward"][0, 2] == pytest.approx(0.7, abs=0.05)


def test_a_jackpot_that_comes_back_counts():
    table = np.random.default_rng(0).random((6000, 2)) * [1, 0.8]
    table[50::100, 1] = 200
    bandit = tr.Bandit([0, 1], horizon=10**5, seed=0)
    bandit.warm_start({"action": np.tile([0, 1], 6000), "reward": table.ravel()})
    assert bandit.predict([{}])["reward"][0] == pytest.approx(table.mean(0), rel=0.05)

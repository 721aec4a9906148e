"""Many amounts as actions: the grid that is explored, and what it earns."""

import numpy as np
import pytest

import tightrope as tr
from tightrope.bandit.exploration.zooming import Zoom, are_amounts


def bids(levels, seed):
    """What a bandit earns in auctions whose prices are lognormal."""
    random = np.random.default_rng(seed)
    price, value = random.lognormal(4, 0.7, (20_000, 1)), random.lognormal(0, 0.3, (20_000, 1))
    bandit = tr.Bandit(levels.tolist(), constraints=[tr.Budget("usd", 60_000)], horizon=20_000, seed=seed)
    table = {"reward": (levels > price) * value, "usd": (levels > price) * price}
    actions = bandit.replay(value, table).actions
    return table["reward"][np.arange(20_000), actions][actions >= 0].sum()


@pytest.mark.parametrize("count", [61, 301])
def test_many_bids_earn_as_much_as_a_few_well_chosen_ones(count):
    few, many = np.array([0, 6, 12, 25, 50, 100, 300]), np.linspace(0, 300, count)
    assert bids(many, 0) + bids(many, 1) > 0.98 * (bids(few, 0) + bids(few, 1))


def test_a_cell_is_halved_once_one_of_its_actions_is_used():
    zoom, names = Zoom(), [5 * (7 * i % 33) for i in range(33)]  # 0 to 160, out of order
    for used, values, added in ((0, 31, []), (0, 32, [20]), (80, 64, [60, 70, 90, 100]), (150, 40, [140])):
        zoom.values = values * (np.array(names) == used)
        zoom.resize(names, np.ones(33, bool))
        assert sorted(np.array(names)[zoom.ends[:, 0] == np.arange(33)]) == sorted([0, 40, 80, 120, 160, *added])


def test_whole_numbers_are_amounts_only_in_even_steps_above_one():
    assert all(map(are_amounts, (range(0, 301, 5), [0, *range(10, 200, 10), 500], np.geomspace(1, 9, 12).tolist())))
    ids = np.random.default_rng(0).choice(10**6, 50).tolist()
    assert not any(map(are_amounts, (range(50), range(0, 55, 5), ids, [*range(0, 100, 5), "pass"])))


@pytest.mark.parametrize("peak, width", [(0.37, 0.3), (0.61, 1e-9)])
def test_where_trials_are_cheap_every_price_is_soon_tried(peak, width):
    prices, random = np.linspace(0, 1, 101), np.random.default_rng(0)
    means = np.exp(-(((prices - peak) / width) ** 2))
    table = {"reward": means + 0.1 * random.normal(size=(2000, 101)), "usd": np.ones((2000, 101))}
    bandit = tr.Bandit(prices.tolist(), constraints=[tr.Budget("usd", 2100)], horizon=2000, seed=0)
    assert means[bandit.replay(None, table).actions[-500:]].mean() > 0.95


def test_a_request_that_offers_nothing_on_the_grid_still_explores():
    bandit = tr.Bandit(range(0, 301, 5), constraints=[tr.Budget("usd", 30_000)], horizon=1000, seed=0)
    bandit.learn(bandit.redo(300, probability=1), reward=0, usd=300)
    for _ in range(30):
        decision = bandit.decide(among=[5, 10, 15, 20])
        bandit.learn(decision, reward=decision.action == 15, usd=decision.action)
    assert bandit.decide(among=[5, 10, 15, 20]).action == 15


def test_a_loaded_bandit_decides_alike_though_its_model_skips_what_is_not_offered(tmp_path):
    random, levels = np.random.default_rng(0), np.arange(0, 301, 20)
    limit = tr.Budget("usd", 15_000)
    bandit, twin = (
        tr.Bandit(levels.tolist(), constraints=[limit], model=tr.Trees(), horizon=1500, seed=0) for _ in "ab"
    )
    for t in range(1500):
        among, price = [0, *levels[1:][random.random(15) < 0.5].tolist()], random.lognormal(4, 0.7)
        decisions = [each.decide(among=among) for each in (bandit, twin)]
        assert decisions[0].probability == decisions[1].probability
        for each, decision in zip((bandit, twin), decisions, strict=True):
            each.learn(decision, reward=decision.action > price, usd=price * (decision.action > price))
        if t % 25 == 0:
            twin.save(tmp_path / "twin")
            twin = tr.load(tmp_path / "twin")

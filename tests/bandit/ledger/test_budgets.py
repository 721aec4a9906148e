import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tightrope as tr
from tests.bandit.worlds import limit, play, taken, tiled


def budgeted(total, actions=("a",), horizon=100, max_cost=None, **settings):
    return tr.Bandit(actions, constraints=[tr.Budget("usd", total, max_cost)], horizon=horizon, seed=0, **settings)


def until_refused(bandit, **keywords):
    decisions = []
    with contextlib.suppress(tr.BudgetExhausted):
        while len(decisions) < 10_000:
            decisions.append(bandit.decide(**keywords))
    return decisions


def routing(rounds, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((rounds, 1))
    reward = 0.2 + x * [0, 0.5, 0.9] + 0.1 * rng.normal(size=(rounds, 3))
    return x, reward, np.array([0.1, 0.5, 2]) * rng.uniform(0.5, 1.5, (rounds, 3))


def test_a_decision_reserves_its_known_cost_or_else_its_bound():
    bandit = budgeted(10, max_cost=2)
    first, second = bandit.decide(), bandit.decide(known={"usd": [0.5]})
    assert (limit(bandit).spent, limit(bandit).reserved, limit(bandit).guaranteed) == (0, 2.5, True)
    bandit.learn(first, usd=1.25)
    bandit.learn(second, usd=0.25)
    assert (limit(bandit).spent, limit(bandit).reserved, limit(bandit).guaranteed) == (1.5, 0, True)


def test_without_a_bound_there_is_an_upper_estimate_and_no_guarantee():
    bandit, rng = budgeted(1000, horizon=1000), np.random.default_rng(0)
    play(bandit, 100, lambda _: {"reward": 0.0, "usd": rng.uniform(0, 2)})
    bandit.decide()
    assert 2 < limit(bandit).reserved < 4
    assert not limit(bandit).guaranteed


def test_rounding_does_not_cost_the_last_decision():
    assert len(until_refused(budgeted(1, max_cost=0.01))) == 100


def test_an_overrun_is_recorded_and_voids_the_guarantee():
    bandit = budgeted(10, max_cost=1)
    bandit.learn(bandit.decide(), usd=25)
    assert (limit(bandit).spent, limit(bandit).guaranteed, limit(bandit).state) == (25, False, "exhausted")
    with pytest.raises(tr.BudgetExhausted, match="25 of 10 'usd'"):
        bandit.decide()


def test_the_state_follows_money_that_comes_back():
    bandit = budgeted(10, max_cost=3)
    decisions = until_refused(bandit)
    assert (len(decisions), limit(bandit).state) == (3, "exhausted")
    bandit.cancel(decisions[0])
    assert limit(bandit).state != "exhausted"
    bandit.learn(decisions[1], usd=-6)
    assert len(until_refused(bandit)) == 4


def test_the_fallback_is_marked_and_counted():
    bandit = budgeted(2, ["cheap", "dear"], max_cost=[1, 1], fallback="cheap")
    decisions = play(bandit, 4, lambda _: {"reward": 0.0, "usd": 1.0})
    assert [d.is_fallback for d in decisions] == [False, False, True, True]
    assert (decisions[3].action, decisions[3].probability) == ("cheap", 1)
    assert (limit(bandit).spent, limit(bandit).guaranteed) == (4, False)
    with pytest.raises(tr.BudgetExhausted):
        bandit.decide(among=["dear"])


def test_a_free_action_outlasts_the_budget():
    bandit = budgeted(5, ["skip", "buy"], max_cost=[0, 1])
    play(bandit, 300, lambda d: {"reward": d.action == "buy", "usd": d.action == "buy"})
    assert bandit.status().actions == {"skip": 295, "buy": 5}


def test_an_action_of_unknown_cost_is_tried_sparingly():
    bandit = budgeted(1000, horizon=1000)
    play(bandit, 50, lambda _: {"reward": 0.0, "usd": 0.5})
    bandit.add_action("new")
    assert list(bandit.decide_many(100).actions).count("new") == 1


def test_many_open_decisions_without_a_bound_stay_within_the_budget():
    bandit, rng = budgeted(500, horizon=500), np.random.default_rng(0)
    play(bandit, 100, lambda _: {"reward": 0.0, "usd": rng.uniform(0, 2)})
    decisions = until_refused(bandit)
    bandit.learn_many(decisions, usd=rng.uniform(0, 2, len(decisions)))
    assert 400 < limit(bandit).spent <= 500


def test_several_budgets_hold_at_once():
    x, reward, usd = routing(4000)
    watts = tiled(4000, [0.1, 3, 1])
    limits = [tr.Budget("usd", 2400), tr.Budget("watts", 3000)]
    bandit = tr.Bandit(range(3), constraints=limits, horizon=4000, seed=0)
    trace = bandit.replay(x, {"reward": reward, "usd": usd, "watts": watts})
    assert 0.97 * 2400 < taken(trace, usd).sum() <= 2400
    assert 0.97 * 3000 < taken(trace, watts).sum() <= 3000
    assert (trace.actions >= 0).mean() > 0.998


def test_spending_is_even_and_a_delay_of_500_costs_little():
    x, reward, usd = routing(30_000)
    earned = []
    for delay in (0, 500):
        bandit = budgeted(15_000, range(3), 30_000, model=tr.Linear())
        bandit.warm_start({"action": np.arange(30) % 3, "usd": usd[np.arange(30), np.arange(30) % 3]})
        trace = bandit.replay(x, {"reward": reward, "usd": usd}, delay=delay)
        assert taken(trace, usd).reshape(5, -1).sum(1) == pytest.approx([3000] * 5, rel=0.1)
        earned.append(taken(trace, reward).sum())
    assert earned[1] > 0.99 * earned[0]


def test_a_budget_lasts_though_lost_reports_keep_their_reservations():
    x, reward, usd = routing(10_000)
    usd[::5] = np.nan
    bandit = budgeted(5000, range(3), 10_000, max_cost=[0.15, 0.75, 3], model=tr.Linear())
    assert (bandit.replay(x, {"reward": reward, "usd": usd}).actions < 0).sum() < 20


def test_the_price_moves_before_any_cost_is_reported():
    bandit = budgeted(500, ["cheap", "dear"], 1000)
    bandit.warm_start({"action": ["cheap", "dear"] * 50, "reward": [0, 1] * 50, "usd": [0, 1] * 50})
    assert 200 < (bandit.decide_many(500).actions == "dear").sum() < 300


def test_exploring_spares_a_tight_budget():
    bandit = budgeted(3000, ["cheap", "dear"], 2000, explore=0.01)
    bandit.warm_start({"action": ["cheap", "dear"] * 50, "reward": [1, 0] * 50, "usd": [1, 100] * 50})
    play(bandit, 200, lambda d: {"reward": d.action == "cheap", "usd": 1 if d.action == "cheap" else 100})
    told = bandit.decide(explain=True).explanation
    assert told["dear"]["probability"] == pytest.approx(0.005 * 2 * 1.5 / 100)


@pytest.fixture
def hasty_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def test_threads_racing_for_a_budget_never_overspend_it(hasty_threads, tmp_path):
    bandit = budgeted(400, ["a", "b"], 600, max_cost=[1, 2])

    def client(seed):
        rng, spent, ids = np.random.default_rng(seed), 0.0, []
        with contextlib.suppress(tr.BudgetExhausted):
            while True:
                context = {"x": rng.random(), f"own{seed}": 1.0}
                decision = bandit.decide(context) if seed % 2 else bandit.decide_many([context])[0]
                ids.append(decision.id)
                assert limit(bandit).level <= 400 + 1e-9
                if len(ids) == 20:
                    bandit.save(tmp_path / "saved")
                bandit.learn(decision, reward=rng.random(), usd=(cost := rng.uniform(0.5, 1)))
                spent += cost
        return spent, ids

    with ThreadPoolExecutor(8) as pool:
        spent, ids = zip(*pool.map(client, range(8)), strict=True)
    assert 390 < sum(spent) <= 400
    assert limit(bandit).spent == pytest.approx(sum(spent))
    assert len(set().union(*ids)) == sum(map(len, ids)) == bandit.status().decisions
    assert limit(tr.load(tmp_path / "saved")).level <= 400


def test_a_refusal_names_an_action_whose_cost_is_only_feared():
    bandit = tr.Bandit(["none", "dear"], constraints=[tr.Budget("usd", 23)], horizon=600)
    bandit.learn(bandit.decide(among=["dear"]), reward=1, usd=18)
    with pytest.raises(tr.BudgetExhausted, match=r"\['none'\] has never been reported.*max_cost"):
        bandit.decide()
    assert bandit.decide(known={"usd": [0, 18]}).action == "none"


def test_a_seldom_tried_action_needs_room_for_the_tail_that_another_has_shown():
    bandit = tr.Bandit(["often", "seldom"], constraints=[tr.Budget("usd", 5000)], horizon=10)
    often = [1.0, 3.0] * 150 + [20.0]
    bandit.warm_start({"action": ["often"] * 301 + ["seldom"] * 3, "usd": [*often, 9, 10, 11]})
    bandit.adjust("usd", 4950)
    with pytest.raises(tr.BudgetExhausted):  # nearly ten times its mean of 10 is more than is left
        bandit.decide(among=["seldom"])
    bandit.adjust("usd", -50)
    assert bandit.decide(among=["seldom"]).action == "seldom"


class FreeOnSundays(tr.Model):
    """Thinks that the dear action is free in one context, give or take `width`."""

    def __init__(self, width):
        self.width = width

    def predict(self, x, actions):
        return np.where(actions == 1, 100.0 * (1 - x[0]), 0.5), self.width * actions

    def learn(self, x, action, value):
        pass


@pytest.mark.parametrize(("width", "bound"), [(50.0, 40 * 9 / 12), (10.0, 10), (0.0, 0)])
def test_an_unsure_cost_is_not_hoped_to_be_far_below_the_lowest_heard(width, bound):
    bandit = budgeted(10_000, range(2), horizon=10_000, model={"usd": FreeOnSundays(width)})
    bandit.warm_start({"sunday": np.zeros(9), "action": np.ones(9, int), "usd": 40 + 10 * np.arange(9)})
    assert bandit.decide({"sunday": 1}, explain=True).explanation[1]["predictions"]["usd"] == 0
    assert bandit._core.engine.round.cost[0, 1] == pytest.approx(bound - 1)  # less the even spend

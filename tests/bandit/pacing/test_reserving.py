"""Budgets hold whatever the volume, and outliers and mistakes do no lasting harm."""

import contextlib

import numpy as np
import pytest

import tightrope as tr
from tests.bandit.ledger.test_budgets import until_refused
from tests.bandit.worlds import Clock, limit, taken, tiled

SIZES = ["small", "medium", "large"]
USD, QUALITY = dict(zip(SIZES, (0.0002, 0.002, 0.02), strict=True)), dict(zip(SIZES, (0.3, 0.65, 0.8), strict=True))
DAY = 86400


def router(total, seed=0, horizon=None, clock=None, **budget):
    return tr.Bandit(SIZES, constraints=[tr.Budget("usd", total, **budget)], horizon=horizon, seed=seed, clock=clock)


def serve(bandit, requests, clock=None, seconds=0, usd=USD):
    """The actions taken, or None where refused."""
    actions = []
    for _ in range(requests):
        actions.append(None)
        with contextlib.suppress(tr.BudgetExhausted):
            actions[-1] = action = (decision := bandit.decide()).action
            bandit.learn(decision, reward=QUALITY[action], usd=usd[action])
        if clock:
            clock.now += seconds / requests
    return actions


@pytest.mark.parametrize("size", [500, 1000, 5000])
def test_a_large_first_batch_is_refused_with_what_to_give(size):
    bandit = router(2, horizon=5000)
    with pytest.raises(tr.BudgetExhausted, match=r"never been reported.*give max_cost or known"):
        bandit.decide_many(size)
    assert (limit(bandit).level, bandit.status().decisions) == (0, 0)
    assert sum(USD[decision.action] for decision in until_refused(bandit)) <= 2
    assert limit(bandit).state == "exhausted"


def test_beyond_the_ration_a_first_batch_takes_the_fallback():
    bandit = tr.Bandit(SIZES, constraints=[tr.Budget("usd", 2)], horizon=5000, fallback="small", seed=0)
    decisions = bandit.decide_many(5000)
    assert (~decisions.is_fallback).sum() == 100 == 5000 - bandit.status().fallbacks
    assert sum(map(USD.get, decisions.actions)) <= 2


def test_an_ordinary_first_batch_works():
    assert len(router(40, horizon=100_000).decide_many(256)) == 256


@pytest.mark.parametrize("zeros", [1, 2, 5])
@pytest.mark.parametrize("call", ["learn", "fail"])
def test_a_failed_calls_zero_does_not_make_an_action_free(call, zeros):
    bandit = router(2, horizon=5000)
    for _ in range(zeros):
        getattr(bandit, call)(bandit.decide(among=["large"]), reward=0.8, usd=0)
    for action in ["small", "medium"] * 3:
        bandit.learn(bandit.decide(among=[action]), reward=QUALITY[action], usd=USD[action])
    assert sum(map(USD.get, bandit.decide_many(1000).actions)) <= 2 - limit(bandit).spent


@pytest.mark.parametrize("hit", [["medium"], SIZES], ids=len)
def test_an_outlier_is_forgotten_by_the_next_day(hit):
    bandit = router(3, period="day", clock=(clock := Clock(100.0 * DAY)))
    usual = [serve(bandit, 1000, clock, DAY) for _ in range(3)][-1]
    for decision in [bandit.decide(among=[action]) for action in hit]:
        bandit.learn(decision, usd=2.5)
    serve(bandit, 1000, clock, DAY - 1)
    clock.now = 104.0 * DAY + 1
    after = serve(bandit, 1000, clock, DAY - 2)
    assert None not in after and limit(bandit).spent > 0.95 * 3
    assert after.count("medium") > 0.7 * usual.count("medium")


@pytest.mark.repeats
def test_heavy_tails_do_not_wear_a_small_hourly_budget_down():
    def spent(seed):
        hours, rng = 24 * 10, np.random.default_rng(seed)
        usd = np.array(list(USD.values())) * rng.lognormal(-(1.5**2) / 2, 1.5, (100 * hours, 3))
        times = 100 * DAY + 3600 * (np.arange(100 * hours) + rng.random(100 * hours)) / 100
        outcomes = {"reward": tiled(len(usd), list(QUALITY.values())), "usd": usd}
        return taken(router(0.5, period="hour").replay(None, outcomes, times=times), usd).reshape(10, -1).sum(1) / 12

    daily = np.mean([spent(seed) for seed in range(3)], 0)
    assert daily[-3:].mean() > max(0.7, 0.9 * daily[1:4].mean())


def test_a_loose_bound_leaves_room_for_the_last_request():
    bandit = tr.Bandit(SIZES[:2], constraints=[tr.Budget("usd", 10, 0.05)], horizon=2000, seed=0)
    assert None not in serve(bandit, 2000, usd={"small": 0.001, "medium": 0.01})
    assert limit(bandit).spent > 9.9


@pytest.mark.parametrize("seed", range(30))
def test_a_tiny_budget_finds_the_cheap_action_wherever_that_is_safe(seed):
    actions = serve(bandit := router(0.035, seed, horizon=100), 100)
    # Once the large one has been paid for, what is left would not pay for another like it.
    assert "small" in actions[:3] or "large" in actions[:2]
    assert limit(bandit).spent <= 0.035


def test_a_top_up_at_the_horizon_is_paced():
    serve(bandit := router(10, horizon=5000), 5000)
    bandit.set_limit("usd", total=20)
    later = serve(bandit, 5000)
    assert None not in later
    assert sum(map(USD.get, later[:2500])) == pytest.approx(5, rel=0.1)


def test_a_new_horizon_spreads_what_is_left():
    serve(bandit := router(10, horizon=2000), 1000)
    bandit.set_limit("usd", horizon=6000)
    assert None not in serve(bandit, 5000) and limit(bandit).spent > 9.8


def test_a_requests_own_bound_is_reserved_and_is_no_prediction():
    serve(bandit := router(10, horizon=5000), 200)
    decision = bandit.decide(among=["large", "small"], max_cost={"usd": [0.5, 0.25]}, explain=True)
    assert limit(bandit).reserved == {"large": 0.5, "small": 0.25}[decision.action]
    assert decision.explanation["large"]["predictions"]["usd"] == pytest.approx(0.02)
    assert bandit.decide(max_cost={"usd": {"small": 11, "medium": 11, "large": 1}}).action == "large"
    assert set(bandit.decide_many(3, max_cost={"usd": [[0.1, 11, 11]] * 3}).actions) == {"small"}
    with pytest.raises(tr.BudgetExhausted):
        bandit.decide(max_cost={"usd": 11})
    with pytest.raises(ValueError, match=r"max_cost\['usd'\] must be at least 0"):
        bandit.decide(max_cost={"usd": -1})


@pytest.mark.parametrize("wrong", [1.0, 1000.0])
def test_after_a_correction_the_run_goes_on_as_if_the_cost_had_been_right(wrong):
    earned = []
    for is_mistaken in (False, True):
        serve(bandit := router(10, horizon=4000), 1000)
        decision = bandit.decide(among=["medium"])
        bandit.learn(decision, reward=0.65, usd=wrong if is_mistaken else 0.002)
        serve(bandit, 20)
        bandit.correct(decision, usd=0.002)
        earned.append(sum(map(QUALITY.get, serve(bandit, 2979))))
        assert 9.8 < limit(bandit).spent == pytest.approx(bandit.status().totals["usd"]) and limit(bandit).spent <= 10
        assert bandit.predict(1)["usd"][0] == pytest.approx(list(USD.values()), rel=0.05)
    assert earned[1] == pytest.approx(earned[0], rel=0.005)


@pytest.mark.parametrize(("total", "max_cost"), [(0, None), (0, 1), (0.5, 1)])
def test_a_budget_that_can_pay_for_nothing_is_exhausted(total, max_cost):
    bandit = router(total, horizon=10, max_cost=max_cost)
    assert limit(bandit).state == "exhausted"
    assert serve(bandit, 3) == [None] * 3
    assert (limit(bandit).state, bandit.status().refusals) == ("exhausted", 3)


def test_a_spent_budget_with_a_free_action_is_not_exhausted():
    bandit = tr.Bandit(SIZES[:2], constraints=[tr.Budget("usd", 1, [0, 0.5])], horizon=10, seed=0)
    assert None not in serve(bandit, 50, usd={"small": 0, "medium": 0.5})
    assert limit(bandit).remaining == 0 and limit(bandit).state != "exhausted"


def test_a_first_burst_raises_no_false_alarm():
    serve(bandit := router(5, period="day", clock=(clock := Clock(100.0 * DAY))), 3000, clock, 150)
    assert limit(bandit).state in ("ok", "binding") and limit(bandit).shadow_price < 1e4


@pytest.mark.parametrize("rounds", [1, 3, 20, 500])
def test_a_limit_that_is_far_off_does_not_bind(rounds):
    bandit = tr.Bandit(range(2), constraints=[tr.Average("seconds", at_most=2)], seed=0)
    for seconds in np.random.default_rng(0).uniform(0.2, 1, rounds):
        bandit.learn(bandit.decide(), reward=seconds, seconds=seconds)
        assert (limit(bandit).state, limit(bandit).shadow_price) == ("ok", 0)


@pytest.mark.parametrize("by", [None, "tenant"])
@pytest.mark.parametrize("small", [0.001, 0.007])
def test_a_burst_after_one_report_of_the_dear_action_is_served(by, small):
    """The untried action is the only one of which the whole burst fits."""
    bandit = tr.Bandit(
        ["small", "large"], constraints=[tr.Budget("usd", 5, period="day", by=by)], seed=0, clock=Clock()
    )
    context, bounds = {"tenant": "red"}, {"usd": [small, 0.02]}
    bandit.learn(bandit.redo("large", context, probability=0.5, max_cost=bounds), usd=0.005)
    assert sum(bandit.decide(context, max_cost=bounds).action == "large" for _ in range(500)) < 100

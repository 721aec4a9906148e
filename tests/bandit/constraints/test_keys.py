"""A limit for each tenant or action."""

import numpy as np
import pytest

import tightrope as tr
from tests.bandit.ledger.test_budgets import routing, until_refused
from tests.bandit.worlds import Clock, limit, taken, tiled
from tightrope.bandit.constraints.base import Limit

DAY, NAME = 86400, "usd by tenant"


def tenants(total=3, clock=None, **budget):
    budget = tr.Budget("usd", total, 1, "day", by="tenant", **budget)
    return tr.Bandit(["a"], constraints=[budget], clock=clock or Clock(), seed=0)


def served(bandit, tenant):
    return len(until_refused(bandit, context={"tenant": tenant}))


def test_each_key_has_its_own_total_and_affects_no_other():
    bandit = tenants({"acme": 5, 7: 1}, default=2)
    assert [served(bandit, tenant) for tenant in ("acme", "new", 7.0, "7", None, np.nan)] == [5, 2, 1, 0, 2, 0]
    with pytest.raises(tr.BudgetExhausted, match="5 of 5 'usd by tenant' for 'acme'"):
        bandit.decide({"tenant": "acme"})
    with pytest.raises(ValueError, match="no 'tenant'"):
        bandit.decide({})
    assert served(tenants({"acme": 5}), "unlisted") == 0


def test_one_keys_limit_can_be_changed_and_read():
    bandit = tenants(clock=(clock := Clock()))
    served(bandit, "a")
    bandit.set_limit(NAME, key="a", total=4)
    bandit.set_limit(NAME, total=2)
    bandit.adjust(NAME, 1, key="b")
    assert [bandit.status(key).constraints[0].remaining for key in "abc"] == [1, 1, 2]
    assert (limit(bandit).keys["exhausted"], limit(bandit).limit, limit(bandit).level) == (0, 6, 4)
    assert [(entry.key, entry.level) for entry in limit(bandit).nearest] == [("a", 3), ("b", 1)]
    assert bandit.constraints[0] == tr.Budget("usd", {"a": 4}, 1, "day", name=NAME, by="tenant", default=2)
    bandit.set_limit(NAME, key="c", until="2020-01-01")
    clock.now += DAY
    for each in (bandit.fresh(), bandit.copy(ledger=False), bandit):
        assert [served(each, key) for key in "abc"] == [4, 2, 0]
    assert limit(bandit).keys["exhausted"] == 3


def test_a_quiet_key_is_dropped_and_never_while_it_holds_money():
    bandit = tenants({"listed": 3}, clock := Clock(), default=3)
    for key in ("quiet", "active"):
        bandit.learn(bandit.decide({"tenant": key}), usd=1)
    waiting = bandit.decide({"tenant": "open"})
    for _ in range(2):
        clock.now += DAY
        bandit.learn(bandit.decide({"tenant": "active"}), usd=1)
    assert {entry.key for entry in limit(bandit).nearest} == {"listed", "active", "open"}
    assert [served(bandit, key) for key in ("newcomer", "quiet")] == [3, 3]
    bandit.learn(waiting, usd=1)
    assert bandit.status("open").constraints[0].remaining == 3


def test_under_rollover_a_quiet_key_keeps_its_money():
    bandit = tenants(clock=(clock := Clock()), rollover=True)
    bandit.learn(bandit.decide({"tenant": "quiet"}), usd=1)
    for _ in range(3):
        clock.now += DAY
        bandit.decide({"tenant": "other"})
    assert (served(bandit, "quiet"), served(bandit, "new")) == (11, 3)


def test_too_many_keys_are_refused_and_nothing_changes(monkeypatch):
    monkeypatch.setattr(Limit, "most_keys", 5)
    bandit = tenants()
    bandit.decide_many({"tenant": list("abcd")})
    before = bandit.status()
    with pytest.raises(ValueError, match="'tenant' has more than 5 values"):
        bandit.decide_many({"tenant": list("aef")})
    with pytest.raises(ValueError, match="at most 256 characters"):
        bandit.decide({"tenant": "x" * 257})
    assert bandit.status() == before and len(before.constraints[0].nearest) == 4


def test_small_tenants_earn_nearly_what_one_pooled_budget_does():
    x, reward, usd = routing(20_000)
    weights = np.arange(1, 101) ** -0.8
    tenant = np.random.default_rng(0).choice(100, len(x), p=weights / weights.sum())
    totals, gains = 0.5 * np.bincount(tenant), []
    for budget in (tr.Budget("usd", totals.sum()), tr.Budget("usd", dict(enumerate(totals)), by="tenant")):
        bandit = tr.Bandit(range(3), constraints=[budget], horizon=len(x), features=["x"], model=tr.Linear(), seed=0)
        trace = bandit.replay({"x": x[:, 0], "tenant": tenant}, {"reward": reward, "usd": usd})
        gains.append(taken(trace, reward).sum() - reward[:, 0].sum())
    assert gains[1] > 0.85 * gains[0] and (trace.actions < 0).mean() < 0.005
    assert (np.bincount(tenant, taken(trace, usd)) <= totals).all()


def test_tenants_with_their_own_hours_each_spend_their_day():
    x, reward, usd = routing(6 * 3 * 400)
    day, tenant = np.arange(len(x)) // 1200, np.arange(len(x)) // 400 % 3
    times = DAY * (100 + day) + 3600 * (2 + 7 * tenant) + np.arange(len(x)) % 400
    budget = tr.Budget("usd", 200, period="day", by="tenant")
    bandit = tr.Bandit(range(3), constraints=[budget], model=tr.Linear(), seed=0)
    trace = bandit.replay({"x": x[:, 0], "tenant": tenant}, {"reward": reward, "usd": usd}, times=times)
    spent = taken(trace, usd).reshape(6, 3, -1).sum(2)
    assert spent.max() <= 200 and spent[2:].min() > 0.9 * 200 and (trace.actions[day >= 2] >= 0).all()


def test_a_tenant_that_works_round_the_clock_is_served_beside_a_larger_one_that_does_not():
    rng, tenant, day = np.random.default_rng(0), np.tile(np.arange(2000) < 400, 5), np.arange(10_000) // 2000
    times = DAY * (100 + day + np.where(tenant, rng.random(10_000), rng.uniform(0.3, 0.7, 10_000)))
    tenant, (x, reward, usd) = tenant[np.argsort(times)].astype(int), routing(10_000)
    budget = tr.Budget("usd", {0: 800, 1: 200}, period="day", by="tenant")
    bandit = tr.Bandit(range(3), constraints=[budget], model=tr.Linear(), seed=0)
    trace = bandit.replay({"x": x[:, 0], "tenant": tenant}, {"reward": reward, "usd": usd}, times=np.sort(times))
    spent = np.bincount(2 * day + tenant, taken(trace, usd)).reshape(5, 2) / [800, 200]
    assert (trace.actions[day >= 2] >= 0).all() and 0.9 < spent[2:].min() <= spent.max() <= 1


def test_each_campaign_is_paced_on_its_own_total():
    x, totals = np.random.default_rng(0).random((6000, 1)), {"shoes": 600, "hats": 1500}
    budget = tr.Budget("usd", totals, [0, 1, 1], by="action")
    bandit = tr.Bandit(["none", *totals], constraints=[budget], horizon=6000, model=tr.Linear(), seed=0)
    trace = bandit.replay(x, {"reward": np.c_[0 * x, x, 1 - x], "usd": tiled(6000, [0, 1, 1])})
    assert np.bincount(trace.actions)[1:] == pytest.approx([600, 1500], rel=0.02)
    assert x[trace.actions == 1].mean() > 0.85 and x[trace.actions == 2].mean() < 0.2

    bandit.add_action("socks", max_cost=1)
    assert bandit.status("socks").constraints[0].state == "exhausted"
    bandit.set_limit("usd by action", key="socks", total=2)
    assert len(until_refused(bandit, context=x[0], among=["socks"])) == 2


@pytest.mark.parametrize("side", ["at_most", "at_least"])
def test_an_average_holds_for_each_key(side):
    rng, sign = np.random.default_rng(0), 1 if side == "at_most" else -1
    x, tenant = rng.random(12_000), rng.choice(4, 12_000, p=[0.6, 0.3, 0.07, 0.03])
    seconds = sign * (tiled(12_000, [1, 3], 0.1) + 0.2 * tenant[:, None])
    average = tr.Average("seconds", by="tenant", **{side: 2 * sign})
    bandit = tr.Bandit(range(2), constraints=[average], features=["x", "tenant"], model=tr.Linear(), seed=0)
    bandit.set_limit("seconds by tenant", key=1, **{side: 1.5 * sign})
    bandit = bandit.fresh()
    trace = bandit.replay({"x": x, "tenant": tenant}, {"reward": np.c_[0 * x, x], "seconds": seconds})
    means = sign * np.bincount(tenant, taken(trace, seconds)) / np.bincount(tenant)
    assert means == pytest.approx([1.96, 1.46, 1.95, 1.95], abs=0.07)
    assert [sign * bandit.status(key).constraints[0].level for key in range(4)] == pytest.approx(means)
    assert x[(trace.actions == 1) & (tenant == 0)].mean() > 0.7


def test_an_average_holds_for_each_action():
    x = np.random.default_rng(0).random((8000, 1))
    bandit = tr.Bandit(range(2), constraints=[tr.Average("seconds", at_most=1, by="action")], model=tr.Linear(), seed=0)
    seconds = np.c_[0.5 + 0 * x, 3 * x]
    chosen = bandit.replay(x, {"reward": tiled(8000, [0, 1], 0.1), "seconds": seconds}).actions == 1
    assert 0.9 < seconds[chosen, 1].mean() < 1.03 and chosen.mean() > 0.58  # the best takes x below 2/3


@pytest.mark.parametrize("by", [None, "campaign"])
def test_bidding_the_value_over_the_price_nearly_earns_the_optimum(by):
    rng = np.random.default_rng(0)
    values, rivals = rng.beta(2, 50, 20_000), rng.lognormal(3, 0.8, 20_000)
    total, order = rivals.sum() / 8, np.argsort(rivals / values)
    budget = tr.Budget("spend", total, 300, name="spend", by=by)
    bandit, earned = tr.Bandit(["bid"], constraints=[budget], horizon=20_000, model=tr.Mean(), seed=0), 0
    for value, rival in zip(values.tolist(), rivals.tolist(), strict=True):
        try:
            decision = bandit.decide({"campaign": "one"})
        except tr.BudgetExhausted:
            break
        won = min(value / max(decision.prices["spend"], 1e-9), 300) > rival
        bandit.learn(decision, reward=value * won, spend=rival * won)
        earned += value * won
    assert earned > 0.97 * values[order][rivals[order].cumsum() <= total].sum()

from datetime import date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import tightrope as tr
from tests.bandit.ledger.test_budgets import routing, until_refused
from tests.bandit.worlds import Clock, limit, taken

DAY = 86400


def at(text):
    return datetime.fromisoformat(text).timestamp()


def on_clock(now, total=3, **budget):
    clock = Clock(at(now))
    return tr.Bandit(["a"], constraints=[tr.Budget("usd", total, max_cost=1, **budget)], clock=clock, seed=0), clock


@pytest.mark.parametrize(
    ("period", "zone", "now", "end"),
    [
        ("day", "UTC", "2027-01-01T00:00Z", "2027-01-02T00:00Z"),
        ("day", "Asia/Tokyo", "2027-01-01T14:00Z", "2027-01-01T15:00Z"),
        ("day", "America/New_York", "2027-03-14T05:00Z", "2027-03-15T04:00Z"),  # 23 hours
        ("day", "America/New_York", "2027-11-07T04:00Z", "2027-11-08T05:00Z"),  # 25 hours
        ("day", "America/Havana", "2024-03-09T12:00Z", "2024-03-10T05:00Z"),  # there is no midnight
        ("day", "America/Havana", "2024-11-03T04:30Z", "2024-11-04T05:00Z"),  # there are two
        ("day", "America/Santiago", "2024-04-07T02:30Z", "2024-04-07T04:00Z"),  # 23:30 comes twice
        ("hour", "Asia/Kathmandu", "2027-01-01T00:00Z", "2027-01-01T00:15Z"),
        ("hour", "America/New_York", "2027-11-07T05:30Z", "2027-11-07T06:00Z"),  # the first 01:30
        ("hour", "America/New_York", "2027-11-07T06:30Z", "2027-11-07T07:00Z"),
        ("week", "Europe/Paris", "2027-03-22T00:00Z", "2027-03-28T22:00Z"),
        ("month", "UTC", "2028-02-29T23:00Z", "2028-03-01T00:00Z"),
        ("month", "Europe/Paris", "2027-12-31T12:00Z", "2027-12-31T23:00Z"),
    ],
)
def test_a_budget_renews_at_the_local_boundary_and_no_sooner(period, zone, now, end):
    bandit, clock = on_clock(now, period=period, timezone=zone)
    assert limit(bandit).renews == at(end)
    assert len(until_refused(bandit)) == 3
    clock.now = at(end) - 0.001
    assert (len(until_refused(bandit)), limit(bandit).state) == (0, "exhausted")
    clock.now = at(end)
    assert (limit(bandit).level, limit(bandit).pace) == (0, 0)
    assert len(until_refused(bandit)) == 3


def test_idle_periods_are_not_carried_over():
    bandit, clock = on_clock("2027-01-01T12:00Z", period="day")
    bandit.decide()
    clock.now += 400 * DAY
    assert len(until_refused(bandit)) == 3


def test_a_clock_that_steps_back_renews_nothing():
    bandit, clock = on_clock("2027-01-02T00:00:01Z", period="day")
    until_refused(bandit)
    for step in (-5, 5):
        clock.now += step
        assert not until_refused(bandit)


def test_a_late_cost_goes_to_its_own_period():
    bandit, clock = on_clock("2027-01-01T23:59Z", period="day")
    late, withdrawn = bandit.decide(), bandit.decide()
    clock.now += 120
    bandit.learn(bandit.decide(), usd=0.25)
    bandit.learn(late, usd=0.75)
    bandit.cancel(withdrawn)
    assert (limit(bandit).spent, limit(bandit).reserved, bandit.status().totals["usd"]) == (0.25, 0, 1)


@pytest.mark.parametrize("period", [None, "day"])
@pytest.mark.parametrize(
    ("until", "end"),
    [
        (date(2027, 1, 3), "2027-01-03T23:00Z"),
        ("2027-01-03", "2027-01-03T23:00Z"),
        ("2027-01-03T12:00", "2027-01-03T11:00Z"),
        (datetime(2027, 1, 3, 12, tzinfo=ZoneInfo("Asia/Tokyo")), "2027-01-03T03:00Z"),
    ],
)
def test_until_ends_a_budget(until, end, period):
    bandit, clock = on_clock("2027-01-01T00:00Z", 100, until=until, period=period, timezone="Europe/Paris")
    clock.now = at(end) - 1
    bandit.learn(bandit.decide(), usd=-5)
    clock.now = at(end)
    bandit.set_limit("usd", total=200)
    assert limit(bandit).state == "exhausted"
    for _ in range(2):
        with pytest.raises(tr.BudgetExhausted, match="has ended"):
            bandit.decide()
        clock.now += 3 * DAY


def test_a_campaign_that_has_already_ended_spends_nothing():
    assert not until_refused(on_clock("2027-01-01T00:00Z", until="2026-01-01")[0])


def test_a_new_total_holds_today_and_after():
    bandit, clock = on_clock("2027-01-01T12:00Z", period="day")
    until_refused(bandit)
    bandit.set_limit("usd", total=5)
    assert len(until_refused(bandit)) == 2
    clock.now += DAY
    assert len(until_refused(bandit)) == 5


SHAPES = {
    "afternoon": lambda hour: 1 + 5 * np.exp(-((hour - 15) ** 2) / 8),
    "night": lambda hour: 0.2 + 5 * np.exp(-((hour - 22.5) ** 2) / 4),
    "office": lambda hour: 1.0 * ((hour >= 9) & (hour < 17)),
}


def traffic(daily, shape, weekend=1):
    """Seconds from the first midnight, over 30 days."""
    rng, weights = np.random.default_rng(1), SHAPES[shape](np.arange(1440) / 60)
    counts = rng.poisson([daily * (weekend if day % 7 > 4 else 1) for day in range(30)])
    minutes = rng.choice(1440, counts.sum(), p=weights / weights.sum()) + rng.random(counts.sum())
    return np.sort(np.repeat(np.arange(30), counts) * DAY + 60 * minutes)


def spending(times, budgets, delay=0):
    x, reward, usd = routing(len(times))
    bandit = tr.Bandit(range(3), constraints=budgets, model=tr.Linear(), seed=0)
    trace = bandit.replay(x, {"reward": reward, "usd": usd}, times=at("2027-04-01T00:00Z") + times, delay=delay)
    return taken(trace, usd), trace.actions < 0


@pytest.mark.repeats
@pytest.mark.parametrize(
    ("daily", "shape", "weekend", "delay"),
    [
        (200, "afternoon", 1, 0),
        (5000, "afternoon", 1, 0),
        (1000, "afternoon", 0.5, 0),
        (1000, "afternoon", 1, 30),
        (1000, "night", 1, 0),
        (1000, "office", 1, 0),
    ],
)
def test_a_month_of_daily_budgets_is_spent_and_lasts_each_day(daily, shape, weekend, delay):
    times, total = traffic(daily, shape, weekend), daily / 2
    spent, refused = spending(times, [tr.Budget("usd", total, period="day")], delay)
    day, second = (times // DAY).astype(int), times % DAY
    used = np.bincount(day, spent) / total
    assert used.max() <= 1 and used[3:].min() >= 0.95
    assert not refused[(day >= 3) & (second < second.max() - 3600)].any()
    early = second < np.median(second)  # pacing follows the traffic, and not the hands of the clock
    assert spent[early & (day >= 3)].sum() / spent[day >= 3].sum() == pytest.approx(0.5, abs=0.05)


@pytest.mark.repeats
def test_a_daily_cap_and_a_campaign_total_hold_together():
    times = traffic(500, "afternoon")
    spent, refused = spending(times, [tr.Budget("usd", 300, period="day"), tr.Budget("usd", 6000, until="2027-04-30")])
    assert np.bincount((times // DAY).astype(int), spent).max() <= 300
    assert 0.98 * 6000 < spent.sum() <= 6000
    assert spent[times < 15 * DAY].sum() == pytest.approx(3000, rel=0.1)
    assert not refused[times < 30 * DAY - 3600].any()


@pytest.mark.parametrize(("period", "seconds"), [("hour", 3600), ("month", 30 * DAY)])
def test_other_periods_are_paced_too(period, seconds):
    times = traffic(500, "afternoon") * (1 if period == "month" else 1 / 48)
    periods = round(times[-1] / seconds)
    spent, refused = spending(times, [tr.Budget("usd", 7500 / periods, period=period)])
    used = np.bincount((times // seconds).astype(int), spent) / (7500 / periods)
    assert used.max() <= 1 and used[1:].min(initial=1) > 0.95 and used[0] > (0.9 if period == "hour" else 0.95)
    assert refused.mean() < 0.002

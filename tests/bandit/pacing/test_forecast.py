"""Budgets get spent on traffic as it comes."""

import numpy as np
import pytest

import tightrope as tr
from tests.bandit.ledger.test_budgets import routing
from tests.bandit.ledger.test_calendar import DAY, at, spending
from tests.bandit.worlds import Clock, limit, taken
from tightrope.bandit.pacing.forecast import Traffic

MONDAY = at("2027-03-01T00:00Z")


def test_a_daily_batch_sends_its_coupons_to_those_who_gain_most():
    clock, rng = Clock(MONDAY + 9 * 3600), np.random.default_rng(0)
    budget = tr.Budget("coupons", 600, [0, 1], "day")
    bandit = tr.Bandit(["none", "coupon"], constraints=[budget], clock=clock, seed=0)
    for _ in range(10):
        gain = rng.random(2000)
        sent = (decisions := bandit.decide_many(gain[:, None])).actions == "coupon"
        bandit.learn_many(decisions, reward=gain * sent, coupons=sent)
        clock.now += DAY
    assert 597 <= sent.sum() <= 600
    assert gain[sent].sum() > 0.98 * np.sort(gain)[-600:].sum()


@pytest.mark.parametrize("late_by", [0, 3600], ids=["punctual", "any time in an hour"])
def test_a_nightly_burst_spends_its_budget(late_by):
    rng = np.random.default_rng(0)
    starts = np.arange(8) * DAY + 7200 + late_by * rng.random(8)
    spent, refused = spending(
        np.sort(np.repeat(starts, 1000) + 300 * rng.random(8000)), [tr.Budget("usd", 500, period="day")]
    )
    assert spent.reshape(8, -1).sum(1)[2:] == pytest.approx([490] * 6, abs=10)
    assert not refused.any()


@pytest.mark.parametrize("late_by", [1800, -1800], ids=["late", "early"])
def test_a_burst_amid_other_traffic_is_paced_when_it_is_not_punctual(late_by):
    rng, starts = np.random.default_rng(0), np.arange(5) * DAY + 13 * 3600 + np.array([0, 0, 0, 0, late_by])
    times = np.r_[np.repeat(starts, 1000) + 600 * rng.random(5000), DAY * np.linspace(0, 5, 2500, endpoint=False)]
    spent, refused = spending(np.sort(times), [tr.Budget("usd", 750, period="day")])
    assert not refused.any()
    assert spent[6000:].reshape(3, -1).sum(1) == pytest.approx([250] * 3, rel=0.15)


def test_a_budget_is_paced_on_the_hours_in_which_it_can_be_spent():
    times = np.sort(np.random.default_rng(0).random(6 * 6000) * 6 * DAY)
    x, is_evening = np.random.default_rng(1).random((len(times), 1)), abs(times % DAY / 3600 - 20) < 2
    outcomes = {"reward": x * [0, 1], "usd": np.ones_like(x) * [0, 1]}
    bandit = tr.Bandit(range(2), constraints=[tr.Budget("usd", 300, period="day")], seed=0)
    sent = bandit.replay(x, outcomes, available=np.c_[np.ones(len(x)), is_evening], times=MONDAY + times).actions
    assert np.bincount((times // DAY).astype(int), sent == 1)[2:].min() >= 285
    assert x[(sent == 1) & (times > 2 * DAY)].mean() > 0.8


def test_a_month_is_spent_evenly_over_busy_weekdays_and_quiet_weekends():
    rng, days = np.random.default_rng(0), np.arange(61)
    day = np.repeat(days, rng.poisson(np.where(days % 7 < 5, 500, 50)))
    x, reward, usd = routing(len(day))
    bandit = tr.Bandit(range(3), constraints=[tr.Budget("usd", 8000, period="month")], model=tr.Linear(), seed=0)
    times = np.sort(MONDAY + DAY * (day + rng.random(len(day))))
    spent = taken(bandit.replay(x, {"reward": reward, "usd": usd}, times=times), usd)
    april = (day >= 31) & (day < 58)
    assert spent[april & (day % 7 > 4)].mean() == pytest.approx(spent[april & (day % 7 < 5)].mean(), rel=0.2)
    assert spent[day >= 31].sum() > 0.98 * 8000


def test_a_monday_after_silent_days_is_paced():
    days = np.repeat([0, 1, 2, 3, 7, 8], 1000)
    times = np.sort(DAY * days + 3600 * np.random.default_rng(0).uniform(9, 17, len(days)))
    spent, refused = spending(times, [tr.Budget("usd", 500, period="day")])
    assert not refused.any() and spent[4000:4500].sum() == pytest.approx(250, rel=0.25) and spent[4000:5000].sum() > 475


@pytest.mark.parametrize("hour", [14, 23.99])
def test_a_few_requests_on_the_eve_do_not_pass_for_a_days_traffic(hour):
    times = np.r_[3600 * hour + np.arange(12), DAY * (1 + np.sort(np.random.default_rng(0).random(1000)))]
    spent, refused = spending(times, [tr.Budget("usd", 500, period="day")])
    assert not refused.any() and spent[12:512].sum() == pytest.approx(250, rel=0.3)


def test_an_outage_does_not_pass_for_the_next_days_traffic():
    days = np.repeat(np.arange(7), 1000)
    times = np.sort(DAY * days + 3600 * np.random.default_rng(0).uniform(9, 17, len(days)))
    spent, refused = spending(times[(days != 5) | (times % DAY < 10.5 * 3600)], [tr.Budget("usd", 500, period="day")])
    assert not refused.any() and spent[-1000:].sum() > 475


def test_a_spike_at_each_months_end_is_served():
    ends = np.array([30, 61, 91, 122])  # from April to July
    day = np.repeat(days := np.arange(122), np.where(np.isin(days, [*ends - 1, *ends - 2]), 400, 80))
    times = np.sort(DAY * (day + np.random.default_rng(0).uniform(0.4, 0.7, len(day))))
    spent, refused = spending(times, [tr.Budget("usd", 1500, period="month")])
    assert not refused[day >= 61].any() and np.bincount(ends.searchsorted(day, "right"), spent)[2:].min() > 0.95 * 1500


def test_two_batches_a_day_spend_it_though_their_times_vary():
    clock, rng = Clock(), np.random.default_rng(0)
    bandit = tr.Bandit(["none", "coupon"], constraints=[tr.Budget("usd", 300, [0, 1], "day")], clock=clock, seed=0)
    for day in range(7):
        for hour in (9, 15):
            clock.now, gain = MONDAY + day * DAY + 3600 * hour + rng.uniform(0, 600), rng.random(500)
            sent = (decisions := bandit.decide_many(gain[:, None])).actions == "coupon"
            bandit.learn_many(decisions, reward=gain * sent, usd=sent)
            assert day < 2 or sent.sum() == pytest.approx(150, abs=25)
        assert day < 2 or limit(bandit).spent >= 285


def test_a_budgets_own_horizon_serves_from_the_first_day():
    times = 7200 + np.arange(1000) * 0.3
    spent, refused = spending(times, [tr.Budget("usd", 500, period="day", horizon=1000)])
    assert spent.sum() > 480 and not refused.any()


def test_a_horizon_that_proves_wrong_gives_way_to_the_traffic():
    times = np.sort(np.random.default_rng(0).random(5000) * 5 * DAY)
    spent, _ = spending(times, [tr.Budget("usd", 500, period="day", horizon=4000)])
    assert np.bincount((times // DAY).astype(int), spent)[2:].min() > 475


def test_a_batch_leaves_room_for_its_own_last_rows():
    bandit = tr.Bandit(["cheap", "dear"], constraints=[tr.Budget("usd", 300, [1, 10], "day")], seed=0)
    assert len(bandit.decide_many(250)) == 250 and limit(bandit).level <= 300


def test_a_day_like_the_last_is_foretold_from_it():
    traffic = Traffic()
    for count, hour in enumerate([9, 10, 12, 17] * 3 + [9, 10]):
        traffic.record(now := count // 4 * DAY + hour * 3600.0, 100 * count, now, 100)
    forecast = traffic.forecast(3 * DAY, 4 * DAY, DAY, np.inf, 0)
    assert forecast.learned and forecast.expected == pytest.approx(200, abs=1) and 200 < forecast.upper < 300


def test_a_long_history_stays_small_and_keeps_its_counts():
    traffic = Traffic()
    for call in range(5000):
        traffic.record(call - 1.0, 10 * call, float(call), 10)
    assert len(traffic.times) <= 4096
    assert np.interp([1000.5, 4990.5], traffic.times, traffic.counts) == pytest.approx([10_010, 49_910], abs=30)

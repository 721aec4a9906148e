"""Accounts as finance keeps them."""

from datetime import timedelta

import pytest

import tightrope as tr
from tests.bandit.ledger.test_budgets import budgeted, until_refused
from tests.bandit.ledger.test_calendar import DAY, at, on_clock
from tests.bandit.worlds import limit


@pytest.mark.parametrize(
    ("budget", "now", "began", "renews"),
    [
        ({"period": "quarter"}, "2027-05-20T00:00Z", "2027-04-01T00:00Z", "2027-07-01T00:00Z"),
        ({"period": "year", "timezone": "Asia/Tokyo"}, "2027-12-31T16:00Z", "2027-12-31T15:00Z", "2028-12-31T15:00Z"),
        ({"period": timedelta(minutes=15)}, "2027-05-20T10:20Z", "2027-05-20T10:15Z", "2027-05-20T10:30Z"),
        ({"period": "month", "start": "2027-01-31"}, "2027-03-01T00:00Z", "2027-02-28T00:00Z", "2027-03-31T00:00Z"),
        ({"period": "day", "start": "2027-01-01T06:00"}, "2027-01-09T05:00Z", "2027-01-08T06:00Z", "2027-01-09T06:00Z"),
        (
            {"period": timedelta(hours=36), "start": "2027-01-01"},
            "2027-01-03T00:00Z",
            "2027-01-02T12:00Z",
            "2027-01-04T00:00Z",
        ),
        (
            {"period": timedelta(14), "start": "2027-03-20", "timezone": "Europe/Paris"},
            "2027-04-01T00:00Z",
            "2027-03-19T23:00Z",
            "2027-04-02T22:00Z",
        ),
    ],
)
def test_periods_are_counted_from_the_start(budget, now, began, renews):
    bandit, clock = on_clock(now, **budget)
    assert (limit(bandit).began, limit(bandit).renews, len(until_refused(bandit))) == (at(began), at(renews), 3)
    clock.now = at(renews) - 0.01
    assert not until_refused(bandit)
    clock.now = at(renews)
    assert len(until_refused(bandit)) == 3


@pytest.mark.parametrize("budget", [{"period": "day"}, {"horizon": 10}, {"until": "2027-02-01"}], ids=str)
def test_nothing_is_spent_before_the_start(budget):
    bandit, clock = on_clock("2027-01-01T12:00Z", start="2027-01-03", **budget)
    with pytest.raises(tr.BudgetExhausted, match="has not begun"):
        bandit.decide()
    assert limit(bandit).state == "exhausted"
    clock.now = at("2027-01-03T00:00Z")
    assert (limit(bandit).state, len(until_refused(bandit))) == ("ok", 3)


def test_the_end_can_be_moved():
    bandit, clock = on_clock("2027-01-01T12:00Z", until="2027-01-01")
    bandit.decide()
    clock.now += DAY
    assert not until_refused(bandit)
    bandit.set_limit("usd", until="2027-01-05")
    assert len(until_refused(bandit)) == 2 and limit(bandit).ends == pytest.approx(at("2027-01-06T00:00Z"), abs=0.01)


def test_rollover_carries_what_is_left_even_when_it_is_settled_late():
    bandit, clock = on_clock("2027-01-01T12:00Z", period="day", rollover=True)
    late = bandit.decide()
    clock.now += 2 * DAY  # an idle day leaves all of its total
    assert limit(bandit).limit == 3 + 3 + 3 - 1
    bandit.learn(bandit.decide(), usd=0.5)
    bandit.learn(late, usd=0.25)
    assert (limit(bandit).limit, limit(bandit).remaining) == (8.75, 8.25)
    clock.now += DAY
    bandit.set_limit("usd", total=1)
    assert limit(bandit).remaining == 8.25 + 1


def test_an_adjustment_belongs_to_the_present_period_and_to_no_decision():
    bandit, clock = on_clock("2027-01-01T12:00Z", period="day")
    bandit.adjust("usd", 1.5)
    assert (limit(bandit).spent, len(until_refused(bandit)), bandit.status().totals["usd"]) == (1.5, 1, 0)
    bandit.adjust("usd", -1)
    assert len(until_refused(bandit)) == 1
    clock.now += DAY
    assert len(until_refused(bandit)) == 3


def test_a_correction_replaces_a_cost_and_restores_the_guarantee():
    bandit = budgeted(10, max_cost=1)
    bandit.learn(decision := bandit.decide(), usd=1000)
    assert (limit(bandit).state, limit(bandit).guaranteed) == ("exhausted", False)
    bandit.correct(decision, usd=0.5, reward=1)
    status = bandit.status()
    assert (status.totals, status.open, limit(bandit).guaranteed) == ({"reward": 1, "usd": 0.5}, 0, True)
    assert len(until_refused(bandit)) == 9


@pytest.mark.parametrize("rollover", [False, True])
@pytest.mark.parametrize("error", [365 * DAY, DAY, -365 * DAY, -DAY])
def test_one_wrong_reading_of_the_clock_does_no_lasting_harm(error, rollover, tmp_path):
    bandit, clock = on_clock("2027-01-01T12:00Z", period="day", rollover=rollover)
    bandit.learn(bandit.decide(), usd=1)
    clock.now += error
    bandit.learn(bandit.decide(), usd=1)
    clock.now += 60 - error
    bandit.save(tmp_path / "saved")
    bandit = tr.load(tmp_path / "saved", clock=clock)
    assert (limit(bandit).remaining, len(until_refused(bandit))) == (1, 1)
    for _ in range(2):
        clock.now += DAY
        assert len(until_refused(bandit)) in ((2, 3) if error == DAY else (3,))


def test_a_clock_that_flaps_hands_out_no_period_twice():
    bandit, clock = on_clock("2027-01-01T12:00Z", period="day")
    made = 0
    for flap in range(10):
        made += len(until_refused(bandit))
        clock.now += 30 * DAY * (-1) ** flap
    assert made == 6


def test_a_first_reading_that_is_wrong_is_outlived_by_the_next_day():
    bandit, clock = on_clock("2028-01-01T12:00Z", period="day")
    until_refused(bandit)
    clock.now = at("2027-01-01T23:50Z")
    assert not until_refused(bandit)
    clock.now += 1200
    assert until_refused(bandit) == [] or limit(bandit).began == at("2027-01-02T00:00Z")
    clock.now += DAY
    assert len(until_refused(bandit)) == 3


def test_decisions_still_expire_after_a_reading_far_ahead():
    bandit = tr.Bandit(
        ["a"], expire_after=timedelta(minutes=1), clock=(clock := on_clock("2028-01-01T00:00Z", horizon=1)[1])
    )
    clock.now -= 365 * DAY
    waiting = bandit.decide()
    clock.now += 365 * DAY
    bandit.decide()
    clock.now -= 365 * DAY
    bandit.learn(waiting, reward=1)
    for _ in range(10):
        bandit.decide()
        clock.now += 40
    assert bandit.status().open == 1


def test_the_status_counts_what_is_open_by_outcome():
    bandit = budgeted(10, max_cost=1)
    first, second, _ = bandit.decide_many(3)
    bandit.learn_many([first, second], usd=[0.5, 0.5])
    bandit.learn(first, reward=1)
    status = bandit.status()
    assert (status.open_by_outcome, status.reported) == ({"reward": 2, "usd": 1}, {"reward": 1, "usd": 2})
    assert (bandit.is_open(first), bandit.is_open(second), bandit.is_open("nothing")) == (False, True, False)

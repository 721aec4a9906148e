"""Outcomes that are late, out of order, partial, repeated or absent."""

from collections import deque
from datetime import timedelta

import numpy as np
import pytest

import tightrope as tr
from tests.bandit.ledger.test_budgets import budgeted, until_refused
from tests.bandit.worlds import Clock, beliefs, limit


def test_late_and_shuffled_rewards_credit_their_own_action_and_context():
    bandit, rng = tr.Bandit(["a", "b"], model=tr.Linear(), explore=1, seed=0), np.random.default_rng(0)
    context, decisions = np.zeros(1), []
    for _ in range(200):
        context[0] = rng.normal()  # the caller reuses its buffer
        decisions.append((bandit.decide(context), context[0]))
    for i in rng.permutation(200):
        decision, x = decisions[i]
        bandit.learn(decision.id, reward=x if decision.action == "a" else 5 - x)
    assert beliefs(bandit, np.ones(1)) == pytest.approx({"a": 1, "b": 4}, abs=0.05)


def test_a_repeat_does_nothing_and_a_conflict_takes_nothing():
    bandit = budgeted(10)
    decision = bandit.decide()
    bandit.learn(decision, usd=1.0)
    bandit.learn(decision, usd=1)
    with pytest.raises(ValueError, match="already has a different 'usd'"):
        bandit.learn(decision, reward=3.0, usd=2.0)
    assert (bandit.status().totals, bandit.status().open) == ({"reward": 0, "usd": 1}, 1)


def test_another_bandits_id_is_unknown():
    bandit, other = tr.Bandit(["a"]), tr.Bandit(["a"])
    bandit.decide()
    for id in (other.decide().id, 0, -1, 10**30, "nothing"):
        with pytest.raises(tr.UnknownDecision, match="was not made by this bandit"):
            bandit.learn(id, reward=0.5)
        with pytest.raises(tr.UnknownDecision):
            bandit.learn_many([id], reward=[0.5])


def test_an_outcome_that_never_comes_is_not_zero():
    bandit = tr.Bandit(["a"], constraints=[tr.Average("seconds", at_least=1)], expire_after=5)
    for t in range(100):
        decision = bandit.decide()
        if t % 10 == 0:
            bandit.learn(decision, reward=7.0, seconds=3.0)
    assert beliefs(bandit) == pytest.approx({"a": 7})
    assert (limit(bandit).level, bandit.status().open) == (3, 5)


def test_expiry_gives_the_default_and_keeps_the_cost_charged():
    bandit = budgeted(100, max_cost=2, expire_after=3, defaults={"reward": -1})
    decisions = [bandit.decide() for _ in range(5)]
    assert (limit(bandit).spent, limit(bandit).reserved, bandit.status().totals["reward"]) == (4, 6, -2)
    with pytest.raises(tr.UnknownDecision, match="has expired"):
        bandit.learn(decisions[1], usd=1.0)
    bandit.learn(decisions[2], usd=1.0)


def test_expiry_by_time_needs_no_further_decision():
    clock = Clock()
    bandit = budgeted(100, max_cost=2, expire_after=timedelta(minutes=1), defaults={"usd": 0.5}, clock=clock)
    decision = bandit.decide()
    clock.now += 59
    assert (bandit.status().open, limit(bandit).reserved) == (1, 2)
    clock.now += 1
    with pytest.raises(tr.UnknownDecision, match="has expired"):
        bandit.learn(decision, usd=1.0)
    assert (bandit.status().open, limit(bandit).reserved, limit(bandit).spent) == (0, 0, 0.5)


def test_a_budget_held_by_lost_bids_comes_free_again():
    bandit = budgeted(10, max_cost=1, expire_after=30, defaults={"usd": 0})
    made = sum(len(until_refused(bandit)) for _ in range(21))
    assert made == 20


def test_memory_is_flat_when_nothing_is_ever_reported(tmp_path):
    bandit, sizes = tr.Bandit(["a", "b"], expire_after=100), []
    for start in (0, 3000):
        for t in range(start, start + 3000, 100):
            bandit.decide_many(np.ones((100, 20)), ids=[f"request {t + i}" for i in range(100)])
        bandit.save(tmp_path / "saved")
        sizes.append((tmp_path / "saved").stat().st_size)
    assert sizes[1] < 1.05 * sizes[0]


def report_clicks(bandit, rates, rounds, delay):
    rng, waiting = np.random.default_rng(0), deque()
    for _ in range(rounds):
        decision = bandit.decide()
        waiting.append(decision if rng.random() < rates[decision.action] else None)
        if len(waiting) > delay and (clicked := waiting.popleft()):
            bandit.learn(clicked, click=1)


@pytest.mark.parametrize("delay", [0, 200])
def test_clicks_alone_teach_the_true_rate_given_a_default(delay):
    rates = {"a": 0.05, "b": 0.15}
    bandit = tr.Bandit(list(rates), maximize="click", defaults={"click": 0}, explore=0.5, seed=0)
    report_clicks(bandit, rates, 8000, delay)
    assert beliefs(bandit, outcome="click") == pytest.approx(rates, abs=0.02)


def test_clicks_alone_warn_and_teach_nothing_without_a_default():
    bandit = tr.Bandit(["a", "b"], maximize="click", seed=0)
    with pytest.warns(UserWarning, match=r"defaults=\{'click': 0\}") as caught:
        report_clicks(bandit, {"a": 0.05, "b": 0.15}, 2000, 0)
    assert [warning.filename for warning in caught] == [__file__]
    assert max(beliefs(bandit, outcome="click").values()) < 0.9


def test_a_log_of_clicks_alone_needs_a_default():
    log = {"action": ["a"] * 100, "click": [1, None, None, None] * 25}
    with pytest.raises(ValueError, match=r"defaults=\{'click': 0\}"):
        tr.Bandit(["a"], maximize="click").warm_start(log)
    bandit = tr.Bandit(["a"], maximize="click", defaults={"click": 0})
    bandit.warm_start(log)
    assert beliefs(bandit, outcome="click")["a"] == pytest.approx(0.25, abs=0.03)


def test_cancelling_undoes_a_decision():
    bandit = budgeted(10, max_cost=1)
    before, decision = bandit.status(), bandit.decide(id="x")
    bandit.cancel(decision)
    bandit.cancel("x")
    assert bandit.status() == before
    with pytest.raises(tr.UnknownDecision, match="was cancelled"):
        bandit.learn(decision, usd=1.0)
    bandit.learn(bandit.decide(id="x"), usd=1.0)
    with pytest.raises(ValueError, match="carried out"):
        bandit.cancel("x")


def test_a_retried_id_is_charged_once_even_when_nothing_is_left():
    bandit = budgeted(2, ["a", "b"], max_cost=1)
    first = [bandit.decide(id=id) for id in (7, "7")]
    assert [bandit.decide(id=id) for id in (np.int64(7), "7")] == first
    assert list(bandit.decide_many(2, ids=[7, "7"])) == first
    assert bandit.status().decisions == 2

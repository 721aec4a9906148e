"""among, known and action_features; probabilities and explanations; changes while running."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import tightrope as tr
from tests.bandit.ledger.test_budgets import budgeted, until_refused
from tests.bandit.worlds import beliefs, limit, play


def test_known_follows_the_order_of_among_and_is_used_at_once():
    bandit = tr.Bandit(["a", "b", "c"], minimize="usd", explore=0, seed=0)
    for t in range(40):
        decision = bandit.decide(among=["c", "a"], known={"usd": [1 + t % 2, 2 - t % 2]})
    assert (decision.action, bandit.decide(known={"usd": {"c": 2, "b": 1, "a": 2}}).action) == ("a", "b")
    assert bandit.status().open == 0


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, lambda rows: [{"p": p, "q": q} for p, q in rows]])
def test_a_shared_model_ranks_a_varying_number_of_candidates(form):
    rng, bandit, hits = np.random.default_rng(0), tr.Bandit(None, seed=0), []
    for t in range(400):
        rows, taste = rng.normal(size=(2 + t % 7, 2)), rng.choice([-1, 1])
        values = taste * rows[:, 0] + rows[:, 1]
        decision = bandit.decide({"taste": taste}, action_features=form(rows))
        bandit.learn(decision, reward=values[decision.action] + 0.1 * rng.normal())
        hits.append(values.max() - values[decision.action] < 0.2)
    assert np.mean(hits[300:]) > 0.9
    assert list(bandit.decide(action_features=form(rows[:1]), explain=True).explanation) == [0]


def test_a_shared_model_knows_a_new_action_by_its_features():
    bandit, rng = tr.Bandit(["a", "b"], seed=0), np.random.default_rng(0)
    for rows in rng.random((200, 2, 1)):
        decision = bandit.decide(action_features=rows)
        bandit.learn(decision, reward=rows["ab".index(decision.action), 0])
    bandit.add_action("c")
    told = beliefs(bandit, among=["c", "a"], action_features=[[0.9], [0.4]])
    assert told == pytest.approx({"a": 0.4, "b": None, "c": 0.9}, abs=0.05)
    with pytest.raises(ValueError, match="action_features must be given"):
        bandit.decide()


@pytest.mark.parametrize("shared", [False, True])
def test_a_batch_of_arrays_equals_single_calls(shared):
    single, rng, among = budgeted(50, list("abc")), np.random.default_rng(0), ["c", "a"]
    batch = single.fresh()
    for _ in range(3):
        x, usd, rows = rng.random((20, 3)), rng.random((20, 2)), rng.random((20, 2, 4)) if shared else None
        decisions = [
            single.decide(x[t], among=among, known={"usd": usd[t]}, action_features=rows[t] if shared else None)
            for t in range(20)
        ]
        assert list(batch.decide_many(x, among=among, known={"usd": usd}, action_features=rows)) == decisions
        for bandit in (single, batch):
            bandit.learn_many(decisions, reward=x[:, 0])
    assert batch.status() == single.status()


def test_a_batch_of_varying_offers_equals_single_calls():
    single, rng = budgeted(50, None), np.random.default_rng(0)
    batch = single.fresh()
    for _ in range(3):
        rows = [rng.random((n, 2)) for n in rng.integers(1, 6, 20)]
        known = [{"usd": each[:, 0]} for each in rows]
        decisions = [single.decide(action_features=r, known=k) for r, k in zip(rows, known, strict=True)]
        assert list(batch.decide_many(20, action_features=rows, known=known)) == decisions
        for bandit in (single, batch):
            bandit.learn_many(decisions, reward=[r[d.action].sum() for r, d in zip(rows, decisions, strict=True)])


@pytest.mark.parametrize("among", [["b", "c"], ("b", "c"), {"b", "c"}, np.array(["b", "c"])], ids=type)
def test_one_among_serves_a_whole_batch(among):
    assert set(tr.Bandit(["a", "b", "c"], seed=0).decide_many(50, among=among).actions) == {"b", "c"}


def test_logged_probabilities_are_the_true_ones():
    limits = [tr.Budget("usd", 6000), tr.Share("a", at_least=0.3), tr.Share("d", at_most=0.1)]
    bandit = tr.Bandit(list("abcd"), constraints=limits, horizon=4000, explore=0.2, seed=0)
    expected, variance, chosen, left_out = Counter(), Counter(), Counter(), set()
    for t in range(3900):
        decision = bandit.decide(among=list("abcd" if t % 3 else "bcd"), explain=True)
        told = decision.explanation
        assert decision.probability == told[decision.action]["probability"]
        assert sum(entry["probability"] for entry in told.values()) == pytest.approx(1)
        for action, entry in told.items():
            expected[action] += entry["probability"]
            variance[action] += entry["probability"] * (1 - entry["probability"])
            assert (entry["probability"] == 0) == (entry["left_out"] is not None)
            left_out.add(entry["left_out"])
        chosen[decision.action] += 1
        rank = "abcd".index(decision.action)
        bandit.learn(decision, reward=rank**0.5, usd=rank + 0.5)
    assert left_out >= {"not available", "another action is owed its share", "it has had its greatest share"}
    assert all(abs(chosen[action] - expected[action]) < 3.5 * variance[action] ** 0.5 for action in "abcd")


def test_an_explanation_gives_predictions_and_charges():
    bandit = budgeted(1000, ["cheap", "dear", "vast"], 500, max_cost=[1, 3, 5000])
    play(bandit, 100, lambda d: {"reward": 2 * (d.action == "dear"), "usd": 3 if d.action == "dear" else 1})
    told = json.loads(json.dumps(bandit.decide(explain=True).explanation, allow_nan=False))
    assert told["dear"]["predictions"] == pytest.approx({"reward": 2, "usd": 3}, abs=0.05)
    assert told["dear"]["charges"]["usd"] == pytest.approx(3 * limit(bandit).shadow_price, rel=0.02)
    assert limit(bandit).shadow_price > 0
    assert told["vast"]["left_out"] == "the budget cannot pay for it"


def test_a_warm_start_teaches_and_spends_nothing():
    bandit = budgeted(10, range(2))
    before = bandit.status()
    log = pd.DataFrame({"action": ["0", "1"] * 50, "reward": [2, 5, None, 5] * 25, "usd": 1.0}).convert_dtypes()
    bandit.warm_start(log)
    assert bandit.status() == before
    assert beliefs(bandit) == pytest.approx({0: 2, 1: 5}, abs=0.05)


def test_a_removed_action_settles_and_comes_back_in_its_place():
    bandit = budgeted(1000, ["a", "b"], 1000)
    play(bandit, 50, lambda d: {"reward": 5 if d.action == "a" else 2, "usd": 0.5})
    unsettled = bandit.decide(among=["a"])
    bandit.remove_action("a")
    bandit.learn(unsettled, reward=5, usd=0.5)
    assert set(bandit.decide_many(100).actions) == {"b"}
    bandit.add_action("a")
    assert beliefs(bandit)["a"] == pytest.approx(5, abs=0.05)
    assert beliefs(bandit, outcome="usd", known={"usd": [1, 2]}) == dict(zip(bandit.actions, [1, 2], strict=True))
    assert bandit.actions == ("a", "b")


def test_a_new_action_is_found():
    bandit = tr.Bandit(["old"], horizon=10_000, seed=0)
    play(bandit, 2000, lambda _: {"reward": 0.5})
    bandit.add_action("new")
    play(bandit, 100, lambda d: {"reward": 0.5 + 0.1 * (d.action == "new")})
    assert bandit.status().actions["new"] > 90


@pytest.mark.parametrize("total", [1300, 3200])
def test_a_new_total_is_paced_over_what_is_left(total):
    bandit = budgeted(2000, range(2), 4000, max_cost=[0, 1])

    def spend(rounds):
        return sum(d.action for d in play(bandit, rounds, lambda d: {"reward": d.action, "usd": d.action}))

    left = total - spend(1500)
    bandit.set_limit("usd", total=total)
    assert [spend(1250), spend(1250)] == pytest.approx([left / 2] * 2, rel=0.1)
    assert limit(bandit).spent <= limit(bandit).limit == total


def test_a_total_lowered_below_the_spend_stops_spending():
    bandit = budgeted(10, max_cost=1)
    bandit.decide_many(5)
    bandit.set_limit("usd", total=3)
    assert not until_refused(bandit)


def test_a_bound_follows_a_change_of_price():
    bandit = budgeted(100, ["a", "b"], max_cost=5)
    bandit.learn(bandit.decide(among=["a"]), usd=5)
    bandit.set_limit("usd", max_cost={"a": 1})
    for action in "ab":
        bandit.decide(among=[action])
    assert (limit(bandit).reserved, bandit.constraints[0].max_cost) == (6, {"a": 1, "b": 5})


def test_a_new_share_holds_from_then_on():
    bandit = tr.Bandit(range(2), constraints=[tr.Share(0, at_least=0.1)], seed=0)
    play(bandit, 2000, lambda d: {"reward": d.action})
    bandit.set_limit("0", at_least=0.5)
    given = sum(d.action == 0 for d in play(bandit, 400, lambda d: {"reward": d.action}))
    assert 195 <= given <= 225  # not the 400 that would make up for the past


def test_thousands_of_actions():
    rng, bandit = np.random.default_rng(0), tr.Bandit(range(3000), model=tr.Mean(), seed=0)
    for _ in range(12):
        decisions = bandit.decide_many(500)
        bandit.learn_many(decisions, reward=(decisions.actions % 10 == 0) + 0.1 * rng.normal(size=500))
    assert np.mean(decisions.actions % 10 == 0) > 0.5

"""Scores that seldom come, failures that always do, and predictions."""

import tracemalloc
import warnings

import numpy as np
import pytest

import tightrope as tr
from tests.bandit.worlds import beliefs, play
from tightrope.bandit.ledger import contexts


def route(bandit, rounds, failing, rng):
    quality, actions = {"good": 0.8, "fair": 0.65}, []
    for _ in range(rounds):
        actions.append(action := (decision := bandit.decide()).action)
        if action == "good" and rng.random() < failing:
            bandit.fail(decision, reward=0)
        elif rng.random() < 0.05:
            bandit.learn(decision, reward=quality[action] + 0.1 * rng.normal())
    return np.array(actions) == "good"


@pytest.mark.parametrize("seed", range(3))
def test_an_action_that_seldom_fails_stays_preferred_and_an_outage_is_left_and_forgiven(seed):
    bandit, rng = tr.Bandit(["good", "fair"], seed=seed), np.random.default_rng(seed)
    assert route(bandit, 8000, 0.02, rng)[4000:].mean() > 0.9
    assert bandit.predict(1)["reward"][0, 0] == pytest.approx(0.98 * 0.8, abs=0.04)
    assert route(bandit, 1000, 1, rng)[200:].mean() < 0.1
    assert route(bandit, 3000, 0, rng)[2000:].mean() > 0.9


def test_a_failure_is_booked_once():
    bandit = tr.Bandit(["a"], constraints=[tr.Budget("usd", 5, 1)], horizon=10)
    play(bandit, 3, lambda _: {"reward": 1.0, "usd": 0.5})
    bandit.fail(decision := bandit.decide(), reward=0, usd=0)
    once = bandit.predict(1)
    bandit.fail(decision.id, {"reward": 0, "usd": 0})
    assert bandit.predict(1)["reward"] == once["reward"] == pytest.approx(0.8) and once["usd"] == 0.5
    assert (bandit.status().open, bandit.status().constraints[0].level) == (0, 1.5)


@pytest.mark.parametrize("seed", range(10))
def test_thumbs_that_are_mostly_up_raise_no_warning(seed):
    bandit, rng = tr.Bandit(["a", "b"], seed=seed), np.random.default_rng(seed)
    with warnings.catch_warnings(action="error"):
        for _ in range(3000):
            decision = bandit.decide()
            if rng.random() < 0.05:
                bandit.learn(decision, reward=rng.random() < 0.9)


def test_predicting_changes_nothing():
    bandit = tr.Bandit(["a", "b"], constraints=[tr.Average("seconds", at_most=9)], model=tr.Linear(), explore=1, seed=0)
    sign = {"a": 1, "b": -1}
    play(bandit, 200, lambda d: {"reward": sign[d.action] * d.context["x"], "seconds": 2.0}, lambda t: {"x": t % 7})
    twin, predicted = bandit.copy(), bandit.predict([{"x": 1}, {"x": 5, "new": 1}])
    assert predicted["reward"] == pytest.approx(np.array([[1, -1], [5, -5]]), abs=0.05)
    assert predicted["seconds"] == pytest.approx(np.full((2, 2), 2))
    assert bandit.decide({"x": 2}, explain=True).explanation == twin.decide({"x": 2}, explain=True).explanation


@pytest.mark.parametrize("actions", [[0.5, 1.5, 2.5], list(np.arange(3)), [("a", 1), ("a", 2), ("b", 1)]])
def test_actions_of_any_kind_can_be_listed_for_a_whole_batch(actions):
    bandit = tr.Bandit(actions, seed=0)
    assert bandit.predict([{"x": 1.0}])["reward"].shape == (1, 3)
    assert {*bandit.decide_many(2, among=actions[1:], ids=[1, 2]).actions.tolist()} <= {*actions[1:]}
    assert bandit.decide_many(2, among=actions[:1], ids=[2, 3])[1].action == actions[0]
    assert bandit.decide_many(2, among=[actions[:1], tuple(actions[2:])]).actions.tolist() == actions[::2]


def test_predictions_are_given_for_more_rows_than_were_ever_offered():
    bandit = tr.Bandit(None, model=tr.Linear(), explore=1, seed=0)
    for rows in np.random.default_rng(0).random((200, 2, 1)):
        decision = bandit.decide(action_features=rows)
        bandit.learn(decision, reward=3 * rows.item(decision.action))
    rows = np.linspace(0, 1, 5)[:, None]
    assert bandit.predict(1, action_features=rows[None])["reward"][0] == pytest.approx(3 * rows[:, 0], abs=0.05)
    assert [len(each) for each in bandit.predict(2, action_features=[rows, rows[:3]])["reward"]] == [5, 3]


def test_late_scores_are_learned_from_packed_features(monkeypatch, tmp_path):
    monkeypatch.setattr(contexts, "_EXACT_CELLS", 200)
    bandit, rng = tr.Bandit(["a"], model=tr.Linear(), seed=0), np.random.default_rng(0)
    table = {"time": 1e9 + 100 * rng.random(1000), "kind": rng.choice(["p", "q"], 1000).tolist()}
    decisions = bandit.decide_many(table)
    assert len(bandit._core.contexts.rows) == 128
    bandit.save(tmp_path / "saved")
    bandit = tr.load(tmp_path / "saved")
    bandit.learn_many(decisions, reward=table["time"] - 1e9 + 50 * (np.array(table["kind"]) == "q"))
    assert beliefs(bandit, {"time": 1e9 + 30, "kind": "q"})["a"] == pytest.approx(80, abs=0.5)


def test_a_batchs_memory_follows_its_own_size():
    bandit, rng = tr.Bandit(None, model=tr.Mean()), np.random.default_rng(0)
    bandit.decide({"embedding": rng.random(1536)}, action_features=rng.random((1000, 2)))
    bandit.decide_many([{}], action_features=[[[1, 2]]])
    tracemalloc.start()
    bandit.decide_many([{}] * 500, action_features=[[[1, 2]]] * 500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


@pytest.mark.parametrize("seed", range(10))
def test_an_action_that_always_fails_is_dropped_before_any_score_has_come(seed):
    bandit = tr.Bandit(["works", "fails"], horizon=30_000, seed=seed)
    for _ in range(500):
        if (decision := bandit.decide()).action == "fails":
            bandit.fail(decision, reward=0)
    assert bandit.status().actions["fails"] < 50

"""The calls through the client, beside a `Bandit` in this process."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tightrope as tr
from tests.service.conftest import SPEC, on_both
from tightrope.files.specs import Spec

pytestmark = on_both
FORGETFUL = "expire_after = 3\n" + SPEC


def same_status(client, twin):
    ours, theirs = client.status(), asdict(twin.status())
    about = {"menu": list(twin.actions), "objective": "quality", "maximizes": True}
    assert {**vars(ours), "constraints": list(map(vars, ours.constraints))} == theirs | about


def test_every_call_matches_a_local_bandit_across_restarts(start):
    client, twin, rng = start().client, Spec.from_toml(SPEC).build(), random.Random(0)

    def both(call, *arguments, **keywords):
        return [getattr(each, call)(*arguments, **keywords) for each in (client, twin)]

    both("warm_start", [{"action": "small", "size": 0.5, "topic": "a", "quality": 1.0}])
    for step in range(150):
        context = {"size": rng.random(), "topic": rng.choice("abc")}
        keywords = rng.choice([{}, {"id": f"order {step}"}, {"among": ["large", "small"], "known": {"usd": [3, 1]}}])
        ours, theirs = both("decide", context, explain=True, **keywords)
        assert vars(ours) == {key: getattr(theirs, key, None) for key in vars(ours)}
        if step % 7:
            both("learn", ours.id, {"usd": rng.uniform(0, 4)}, quality=rng.random())
        else:
            both("cancel", ours.id)
        if step % 10 == 0:
            ours, theirs = both("decide_many", [context] * 4, among=["small", "large"])
            assert (ours.ids, ours.probabilities) == (theirs.ids.tolist(), theirs.probabilities.tolist())
            both("learn_many", ours.ids, quality=np.linspace(0, 1, 4))
        if step == 40:
            both("add_action", "huge")
            both("set_limit", "usd", total=1500, max_cost={"huge": 6})
        if step == 90:
            both("remove_action", "huge")
        if step % 50 == 45:
            client = start().client
    same_status(client, twin)


def test_64_clients_racing_for_the_last_of_a_budget_never_overspend_it(start):
    service = start(SPEC.replace("total = 2000", "total = 402"))
    service.client.patience = 30

    def race(number):
        for won in range(200):
            try:
                decision = service.client.decide({"client": number})
            except tr.BudgetExhausted:
                return won
            if won % 2:
                service.client.learn(decision, usd=4)
        raise AssertionError("the budget never ran out")

    with ThreadPoolExecutor(64) as pool:
        assert sum(pool.map(race, range(64))) == 100
    assert service.client.status().constraints[0].level == 400
    assert service.http.post("decide", json={}).status_code == 409
    assert start(SPEC.replace("total = 2000", "total = 402")).client.status().constraints[0].level == 400


def test_a_batch_that_outruns_the_budget_leaves_nothing_standing(start):
    spec = SPEC.replace("total = 2000", "total = 10")
    client = start(spec).client
    with pytest.raises(tr.BudgetExhausted):
        client.decide_many(5, ids=list("abcde"))
    assert client.status().constraints[0].level == 0
    last = client.decide_many(2, ids=["a", "b"])[1]
    client = start(spec).client
    client.learn(last, usd=1)
    assert (client.status().decisions, client.status().constraints[0].level) == (2, 5)


def test_repeats_do_nothing_even_after_the_bandit_has_forgotten(start):
    client = start(FORGETFUL).client
    first, dropped = client.decide(id="first", explain=True), client.decide()
    client.learn(first, usd=1, quality=1)
    client.cancel(dropped)
    for _ in range(5):
        client.decide()
    client = start(FORGETFUL).client
    before = client.status()
    assert client.decide(id="first") == first
    assert client.decide_many(1, ids=["first"]).actions == [first.action]
    client.learn(first, usd=1)
    client.learn_many([first], quality=[1])
    client.cancel(dropped)
    with pytest.raises(tr.UnknownDecision, match="'first' has expired"):
        client.learn(first, usd=2)
    with pytest.raises(ValueError, match="was cancelled"):
        client.decide(id=dropped.id)
    assert client.status() == before


def test_a_key_gives_every_call_its_first_reply(start):
    def send(service, call, body, key):
        reply = service.http.post(call, json=body, headers={"Idempotency-Key": key})
        return reply.status_code, reply.json()

    service = start()
    requests = [
        ("decide", {}),
        ("decide_many", {"contexts": [None, None]}),
        ("add_action", {"name": "huge"}),
        ("remove_action", {"name": "huge"}),
        ("set_limit", {"name": "usd", "limits": {"total": 1}}),
        ("decide", {}),
        ("set_limit", {"name": "usd", "limits": {"total": 50}}),
        ("warm_start", {"log": [{"action": "small", "quality": 1}]}),
    ]
    replies = [send(service, *request, f"key {n}") for n, request in enumerate(requests)]
    assert [status for status, _ in replies] == [200] * 5 + [409, 200, 200]
    before, service = service.client.status(), start()
    for n, request in reversed(list(enumerate(requests))):
        assert send(service, *request, f"key {n}") == replies[n]
    assert service.client.status() == before
    assert "different request" in send(service, "decide", {"explain": True}, "key 0")[1]["message"]


def test_ids_never_clash_and_may_come_back_as_text(start):
    client = start().client
    first = client.decide()
    squatter = client.decide(id=first.id + 2)
    third = client.decide()
    assert len({str(each.id) for each in (first, squatter, third, client.decide(id=0))}) == 4
    client.learn_many([str(first.id), squatter, third, "0"], usd=[1, 2, 3, 4])
    assert [client.lookup(each)["outcomes"]["usd"] for each in (first, squatter, third, 0)] == [1, 2, 3, 4]
    assert start().client.status().totals["usd"] == 10


@pytest.mark.parametrize("id", ["a/b?c#d %2F", "..", "é\n\0'; DROP TABLE events; --"])
def test_lookup(start, id):
    client = start().client
    decision = client.decide({"size": 3}, id=id, known={"usd": {"small": 1, "large": 3}})
    client.learn(id, quality=0.5)
    record = client.lookup(id)
    assert (record["action"], record["context"], record["cancelled"]) == (decision.action, {"size": 3}, False)
    assert record["outcomes"] == {"usd": {"small": 1, "large": 3}[decision.action], "quality": 0.5}
    with pytest.raises(tr.UnknownDecision, match="no decision with the id 'other'"):
        client.lookup("other")


def test_booleans_are_outcomes_and_ids_are_as_long_as_a_bandits(start):
    service, id = start(), "x" * 256
    service.client.decide_many(2, ids=[id, "other"])
    assert service.http.post("learn", json={"id": id, "outcomes": {"quality": True, "usd": 0.5}}).is_success
    assert service.http.post("learn_many", json={"ids": ["other"], "outcomes": {"quality": [True]}}).is_success
    assert service.client.status().totals == {"quality": 2, "usd": 0.5}


def test_known_outcomes_by_action_where_actions_are_numbers(start):
    spec = SPEC.replace('["small", "large"]', "[7, 8]")
    decision = start(spec).client.decide(known={"usd": {7: 1, 8: 2}})
    assert start(spec).client.status().totals["usd"] == decision.action - 6


def test_a_refused_batch_of_outcomes_takes_none(start):
    client = start().client
    batch = client.decide_many(2, ids=["a", "b"])
    client.learn("b", usd=1)
    with pytest.raises(ValueError, match="'b' already has a different 'usd'"):
        client.learn_many(batch, usd=[1, 2])
    with pytest.raises(ValueError, match="'usd' has 1 entries for 2"):
        client.learn_many(batch, usd=[1])
    assert client.status().totals["usd"] == start().client.status().totals["usd"] == 1


def test_frames_arrays_and_gaps(start):
    client, columns = start('categorical = ["topic"]\n' + SPEC).client, {"size": [1.5, np.nan], "topic": ["a", None]}
    for table in columns, pd.DataFrame(columns), pl.DataFrame(columns):
        batch = client.decide_many(table, known={"usd": np.ones((2, 2))})
        client.learn_many(batch, pd.DataFrame({"quality": [0, 1]}))
        assert [client.lookup(each)["context"] for each in batch] == [
            {"size": 1.5, "topic": "a"},
            {"size": None, "topic": None},
        ]
    decision = client.decide({"size": np.float32(2), "vector": np.array([1, np.nan]), "new": np.True_})
    assert client.lookup(decision)["context"] == {"size": 2, "vector": [1, None], "new": True}
    with pytest.raises(ValueError, match=r"usd.*finite"):
        client.learn(decision, usd=np.nan)


def test_action_features_without_named_actions(start):
    spec = SPEC.replace('["small", "large"]', '"any"')
    client = start(spec).client
    one = client.decide(action_features=np.eye(3), known={"usd": [0, 1, 2]})
    batch = client.decide_many(2, action_features=[np.eye(3)[:1], np.eye(3)])
    assert (client.lookup(one)["outcomes"], batch.actions[0]) == ({"usd": one.action}, 0)
    assert client.status() == start(spec).client.status()

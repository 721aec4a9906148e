import asyncio
import inspect
import json
import os
import socket
import subprocess
import sys
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tightrope as tr
from tests.service.conftest import SPEC, listening
from tightrope.service.client import AsyncClient, Client, ServiceError, ServiceUnavailable, connection, encoding

CALLS = [name for name in vars(AsyncClient) if not name.startswith("_")]


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(encoding, "MOST_ROWS", 3)


def run_script(code, *arguments):
    options = ["-W", "error::ResourceWarning", "-c", code, *arguments]
    done = subprocess.run([sys.executable, *options], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_importing_the_client_starts_no_compiler():
    code = "import sys, tightrope.service.client; print({'numba', 'numpy', 'fastapi'} & set(sys.modules))"
    assert run_script(code) == "set()\n"


@pytest.mark.parametrize("name", CALLS)
def test_each_method_has_the_bandits_parameters(name):
    def parameters(kind):
        return [(p.name, p.kind, p.default) for p in inspect.signature(getattr(kind, name)).parameters.values()]

    assert parameters(Client) == parameters(AsyncClient)
    if hasattr(tr.Bandit, name):
        assert parameters(Client) == parameters(tr.Bandit)


def test_the_async_client_serves_many_tasks_and_one_loop_after_another(start):
    client = AsyncClient(start().url, "demo")

    async def one_round():
        await client.learn(await client.decide({"size": 1}), usd=1.5)

    async def many_rounds():
        await asyncio.gather(*(one_round() for _ in range(20)))
        return (await client.status()).totals["usd"]

    assert [asyncio.run(many_rounds()) for _ in range(2)] == [30, 60]


def test_the_blocking_client_works_inside_a_running_loop(start):
    client = start().client

    async def as_in_a_notebook():
        return client.decide(id="a").id

    assert asyncio.run(as_in_a_notebook()) == "a"


def test_a_call_whose_reply_is_lost_is_repeated_and_counts_once(start, monkeypatch):
    client, unpack, read, replies = start().client, connection._unpack, connection.aiohttp.ClientResponse.read, []

    async def lose_two_replies(reply):
        replies.append(await read(reply))
        if len(replies) < 3:
            raise connection.aiohttp.ServerDisconnectedError
        return replies[-1]

    monkeypatch.setattr(connection.aiohttp.ClientResponse, "read", lose_two_replies)
    client.patience = 30
    assert client.decide().id == unpack(200, replies[0])["id"]
    assert (len(replies), client.status().decisions) == (3, 1)
    replies.clear()
    client.patience = 0
    with pytest.raises(ServiceError, match="not available"):
        client.status()


def test_patience_ends_the_wait_for_a_silent_server(monkeypatch):
    monkeypatch.setattr(connection, "LONGEST_TRY", 1e6)  # so that nothing else could end it
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = Client(f"http://127.0.0.1:{silent.getsockname()[1]}", "demo", patience=0.2)
        with client, pytest.raises(ServiceUnavailable, match="did not answer in time"):
            client.decide()


def test_patience_ends_a_reply_that_trickles_for_ever():
    async def trickle(scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 200})
            await receive()
            gone = asyncio.ensure_future(receive())
            while not gone.done():
                await send({"type": "http.response.body", "body": b" ", "more_body": True})
                await asyncio.sleep(0.02)

    with listening(trickle) as url, Client(url, "demo", patience=0.2) as client, pytest.raises(ServiceUnavailable):
        client.status()


def test_bad_settings_are_refused_at_once():
    with pytest.raises(ValueError, match="http://"):
        Client("localhost:8000", "demo")
    with pytest.raises(ValueError, match="patience"):
        AsyncClient("http://127.0.0.1:8000", "demo", patience=-1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_share_a_client_that_is_never_closed(start):
    code = """
import gc, os, sys, warnings
from tightrope.service.client import Client
warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside a thread
client = Client(sys.argv[1], "demo", patience=0)
client.decide()
dropped = [Client(sys.argv[1], "demo")]
dropped += [dropped, dropped[0].status()]
del dropped
gc.collect()
for worker in range(3):
    if not os.fork():
        assert all(client.decide(id=f"{worker} {n}").id == f"{worker} {n}" for n in range(10))
        sys.exit()
assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
print(client.status().decisions)
"""
    assert run_script(code, start().url) == "31\n"


@pytest.mark.parametrize("yes", [True, np.True_, np.int8(1), np.float32(1), Decimal(1)])
def test_outcomes_are_whatever_the_bandit_takes(start, yes):
    client = start().client
    client.learn(client.decide(), quality=yes, usd=0.01)
    client.learn_many(client.decide_many(np.int64(2)), quality=[yes, False], usd=pd.Series([1, 2]))
    assert client.status().totals == {"quality": 2, "usd": 3.01}


def test_bad_outcomes_are_refused_as_the_bandit_refuses_them(start):
    client = start().client
    decision = client.decide()
    with pytest.raises(ValueError, match="'usd' is given twice"):
        client.learn(decision, {"usd": 1}, usd=1)
    with pytest.raises(TypeError, match="usd"):
        client.learn(decision, usd="1")
    with pytest.raises(TypeError, match="must be named"):
        client.learn(decision, 0.5)


def test_a_batch_past_the_services_limit_on_rows_is_split(start):
    client = start(SPEC.replace("total = 2000", "total = 20000")).client
    sizes, ids = np.arange(2_001.0), [f"row {n}" for n in range(2_001)]
    among = [["large"] if size % 7 else ["small"] for size in sizes]
    batch = client.decide_many({"size": sizes}, among=among, known={"usd": sizes[:, None] / 1000}, ids=ids)
    assert (batch.ids, batch.actions) == (ids, [each[0] for each in among])
    assert (client.lookup(ids[-1])["context"], client.lookup(ids[-1])["outcomes"]) == ({"size": 2000}, {"usd": 2})
    client.learn_many(batch, quality=sizes)
    assert client.status().totals["quality"] == sizes.sum()
    client.warm_start({"action": batch.actions, "size": sizes, "quality": sizes})


def test_a_batch_past_the_limit_on_bytes_is_split_in_order(monkeypatch):
    monkeypatch.setattr(encoding, "LARGEST_BODY", 200)
    texts = ["x" * size for size in [5, 150, 5, 5, 90, 90, 90, 5, 170, 5]]
    bodies = list(encoding.split({"contexts": texts}, len(texts)))
    assert max(map(len, bodies)) <= 200
    assert [text for body in bodies for text in json.loads(body)["contexts"]] == texts


def test_a_split_batch_that_outruns_the_budget_leaves_nothing_standing(start, small_parts):
    client = start(SPEC.replace("total = 2000", "total = 30")).client
    with pytest.raises(tr.BudgetExhausted):
        client.decide_many(8)
    assert (client.status().decisions, client.status().constraints[0].level) == (0, 0)


def test_a_refused_split_batch_cancels_no_id_that_may_be_in_use(start, small_parts):
    client = start(SPEC.replace("total = 2000", "total = 30")).client
    in_use = client.decide(id="a")
    with pytest.raises(tr.BudgetExhausted) as refusal:
        client.decide_many(8, ids=list("abcdefgh"))
    assert "first 6 decisions" in refusal.value.__notes__[0]
    client.learn(in_use, usd=1)


def test_a_bad_value_late_in_a_split_batch_takes_none(start, small_parts):
    client = start().client
    batch = client.decide_many(7)
    for costs in [1] * 6 + [np.nan], [1] * 8:
        with pytest.raises(ValueError, match="usd"):
            client.learn_many(batch, usd=costs)
    assert client.status().totals["usd"] == 0


def test_an_id_may_be_as_long_as_the_bandits(start):
    client = start().client
    client.learn(client.decide(id="é" * 256), usd=1)
    assert client.lookup("é" * 256)["outcomes"] == {"usd": 1}


def test_bounds_prices_and_predictions_of_a_split_batch_keep_their_rows(start, small_parts):
    client, sizes = start().client, np.arange(7.0)
    for bounds in 0.5, [0.5, 0.5], {"small": 0.5, "large": 0.5}, np.full((7, 2), 0.5):
        before = client.status().constraints[0].reserved
        batch = client.decide_many({"size": sizes}, max_cost={"usd": bounds})
        assert client.status().constraints[0].reserved == before + 3.5
        assert [each.prices["usd"] for each in batch] == batch.prices["usd"]
        client.learn_many(batch, quality=sizes)
    together = client.predict({"size": sizes}, among=["large"])["quality"]
    assert together == [client.predict([{"size": size}], among=["large"])["quality"][0] for size in sizes]
    assert np.shape(together) == (7, 1)


def test_the_books_can_be_corrected_and_constraints_changed(start):
    client = start().client
    client.patience = 300  # a new kind of constraint may have to be compiled
    period, day = timedelta(days=3650), date(2020, 1, 1)
    client.add_constraint(tr.Budget("usd", {"acme": 80}, by="tenant", default=5, period=period, start=day, name="each"))
    client.add_constraint({"kind": "average", "outcome": "usd", "at_most": 9, "name": "mean"})
    client.set_limit("each", key="acme", total=np.float32(60), until=date(2999, 1, 1))
    wrong, failed = (client.decide({"tenant": "acme"}) for _ in range(2))
    client.learn(wrong, usd=3)
    client.correct(wrong, usd=1)
    client.fail(failed, quality=False, usd=0.5)
    client.adjust("each", Decimal("0.25"), "acme")
    client.remove_constraint("mean")
    overall, acme = client.status(key="acme").constraints
    assert (overall.spent, acme.spent, acme.limit) == (1.5, 1.75, 60)
    assert [each.key for each in client.status().constraints[1].nearest] == ["acme"]


def test_a_warm_start_takes_a_table_of_every_actions_outcomes(start, small_parts):
    client = start().client
    client.warm_start(pd.DataFrame({"size": np.arange(20), "quality:small": 0.2, "quality:large": 0.8}))
    assert client.predict([{"size": 3}])["quality"] == [pytest.approx([0.2, 0.8], abs=0.1)]


def test_the_manuals_examples_against_a_server(start):
    page = (Path(__file__).parents[2] / "docs/reference/client.md").read_text("utf-8")
    spec, code = (page.split(f"```{language}\n")[1].split("```")[0] for language in ("toml", "python"))
    names = {}
    exec(code.replace("http://127.0.0.1:8000", start(spec, name="router").url), names)
    with names["router"] as router:
        action, id = names["answer"]("math", 212, lambda action: (action, 0.004))
        assert (router.lookup(id)["action"], router.status().totals["usd"]) == (action, 0.004)
        asyncio.run(names["score"](id, True))
        assert router.lookup(id)["outcomes"]["quality"] == 1

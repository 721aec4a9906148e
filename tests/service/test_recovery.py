"""Crashes, failing disks, snapshots and the state folder's format."""

import asyncio
import itertools
import random
import shutil
import sqlite3
import sys
from contextlib import closing, suppress
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path

import pytest

import tightrope as tr
from benchmarks import service_kills
from tests.service.conftest import SPEC
from tightrope.service import calls, keeper
from tightrope.service.client import ServiceError
from tightrope.service.keeper import Keeper
from tightrope.service.store import StorageError, Store

KEPT = Path(__file__).parent / "kept" / "version-1"


def call(held, name, /, **body):
    return held.write(lambda bandit: getattr(calls, name)(bandit, held.journal, body))


def run(held, name, /, **body):
    return asyncio.run(call(held, name, **body))


def crash(held):
    held.store.close()


@pytest.mark.skipif(sys.platform != "linux", reason="it shares a port in Linux's way")
def test_kills_under_load_lose_nothing_and_double_nothing(tmp_path):
    result = service_kills.run(tmp_path, kills=3)
    assert result.pop("decisions") > 0
    assert result == {"lost": 0, "doubled": 0, "totals agree": True}


def test_a_group_shares_one_synced_commit_and_nothing_is_told_before_it(tmp_path):
    held = Keeper(tmp_path / "demo", SPEC)
    outside = Store(tmp_path / "demo", read_only=True)

    async def told(waiting):
        await waiting
        return outside.last()[0]

    async def group():
        return await asyncio.gather(*(told(call(held, "decide")) for _ in range(20)), told(held.read(held.status)))

    assert asyncio.run(group()) == [20] * 21
    assert held.commits == 1
    assert held.store._database.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL


def test_a_failed_commit_refuses_its_whole_group_and_rolls_memory_back(tmp_path, monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(keeper, "PAUSE", 0)
    monkeypatch.setattr(keeper.logger, "disabled", True)
    held = Keeper(tmp_path / "demo", SPEC)
    first = run(held, "decide")
    before = held.status()

    async def group():
        waiting = call(held, "decide"), call(held, "learn", id=first["id"], outcomes={"usd": 1}), held.read(held.status)
        return await asyncio.gather(*waiting, return_exceptions=True)

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / "demo/log.sqlite-wal").stat().st_size + 100, limits[1]))
    try:
        results = [*asyncio.run(group()), *asyncio.run(group())[:2]]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [type(result) for result in results] == [StorageError] * 5
    assert held.status() == before
    run(held, "learn", id=first["id"], outcomes={"usd": 2})
    after = held.status()
    crash(held)
    assert (after["decisions"], after["totals"]["usd"]) == (1, 2)
    assert Keeper(tmp_path / "demo", SPEC).status() == after


def test_a_full_disk_is_a_503_until_there_is_room(start, monkeypatch):
    monkeypatch.setattr(keeper, "PAUSE", 3600)
    service = start()
    client, database = service.client, service.keeper.store._database
    client.decide()
    database.execute("PRAGMA max_page_count = 1")  # no more pages than it has
    with pytest.raises(ServiceError, match="disk is full"):
        client.decide_many([{"topic": "x" * 500}] * 100)
    assert service.http.get(f"{service.url}/health").status_code == 503
    assert service.http.post("decide", json={}).headers["Retry-After"] == "1"
    assert (client.status().decisions, client.status().constraints[0].level) == (1, 4)
    database.execute("PRAGMA max_page_count = 1000000")
    service.keeper._failure = "full", 0  # the pause is over
    assert service.http.get(f"{service.url}/health").status_code == 200
    client.decide()
    assert start().client.status().decisions == 2


def test_a_fault_halfway_through_a_call_leaves_no_trace(start, monkeypatch):
    service = start()
    with monkeypatch.context() as patch:
        patch.setattr(calls, "_choice", lambda event: 1 / 0)
        assert service.http.post("decide", json={}).json()["error"] == "internal"
    service.client.decide()
    assert service.client.status().decisions == start().client.status().decisions == 1


def test_recovery_repeats_the_logged_choices_whatever_the_algorithm_now_prefers(tmp_path, monkeypatch):
    held = Keeper(tmp_path / "demo", SPEC)
    for step in range(40):
        run(held, "learn", id=run(held, "decide")["id"], outcomes={"usd": step % 4, "quality": step % 3})
    run(held, "decide")
    before, load = held.status(), tr.load
    crash(held)

    def load_another(path, clock):
        bandit = load(path).copy(seed=123)
        bandit.clock = clock
        return bandit

    monkeypatch.setattr(tr, "load", load_another)
    assert Keeper(tmp_path / "demo", SPEC).status() == before


def test_features_that_a_replay_refuses_do_not_stop_a_restart(tmp_path, caplog):
    held = Keeper(tmp_path / "demo", SPEC)
    first = run(held, "decide", context={"size": 1})
    held.journal.record("decide", first | {"id": first["id"] + 1, "context": {"size": "big"}})
    held.store.commit()
    crash(held)
    assert Keeper(tmp_path / "demo", SPEC).status()["constraints"][0]["level"] == 8
    assert "without its features" in caplog.text


def random_call(rng, ids):
    def context():
        return {"group": rng.choice("ab"), rng.choice("xyz"): rng.choice([0.5, 2.0, None, rng.choice([1, "odd"])])}

    count, id = rng.randint(0, 5), rng.choice(ids[-8:])
    outcomes = dict(rng.sample([("usd", rng.randint(-1, 4)), ("quality", rng.randint(0, 1))], rng.randint(1, 2)))
    offer = rng.choice([{}, {"among": ["large"]}, {"among": ["small", "large"], "known": {"usd": [0, 3]}}])
    return rng.choice(
        [
            *[("decide", {"context": context(), "id": rng.choice([None, rng.randrange(999)]), **offer})] * 4,
            *[("learn", {"id": id, "outcomes": outcomes})] * 4,
            ("decide_many", {"contexts": [context() for _ in range(count)]}),
            ("learn_many", {"ids": rng.choices(ids[-8:], k=2), "outcomes": {"usd": [1, 1]}}),
            ("cancel", {"id": id}),
            (rng.choice(["add_action", "remove_action"]), {"name": rng.choice(["huge", "large"])}),
            ("set_limit", {"name": "usd", "limits": {"total": rng.randint(10, 60)}}),
        ]
    )


@pytest.mark.parametrize(
    "top", ["expire_after = 5", 'expire_after = "2h"\ndefaults = {quality = 0}', 'fallback = "small"']
)
def test_any_run_of_calls_and_refusals_recovers_to_the_same_books(tmp_path, top):
    def books(status):
        keys = ("limit", "level", "spent", "reserved", "pace")
        return status | {"constraints": [[each[key] for key in keys] for each in status["constraints"]]}

    spec = (
        top
        + SPEC.replace("2000", "40")
        + 'period = "day"\n[[constraints]]\nkind = "parity"\noutcome = "usd"\nby = "group"'
    )
    rng, now, ids = random.Random(0), 1.8e9, ["none"]
    held = Keeper(tmp_path / "demo", spec, lambda: now)
    for step in range(400):
        now += rng.expovariate(1 / 900)
        held.journal.tick()
        name, body = random_call(rng, ids)
        with suppress(ValueError, TypeError, tr.BudgetExhausted):
            reply = getattr(calls, name)(held.bandit, held.journal, body)
            ids += reply.get("ids") or [reply.get("id", ids[-1])]
        if step % 100 == 99:
            before = held.status()
            held.store.commit()
            crash(held)
            held = Keeper(tmp_path / "demo", spec, lambda: now)  # noqa: B023
            assert books(held.status()) == books(before)
    assert before["decisions"] > 30


def test_a_replay_runs_on_the_logged_clock(tmp_path):
    spec, now = SPEC + 'period = "day"', datetime(2030, 1, 1, 23, tzinfo=UTC).timestamp()
    held = Keeper(tmp_path / "demo", spec, lambda: now)
    late = run(held, "decide")
    now += 7200
    run(held, "learn", id=run(held, "decide")["id"], outcomes={"usd": 1})
    run(held, "learn", id=late["id"], outcomes={"usd": 3})
    crash(held)
    now -= 7200  # the machine's clock is set back
    status = Keeper(tmp_path / "demo", spec, lambda: now).status()
    assert (status["constraints"][0]["level"], status["totals"]["usd"]) == (1, 4)


def test_a_restart_replays_only_what_follows_the_last_sound_snapshot(tmp_path, monkeypatch):
    held = Keeper(tmp_path / "demo", SPEC)
    for step in range(35):
        held._work = 1e9 if step % 10 == 9 else -1e9
        run(held, "decide")
    crash(held)
    assert {path.name for path in tmp_path.glob("demo/*.zip")} == {"snapshot-20.zip", "snapshot-30.zip"}
    redone, redo = itertools.count(), tr.Bandit.redo
    monkeypatch.setattr(tr.Bandit, "redo", lambda *given, **named: (next(redone), redo(*given, **named))[1])
    for damaged, replayed in (30, 5), (20, 15):
        redone = itertools.count()
        held = Keeper(tmp_path / "demo", SPEC)
        assert (held.status()["decisions"], next(redone)) == (35, replayed)
        crash(held)
        (tmp_path / f"demo/snapshot-{damaged}.zip").write_bytes(b"rot")
    with pytest.raises(StorageError, match="no snapshot of demo can be loaded"):
        Keeper(tmp_path / "demo", SPEC)


def test_a_damaged_or_newer_log_is_refused(tmp_path):
    held = Keeper(tmp_path / "demo", SPEC)
    run(held, "decide")
    held.close()
    with closing(sqlite3.connect(tmp_path / "demo/log.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(ValueError, match="format version 2"):
        Keeper(tmp_path / "demo", SPEC)
    for content, cause in (b"not a database" * 100, "not a database"), (b"", "snapshots but no log"):
        (tmp_path / "demo/log.sqlite").write_bytes(content)
        with pytest.raises(StorageError, match=cause):
            Keeper(tmp_path / "demo", SPEC)


def write_state(folder):
    """A snapshot, and after it an event of every kind."""
    shutil.rmtree(folder, ignore_errors=True)
    held = Keeper(folder, SPEC, lambda: 1.8e9)
    held._work = -1e9  # no snapshots but the one below
    run(held, "warm_start", log=[{"action": "small", "topic": "a", "quality": 1}])
    run(held, "decide", context={"topic": "a"}, id="before")
    held._snapshot()
    run(held, "learn", id="before", outcomes={"usd": 3, "quality": 1})
    run(held, "warm_start", log=[{"action": "large", "topic": "b", "quality": 0}])
    run(held, "add_action", name="huge")
    run(held, "decide", among=["huge"], known={"usd": [2]}, id="open")
    run(held, "cancel", id=run(held, "decide")["id"])
    run(held, "remove_action", name="small")
    run(held, "set_limit", name="usd", limits={"total": 10})
    with pytest.raises(tr.BudgetExhausted):
        calls.decide_many(held.bandit, held.journal, {"contexts": [None] * 3})
    held.store.commit()
    crash(held)


@pytest.mark.parametrize("version", ["today's", "1"])
@pytest.mark.skipif(find_spec("tightrope._persist.legacy") is not None, reason="needs the loader of version 3")
def test_a_state_folder_of_each_version_opens(tmp_path, version):
    shutil.copytree(KEPT, tmp_path / "demo") if version == "1" else write_state(tmp_path / "demo")
    held = Keeper(tmp_path / "demo", SPEC)
    assert run(held, "decide", id="open")["action"] == "huge"
    run(held, "learn", id="open", outcomes={"usd": 1})
    status = held.status()
    assert (status["decisions"], status["totals"], status["menu"]) == (2, {"quality": 1, "usd": 4}, ("large", "huge"))
    assert (status["constraints"][0]["level"], status["constraints"][0]["limit"]) == (4, 10)

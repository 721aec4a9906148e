"""Crashes, failing disks, snapshots and the state folder's format."""

import itertools
import os
import random
import shutil
import socket
import sqlite3
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

import tightrope as tr
from benchmarks import service_faults
from tests.service.conftest import SPEC, call, job, look, on_both, status
from tightrope.service import calls, export
from tightrope.service import runner as running
from tightrope.service.client import ServiceError
from tightrope.service.server import listen
from tightrope.service.storage import encoding, open_state
from tightrope.service.storage.base import StorageError

KEPT = Path(__file__).parent / "kept" / "version-1"


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
def test_kills_under_load_lose_nothing_and_double_nothing(tmp_path):
    result = service_faults.run(tmp_path, None, faults=2)
    assert result["decisions"] > 0
    assert [result[key] for key in ("lost", "doubled", "overspent", "totals agree")] == [0, 0, 0, True]


@on_both
def test_a_group_shares_one_commit_and_nothing_is_seen_before_it(runners, state):
    runner = runners()
    with closing(open_state(state).open("demo", read_only=True)) as outside:
        results = runner.run([*[job("decide")] * 20, running.Job(lambda *_: outside.head().seq)])
        assert (results[-1], outside.head().seq, runner.commits) == (0, 20, 1)


def test_a_failed_commit_refuses_its_whole_group_and_rolls_memory_back(runners, state, monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(running, "PAUSE", 0)
    monkeypatch.setattr(running.logger, "disabled", True)
    runner = runners()
    assert runner.store._run("PRAGMA synchronous") == [(2,)]  # FULL
    first = call(runner, "decide")
    before, group = status(runner), [job("decide"), job("learn", id=first["id"], outcomes={"usd": 1})]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((state / "demo/log.sqlite-wal").stat().st_size + 100, limits[1]))
    try:
        results = runner.run(group) + runner.run(group)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [type(result) for result in results] == [StorageError] * 4
    assert status(runner) == before
    call(runner, "learn", id=first["id"], outcomes={"usd": 2})
    assert (status(runner).decisions, status(runner).totals["usd"]) == (1, 2)
    assert status(runners()) == status(runner)


@on_both
def test_a_commit_that_fails_and_yet_lands_is_told_truly_and_is_safe_to_repeat(start, monkeypatch):
    service, key = start(), {"Idempotency-Key": "once"}
    store, commit = service.runner.store, service.runner.store.commit

    def land_and_fail():
        commit()
        raise StorageError("disk I/O error")

    store.commit = land_and_fail
    reply = service.http.post("decide", json={}, headers=key)
    assert (reply.status_code, reply.json()["message"].startswith("this may have been recorded")) == (503, True)
    service = start()
    assert service.http.post("decide", json={}, headers=key).status_code == 200
    assert service.client.status().decisions == 1


def test_a_full_disk_is_a_503_until_there_is_room(start, monkeypatch):
    monkeypatch.setattr(running, "PAUSE", 3600)
    monkeypatch.setattr(running.Runner, "tend", lambda _: 3600)
    service = start()
    client, store = service.client, service.runner.store
    client.decide()
    store._run("PRAGMA max_page_count = 1")  # no more pages than it has
    with pytest.raises(ServiceError, match=r"nothing was recorded.*disk is full"):
        client.decide_many([{"topic": "x" * 500}] * 100)
    assert service.http.get(f"{service.url}/health").status_code == 503
    assert service.http.post("decide", json={}).headers["Retry-After"] == "1"
    assert (client.status().decisions, client.status().constraints[0].level) == (1, 4)
    assert "The log cannot be written" in service.http.get(service.url).text
    store._run("PRAGMA max_page_count = 1000000")
    service.runner._retry_at = 0  # the pause is over
    client.decide()
    assert service.http.get(f"{service.url}/health").status_code == 200
    assert start().client.status().decisions == 2


@on_both
def test_a_fault_halfway_through_a_call_leaves_no_trace(start, monkeypatch):
    service = start()
    with monkeypatch.context() as patch:
        patch.setattr(calls, "_choice", lambda event: 1 / 0)
        assert service.http.post("decide", json={}).json()["error"] == "internal"
    service.client.decide()
    assert service.client.status().decisions == start().client.status().decisions == 1


@on_both
def test_a_bandit_that_is_stuck_in_a_commit_holds_up_no_other(start):
    service, inside, done = start(others=["other"]), threading.Event(), threading.Event()
    commit = service.runner.store.commit
    service.runner.store.commit = lambda: (inside.set(), done.wait(120), commit())
    with ThreadPoolExecutor(1) as pool:
        stuck = pool.submit(service.http.post, "decide", json={})
        assert inside.wait(120)
        assert service.http.post(f"{service.url}/v1/bandits/other/decide", json={}).status_code == 200
        assert service.http.get(f"{service.url}/health").status_code == 200
        assert not stuck.done()
        done.set()
        assert stuck.result().status_code == 200


def test_connections_send_without_delay_on_any_event_loop():
    with (
        listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as new,
    ):
        assert new.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


@on_both
def test_recovery_repeats_the_logged_choices_whatever_the_algorithm_now_prefers(runners, monkeypatch):
    runner, load = runners(), tr.load
    for step in range(40):
        call(runner, "learn", id=call(runner, "decide")["id"], outcomes={"usd": step % 4, "quality": step % 3})
    call(runner, "decide")

    def load_another(path, clock):
        bandit = load(path).copy(seed=123)
        bandit.clock = clock
        return bandit

    monkeypatch.setattr(tr, "load", load_another)
    assert status(runners()) == status(runner)


def test_features_that_a_replay_refuses_do_not_stop_a_restart(runners, caplog):
    runner = runners()
    first = call(runner, "decide", context={"size": 1})
    look(runner, lambda _, log: log.record("decide", first | {"id": first["id"] + 1, "context": {"size": "big"}}))
    assert status(runners()).constraints[0].level == 8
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
            (rng.choice(["correct", "fail"]), {"id": id, "outcomes": outcomes}),
            ("adjust", {"name": "usd", "amount": rng.randint(-2, 2)}),
            ("predict", {"contexts": [context()]}),
            (rng.choice(["add_action", "remove_action"]), {"name": rng.choice(["huge", "large"])}),
            ("set_limit", {"name": "usd", "limits": {"total": rng.randint(10, 60)}}),
        ]
    )


@pytest.mark.parametrize(
    "top", ["expire_after = 5", 'expire_after = "2h"\ndefaults = {quality = 0}', 'fallback = "small"']
)
@on_both
def test_any_run_of_calls_and_refusals_recovers_to_the_same_state(runners, top):
    spec = top + SPEC.replace("2000", "40") + 'period = "day"\n'
    spec += '[[constraints]]\nkind = "parity"\noutcome = "usd"\nby = "group"'
    rng, now, ids = random.Random(0), 1.8e9, ["none"]
    runner = runners(spec, clock=lambda: now)
    for step in range(400):
        now += rng.expovariate(1 / 900)
        name, body = random_call(rng, ids)
        (reply,) = runner.run([job(name, **body)])
        if not isinstance(reply, running.REFUSALS):
            ids += reply.get("ids") or [reply.get("id", ids[-1])]
        if step == 150:
            runner.snapshot()
        if step % 100 == 99:
            before, runner = status(runner), runners(spec, clock=lambda: now)  # noqa: B023
            assert status(runner) == before
    assert before.decisions > 30


def test_a_replay_of_batches_with_text_and_keys_leaves_the_same_prices_and_predictions(runners):
    spec = SPEC.replace("seed = 0", "").replace("2000", "500") + 'period = "day"\n[[constraints]]\nkind = "average"\n'
    spec += 'outcome = "usd"\nby = "tenant"\nat_most = 1.5'
    rng, now, words = random.Random(0), 1.8e9, [f"word{n}" for n in range(90)]
    runner = runners(spec, clock=lambda: now)
    for _ in range(60):
        now += rng.expovariate(1 / 3000)
        contexts = [{"tenant": rng.choice("abc"), "prompt": " ".join(rng.choices(words, k=9))} for _ in range(8)]
        made = call(runner, "decide_many", contexts=contexts)
        usd = [1 + (action == "large") for action in made["actions"]]
        call(runner, "learn_many", ids=made["ids"], outcomes={"usd": usd, "quality": [rng.random() * x for x in usd]})
    restarted = runners(spec, clock=lambda: now)
    assert status(restarted) == status(runner)
    assert any(each.shadow_price for each in status(runner).constraints)
    assert call(restarted, "predict", contexts=contexts) == call(runner, "predict", contexts=contexts)


def test_a_replay_runs_on_the_logged_clock(runners):
    spec, now = SPEC + 'period = "day"', datetime(2030, 1, 1, 23, tzinfo=UTC).timestamp()
    runner = runners(spec, clock=lambda: now)
    late = call(runner, "decide")
    now += 7200
    call(runner, "learn", id=call(runner, "decide")["id"], outcomes={"usd": 1})
    call(runner, "learn", id=late["id"], outcomes={"usd": 3})
    now += 3600
    after = status(runners(spec, clock=lambda: now))
    assert (after.constraints[0].level, after.totals["usd"]) == (1, 4)


@on_both
def test_a_restart_replays_only_what_follows_the_last_sound_snapshot(runners, state, monkeypatch):
    runner = runners()
    for step in range(35):
        call(runner, "decide")
        runner._work = 1e9 if step % 10 == 9 else 0
        runner.tend()
    assert runner.store.snapshots() == [30, 20]
    redone, redo = itertools.count(), tr.Bandit.redo
    monkeypatch.setattr(tr.Bandit, "redo", lambda *given, **named: (next(redone), redo(*given, **named))[1])
    for damaged, replayed in (30, 5), (20, 15):
        redone = itertools.count()
        assert (status(runners()).decisions, next(redone)) == (35, replayed)
        runner.store._run("DELETE FROM {snapshots} WHERE seq = ?", damaged)
        runner.store.add_snapshot(damaged, lambda path: path.write_bytes(b"rot"))
    with pytest.raises(StorageError, match="no snapshot of demo can be loaded"):
        runners()
    if isinstance(state, Path):
        assert {path.name for path in state.glob("demo/*.zip")} == {"snapshot-20.zip", "snapshot-30.zip"}


def test_a_damaged_or_newer_log_is_refused(runners, state):
    runner = runners()
    call(runner, "decide")
    runner.close()
    with closing(sqlite3.connect(state / "demo/log.sqlite")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(ValueError, match="format version 3"):
        runners()
    for content, cause in (b"not a database" * 100, "not a database"), (b"", "snapshots but no log"):
        (state / "demo/log.sqlite").write_bytes(content)
        with pytest.raises(StorageError, match=cause):
            runners()


def test_a_state_folder_of_version_1_opens(runners, state):
    """It holds a snapshot, and after it an event of every kind."""
    shutil.copytree(KEPT, state / "demo")
    for _ in range(2):
        runner = runners()
        assert call(runner, "decide", id="open")["action"] == "huge"
        call(runner, "learn", id="open", outcomes={"usd": 1})
        after = status(runner)
        assert (after.decisions, after.totals) == (2, {"quality": 1, "usd": 4})
        assert (after.constraints[0].level, after.constraints[0].limit) == (4, 10)
        assert look(runner, lambda bandit, _: bandit.actions) == ("large", "huge")


@pytest.mark.skipif(sys.platform == "win32", reason="it uses POSIX permissions")
@pytest.mark.parametrize("copy", ["version 1", "stopped", "crashed", "crashed, without its index"])
def test_a_read_only_backup_can_be_read(runners, state, copy):
    runner = runners()
    call(runner, "decide", id="before", context={"topic": "a"})
    if copy == "stopped":
        runner.close()
    with tempfile.TemporaryDirectory() as backup:
        ignore = shutil.ignore_patterns("*-shm") if "without" in copy else None
        folder = shutil.copytree(KEPT if copy == "version 1" else state / "demo", Path(backup, "demo"), ignore=ignore)
        for path in Path(backup), folder, *folder.iterdir():
            path.chmod(0o555)
        user = os.geteuid()
        os.seteuid(user or 65534)  # root may write anywhere
        try:
            assert export.lookup(backup, None, "before")["context"] == {"topic": "a"}
        finally:
            os.seteuid(user)


@pytest.mark.parametrize(("kind", "size"), [(np.float32, 4), (np.float64, 8)])
def test_an_embedding_takes_about_its_own_size_and_comes_back_exactly(runners, state, kind, size):
    runner, vectors = runners("features = []\n" + SPEC), np.random.default_rng(0).normal(size=(100, 1536)).astype(kind)
    ids = call(runner, "decide_many", contexts=[{"embedding": vector} for vector in vectors.tolist()])["ids"]
    runner.close()
    assert (state / "demo/log.sqlite").stat().st_size < 100 * (1536 * size + 3000)  # SQLite fills whole pages
    assert export.lookup(state, None, str(ids[7]))["context"] == {"embedding": vectors[7].tolist()}


def test_arrays_of_any_shape_survive_encoding():
    body = {"context": {"a": [1e300] * 90, "b": [0.5, None] * 90, "arrays": [1] * 90}, "rows": [[0.25] * 90, []]}
    assert encoding.decode(*encoding.encode(body)) == body

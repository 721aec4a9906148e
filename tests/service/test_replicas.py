"""Several runners on one PostgreSQL, and moving a folder into it."""

import json
import threading
import time

import psycopg
import pytest

import tightrope as tr
from benchmarks import postgres, service_faults
from tests.cli.conftest import run  # noqa: F401
from tests.service.conftest import SPEC, call, job, look, on_postgresql, status
from tightrope.service.runner import Job
from tightrope.service.storage import postgres as storage
from tightrope.service.storage.base import StorageError

# ruff: noqa: F811


def test_three_replicas_and_64_clients_through_each_kind_of_fault(tmp_path, cluster):
    result = service_faults.run(tmp_path, cluster, faults=5)
    assert result.pop("decisions") > 0 < result.pop("refusals")
    assert set(result.pop("faults, longest wait")) == {"kill", "freeze", "cut", "restart"}
    faults = {"lost": 0, "doubled": 0, "overspent": 0, "password shown": False}
    assert result == faults | {"totals agree": True, "replicas agree": True}


@on_postgresql
def test_any_replica_answers_any_call_and_all_hold_the_same_bandit(runners):
    spec = SPEC.replace("seed = 0", "").replace("2000", "200")
    replicas, ids = [runners(spec) for _ in range(3)], set()
    for step in range(50):
        first, second, third = (replicas[(step + n) % 3] for n in range(3))
        ids.add(id := call(first, "decide", context={"size": step % 5})["id"])
        call(second, "learn", id=id, outcomes={"usd": 4})
        call(third, "learn", id=id, outcomes={"quality": step % 2})
        if step == 20:
            second.snapshot()
            replicas[0] = runners(spec)
    for replica in replicas:
        with pytest.raises(tr.BudgetExhausted):
            call(replica, "decide")
    assert (len(ids), status(replicas[0]).totals) == (50, {"quality": 25, "usd": 200})
    assert status(replicas[0]) == status(replicas[1]) == status(replicas[2])


@on_postgresql
def test_a_replica_that_starts_with_an_edited_spec_changes_it_for_all(runners):
    old = runners()
    runners(SPEC.replace("2000", "50"))
    assert status(old).constraints[0].limit == 50


def holding_the_lock(runner, until):
    """Start a decision in a thread, and leave it uncommitted until an event is set."""
    inside, results = threading.Event(), []
    pause = Job(lambda *_: (inside.set(), until.wait(120)))
    thread = threading.Thread(target=lambda: results.extend(runner.run([job("decide", id="slow"), pause])))
    thread.start()
    assert inside.wait(120)
    return thread, results


@on_postgresql
def test_a_writer_that_falls_silent_is_fenced_off(runners, monkeypatch):
    monkeypatch.setattr(storage, "STALLED", 0.1)
    monkeypatch.setattr(storage, "_LONGEST_TURN", 0)
    spec, wake = SPEC.replace("2000", "4"), threading.Event()  # room for one decision
    frozen, other = runners(spec), runners(spec)
    thread, results = holding_the_lock(frozen, wake)
    call(other, "decide", id="quick")
    wake.set()
    thread.join()
    assert isinstance(results[0], StorageError)
    assert [event.body["id"] for event in other.store.events(0)] == ["quick"]


@on_postgresql
def test_a_writer_that_is_only_busy_keeps_showing_signs_of_life(runners, state):
    done = threading.Event()
    thread, results = holding_the_lock(runners(), done)
    query = "SELECT state_change FROM pg_stat_activity JOIN pg_locks USING (pid) WHERE locktype = 'advisory'"
    with psycopg.connect(state, autocommit=True) as connection:
        seen = set()
        while len(seen) < 3 and thread.is_alive():
            seen.add(connection.execute(query).fetchone())
            time.sleep(0.1)
    done.set()
    thread.join()
    assert (len(seen), results[0]["id"]) == (3, "slow")


@on_postgresql
def test_a_replica_follows_a_database_that_has_lost_its_last_events(runners, state):
    ahead = runners()
    call(ahead, "decide", id="lost")
    with psycopg.connect(state) as connection:
        connection.execute("DELETE FROM tightrope_1_events")
    call(runners(), "decide", id="other", known={"usd": [1, 1]})
    assert (status(ahead).decisions, status(ahead).constraints[0].level) == (1, 1)


def test_a_folder_moves_whole_and_cannot_be_served_again(start, run, database, tmp_path, monkeypatch):
    service, key = start(), {"Idempotency-Key": "once"}
    first = service.http.post("decide", json={"context": [0.1] * 200, "id": "a\0b"}, headers=key).json()
    service.client.learn(service.client.decide([0.5] * 200, id="settled"), usd=1, quality=1)
    before, samples = service.client.status(), service.runner.store.sample_times()
    assert "another server is using" in run("move", "state", database).err
    service.stop()
    assert run("move", "state", database).status == 0
    assert "was moved to postgresql://127.0.0.1" in run("serve", "demo.toml", "--state", "state").err
    for name, source in ("old", "state"), ("new", database):
        assert run("export", source, f"{name}.jsonl").status == 0
    assert (tmp_path / "old.jsonl").read_text() == (tmp_path / "new.jsonl").read_text()
    assert json.loads(run("lookup", database, "settled").out)["outcomes"] == {"usd": 1, "quality": 1}
    assert postgres.PASSWORD not in (tmp_path / "state/MOVED").read_text()
    (tmp_path / "state/MOVED").unlink()
    assert "already holds demo, so nothing was moved" in run("move", "state", database).err

    moved = start(state=database)
    assert moved.client.status() == before
    assert moved.http.post("decide", json={"context": [0.1] * 200, "id": "a\0b"}, headers=key).json() == first
    assert look(moved.runner, lambda _, journal: journal.store.sample_times())[: len(samples)] == samples
    moved.client.learn("a\0b", usd=2)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://tightrope:wrong-XYZZY@{host}/postgres",
        "postgresql://tightrope@{host}/postgres?password=XYZZY",
        "postgresql://tightrope:a@XYZZY@{host}/postgres",
        "postgresql://tightrope:XYZZY/a@{host}/postgres",
        "postgresql://tightrope:XYZZY%zz@{host}/postgres",
        "postgresql://127.0.0.1:XYZZY/postgres",
        "postgresql+psycopg://tightrope:XYZZY@{host}/postgres",
        "postgresql:/tightrope:XYZZY@{host}/postgres",
        "host=127.0.0.1 password=XYZZY",
    ],
)
def test_no_error_shows_a_password(run, cluster, tmp_path, url):
    url = url.format(host=f"127.0.0.1:{cluster.port}")
    (tmp_path / "demo.toml").write_text(SPEC)
    for arguments in ("serve", "demo.toml", "--state", url), ("lookup", url, "7"), ("move", url, url):
        result = run(*arguments)
        assert (result.status, "XYZZY" in result.err + result.out) == (1, False)
    assert [path.name for path in tmp_path.iterdir()] == ["demo.toml"]

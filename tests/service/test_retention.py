"""What `--keep` trims, and what it must not."""

import polars as pl
import pytest

from tests.cli.conftest import run  # noqa: F401
from tests.service.conftest import SPEC, call, look, on_both, status
from tightrope.service import export

# ruff: noqa: F811
DAY = 86_400


def sweep(runner):
    while True:
        runner._trimmer._due = 0
        runner.tend()
        if runner._trimmer.is_starting():
            return


def logged(runner):
    return [event.body.get("id", event.kind) for event in runner.store.events(0)]


@on_both
def test_trimming_drops_only_old_closed_decisions(runners, monkeypatch):
    monkeypatch.setattr("tightrope.service.retention.PAGE", 3)
    now = 1.8e9
    runner = runners(keep=30 * DAY, clock=lambda: now)
    behind = runners(clock=lambda: now)
    for id in "open", "half", "late", "cancelled", *range(10):
        call(runner, "decide", id=id, context={"size": 1})
    call(runner, "learn_many", ids=list(range(10)), outcomes={"usd": [1] * 10, "quality": [1] * 10})
    call(runner, "learn", id="half", outcomes={"usd": 1})
    call(runner, "cancel", id="cancelled")
    call(runner, "set_limit", name="usd", limits={"total": 500})
    look(runner, lambda _, journal: journal.keep_reply("old", b"", 200, b"{}"))
    now += 40 * DAY
    call(runner, "learn", id="late", outcomes={"usd": 1, "quality": 1})
    look(runner, lambda _, journal: journal.keep_reply("new", b"", 200, b"{}"))
    for id in "young", "younger":
        call(runner, "cancel", id=call(runner, "decide", id=id)["id"])
        sweep(runner)
    assert logged(runner) == ["open", "half", "late", "half", "set_limit", "late", *["young"] * 2, *["younger"] * 2]
    assert [reply.key for reply in runner.store.replies(["old", "new"])] == ["new"]
    assert status(behind) == status(runners(clock=lambda: now)) == status(runner)
    call(runner, "learn", id="open", outcomes={"usd": 2})
    assert (status(runner).totals["usd"], status(runner).constraints[0].level) == (14, 14)
    live, restarted = (look(each, lambda bandit, _: bandit) for each in (runner, runners(clock=lambda: now)))
    assert live.decide({"size": 1}, explain=True).explanation == restarted.decide({"size": 1}, explain=True).explanation


def test_an_expired_decision_goes_but_one_wrong_clock_reading_deletes_nothing(runners):
    now = 1.8e9
    runner = runners("expire_after = 1\n" + SPEC, keep=DAY, clock=lambda: now)
    for id, jump in enumerate([0, 0, 0, 365 * DAY, 0, 0]):
        call(runner, "decide", id=id)
        now += jump
        sweep(runner)
        now -= jump
    assert logged(runner) == list(range(6))
    now += 2 * DAY
    sweep(runner)
    sweep(runner)
    assert logged(runner) == [4, 5]  # the older snapshot needs these


@on_both
@pytest.mark.parametrize("meanwhile", [False, True])
def test_an_export_starts_where_the_log_is_whole(runners, state, tmp_path, monkeypatch, meanwhile):
    now = 1.8e9
    runner, path, frame = runners(keep=DAY, clock=lambda: now), tmp_path / "log.parquet", export._frame

    def traffic(ids):
        for id in ids:
            call(runner, "decide", id=id)
            if id % 2:
                call(runner, "learn", id=id, outcomes={"usd": 1, "quality": 1})
        runner.snapshot()

    def trim(result=None):
        sweep(runner)
        sweep(runner)
        return result

    traffic(range(6))
    assert export.write_log(str(state), None, path) == 6
    now += 2 * DAY
    traffic(range(6, 8))
    traffic(range(8, 10))
    monkeypatch.setattr(export, "_frame", lambda rows: trim(frame(rows))) if meanwhile else trim()
    export.write_log(str(state), None, path)
    assert pl.read_parquet(path).select("id", "quality").rows() == [(6, None), (7, 1), (8, None), (9, 1)]
    call(runner, "learn", id=0, outcomes={"quality": 1})
    assert export.lookup(str(state), None, "0")["outcomes"] == {"quality": 1}


def test_keep_must_be_a_duration(run):
    for wrong in "30", "0 days", "a month":
        assert "--keep must be a duration" in run("serve", "demo.toml", "--state", "state", "--keep", wrong).err

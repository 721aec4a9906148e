"""tightrope serve, export and lookup."""

import csv
import json
import signal
import subprocess
import sys

import numpy as np
import pytest

import tightrope as tr
from tests.cli.conftest import run  # noqa: F401
from tests.service.conftest import SPEC
from tightrope.files.logs import read_log
from tightrope.files.specs import Spec
from tightrope.files.tables import read_table
from tightrope.service import export
from tightrope.service.client import Client

# ruff: noqa: F811
TEXTS = ["=1+1", "'=quoted", "@cell", "-minus", 'a "b",\nc', "日本語", None]


def test_serve_starts_refuses_a_second_server_and_stops_in_order(run, tmp_path, monkeypatch):
    token = "a-token-for-this-test"
    monkeypatch.setenv("TIGHTROPE_TOKEN", token)
    for name in "one", "two":
        (tmp_path / f"{name}.toml").write_text(SPEC)
    arguments = ["serve", "one.toml", "two.toml", "--state", "state", "--port", "0"]
    command = [sys.executable, "-c", "import tightrope.cli; tightrope.cli.main()", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving at")).split()[-1]
            assert url.startswith("http://127.0.0.1:")
            with Client(url, "one") as one, Client(url, "two") as two:
                one.decide(id="a")
                assert (one.status().decisions, two.status().decisions) == (1, 0)
            assert "another server is using state" in run(*arguments).err
            assert "choose one with --bandit" in run("lookup", "state", "a").err
            assert json.loads(run("lookup", "state", "a", "--bandit", "one").out)["id"] == "a"
            server.send_signal(signal.SIGTERM)
            assert (server.wait(60), server.stderr.read()) == (0, "")
        finally:
            server.kill()
    assert (tmp_path / "state/one/snapshot-1.zip").exists()
    assert not any(token.encode() in path.read_bytes() for path in tmp_path.glob("state/*/*"))


@pytest.mark.parametrize(
    ("arguments", "token", "cause"),
    [
        (["demo.toml", "--host", "0.0.0.0"], None, "needs a token"),
        (["demo.toml", "--host", "::"], None, "needs a token"),
        (["demo.toml", "--host", ""], None, "needs a token"),
        (["demo.toml"], "short", "at least 16"),
        (["demo.toml", "./demo.toml"], None, "two files are called demo"),
        (["absent.toml"], None, "absent.toml: No such file"),
    ],
)
def test_serve_refuses_to_start(run, tmp_path, monkeypatch, arguments, token, cause):
    monkeypatch.setattr("tightrope.service.server.listen", lambda *_: pytest.fail("it tried to listen"))
    monkeypatch.setenv("TIGHTROPE_TOKEN", token) if token else monkeypatch.delenv("TIGHTROPE_TOKEN", raising=False)
    (tmp_path / "demo.toml").write_text(SPEC)
    result = run("serve", *arguments, "--state", "state")
    assert (result.status, cause in result.err, (tmp_path / "state").exists()) == (1, True, False)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_export_is_read_back_unchanged(start, run, monkeypatch, suffix):
    monkeypatch.setattr(export, "_CHUNK", 3)
    text = 'categorical = ["zip"]\nlog_text = true\n' + SPEC
    client, spec = start(text).client, Spec.from_toml(text)
    texts = [text and text.lstrip("'") for text in TEXTS] if suffix == "jsonl" else TEXTS
    contexts = [{"=topic": topic, "size": n and -1 / n, "zip": f"00{n}"} for n, topic in enumerate(texts)]
    batch = client.decide_many(contexts, known={"usd": np.tile([1, 3], (7, 1))})
    client.cancel(client.decide())
    client.learn_many(batch.ids[:6], quality=np.arange(6) / 7)
    client.learn(batch[0], usd=0.5)
    assert run("export", "state", f"log.{suffix}").err == f"Wrote 7 decisions to log.{suffix}\n"

    log = read_log(f"log.{suffix}", spec, "time")
    assert log.contexts.to_dicts() == contexts
    assert [spec.actions[place] for place in log.actions] == batch.actions
    assert log.probabilities.tolist() == batch.probabilities
    assert log.outcomes["usd"].tolist() == [0.5, *(1 + 2 * log.actions[1:])]
    np.testing.assert_array_equal(log.outcomes["quality"], [*np.arange(6) / 7, np.nan])
    bandit = spec.build()
    bandit.warm_start(read_table(f"log.{suffix}"))
    assert bandit.decide(contexts[0], explain=True).explanation["small"]["predictions"]["usd"] > 0
    if suffix == "csv":
        with open("log.csv", encoding="utf-8-sig", newline="") as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert {cell[:2] for cell in cells if cell.startswith(tuple("=+-@"))} == {"-0", "-1"}


@pytest.mark.parametrize(
    ("value", "cause"),
    [([1, 2], "holds arrays"), ("007", "read back"), (" padded", "read back"), ("true", "read back")],
)
def test_what_csv_would_change_is_refused_and_parquet_keeps(start, run, tmp_path, value, cause):
    start("log_text = true\n" + SPEC).client.decide({"key": value})
    (tmp_path / "log.csv").write_text("an earlier export")
    assert cause in run("export", "state", "log.csv").err
    assert (tmp_path / "log.csv").read_text() == "an earlier export"
    assert run("export", "state", "log.parquet").status == 0
    assert export.pl.read_parquet("log.parquet")["key"].to_list() == [value]


@pytest.mark.parametrize("log_text", ["false", "true"])
def test_words_reach_the_disk_only_if_the_spec_asks(start, run, tmp_path, log_text):
    text = f'text = ["prompt"]\ncategorical = ["plan"]\nexplore = 0.5\nlog_text = {log_text}\n' + SPEC
    client, twin = start(text).client, Spec.from_toml(text).build()
    # The note starts as a short label, turns into text, and is still short now and then.
    notes = [f"my okapi is {n} years old" if n > 10 and n % 4 else f"okapi {n}" for n in range(90)]
    contexts = [{"prompt": f"hello zebra{n % 9}", "note": note, "plan": "pro"} for n, note in enumerate(notes)]
    for each in client, twin:
        each.warm_start([{"action": "small", "quality": 1, "context.prompt": "zebra", "context.note": "okapi"}])
        each.learn_many(each.decide_many(contexts * 3), quality=np.arange(270) % 2, usd=np.ones(270))
    client = start(text).client
    last = client.decide(contexts[0], explain=True)
    assert last.explanation == twin.decide(contexts[0], explain=True).explanation
    client.cancel(last)
    assert run("export", "state", "log.csv").status == 0
    assert (result := run("evaluate", "demo.toml", "log.csv")).status == 0, result.err
    stored = b"".join(path.read_bytes() for path in [*tmp_path.glob("state/*/*"), tmp_path / "log.csv"])
    assert (b"zebra" in stored, b"okapi" in stored, b'"pro"' in stored) == (
        log_text == "true",
        log_text == "true",
        True,
    )


def test_only_labels_stay_in_the_log_whatever_the_bandit_reads(start, tmp_path):
    spec = 'features = ["query"]\ntext = ["title"]\ncategorical = ["plan"]\n'
    client = start(spec + SPEC.replace("total", 'by = "tenant"\ntotal')).client
    offered = [{"title": "zebra", "colour": "okapi"}, {"title": "zebra 2", "colour": "a b"}]
    private = {"query": "okapi", "prompt": "reset password hunter2", "form": '{"drug":"insulin"}'}
    context = private | {"tenant": "acme", "plan": "pro"}
    client.warm_start([{"action": "small", "quality": 1, "decision.action_features": json.dumps(offered)} | context])
    client.decide_many([context], action_features=[offered])
    record = client.lookup(client.decide(context, action_features=offered))
    client.set_limit("usd by tenant", total=0)
    with pytest.raises(tr.BudgetExhausted):
        client.decide(context, action_features=offered)
    assert record["context"] == context | {key: tr.redact(value) for key, value in private.items()}
    assert record["action_features"] == [{key: tr.redact(value) for key, value in each.items()} for each in offered]
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("state/*/*"))
    assert [word for word in (b"acme", b"zebra", b"okapi", b"hunter2", b"insulin") if word in stored] == [b"acme"]


def test_odd_keys_cannot_block_an_export(start, run, monkeypatch):
    monkeypatch.setattr(export, "_CHUNK", 2)
    client = start('features = ["time"]\n' + SPEC).client
    for note in "text", 3, [1], [2], 4, True:
        client.decide({"time": 9, "action": "buy", "usd": 1, "note": note})
    assert run("export", "state", "log.parquet").status == 0
    row = read_table("log.parquet").row(0, named=True)
    assert (row["time"], row["context.action"], row["context.usd"], row["usd"]) == (9, tr.redact("buy"), 1, None)


def test_export_and_lookup_name_what_is_wrong(start, run):
    assert "not the state of a server" in run("export", "nowhere", "log.csv").err
    start()
    assert "no decisions" in run("export", "state", "log.csv").err
    assert "must end in" in run("export", "state", "log.txt").err
    assert "no decision with the id '7'" in run("lookup", "state", "7").err

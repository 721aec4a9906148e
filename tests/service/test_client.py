import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3

import tightrope as tr
from tightrope.service import calls
from tightrope.service.client import Client, ServiceError


def test_importing_the_client_starts_no_compiler():
    code = "import sys, tightrope.service.client; print({'numba', 'numpy', 'fastapi'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("name", [call.__name__ for call in calls.ALL] + ["status"])
def test_each_method_has_the_bandits_parameters(name):
    ours, theirs = (inspect.signature(getattr(kind, name)).parameters.values() for kind in (Client, tr.Bandit))
    assert [(p.name, p.kind, p.default) for p in ours] == [(p.name, p.kind, p.default) for p in theirs]


def test_a_call_whose_reply_is_lost_is_repeated_and_counts_once(start, monkeypatch):
    client, send, sent = start().client, urllib3.PoolManager.urlopen, []

    def lose_two_replies(*given, **named):
        sent.append(send(*given, **named))
        if len(sent) < 3:
            raise urllib3.exceptions.ProtocolError("lost")
        return sent[-1]

    monkeypatch.setattr(urllib3.PoolManager, "urlopen", lose_two_replies)
    client.patience = 30
    assert client.decide().id == sent[0].json()["id"]
    assert (len(sent), client.status().decisions) == (3, 1)
    sent.clear()
    client.patience = 0
    with pytest.raises(ServiceError, match="not available"):
        client.status()


def test_an_address_without_a_scheme_is_refused_at_once():
    with pytest.raises(ValueError, match="http://"):
        Client("localhost:8000", "demo")


def test_a_forked_worker_opens_its_own_connections(monkeypatch):
    client = Client("http://127.0.0.1:8000", "demo")  # it sends nothing
    parents = client._pool()
    monkeypatch.setattr("os.getpid", lambda: -1)
    assert client._pool() is client._pool() is not parents


def test_the_manuals_example_against_a_server(start):
    page = (Path(__file__).parents[2] / "docs/reference/client.md").read_text("utf-8")
    spec, code = (page.split(f"```{language}\n")[1].split("```")[0] for language in ("toml", "python"))
    names = {}
    exec(code.replace("http://127.0.0.1:8000", start(spec, name="router").url), names)
    with names["router"] as router:
        action, id = names["answer"]("math", 212, lambda action: (action, 0.004))
        assert (router.lookup(id)["action"], router.status().totals["usd"]) == (action, 0.004)

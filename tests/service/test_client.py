import inspect
import subprocess
import sys

import httpx
import pytest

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
    client, send, sent = start().client, httpx.Client.send, []

    def lose_two_replies(*given, **named):
        sent.append(send(*given, **named))
        if len(sent) < 3:
            raise httpx.ReadError("lost")
        return sent[-1]

    monkeypatch.setattr(httpx.Client, "send", lose_two_replies)
    client.patience = 30
    assert client.decide().id == sent[0].json()["id"]
    assert (len(sent), client.status().decisions) == (3, 1)
    sent.clear()
    client.patience = 0
    with pytest.raises(ServiceError, match="not available"):
        client.status()

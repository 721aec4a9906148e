import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import pytest

from tightrope.service.app import build_app
from tightrope.service.client import Client
from tightrope.service.server import compile_calls, listen, opened, web_server

SPEC = """
actions = ["small", "large"]
maximize = "quality"
horizon = 1000
seed = 0

[[constraints]]
kind = "budget"
outcome = "usd"
total = 2000
max_cost = 4
"""


@contextmanager
def listening(app):
    """The address of an app that runs in a thread, on a free port of loopback."""
    server = web_server(app)
    with listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Start a server. Starting another first stops the last one, without the snapshot of an orderly stop."""
    monkeypatch.delenv("TIGHTROPE_TOKEN", raising=False)
    compile_calls()
    stack = ExitStack()

    def start(spec=SPEC, token=None, name="demo"):
        stack.close()
        path = tmp_path / f"{name}.toml"
        path.write_text(spec)
        keepers = stack.enter_context(opened([path], tmp_path / "state"))
        stack.callback(setattr, keepers[name], "_bandit", None)
        url = stack.enter_context(listening(build_app(keepers, token)))
        return SimpleNamespace(
            url=url,
            keeper=keepers[name],
            client=stack.enter_context(Client(url, name, token=token, patience=0)),
            http=stack.enter_context(httpx.Client(base_url=f"{url}/v1/bandits/{name}", verify=False, timeout=60)),
            state=tmp_path / "state",
        )

    with stack:
        yield start

import os
import secrets
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import psycopg
import pytest

from benchmarks import postgres
from tightrope.service import calls
from tightrope.service.client import Client
from tightrope.service.routes import build_app
from tightrope.service.runner import Job, Runner
from tightrope.service.server import compile_calls, listen, opened, web_server
from tightrope.service.storage import open_state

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

on_both = pytest.mark.parametrize("state", ["sqlite", "postgresql"], indirect=True)
on_postgresql = pytest.mark.parametrize("state", ["postgresql"], indirect=True)


def need_postgresql():
    if not postgres.programs():
        stop = pytest.fail if os.environ.get("TIGHTROPE_TEST_POSTGRES") == "required" else pytest.skip
        stop("PostgreSQL's server is not installed: initdb was not found")


@pytest.fixture(scope="session")
def cluster():
    need_postgresql()
    with postgres.cluster() as running:
        yield running


@pytest.fixture
def database(cluster):
    """The URL of an empty schema."""
    schema = f"test_{secrets.token_hex(4)}"
    with psycopg.connect(cluster.url()) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    return f"{cluster.url()}?options=-csearch_path%3D{schema}"


@pytest.fixture
def state(request, tmp_path):
    """A folder, unless the test is marked `on_both` or `on_postgresql`."""
    return request.getfixturevalue("database") if getattr(request, "param", "") == "postgresql" else tmp_path / "state"


@pytest.fixture
def runners(state):
    """Open a runner on the state, with no web server. None takes the snapshot of an orderly stop."""
    with ExitStack() as stack:

        def open_runner(spec=SPEC, name="demo", **options):
            runner = Runner(open_state(state).open(name), spec, **options)
            stack.callback(runner.store.close)
            return runner

        yield open_runner


def job(name, /, **body):
    (work,) = (each for each in calls.ALL if each.__name__ == name)
    return Job(lambda bandit, journal: work(bandit, journal, dict(body)), True)


def look(runner, work):
    (result,) = runner.run([work if isinstance(work, Job) else Job(work)])
    if isinstance(result, Exception):
        raise result
    return result


def call(runner, name, /, **body):
    return look(runner, job(name, **body))


def status(runner):
    return look(runner, lambda bandit, _: bandit.status())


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
def start(tmp_path, monkeypatch, state):
    """Start a server. Starting another first stops the last one, without the snapshot of an orderly stop."""
    monkeypatch.delenv("TIGHTROPE_TOKEN", raising=False)
    monkeypatch.setattr(Runner, "close", lambda runner: runner.store.close())
    compile_calls()
    stack = ExitStack()

    def start(spec=SPEC, token=None, name="demo", others=(), state=state):
        stack.close()
        paths = [tmp_path / f"{each}.toml" for each in (name, *others)]
        for path in paths:
            path.write_text(spec)
        workers = stack.enter_context(opened(paths, open_state(state)))
        url = stack.enter_context(listening(build_app(workers, token)))
        return SimpleNamespace(
            url=url,
            runner=workers[name].runner,
            client=stack.enter_context(Client(url, name, token=token, patience=0)),
            http=stack.enter_context(httpx.Client(base_url=f"{url}/v1/bandits/{name}", verify=False, timeout=60)),
            state=state,
            stop=stack.close,
        )

    with stack:
        yield start

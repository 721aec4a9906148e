"""Starts and stops the service."""

import gc
import logging
import re
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

import tightrope as tr
from tightrope.files.specs import read_spec
from tightrope.service.auth import is_loopback
from tightrope.service.routes import build_app
from tightrope.service.runner import Runner
from tightrope.service.storage import open_state
from tightrope.service.storage.base import State
from tightrope.service.worker import Worker

TOKEN_VARIABLE = "TIGHTROPE_TOKEN"
_SWITCH_AFTER = 0.001  # seconds; Python's own 5 ms would be added to a request at each of its handovers
_COLLECT_AFTER = 20_000  # new objects; at Python's own 700, each request that waits for a commit is walked many times


def serve(
    specs: Sequence[Path],
    address: str,
    host: str,
    port: int,
    token: str | None,
    keep: timedelta | None,
    announce: Callable[[str], None],
) -> None:
    """Serve until interrupted. `announce` gets the server's URL once the bandits are ready."""
    if token is None and not is_loopback(host):
        raise ValueError(f"other machines could reach {host!r}, so it needs a token: set {TOKEN_VARIABLE}")
    if token is not None and not re.fullmatch(r"[!-~]{16,}", token):
        raise ValueError(f"{TOKEN_VARIABLE} must be at least 16 ASCII characters, with no spaces")
    with opened(specs, open_state(address), keep) as workers, listen(host, port) as listener:
        compile_calls()
        server = web_server(build_app(workers, token))
        share_interpreter()
        # uvicorn raises the signal again once it has drained, which must still leave time for a last snapshot.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        server.run([listener])


@contextmanager
def opened(specs: Sequence[Path], state: State, keep: timedelta | None = None) -> Iterator[dict[str, Worker]]:
    """Recover the bandit of each spec from the state, and give each its thread."""
    names = [path.stem for path in specs]
    for path in specs:
        read_spec(path)
        if path.stem.startswith("."):
            raise ValueError(f"{path}: a bandit is named after its file, and the name cannot start with a dot")
        if [name.casefold() for name in names].count(path.stem.casefold()) > 1:
            raise ValueError(f"{path}: a bandit is named after its file, and two files are called {path.stem}")
    with state.serving(), ExitStack() as stack:
        for name in sorted(set(state.names()) - set(names)):
            logging.getLogger("tightrope").warning("%s also holds %s, for which no spec was given", state, name)
        workers, seconds = {}, None if keep is None else keep.total_seconds()
        for path in specs:
            try:
                runner = Runner(state.open(path.stem), path.read_text("utf-8-sig"), keep=seconds)
            except (ValueError, TypeError) as error:
                raise ValueError(f"{path}: {error}") from error
            workers[path.stem] = Worker(stack.enter_context(closing(runner)))
            stack.callback(workers[path.stem].stop)
        yield workers


def share_interpreter() -> None:
    """Keep one thread's Python from holding up the others for long."""
    sys.setswitchinterval(_SWITCH_AFTER)
    gc.freeze()  # a full collection would walk all of numba's objects, with every thread stopped
    gc.set_threshold(_COLLECT_AFTER)


def compile_calls() -> None:
    """Have numba load or compile the calls now, and not while clients wait."""
    bandit = tr.Bandit([0, 1])
    bandit.learn_many(bandit.decide_many(1), reward=[0])
    bandit.cancel(bandit.decide())


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=2048)
    # Connections inherit this. Without it, a reply's body waits 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def web_server(app: ASGIApp) -> uvicorn.Server:
    settings = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(settings)

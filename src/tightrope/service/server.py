"""Starts and stops the service."""

import logging
import re
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

import tightrope as tr
from tightrope.files.specs import read_spec
from tightrope.service.app import build_app
from tightrope.service.guards import is_loopback
from tightrope.service.keeper import Keeper
from tightrope.service.store import exclusive, stored_names

TOKEN_VARIABLE = "TIGHTROPE_TOKEN"


def serve(
    specs: Sequence[Path], state: Path, host: str, port: int, token: str | None, announce: Callable[[str], None]
) -> None:
    """Serve until interrupted. `announce` gets the address once the bandits are ready."""
    if token is None and not is_loopback(host):
        raise ValueError(f"other machines could reach {host!r}, so it needs a token: set {TOKEN_VARIABLE}")
    if token is not None and not re.fullmatch(r"[!-~]{16,}", token):
        raise ValueError(f"{TOKEN_VARIABLE} must be at least 16 ASCII characters, with no spaces")
    with opened(specs, state) as keepers, listen(host, port) as listener:
        compile_calls()
        # uvicorn raises the signal again once it has drained, which must still leave time for a last snapshot.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        address = f"[{host}]" if ":" in host else host
        announce(f"http://{address}:{listener.getsockname()[1]}")
        web_server(build_app(keepers, token)).run([listener])


@contextmanager
def opened(specs: Sequence[Path], state: Path) -> Iterator[dict[str, Keeper]]:
    """Hold the state folder, and recover the bandit of each spec from it."""
    names = [path.stem for path in specs]
    for path in specs:
        read_spec(path)
        if path.stem.startswith("."):
            raise ValueError(f"{path}: a bandit is named after its file, and the name cannot start with a dot")
        if [name.casefold() for name in names].count(path.stem.casefold()) > 1:
            raise ValueError(f"{path}: a bandit is named after its file, and two files are called {path.stem}")
    with exclusive(state), ExitStack() as stack:
        for name in sorted(set(stored_names(state)) - set(names)):
            logging.getLogger("tightrope").warning("%s also holds %s, for which no spec was given", state, name)
        keepers = {}
        for path in specs:
            try:
                keeper = Keeper(state / path.stem, path.read_text("utf-8-sig"))
            except (ValueError, TypeError) as error:
                raise ValueError(f"{path}: {error}") from error
            keepers[path.stem] = stack.enter_context(closing(keeper))
        yield keepers


def compile_calls() -> None:
    """Have numba load or compile the calls now, and not while clients wait."""
    bandit = tr.Bandit([0, 1])
    bandit.learn_many(bandit.decide_many(1), reward=[0])
    bandit.cancel(bandit.decide())


def listen(host: str, port: int) -> socket.socket:
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048)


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

"""`Client`: the calls of `AsyncClient`, run on a background event loop and waited for."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from functools import cache, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from tightrope.service.client.asynchronous import AsyncClient
from tightrope.service.client.connection import checked_patience

P = ParamSpec("P")
T = TypeVar("T")


@cache
def _loop(pid: int) -> asyncio.AbstractEventLoop:
    """A forked worker needs its own loop, and so its own connections, or it could read another's reply."""
    loop = asyncio.SelectorEventLoop()
    threading.Thread(target=loop.run_forever, name="tightrope client", daemon=True).start()
    return loop


def _blocking(
    call: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(call)
    def wait(self: "Client", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        future = asyncio.run_coroutine_threadsafe(call(self._client, *arguments, **keywords), _loop(os.getpid()))
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, the call must not go on being repeated

    return wait


class Client:
    """One bandit of a service, with the methods and errors of `Bandit`. Threads and forked workers may share it.

    A request that meets a lost connection or a failing server is repeated, and takes effect once. After `patience`
    seconds it raises `ServiceUnavailable`. `token` defaults to the variable TIGHTROPE_TOKEN.
    """

    def __init__(self, url: str, name: str, *, token: str | None = None, patience: float = 30.0) -> None:
        self._client = AsyncClient(url, name, token=token, patience=patience)

    @property
    def patience(self) -> float:
        return self._client.patience

    @patience.setter
    def patience(self, seconds: float) -> None:
        self._client.patience = checked_patience(seconds)

    decide = _blocking(AsyncClient.decide)
    decide_many = _blocking(AsyncClient.decide_many)
    learn = _blocking(AsyncClient.learn)
    learn_many = _blocking(AsyncClient.learn_many)
    correct = _blocking(AsyncClient.correct)
    fail = _blocking(AsyncClient.fail)
    cancel = _blocking(AsyncClient.cancel)
    adjust = _blocking(AsyncClient.adjust)
    add_action = _blocking(AsyncClient.add_action)
    remove_action = _blocking(AsyncClient.remove_action)
    add_constraint = _blocking(AsyncClient.add_constraint)
    remove_constraint = _blocking(AsyncClient.remove_constraint)
    set_limit = _blocking(AsyncClient.set_limit)
    warm_start = _blocking(AsyncClient.warm_start)
    predict = _blocking(AsyncClient.predict)
    status = _blocking(AsyncClient.status)
    lookup = _blocking(AsyncClient.lookup)
    close = _blocking(AsyncClient.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

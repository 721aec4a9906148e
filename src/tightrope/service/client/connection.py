"""One request to the service: its idempotency key, its repeats, its deadline and its errors."""

import asyncio
import json
import os
import random
import secrets
import time
import weakref
from collections.abc import AsyncGenerator
from typing import Any
from urllib.parse import quote

import aiohttp

from tightrope._utils.errors import BudgetExhausted, UnknownDecision
from tightrope._utils.validation import number

LONGEST_TRY = 10.0  # seconds; a connection that is silent for longer may be dead, so the call moves to a new one
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 1.0
IDLE_CONNECTION = 4.0  # a little less than the server keeps one open
_ERRORS = {"budget_exhausted": BudgetExhausted, "unknown_decision": UnknownDecision}


class ServiceError(OSError):
    """The service could not be reached, refused the token, or failed."""


class ServiceUnavailable(ServiceError):
    """No answer came in time. The call may or may not have taken effect."""


class Connection:
    def __init__(self, url: str, name: str, token: str | None) -> None:
        if not url.startswith(("http://", "https://")):
            raise ValueError(f"the service's address must start with http:// or https://, not {url!r}")
        token = token or os.environ.get("TIGHTROPE_TOKEN")
        self.url = f"{url.rstrip('/')}/v1/bandits/{quote(name, safe='')}"
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self._sessions: dict[object, tuple[aiohttp.ClientSession, AsyncGenerator[aiohttp.ClientSession, None]]] = {}
        # Held from outside, so that a collected cycle cannot take a session before its generator has closed it.
        weakref.finalize(self, self._sessions.clear)

    async def request(self, path: str, body: bytes | None, patience: float) -> dict[str, Any]:
        """POST a body, or GET without one. Repeats carry the same key, so the call takes effect once."""
        method, url = "GET" if body is None else "POST", f"{self.url}/{path}"
        # Keys that start with the time sit together in the server's index.
        headers = {"Idempotency-Key": f"{time.time_ns():x}{secrets.token_hex(8)}"}
        deadline, pause = time.monotonic() + patience, FIRST_PAUSE
        while True:
            session = await self._session()
            wait = min(deadline - time.monotonic(), LONGEST_TRY) if patience else LONGEST_TRY
            try:
                async with (
                    asyncio.timeout(wait),
                    session.request(method, url, data=body, headers=headers, allow_redirects=False) as reply,
                ):
                    content = await reply.read()
            except (aiohttp.ClientError, TimeoutError) as error:
                problem = str(error) or "it did not answer in time"
            else:
                if reply.status not in (502, 503, 504):
                    return _unpack(reply.status, content)
                problem = content.decode(errors="replace")
            if time.monotonic() + pause > deadline:
                raise ServiceUnavailable(f"{url} is not available: {problem}")
            await asyncio.sleep(random.uniform(pause / 2, pause))
            pause = min(2 * pause, LONGEST_PAUSE)

    async def close(self) -> None:
        if entry := self._sessions.pop(asyncio.get_running_loop(), None):
            await entry[1].aclose()

    async def _session(self) -> aiohttp.ClientSession:
        """Connections belong to one event loop."""
        if (loop := asyncio.get_running_loop()) not in self._sessions:
            for ended in [key for key, entry in self._sessions.copy().items() if entry[0].closed]:
                self._sessions.pop(ended, None)
            keeper = _keep_open(self._headers)
            self._sessions[loop] = await anext(keeper), keeper
        return self._sessions[loop][0]


async def _keep_open(headers: dict[str, str]) -> AsyncGenerator[aiohttp.ClientSession, None]:
    """asyncio closes a generator when it is dropped or its loop ends, so an unclosed client leaks nothing."""
    connector = aiohttp.TCPConnector(keepalive_timeout=IDLE_CONNECTION)
    async with aiohttp.ClientSession(connector=connector, headers=headers, timeout=aiohttp.ClientTimeout()) as session:
        yield session


def checked_patience(seconds: float) -> float:
    return seconds if seconds == float("inf") else number("patience", seconds, at_least=0)


def _unpack(status: int, body: bytes) -> dict[str, Any]:
    try:
        reply: dict[str, Any] = json.loads(body)
    except ValueError:
        raise ServiceError(f"the reply is not JSON (HTTP {status}): {body[:200]!r}") from None
    if status == 200:
        return reply
    kind = _ERRORS.get(reply.get("error", ""), ValueError if status in (404, 413, 422) else ServiceError)
    raise kind(reply.get("message", f"HTTP {status}"))

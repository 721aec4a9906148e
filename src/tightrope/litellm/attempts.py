"""One call to a deployment, from its decision until it is settled, whichever way it ends."""

import asyncio
import secrets
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tightrope.litellm.route import COST, FIRST_TOKEN, LATENCY, Route
from tightrope.service.client import Decision

UNSENT = 30.0  # seconds after which a choice that LiteLLM has not acted on is withdrawn


class Attempt:
    """The first ending that is heard settles the decision. A cost heard after that is still booked.

    Without a decision, as when the service is away, only the cost is booked.
    """

    def __init__(self, route: Route, decision: Decision | None, keys: Mapping[str, Any], max_cost: float) -> None:
        self.token = secrets.token_hex(16)  # callers learn the decision's id, and must not be able to settle with it
        self.decision = decision
        self.is_open = True
        self.earlier_tries: object = None
        self._route, self._keys, self._max_cost = route, keys, max_cost
        self._advance = 0.0  # booked before LiteLLM's last word on the cost
        self._began: float | None = None
        self._log: weakref.ref[Any] | None = None
        self._unsent = asyncio.get_running_loop().call_later(UNSENT, self.withdraw)

    def begin(self, log: Any) -> None:
        """The call is about to go out. Once LiteLLM drops `log`, its record of the call, no more can be heard of it."""
        self._unsent.cancel()
        self._began, self._log = time.time(), weakref.ref(log)
        weakref.finalize(log, self._forgotten, asyncio.get_running_loop()).atexit = False

    def withdraw(self) -> None:
        """Cancel it unless it has gone out."""
        if self._began is None:
            self.cancel()

    def succeed(self, cost: float | None, first_token: float | None, end: float | None) -> None:
        """The times are in epoch seconds. An answer that was not read to its end has no `end`."""
        if cost is None:  # LiteLLM could not work it out
            cost = self._max_cost
        if decision := self._close():
            self._route.learn(decision, {COST: cost} | self._durations({FIRST_TOKEN: first_token, LATENCY: end}))
        else:
            self._route.book(cost - self._advance, self._keys)
            self._advance = 0.0

    def fail(self, *, may_have_cost: bool = False) -> None:
        """A stream that breaks partway has a cost."""
        if self.is_open:
            log = self._log() if self._log and may_have_cost else None
            self._advance = cost = (log and log.model_call_details.get("response_cost")) or 0.0
            if decision := self._close():
                self._route.fail(decision, {COST: cost} | self._durations({LATENCY: time.time()}))
            else:
                self._route.book(cost, self._keys)

    def cancel(self) -> None:
        if decision := self._close():
            self._route.cancel(decision)

    def _abandon(self) -> None:
        """The call went out, and nobody knows what it cost. Its bound is booked, and teaches nothing."""
        if self.is_open:
            self.cancel()
            self._route.book(self._max_cost, self._keys)

    def _forgotten(self, loop: asyncio.AbstractEventLoop) -> None:
        if self.is_open:
            with suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(self._abandon)

    def _close(self) -> Decision | None:
        """The decision, if it is yet to be settled."""
        was_open, self.is_open = self.is_open, False
        return self.decision if was_open else None

    def _durations(self, moments: Mapping[str, float | None]) -> dict[str, float]:
        return {name: max(moment - self._began, 0.0) for name, moment in moments.items() if moment and self._began}

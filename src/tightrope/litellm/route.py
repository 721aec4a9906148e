"""One model name's bandit: asking it for a choice, and getting reports to it however long it is away."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from tightrope._utils.errors import UnknownDecision
from tightrope.litellm.options import Options
from tightrope.service.client import AsyncClient, Decision, ServiceError, ServiceUnavailable, Status

COST, LATENCY, FIRST_TOKEN = "usd", "seconds", "first_token_seconds"
STATUS_LIFETIME = 30.0  # seconds
REPORTS_AT_ONCE = 16
GATHER = 0.1  # seconds
LATE_ARRIVAL = 5.0  # seconds for which a stalled service may still act on a request that was given up

logger = logging.getLogger("tightrope")


class Route:
    def __init__(self, model_name: str, options: Options) -> None:
        self.options = options
        self._client = AsyncClient(options.url, options.bandit or model_name, patience=options.patience)
        self._reporter = AsyncClient(options.url, options.bandit or model_name, patience=math.inf)
        self._status: Status | None = None
        self._status_time = -math.inf
        self._outage: str | None = None
        self._reports: set[asyncio.Task[None]] = set()
        self._gathered: dict[tuple[str, ...], dict[int | str, dict[str, float]]] = {}  # by the outcomes' names
        self._gathering: asyncio.Task[None] | None = None
        self._recovery: asyncio.Task[None] | None = None
        self._turns = asyncio.Semaphore(REPORTS_AT_ONCE)

    async def actions(self, *, fresh: bool = False) -> list[Any]:
        """The bandit's actions, by default as of a little while ago."""
        if self._outage:
            raise ServiceUnavailable(self._outage)
        status = self._status
        if status is None or fresh:
            try:
                status = await self._read_status(self._client)
            except ServiceUnavailable as error:
                self._begin_outage(error)
                raise
            except ValueError as error:  # the service has no such bandit
                raise ServiceError(str(error)) from None
        elif time.monotonic() > self._status_time + STATUS_LIFETIME:
            self._status_time = time.monotonic()
            self._report(lambda: self._read_status(self._reporter))
        return status.menu or []

    async def decide(self, context: dict[str, Any], bounds: Mapping[Any, float]) -> Decision:
        # The id is made here so that a decision whose reply never comes can be cancelled.
        id = f"{time.time_ns():x}{secrets.token_hex(8)}"
        max_cost = {COST: list(bounds.values())} if self._budgets() else None
        try:
            return await self._client.decide(context, among=list(bounds), max_cost=max_cost, id=id)
        except (ServiceUnavailable, asyncio.CancelledError) as error:
            self._report(lambda: self._withdraw(id))
            if isinstance(error, ServiceUnavailable):
                self._begin_outage(error)
            raise

    async def budgets_for(self, tenant: str) -> list[Any]:
        """The budgets as they now stand for a tenant, or none if the service does not say."""
        key = tenant if any(budget.by == "tenant" for budget in self._budgets()) else None
        try:
            return _on_cost(await self._client.status(key))
        except (ServiceError, ValueError):
            return []

    def learn(self, decision: Decision, measured: Mapping[str, float]) -> None:
        """Reports wait a moment for company, so that they share a request and do not hold up the caller's reply."""
        if outcomes := self._wanted(measured):
            if not (self._gathered and self._gathering in self._reports):
                self._gathering = self._report(self._send_gathered)
            self._gathered.setdefault(tuple(outcomes), {})[decision.id] = outcomes

    def fail(self, decision: Decision, measured: Mapping[str, float]) -> None:
        scores = self.options.on_failure
        if scores is None:
            scores = {name: 0.0 for name in self._outcomes() if name not in (COST, LATENCY, FIRST_TOKEN)}
        outcomes = self._wanted(scores | dict(measured))

        async def send() -> None:
            try:
                await self._reporter.fail(decision, outcomes)
            except ValueError:  # a broken stream may have been scored already, and its cost is due all the same
                await self._reporter.learn(decision, self._wanted(measured))

        self._report(send)

    def cancel(self, decision: Decision) -> None:
        self._report(lambda: self._reporter.cancel(decision))

    def book(self, cost: float, keys: Mapping[str, Any]) -> None:
        """Charge each budget for spending that belongs to no decision. `keys` has what a budget may go by."""

        async def send() -> None:
            if self._status is None:
                await self._read_status(self._reporter)
            for budget in self._budgets():
                await self._reporter.adjust(budget.name, cost, keys[budget.by] if budget.by else None)

        if cost:
            self._report(send)

    async def flush(self) -> None:
        while self._reports:
            await asyncio.wait(self._reports)

    async def _send_gathered(self) -> None:
        await asyncio.sleep(GATHER)
        gathered, self._gathered = self._gathered, {}
        for names, rows in gathered.items():
            try:
                await self._reporter.learn_many(rows, {name: [row[name] for row in rows.values()] for name in names})
            except (ValueError, ServiceError):  # one that is refused must not take the others with it
                for id, row in rows.items():
                    self._report(partial(self._reporter.learn, id, row))

    async def _read_status(self, client: AsyncClient) -> Status:
        self._status, self._status_time = await client.status(), time.monotonic()
        return self._status

    def _outcomes(self) -> list[str]:
        return list(self._status.totals) if self._status else []

    def _wanted(self, outcomes: Mapping[str, float]) -> dict[str, float]:
        return {name: outcomes[name] for name in self._outcomes() if name in outcomes}

    def _budgets(self) -> list[Any]:
        return _on_cost(self._status) if self._status else []

    async def _withdraw(self, id: str, may_arrive: bool = True) -> None:
        try:
            await self._reporter.cancel(id)
        except UnknownDecision:
            if may_arrive:
                asyncio.get_running_loop().call_later(LATE_ARRIVAL, self._report, partial(self._withdraw, id, False))

    def _begin_outage(self, error: Exception) -> None:
        """No request waits for the service again until it answers, and has heard what was spent meanwhile."""

        async def recover() -> None:
            await self._report(lambda: self._read_status(self._reporter))
            await asyncio.gather(*self._reports)
            self._outage = None

        if not self._outage:
            logger.error("tightrope: %s", error)
            self._outage, self._recovery = str(error), asyncio.create_task(recover())

    def _report(self, send: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """Send in the background, so that no reply waits for it."""

        async def deliver() -> None:
            try:
                async with self._turns:
                    await send()
            except Exception as error:
                logger.error("tightrope: the service refused a report: %s", error)

        task = asyncio.create_task(deliver())
        self._reports.add(task)
        task.add_done_callback(self._reports.discard)
        return task


def _on_cost(status: Status) -> list[Any]:
    return [each for each in status.constraints if each.kind == "budget" and each.outcome == COST]

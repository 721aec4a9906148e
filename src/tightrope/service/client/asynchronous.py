"""`AsyncClient`: each call of a `Bandit` as a request to the service."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any, Self
from urllib.parse import quote

from tightrope.service.client import encoding
from tightrope.service.client.connection import Connection, ServiceError, checked_patience
from tightrope.service.client.replies import Decision, Decisions, Label, Status

_CANCELS_AT_ONCE = 64  # they share a commit


class AsyncClient:
    """One bandit of a service, with the methods and errors of `Bandit`, for `await`. Tasks may share it.

    A request that meets a lost connection or a failing server is repeated, and takes effect once. After `patience`
    seconds it raises `ServiceUnavailable`. `token` defaults to the variable TIGHTROPE_TOKEN.
    """

    def __init__(self, url: str, name: str, *, token: str | None = None, patience: float = 30.0) -> None:
        self._connection = Connection(url, name, token)
        self.patience = checked_patience(patience)

    async def decide(
        self,
        context: Any = None,
        *,
        among: Iterable[Label] | None = None,
        action_features: Any = None,
        known: Mapping[str, Any] | None = None,
        max_cost: Mapping[str, Any] | None = None,
        id: Label | None = None,
        explain: bool = False,
    ) -> Decision:
        """Choose an action and charge its predicted cost."""
        if isinstance(among, set | frozenset) and (action_features is not None or known or max_cost):
            raise TypeError("among must be a list, not a set: known, max_cost and action_features follow its order")
        reply = await self._post(
            "decide",
            context=encoding.features(context),
            among=among,
            action_features=None if action_features is None else encoding.rows(action_features),
            known=known,
            max_cost=max_cost,
            id=id,
            explain=bool(explain),
        )
        return Decision.read(reply)

    async def decide_many(
        self,
        contexts: Any,
        *,
        among: Any = None,
        action_features: Any = None,
        known: Any = None,
        max_cost: Any = None,
        ids: Iterable[Label] | None = None,
    ) -> Decisions:
        """Decide on each row. If a part of a long batch is refused, the earlier parts are cancelled, unless they
        have your own `ids`: those may be repeats of decisions that are being carried out."""
        columns = encoding.batch(contexts, among, action_features)
        count = len(columns["contexts"])
        ids = None if ids is None else encoding.ids_of(ids)
        if ids and len(set(map(str, ids))) < len(ids):
            raise ValueError("ids lists an id twice")
        columns |= {
            "known": encoding.values_by_row(known, count),
            "max_cost": encoding.values_by_row(max_cost, count),
            "ids": ids,
        }
        made = Decisions()
        try:
            for body in encoding.split(columns, count):
                made.extend(await self._send("decide_many", body))
        except Exception as error:
            if made and ids is None and not isinstance(error, ServiceError):
                await self._cancel_all(made.ids)
            elif made:
                error.add_note(f"The first {len(made):,} decisions of the batch were made, and stand.")
            raise
        return made

    async def learn(
        self, /, decision: Decision | Label, outcomes: Mapping[str, float] | None = None, **more: float
    ) -> None:
        """Report some or all of a decision's outcomes."""
        await self._post("learn", id=encoding.id_of(decision), outcomes=encoding.outcomes(outcomes, more))

    async def learn_many(self, /, decisions: Iterable[Decision | Label], outcomes: Any = None, **more: Any) -> None:
        """Report a column of values for each outcome."""
        ids = encoding.ids_of(decisions)
        for body in encoding.split({"ids": ids, "outcomes": encoding.outcome_columns(outcomes, more)}, len(ids)):
            await self._send("learn_many", body)

    async def correct(
        self, /, decision: Decision | Label, outcomes: Mapping[str, float] | None = None, **more: float
    ) -> None:
        """Replace reported outcomes, in the ledger and in what was learned."""
        await self._post("correct", id=encoding.id_of(decision), outcomes=encoding.outcomes(outcomes, more))

    async def fail(
        self, /, decision: Decision | Label, outcomes: Mapping[str, float] | None = None, **more: float
    ) -> None:
        """The action failed, with these outcomes."""
        await self._post("fail", id=encoding.id_of(decision), outcomes=encoding.outcomes(outcomes, more))

    async def cancel(self, decision: Decision | Label) -> None:
        """The decision was never carried out: release what it holds."""
        await self._post("cancel", id=encoding.id_of(decision))

    async def adjust(self, name: str, amount: float, key: Label | None = None) -> None:
        """Book spending, or a refund, that belongs to no decision."""
        await self._post("adjust", name=name, amount=amount, key=key)

    async def add_action(self, name: Label, max_cost: float | Mapping[str, float] | None = None) -> None:
        await self._post("add_action", name=name, max_cost=max_cost)

    async def remove_action(self, name: Label) -> None:
        await self._post("remove_action", name=name)

    async def add_constraint(self, constraint: Any) -> None:
        """Add a constraint such as `tr.Budget(...)`, or one given as a mapping with the keys of a spec."""
        await self._post("add_constraint", constraint=encoding.constraint(constraint))

    async def remove_constraint(self, name: str) -> None:
        await self._post("remove_constraint", name=name)

    async def set_limit(self, name: str, /, *, key: Label | None = None, **limits: Any) -> None:
        await self._post("set_limit", name=name, limits=limits if key is None else limits | {"key": key})

    async def warm_start(self, log: Any) -> None:
        """Learn from past decisions, and spend nothing."""
        rows = encoding.rows(log)
        for body in list(encoding.split({"log": rows}, len(rows))):  # a value that cannot be sent stops them all
            await self._send("warm_start", body)

    async def predict(
        self, contexts: Any, *, among: Any = None, action_features: Any = None
    ) -> dict[str, list[list[float]]]:
        """For each outcome, each action's predicted value in each context. It changes nothing."""
        columns = encoding.batch(contexts, among, action_features)
        predictions: dict[str, list[list[float]]] = {}
        for body in encoding.split(columns, len(columns["contexts"])):
            for outcome, values in (await self._send("predict", body)).items():
                predictions.setdefault(outcome, []).extend(values)
        return predictions

    async def status(self, key: Label | None = None) -> Status:
        """The totals and the constraints, as they stand overall or for one key."""
        return Status.read(await self._send("status" if key is None else f"status?key={_quoted(key)}"))

    async def lookup(self, decision: Decision | Label) -> dict[str, Any]:
        """A past decision: its time, context, choice and reported outcomes."""
        return await self._send(f"lookup?id={_quoted(encoding.id_of(decision))}")

    async def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _post(self, call: str, /, **body: Any) -> dict[str, Any]:
        return await self._send(call, encoding.encode(body))

    async def _send(self, path: str, body: bytes | None = None) -> dict[str, Any]:
        return await self._connection.request(path, body, self.patience)

    async def _cancel_all(self, ids: list[Label]) -> None:
        for start in range(0, len(ids), _CANCELS_AT_ONCE):
            await asyncio.gather(*map(self.cancel, ids[start : start + _CANCELS_AT_ONCE]))


def _quoted(value: object) -> str:
    return quote(str(value), safe="")

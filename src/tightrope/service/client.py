"""The service's bandits from Python. Importing this loads neither numba nor NumPy."""

import json
import os
import random
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from types import SimpleNamespace
from typing import Any, Self, TypeVar
from urllib.parse import quote

import urllib3

from tightrope._utils.errors import BudgetExhausted, UnknownDecision

Label = int | str
T = TypeVar("T")


class ServiceError(OSError):
    """The service could not be reached, refused the token, or failed."""


@dataclass(frozen=True)
class Decision:
    id: Label
    action: Label
    probability: float
    is_fallback: bool
    explanation: dict[str, Any] | None = None


@dataclass(frozen=True)
class Decisions:
    ids: list[Label]
    actions: list[Label]
    probabilities: list[float]
    is_fallback: list[bool]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, row: int) -> Decision:
        return Decision(self.ids[row], self.actions[row], self.probabilities[row], self.is_fallback[row])

    def __iter__(self) -> Iterator[Decision]:
        return map(self.__getitem__, range(len(self)))


@dataclass(frozen=True)
class Status:
    decisions: int
    open: int
    totals: dict[str, float]
    actions: dict[str, int]
    menu: list[Label] | None
    constraints: list[SimpleNamespace]


class Client:
    """One bandit of a service, with the methods and errors of `Bandit`. Threads and forked workers may share it.

    A call that meets a lost connection or a failing server is repeated for `patience` seconds. Every repeat carries
    the same idempotency key, so the call takes effect once. `token` defaults to the variable TIGHTROPE_TOKEN.
    """

    def __init__(self, url: str, name: str, *, token: str | None = None, patience: float = 30.0) -> None:
        if not url.startswith(("http://", "https://")):
            raise ValueError(f"the service's address must start with http:// or https://, not {url!r}")
        token = token or os.environ.get("TIGHTROPE_TOKEN")
        self.url = f"{url.rstrip('/')}/v1/bandits/{quote(name, safe='')}"
        self.patience = patience
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self._pools: dict[int, urllib3.PoolManager] = {}

    def decide(
        self,
        context: Any = None,
        *,
        among: Iterable[Label] | None = None,
        action_features: Any = None,
        known: Mapping[str, Any] | None = None,
        id: Label | None = None,
        explain: bool = False,
    ) -> Decision:
        rows = None if action_features is None else _rows(action_features)
        body = {"among": among, "action_features": rows, "known": known, "id": id}
        return _make(Decision, self._post("decide", context=_gaps(context), explain=explain, **body))

    def decide_many(
        self,
        contexts: Any,
        *,
        among: Any = None,
        action_features: Any = None,
        known: Any = None,
        ids: Iterable[Label] | None = None,
    ) -> Decisions:
        rows = None if action_features is None else [_rows(each) for each in action_features]
        body = {"among": among, "action_features": rows, "known": known, "ids": ids}
        return _make(Decisions, self._post("decide_many", contexts=_rows(contexts), **body))

    def learn(self, /, decision: Decision | Label, outcomes: Mapping[str, float] | None = None, **more: float) -> None:
        self._post("learn", id=_id(decision), outcomes=_merged(outcomes, more))

    def learn_many(self, /, decisions: Iterable[Decision | Label], outcomes: Any = None, **more: Any) -> None:
        self._post("learn_many", ids=[_id(decision) for decision in decisions], outcomes=_merged(outcomes, more))

    def cancel(self, decision: Decision | Label) -> None:
        self._post("cancel", id=_id(decision))

    def add_action(self, name: Label, max_cost: float | Mapping[str, float] | None = None) -> None:
        self._post("add_action", name=name, max_cost=max_cost)

    def remove_action(self, name: Label) -> None:
        self._post("remove_action", name=name)

    def set_limit(self, name: str, /, **limits: Any) -> None:
        self._post("set_limit", name=name, limits=limits)

    def warm_start(self, log: Any) -> None:
        self._post("warm_start", log=_rows(log))

    def status(self) -> Status:
        reply = self._request("GET", "status")
        return _make(Status, reply | {"constraints": [SimpleNamespace(**each) for each in reply["constraints"]]})

    def lookup(self, decision: Decision | Label) -> dict[str, Any]:
        """A past decision, however old: its time, context, choice and reported outcomes."""
        return self._request("GET", f"lookup?id={quote(str(_id(decision)), safe='')}")

    def close(self) -> None:
        self._pool().clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _pool(self) -> urllib3.PoolManager:
        """A forked worker needs its own connections, or it could read another's reply."""
        if (pid := os.getpid()) not in self._pools:
            self._pools[pid] = urllib3.PoolManager(maxsize=100, timeout=10, retries=False)
        return self._pools[pid]

    def _post(self, call: str, /, **body: Any) -> dict[str, Any]:
        given = {key: value for key, value in body.items() if value is not None}
        return self._request("POST", call, json.dumps(given, default=_plain).encode())

    def _request(self, method: str, path: str, body: bytes | None = None) -> dict[str, Any]:
        # Keys that start with the time sit together in the server's index.
        headers = self._headers | {"Idempotency-Key": f"{time.time_ns():x}{secrets.token_hex(8)}"}
        deadline, pause = time.monotonic() + self.patience, 0.02
        while True:
            try:
                reply = self._pool().urlopen(method, f"{self.url}/{path}", False, body=body, headers=headers)
            except urllib3.exceptions.HTTPError as error:
                problem = str(error)
            else:
                if reply.status not in (502, 503, 504):
                    return _unpack(reply.status, reply.data)
                problem = reply.data.decode(errors="replace")
            if time.monotonic() + pause > deadline:
                raise ServiceError(f"{self.url}/{path} is not available: {problem}")
            time.sleep(random.uniform(pause / 2, pause))
            pause = min(2 * pause, 1.0)


def _unpack(status: int, body: bytes) -> dict[str, Any]:
    try:
        reply: dict[str, Any] = json.loads(body)
    except ValueError:
        raise ServiceError(f"the reply is not JSON (HTTP {status}): {body[:200]!r}") from None
    if status == 200:
        return reply
    kinds = {"budget_exhausted": BudgetExhausted, "unknown_decision": UnknownDecision}
    kind = kinds.get(reply.get("error", ""), ValueError if status in (404, 413, 422) else ServiceError)
    raise kind(reply.get("message", f"HTTP {status}"))


def _make(kind: type[T], reply: dict[str, Any]) -> T:
    """A later server may say more than this client knows of."""
    return kind(**{key: reply[key] for key in kind.__annotations__ if key in reply})


def _id(decision: Decision | Label) -> Label:
    return decision.id if isinstance(decision, Decision) else decision


def _merged(outcomes: Any, more: dict[str, Any]) -> dict[str, Any]:
    """Outcomes given as a mapping or a data frame, as keywords, or both."""
    if not (outcomes is None or isinstance(outcomes, Mapping) or hasattr(outcomes, "columns")):
        raise TypeError("outcomes must be named, as in learn(decision, reward=1.0)")
    names = outcomes.columns if hasattr(outcomes, "columns") else outcomes or ()
    return dict(**{name: outcomes[name] for name in names}, **more)


def _plain(value: Any) -> Any:
    """What JSON has no form for: arrays, their scalars, and other collections."""
    if hasattr(value, "keys") and all(isinstance(key, str) for key in value.keys()):  # noqa: SIM118
        return dict(value)  # also a row of a pandas frame
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes | Mapping):
        return list(value)
    raise TypeError(f"cannot send a {type(value).__name__}: use numbers, text, booleans, arrays or None")


def _gaps(value: Any) -> Any:
    """Among features, NaN means missing, which JSON writes as null."""
    match value:
        case float():
            return None if value != value else value
        case None | str() | int():
            return value
        case dict():
            return {key: _gaps(item) for key, item in value.items()}
        case list():
            return [_gaps(item) for item in value]
    return _gaps(_plain(value))


def _rows(table: Any) -> Sequence[Any]:
    """A count, an array, a list of rows, a mapping of columns or a data frame, as a list of rows."""
    if isinstance(table, int):
        return [None] * table
    if hasattr(table, "to_dicts"):  # Polars
        table = table.to_dicts()
    elif hasattr(table, "to_dict"):  # pandas, which has several marks for a missing value
        table = table.astype(object).where(table.notna(), None).to_dict("records")
    elif isinstance(table, Mapping):
        table = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    return list(_gaps(table))

"""What `decide` and `decide_many` return."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from tightrope.bandit.inputs.columns import as_columns
from tightrope.bandit.inputs.features import ARRAY, has_names
from tightrope.bandit.log_columns import CONTEXT_PREFIX, FAILED, PREFIX, RESERVED

_FOR_THE_LOG = "_failed", "_offer", "_row", "_time"


class _Logged:
    """What only a log needs. These are no fields, and are set only where they apply, as each costs a round time."""

    __slots__ = _FOR_THE_LOG
    _failed: bool
    _offer: Any  # it gives the log's cells for the decision's `_row`
    _row: int
    _time: float


@dataclass(slots=True, unsafe_hash=True)
class Decision(_Logged):
    id: int | str
    action: Any
    probability: float
    is_fallback: bool = False
    context: Any = field(default=None, repr=False, compare=False)
    explanation: dict[Hashable, dict[str, Any]] | None = field(default=None, repr=False, compare=False)
    prices: dict[str, float] = field(default_factory=dict, repr=False, compare=False)

    def log_row(self, outcomes: Mapping[str, float] | None = None, /, **more: float) -> dict[str, Any]:
        """The decision as a row of the log that `evaluate` and `warm_start` read."""
        row = {"id": self.id, "action": self.action, "probability": self.probability, "is_fallback": self.is_fallback}
        context = {} if self.context is None else self.context if has_names(self.context) else {ARRAY: self.context}
        given = {**(outcomes or {}), **more}
        for key in given.keys() & row.keys():
            raise ValueError(f"a log row cannot have two columns named {key!r}; rename the outcome")
        if now := getattr(self, "_time", None):
            row[PREFIX + "time" if "time" in context or "time" in given else "time"] = now
        for key, value in context.items():
            row[CONTEXT_PREFIX + key if key in given or (key in RESERVED and key != "time") else key] = value
        row = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in (row | given).items()}
        row |= self._offer.log_columns(getattr(self, "_row", 0)) if hasattr(self, "_offer") else {}
        return row | ({FAILED: True} if hasattr(self, "_failed") else {})


@dataclass(frozen=True, eq=False)
class Decisions:
    """A batch of decisions, as arrays. It also indexes and iterates as `Decision`s, without their contexts."""

    ids: np.ndarray
    actions: np.ndarray
    probabilities: np.ndarray
    is_fallback: np.ndarray
    prices: dict[str, np.ndarray] = field(default_factory=dict)
    _offers: Sequence[Any] = field(default=(), repr=False)  # one for each row, or one for all
    _time: float = field(default=0.0, repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, i: int) -> Decision:
        columns, prices = (self.ids, self.actions, self.probabilities, self.is_fallback), self.prices.items()
        decision = Decision(*(column.item(i) for column in columns))
        decision.prices, decision._time = {name: each.item(i) for name, each in prices}, self._time
        if offers := self._offers:
            decision._offer, decision._row = (offers[0], i % len(self)) if len(offers) == 1 else (offers[i], 0)
        return decision

    def __iter__(self) -> Iterator[Decision]:
        return map(self.__getitem__, range(len(self)))

    def log_rows(self, contexts: Any, outcomes: Any = None, /, **more: Any) -> list[dict[str, Any]]:
        """A `log_row` for each decision, from the contexts that the batch was given and a column for each outcome."""
        contexts, count = None if isinstance(contexts, Integral) else contexts, len(self)
        rows, results = [], _rows({**(as_columns(outcomes) or {}), **more}, count, "outcomes")
        for decision, context, result in zip(self, _rows(contexts, count, "contexts"), results, strict=True):
            decision.context = context
            rows.append(decision.log_row(result))
        return rows


def _rows(table: Any, count: int, name: str) -> Sequence[Any]:
    if table is None or (columns := as_columns(table)) == {}:
        return [None] * count
    if columns is not None:
        table = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if len(table) != count:
        raise ValueError(f"there are {len(table):,} rows of {name} for {count:,} decisions")
    return list(table)

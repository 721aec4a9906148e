"""What `decide` and `decide_many` return, and the ids by which outcomes find their decision."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from reprlib import repr as brief
from typing import Any

import numpy as np

from tightrope._persist.legacy import Saved
from tightrope.bandit.inputs.features import ARRAY, has_names

LONGEST_ID = 256


@dataclass(slots=True, unsafe_hash=True)
class Decision:
    id: int | str
    action: Any
    probability: float
    is_fallback: bool = False
    context: Any = field(default=None, repr=False, compare=False)
    explanation: dict[Hashable, dict[str, Any]] | None = field(default=None, repr=False, compare=False)

    def log_row(self, outcomes: Mapping[str, float] | None = None, /, **more: float) -> dict[str, Any]:
        """The decision as a row of the log that `evaluate` and `warm_start` read."""
        row = {"id": self.id, "action": self.action, "probability": self.probability, "is_fallback": self.is_fallback}
        context = {} if self.context is None else self.context if has_names(self.context) else {ARRAY: self.context}
        for key, value in (*context.items(), *(outcomes or {}).items(), *more.items()):
            if key in row:
                raise ValueError(f"a log row cannot have two columns named {key!r}; rename the feature")
            row[key] = value.tolist() if hasattr(value, "tolist") else value
        return row


@dataclass(frozen=True, eq=False)
class Decisions:
    """A batch of decisions, as arrays. It also indexes and iterates as `Decision`s, without their contexts."""

    ids: np.ndarray
    actions: np.ndarray
    probabilities: np.ndarray
    is_fallback: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, i: int) -> Decision:
        return Decision(self.ids.item(i), self.actions.item(i), self.probabilities.item(i), self.is_fallback.item(i))

    def __iter__(self) -> Iterator[Decision]:
        return map(self.__getitem__, range(len(self)))


class Ids(Saved):
    """A decision's own id is its number plus a random base, so that another bandit's ids are not taken for ours."""

    def __init__(self, base: int) -> None:
        self.base = base
        self.named: dict[int | str, int] = {}  # the caller's ids

    def number(self, decision: object) -> int:
        """The number of a decision or an id, or -1."""
        key = checked_id(decision.id if isinstance(decision, Decision) else decision)
        if key in self.named:
            return self.named[key]
        return key - self.base if isinstance(key, int) and 0 <= key - self.base < 2**53 else -1

    def numbers(self, decisions: Decisions | Sequence[object]) -> np.ndarray:
        ids = decisions.ids if isinstance(decisions, Decisions) else decisions
        if isinstance(ids, np.ndarray) and ids.dtype == np.int64 and ids.ndim == 1 and not self.named:
            return np.asarray(np.maximum(ids - self.base, -1))
        if isinstance(ids, str) or not hasattr(ids, "__len__"):
            raise TypeError(f"decisions must be what decide_many returned, or a list of ids, not {brief(ids)}")
        return np.array([self.number(key) for key in ids], np.int64)

    def name(self, key: int | str, number: int, oldest: int) -> None:
        self.named[key] = number
        if len(self.named) > 2 * (number - oldest) + 16:
            self.named = {key: number for key, number in self.named.items() if number >= oldest}


def checked_id(key: object) -> int | str:
    if isinstance(key, str):
        if len(key) > LONGEST_ID:
            raise ValueError(f"an id may have at most {LONGEST_ID} characters, not {len(key):,}")
        return str(key)
    if type(key) is int or (isinstance(key, Integral) and not isinstance(key, bool)):
        return int(key)
    raise TypeError(f"a decision's id must be text or a whole number, not {brief(key)}")

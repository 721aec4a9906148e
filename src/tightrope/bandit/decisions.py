"""What `decide` and `decide_many` return."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tightrope.bandit.inputs.features import ARRAY, has_names


@dataclass(slots=True, unsafe_hash=True)
class Decision:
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
    prices: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, i: int) -> Decision:
        columns, prices = (self.ids, self.actions, self.probabilities, self.is_fallback), self.prices.items()
        decision = Decision(*(column.item(i) for column in columns))
        decision.prices = {name: each.item(i) for name, each in prices}
        return decision

    def __iter__(self) -> Iterator[Decision]:
        return map(self.__getitem__, range(len(self)))

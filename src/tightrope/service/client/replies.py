"""What the clients return: the bandit's results, in plain lists and dicts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, Self

Label = int | str


@dataclass(frozen=True)
class Decision:
    id: Label
    action: Label
    probability: float
    is_fallback: bool
    explanation: dict[str, Any] | None = field(default=None, hash=False)
    prices: dict[str, float] = field(default_factory=dict, compare=False)

    @classmethod
    def read(cls, reply: dict[str, Any]) -> Self:
        """A later server may say more than this client knows of."""
        return cls(**{key: reply[key] for key in cls.__annotations__ if key in reply})


@dataclass(frozen=True)
class Decisions:
    ids: list[Label] = field(default_factory=list)
    actions: list[Label] = field(default_factory=list)
    probabilities: list[float] = field(default_factory=list)
    is_fallback: list[bool] = field(default_factory=list)
    prices: dict[str, list[float]] = field(default_factory=dict, compare=False)

    def extend(self, reply: dict[str, Any]) -> None:
        for name in ("ids", "actions", "probabilities", "is_fallback"):
            getattr(self, name).extend(reply[name])
        for name, prices in reply.get("prices", {}).items():
            self.prices.setdefault(name, []).extend(prices)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, row: int) -> Decision:
        prices = {name: column[row] for name, column in self.prices.items() if len(column) == len(self)}
        return Decision(self.ids[row], self.actions[row], self.probabilities[row], self.is_fallback[row], prices=prices)

    def __iter__(self) -> Iterator[Decision]:
        return map(self.__getitem__, range(len(self)))


class Status(SimpleNamespace):
    """Every field of the bandit's status, and `menu`, its present actions."""

    decisions: int
    open: int
    totals: dict[str, float]
    actions: dict[str, int]
    menu: list[Label] | None
    constraints: list[SimpleNamespace]

    @classmethod
    def read(cls, reply: dict[str, Any]) -> Self:
        return cls(**reply | {"constraints": list(map(_constraint, reply["constraints"]))})


def _constraint(fields: dict[str, Any]) -> SimpleNamespace:
    status = SimpleNamespace(**fields)
    if fields.get("nearest"):
        status.nearest = list(map(_constraint, status.nearest))
    return status

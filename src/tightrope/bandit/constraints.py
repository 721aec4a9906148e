"""The limits that users state."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

from tightrope._persist.legacy import Saved
from tightrope._utils.arrays import LARGEST
from tightrope._utils.validation import number, unknown

PERIODS = ("hour", "day", "week", "month")


class Constraint(Saved):
    """A limit that holds over the whole stream of decisions."""

    name: str | None

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The outcomes that it reads."""
        return tuple(name for field in ("outcome", "per") if (name := getattr(self, field, None)) is not None)

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    def _check_names(self, *required: str, optional: Sequence[str] = ("name",)) -> None:
        for field in (*required, *optional):
            value = getattr(self, field)
            if not (isinstance(value, str) and value) and not (value is None and field in optional):
                raise TypeError(f"the {field} of a {self.kind} constraint must be a name, not {value!r}")

    def _check_bounds(self, **bounds: float) -> None:
        given = {side: getattr(self, side) for side in ("at_least", "at_most") if getattr(self, side) is not None}
        if not given:
            raise ValueError(f"{type(self).__name__} needs at_most, at_least or both")
        self._set(**{side: number(side, value, **bounds) for side, value in given.items()})
        if len(given) == 2 and given["at_least"] > given["at_most"]:
            raise ValueError(f"contradictory limits: at_least {given['at_least']} is above at_most {given['at_most']}")


@dataclass(frozen=True)
class Budget(Constraint):
    """The sum of an outcome stays within `total`, paced to last. Negative costs refill it.

    `max_cost` (a number, a list or a mapping from action to number) bounds one decision's cost, which makes the
    budget a guarantee. `period` renews the budget in `timezone`. `until` ends it: a date includes that whole day.
    """

    outcome: str
    total: float
    max_cost: float | Sequence[float] | Mapping[Any, float] | None = None
    period: str | None = None
    timezone: str = "UTC"
    until: date | str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        self._check_names("outcome")
        self._set(total=number("a budget's total", self.total, at_least=0, at_most=LARGEST))
        costs: Any = self.max_cost
        if isinstance(costs, Mapping):
            self._set(max_cost={action: _cost(cost) for action, cost in costs.items()})
        elif costs is not None:
            many = hasattr(costs, "__len__") and not isinstance(costs, str)
            self._set(max_cost=tuple(map(_cost, costs)) if many else _cost(costs))
        if self.period is not None and self.period not in PERIODS:
            raise unknown("period", self.period, PERIODS)
        try:
            self._set(timezone=ZoneInfo(str(self.timezone)).key)
        except (LookupError, ValueError, OSError):
            raise ValueError(f"unknown timezone {self.timezone!r}: give a name such as 'Europe/Paris'") from None
        if isinstance(self.until, str):
            try:
                self._set(until=(date if len(self.until) <= 10 else datetime).fromisoformat(self.until))
            except ValueError:
                raise ValueError(f"until must be a date such as 2030-01-31, not {self.until!r}") from None
        elif not isinstance(self.until, date | None):
            raise TypeError(f"until must be a date or a datetime, not {self.until!r}")

    @property
    def on_clock(self) -> bool:
        return self.period is not None or self.until is not None


@dataclass(frozen=True)
class Average(Constraint):
    """Limits on an outcome's mean per decision or, with `per`, on the ratio of two outcomes' sums."""

    outcome: str
    at_most: float | None = None
    at_least: float | None = None
    per: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        self._check_names("outcome", optional=("per", "name"))
        self._check_bounds(at_least=-LARGEST, at_most=LARGEST)
        if self.per == self.outcome:
            raise ValueError(f"the average of {self.outcome!r} cannot be taken per itself")


@dataclass(frozen=True)
class Share(Constraint):
    """Limits on the fraction of decisions that choose an action."""

    action: Hashable
    at_least: float | None = None
    at_most: float | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        self._check_names()
        self._check_bounds(at_least=0, at_most=1)


@dataclass(frozen=True)
class Parity(Constraint):
    """Each group's mean outcome stays within `tolerance` (a fraction) of the overall mean.

    `by` is the key of the context that holds the group.
    """

    outcome: str
    by: str
    tolerance: float = 0.1
    name: str | None = None

    def __post_init__(self) -> None:
        self._check_names("outcome", "by")
        self._set(tolerance=number("tolerance", self.tolerance, at_least=0, at_most=LARGEST))


def _cost(value: object) -> float:
    return number("max_cost", value, at_least=0, at_most=LARGEST)

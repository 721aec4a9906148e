"""`Budget`: a hard limit on the sum of an outcome."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any, ClassVar, Self
from zoneinfo import ZoneInfo

from tightrope._utils.arrays import LARGEST
from tightrope._utils.calendar import PERIODS, Calendar
from tightrope._utils.validation import number, unknown, whole
from tightrope.bandit.constraints.base import Constraint, Limit
from tightrope.bandit.constraints.budget.keyed import KeyedBudgetLimit
from tightrope.bandit.constraints.budget.single import SingleBudgetLimit
from tightrope.bandit.inputs.features import text
from tightrope.bandit.ledger.records import Records


@dataclass(frozen=True)
class Budget(Constraint):
    """The sum of an outcome stays within `total`, paced to last. Negative costs refill it.

    Args:
        total: With `by`, one number for every key, or a mapping from key.
        max_cost: The most that one decision can cost, which makes the budget a guarantee: a number, a list in the
            actions' order or a mapping from action.
        period: It renews each "hour", "day", "week", "month", "quarter", "year" or `timedelta`, in `timezone`.
        until: When it ends. A date includes that whole day.
        start: When it begins. Periods are counted from it.
        horizon: The decisions that it expects: in each period, and for each key.
        rollover: Whether what a period leaves is added to the next.
        by: There is a separate budget for each value of this key of the context or, for "action", for each action.
        default: The total of a key that `total` does not list.
    """

    outcome: str
    total: float | Mapping[Any, float]
    max_cost: float | Sequence[float] | Mapping[Any, float] | None = None
    period: str | timedelta | None = None
    timezone: str = "UTC"
    until: date | str | None = None
    name: str | None = None
    _: KW_ONLY
    start: date | str | None = None
    horizon: int | None = None
    rollover: bool = False
    by: str | None = None
    default: float | None = None

    priority: ClassVar[int] = 0

    def __post_init__(self) -> None:
        self._check_names("outcome", optional=("name", "by"))
        self._check_totals()
        costs: Any = self.max_cost
        if isinstance(costs, Mapping):
            self._set(max_cost={action: _amount("max_cost", cost) for action, cost in costs.items()})
        elif costs is not None:
            many = hasattr(costs, "__len__") and not isinstance(costs, str)
            self._set(max_cost=tuple(_amount("max_cost", c) for c in costs) if many else _amount("max_cost", costs))
        if self.horizon is not None:
            self._set(horizon=whole("a budget's horizon", self.horizon))
        self._check_times()

    @property
    def on_clock(self) -> bool:
        """Whether it must last until a time, and not for a number of decisions."""
        return self.period is not None or self.until is not None

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.period, self.timezone, self.start, self.until)  # type: ignore[arg-type]

    @property
    def usual_total(self) -> float:
        """That of a key that is not listed."""
        return (self.default or 0.0) if isinstance(self.total, Mapping) else self.total

    @property
    def costs(self) -> tuple[str, ...]:
        return (self.outcome,)

    @property
    def changeable(self) -> list[str]:
        return ["total", "max_cost", "horizon", "until", *["default"] * (self.by is not None)]

    def default_names(self) -> list[str]:
        return super().default_names() if self.by is None else [f"{self.outcome} by {self.by}"]

    def mean_range(self, horizon: int | None) -> tuple[Hashable, float | None, float | None] | None:
        horizon = self.horizon or horizon
        return (
            None
            if self.on_clock or self.by or not horizon
            else ((self.outcome, None), None, self.usual_total / horizon)
        )

    def checked(self, actions: Sequence[Hashable] | None, removed: Iterable[Hashable], horizon: int | None) -> Self:
        super().checked(actions, removed, horizon)
        if not (horizon or self.horizon or self.on_clock):
            raise ValueError(
                f"the budget on {self.outcome!r} needs a horizon (the expected number of decisions), a period or until"
            )
        costs, actions = self.max_cost, actions or ()
        if self.by_action and isinstance(self.total, Mapping):
            for action in self.total.keys() - {*actions, *removed}:
                raise unknown("action in total", action, actions)
        if isinstance(costs, tuple):
            if len(costs) != len(actions):
                raise ValueError(f"max_cost has {len(costs)} numbers for {len(actions)} actions")
            return replace(self, max_cost=dict(zip(actions, costs, strict=True)))
        if isinstance(costs, Mapping):
            for action in costs.keys() - set(actions):
                raise unknown("action in max_cost", action, actions)
            for action in set(actions) - costs.keys():
                raise ValueError(f"the budget on {self.outcome!r} has no max_cost for the action {action!r}")
        return self

    def with_action(self, action: Hashable, max_cost: float | None) -> Self:
        if max_cost is None or not isinstance(self.max_cost, dict):
            return self
        return replace(self, max_cost=self.max_cost | {action: max_cost})

    def without_action(self, action: Hashable) -> Self:
        if not isinstance(self.max_cost, dict):
            return self
        return replace(self, max_cost={other: cost for other, cost in self.max_cost.items() if other != action})

    def changed(self, limits: dict[str, Any], actions: Sequence[Hashable]) -> Self:
        """A mapping may name only some actions or keys. The others keep what they have."""
        limits, costs, listed = dict(limits), self.max_cost, self.total if isinstance(self.total, dict) else None
        if isinstance(limits.get("max_cost"), Mapping) and isinstance(costs, float | dict):
            limits["max_cost"] = {
                **(costs if isinstance(costs, dict) else dict.fromkeys(actions, costs)),
                **limits["max_cost"],
            }
        if self.by and (isinstance(limits.get("total"), Mapping) or "default" in limits):
            given = limits.get("total", {})
            limits["total"] = {**(listed or {}), **given} if isinstance(given, Mapping) else given
            limits.setdefault("default", self.default if listed is not None else self.total)
        elif "total" in limits and listed is not None:
            raise ValueError(f"{self.name!r} has a total for each key: give key=, a mapping of totals, or default=")
        return replace(self, **limits)

    def start_limit(self, records: Records, memory: float) -> Limit:
        return (SingleBudgetLimit if self.by is None else KeyedBudgetLimit)(self, records, memory)

    def _check_totals(self) -> None:
        if not isinstance(self.total, Mapping):
            self._set(total=_amount("a budget's total", self.total))
            if self.default is not None:
                raise ValueError(
                    "default is the total of the keys that total does not list, so total must be a mapping"
                )
            return
        if self.by is None:
            raise ValueError("a total for each key needs by=, the key of the context or 'action'")
        keys = self.total if self.by_action else [text(self.by, key) for key in self.total]
        self._set(
            total={key: _amount(f"the total of {key!r}", x) for key, x in zip(keys, self.total.values(), strict=True)}
        )
        self._set(default=None if self.default is None else _amount("default", self.default))

    def _check_times(self) -> None:
        if isinstance(self.period, timedelta):
            number("a period, in seconds,", self.period.total_seconds(), at_least=1, at_most=100 * 366 * 86400)
        elif self.period is not None and self.period not in PERIODS:
            raise unknown("period", self.period, PERIODS)
        if not isinstance(self.rollover, bool):
            raise TypeError(f"rollover must be True or False, not {self.rollover!r}")
        if self.rollover and self.period is None:
            raise ValueError("rollover needs a period")
        try:
            self._set(timezone=ZoneInfo(str(self.timezone)).key)
        except (LookupError, ValueError, OSError):
            raise ValueError(f"unknown timezone {self.timezone!r}: give a name such as 'Europe/Paris'") from None
        self._set(start=_moment("start", self.start), until=_moment("until", self.until))
        if self.calendar.start >= self.calendar.until:
            raise ValueError(f"a budget cannot start on {self.start} and end on {self.until}")


def _amount(name: str, value: object) -> float:
    return number(name, value, at_least=0, at_most=LARGEST)


def _moment(name: str, value: object) -> date | None:
    if isinstance(value, str):
        try:
            return (date if len(value) <= 10 else datetime).fromisoformat(value)
        except ValueError:
            raise ValueError(f"{name} must be a date such as 2030-01-31, not {value!r}") from None
    if not isinstance(value, date | None):
        raise TypeError(f"{name} must be a date or a datetime, not {value!r}")
    return value

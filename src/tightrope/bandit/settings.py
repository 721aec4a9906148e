"""A bandit's arguments, checked one by one and against each other."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import InitVar, dataclass, fields, replace
from datetime import timedelta
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from tightrope._utils.arrays import LARGEST
from tightrope._utils.validation import number, unknown, whole
from tightrope.bandit.constraints.base import Constraint

MOST_ACTIONS = 100_000
_OPEN_ENDED_MEMORY = 10_000
_EXPIRY = 100_000


@dataclass
class Settings:
    """The arguments of `Bandit`, which documents them. `dataclasses.replace` checks a change."""

    actions: Any
    maximize: str | None
    minimize: str | None
    constraints: Any
    horizon: int | None
    seed: int | None
    features: Any
    categorical: Any
    model: Any
    policy: Any
    fallback: Hashable
    expire_after: int | timedelta | None
    defaults: Any
    memory: float | None
    explore: float | None
    track: Any
    text: Any = ()
    removed: InitVar[Iterable[Hashable]] = ()  # former actions, which a constraint may still name

    def __post_init__(self, removed: Iterable[Hashable]) -> None:
        if self.actions is not None:
            self.actions = _checked_actions(self.actions)
        if self.maximize is not None and self.minimize is not None:
            raise ValueError("give maximize or minimize, not both")
        self.features = None if self.features is None else listed("features", self.features)
        self.categorical, self.track = listed("categorical", self.categorical), listed("track", self.track)
        self.text = listed("text", self.text)
        for key in (*(self.features or ()), *self.categorical, *self.text):
            if not isinstance(key, Hashable):
                raise TypeError(f"text, categorical and features must list keys of the context, not {key!r}")
            if key in self.text and key in self.categorical:
                raise ValueError(f"{key!r} is listed in both text and categorical")
        for name in (self.objective, *self.track):
            if not (isinstance(name, str) and name):
                raise TypeError(f"an outcome's name must be text, not {name!r}")
        self._check_numbers()
        self.constraints = _named([self._checked(each, removed) for each in listed("constraints", self.constraints)])
        if self.fallback is not None and self.fallback not in (self.actions or ()):
            raise unknown("fallback action", self.fallback, self.actions or ())
        if not isinstance(self.defaults, Mapping | None):
            raise TypeError(f"defaults must map outcomes to numbers, not be {self.defaults!r}")
        self.defaults = dict(self.defaults or {})
        for name, value in self.defaults.items():
            if name not in self.outcomes:
                raise unknown("outcome in defaults", name, self.outcomes)
            self.defaults[name] = outcome_value(f"the default of {name!r}", value)
        for kind in {type(each): None for each in self.constraints}:
            kind.check_together([each for each in self.constraints if type(each) is kind], self.actions or ())
        self._check_means()

    @property
    def objective(self) -> str:
        return next(name for name in (self.maximize, self.minimize, "reward") if name is not None)

    @cached_property
    def modelled(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.objective, *(name for limit in self.constraints for name in limit.outcomes)]))

    @cached_property
    def outcomes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.modelled + self.track))

    @property
    def span(self) -> float:
        """How many decisions' evidence counts."""
        return self.memory or (math.inf if self.horizon else _OPEN_ENDED_MEMORY)

    @property
    def expiry(self) -> int | timedelta:
        return self.expire_after or _EXPIRY

    @property
    def arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _check_numbers(self) -> None:
        if self.horizon is not None:
            self.horizon = whole("horizon", self.horizon)
        if self.seed is not None:
            self.seed = whole("seed", self.seed, at_least=0, at_most=math.inf)
        if self.memory is not None and self.memory != math.inf:
            self.memory = number("memory", self.memory, at_least=10)
        if self.explore is not None:
            self.explore = number("explore", self.explore, at_least=0, at_most=1)
        if isinstance(self.expire_after, timedelta):
            number("expire_after, in seconds,", self.expire_after.total_seconds(), above=0)
        elif self.expire_after is not None:
            self.expire_after = whole("expire_after", self.expire_after)

    def _checked(self, constraint: object, removed: Iterable[Hashable]) -> Constraint:
        if not isinstance(constraint, Constraint):
            raise TypeError(f"a constraint must be a Budget, Average, Quantile, Share or Parity, not {constraint!r}")
        return constraint.checked(self.actions, removed, self.horizon)

    def _check_means(self) -> None:
        ranges = [(each.name, *found) for each in self.constraints if (found := each.mean_range(self.horizon))]
        for pair in combinations(ranges, 2):
            for (first, subject, low, _), (second, other, _, high) in (pair, pair[::-1]):
                if subject == other and low is not None and high is not None and low > high + 1e-12 * abs(high):
                    raise ValueError(
                        f"contradictory limits: {first!r} needs a level of {subject[0]!r} of at least {low:g}, "
                        f"and {second!r} of at most {high:g}"
                    )


def listed(name: str, values: object) -> tuple[Any, ...]:
    """A list argument as a tuple of plain values."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list, not {values!r}")
    return tuple(value.item() if isinstance(value, np.generic) else value for value in values)


def outcome_value(name: str, value: object) -> float:
    """An outcome as a float. True and False count as 1 and 0."""
    if isinstance(value, int | float | np.bool_) and -LARGEST <= value <= LARGEST:
        return float(value)
    return number(name, value, at_least=-LARGEST, at_most=LARGEST)


def check_action(action: object) -> None:
    if action is None or not isinstance(action, Hashable) or action != action:
        raise TypeError(f"an action must be a name or a number, not {action!r}")


def _checked_actions(given: Any) -> tuple[Hashable, ...]:
    if isinstance(given, set | frozenset):
        given = sorted(given, key=repr)  # a set's order changes from run to run
    if hasattr(given, "__len__") and len(given) > MOST_ACTIONS:
        raise ValueError(f"there are {len(given):,} actions, and the limit is {MOST_ACTIONS:,}")
    actions = listed("actions", given)
    if not actions:
        raise ValueError("the list of actions is empty")
    for action in actions:
        check_action(action)
    for action, count in Counter(actions).items():
        if count > 1:
            raise ValueError(f"the action {action!r} is listed twice")
    return actions


def _named(constraints: list[Any]) -> tuple[Constraint, ...]:
    """Name the unnamed after their outcome or action, adding the kind, then a number, where that is taken."""
    taken = [limit.name for limit in constraints if limit.name]
    for name, count in Counter(taken).items():
        if count > 1:
            raise ValueError(f"two constraints are named {name!r}")
    for i, limit in enumerate(constraints):
        if not limit.name:
            names = limit.default_names()
            names += [f"{names[-1]} {n}" for n in range(2, len(constraints) + 2)]
            taken.append(next(name for name in names if name and name not in taken))
            constraints[i] = replace(limit, name=taken[-1])
    return tuple(constraints)

"""A bandit's arguments, checked one by one and against each other."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import InitVar, dataclass, fields, replace
from datetime import timedelta
from functools import cached_property
from itertools import combinations
from typing import Any, TypeVar

import numpy as np

from tightrope._persist.legacy import Saved
from tightrope._utils.arrays import LARGEST
from tightrope._utils.validation import number, unknown, whole
from tightrope.bandit.constraints import Average, Budget, Constraint, Parity, Share

MOST_ACTIONS = 100_000
_OPEN_ENDED_MEMORY = 10_000
_EXPIRY = 100_000
C = TypeVar("C", bound=Constraint)


@dataclass
class Settings(Saved):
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
    removed: InitVar[Iterable[Hashable]] = ()  # former actions, which a Share may still name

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
        self.constraints = _named([self._checked(limit) for limit in listed("constraints", self.constraints)])
        if self.fallback is not None and self.fallback not in (self.actions or ()):
            raise unknown("fallback action", self.fallback, self.actions or ())
        if not isinstance(self.defaults, Mapping | None):
            raise TypeError(f"defaults must map outcomes to numbers, not be {self.defaults!r}")
        self.defaults = dict(self.defaults or {})
        for name, value in self.defaults.items():
            if name not in self.outcomes:
                raise unknown("outcome in defaults", name, self.outcomes)
            self.defaults[name] = outcome_value(f"the default of {name!r}", value)
        self._check_shares(removed)
        self._check_averages()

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

    def current(self) -> dict[str, Any]:
        """Arguments that build a bandit like this one, without the shares of removed actions."""
        kept = [limit for limit in self.constraints if not isinstance(limit, Share) or limit.action in self.actions]
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"constraints": tuple(kept)}

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def all(self, kind: type[C]) -> list[C]:
        return [limit for limit in self.constraints if isinstance(limit, kind)]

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

    def _checked(self, limit: object) -> Constraint:
        if not isinstance(limit, Budget | Average | Share | Parity):
            raise TypeError(f"a constraint must be a Budget, Average, Share or Parity, not {limit!r}")
        if not isinstance(limit, Budget):
            return limit
        if self.horizon is None and not limit.on_clock:
            raise ValueError(
                f"the budget on {limit.outcome!r} needs a horizon (the expected number of decisions), a period or until"
            )
        costs, actions = limit.max_cost, self.actions or ()
        if isinstance(costs, tuple):
            if len(costs) != len(actions):
                raise ValueError(f"max_cost has {len(costs)} numbers for {len(actions)} actions")
            return replace(limit, max_cost=dict(zip(actions, costs, strict=True)))
        if isinstance(costs, Mapping):
            for action in costs.keys() - set(actions):
                raise unknown("action in max_cost", action, actions)
            for action in set(actions) - costs.keys():
                raise ValueError(f"the budget on {limit.outcome!r} has no max_cost for the action {action!r}")
        return limit

    def _check_shares(self, removed: Iterable[Hashable]) -> None:
        least, most = dict.fromkeys(self.actions or (), 0.0), dict.fromkeys(self.actions or (), 1.0)
        for share in self.all(Share):
            if share.action not in least:
                if share.at_least or share.action not in removed:
                    raise unknown("action in a Share", share.action, least)
                continue
            least[share.action] = max(least[share.action], share.at_least or 0)
            most[share.action] = min(most[share.action], 1 if share.at_most is None else share.at_most)
            if least[share.action] > most[share.action]:
                raise ValueError(f"contradictory limits on the share of {share.action!r}")
        if sum(least.values()) > 1 + 1e-9:
            raise ValueError(f"contradictory limits: the least shares add up to {sum(least.values()):g}, above 1")
        if most and sum(most.values()) < 1 - 1e-9:
            raise ValueError(f"contradictory limits: the greatest shares add up to {sum(most.values()):g}, below 1")

    def _check_averages(self) -> None:
        ranges = [(a.name, a.outcome, a.per, a.at_least, a.at_most) for a in self.all(Average)]
        if self.horizon:
            ranges += [
                (b.name, b.outcome, None, None, b.total / self.horizon) for b in self.all(Budget) if not b.on_clock
            ]
        for pair in combinations(ranges, 2):
            for (first, *subject, low, _), (second, *other, _, high) in (pair, pair[::-1]):
                if subject == other and low is not None and high is not None and low > high + 1e-12 * abs(high):
                    raise ValueError(
                        f"contradictory limits: {first!r} needs a mean {subject[0]!r} of at least {low:g}, "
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
            subject = str(limit.action) if isinstance(limit, Share) else limit.outcome
            longer = f"{subject} by {limit.by}" if isinstance(limit, Parity) else f"{subject} {limit.kind}"
            names = (subject, longer, *(f"{longer} {n}" for n in range(2, len(constraints) + 2)))
            taken.append(next(name for name in names[isinstance(limit, Parity) :] if name and name not in taken))
            constraints[i] = replace(limit, name=taken[-1])
    return tuple(constraints)

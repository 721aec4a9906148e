"""What a bandit says of itself."""

from collections.abc import Hashable
from dataclasses import dataclass

STATES = ("ok", "binding", "violated", "infeasible", "exhausted")  # from best to worst


@dataclass(frozen=True)
class ConstraintStatus:
    name: str
    kind: str
    limit: float  # of two limits, the nearer to the level
    level: float | None  # None until it can be measured
    shadow_price: float  # objective gained for each unit by which the limit is eased
    state: str
    outcome: str | None = None
    at_least: float | None = None
    at_most: float | None = None

    # Of a budget. Times are in epoch seconds.
    spent: float | None = None
    reserved: float | None = None
    remaining: float | None = None
    pace: float | None = None  # what even pacing would have spent by now
    guaranteed: bool | None = None
    period: str | None = None
    began: float | None = None
    renews: float | None = None
    ends: float | None = None

    groups: dict[str, float] | None = None  # a parity's mean for each group

    # Of a constraint that goes by key.
    by: str | None = None
    key: Hashable = None
    keys: dict[str, int] | None = None  # how many are in each state
    nearest: "list[ConstraintStatus] | None" = None  # the keys nearest to their limits


@dataclass(frozen=True)
class Status:
    decisions: int
    open: int
    totals: dict[str, float]
    actions: dict[Hashable, int]
    constraints: list[ConstraintStatus]
    refusals: int
    fallbacks: int
    open_by_outcome: dict[str, int]
    reported: dict[str, int]  # how many values each of the totals adds up

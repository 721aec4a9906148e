"""The places of a bandit's actions, outcomes, constraints and rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from tightrope.bandit.constraints.base import Indicator, Limit
from tightrope.bandit.settings import Settings


@dataclass(frozen=True)
class Shape:
    """Where each thing is in the arrays. It only grows, so that a place never changes its meaning."""

    slots: dict[Hashable, int]  # of the actions, removed ones too
    shared: bool  # one model serves all actions, by their features
    rows_offered: int = 1  # the most rows of action features in one request
    outcomes: tuple[Hashable, ...] = ()  # by name, and those that are worked out from others by their constraint
    constraints: int = 0  # ever added
    row_owners: tuple[int, ...] = ()
    indicators: dict[Hashable, Indicator] = field(default_factory=dict)

    @property
    def actions(self) -> int:
        return len(self.slots) or self.rows_offered

    def grown(self, settings: Settings, limits: Sequence[Limit]) -> "Shape":
        indicators = {name: each for limit in settings.constraints for name, each in limit.indicators.items()}
        owners = list(self.row_owners)
        for limit in limits:
            owners += [limit.id] * (limit.row_count() - owners.count(limit.id))
        return replace(
            self,
            outcomes=tuple(dict.fromkeys([*self.outcomes, *settings.outcomes, *indicators])),
            constraints=max([self.constraints, *(limit.id + 1 for limit in limits)]),
            row_owners=tuple(owners),
            indicators=indicators,
        )

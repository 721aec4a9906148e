"""`Share`: limits on how often an action is chosen."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from tightrope._jit.state import Int, Reals, step
from tightrope._persist.schema import reals
from tightrope._utils.arrays import grown
from tightrope._utils.validation import unknown
from tightrope.bandit.constraints.base import Constraint, Layout, Limit
from tightrope.bandit.constraints.means import MeanLimit, excess, steer, within
from tightrope.bandit.ledger.records import Records, position
from tightrope.bandit.pacing.steering import spare_exploring
from tightrope.bandit.round import HAD_SHARE, Entry, Round, narrow
from tightrope.bandit.status import ConstraintStatus

_ENFORCED = 3.0  # decisions by which a share may be off before its action is forced or left out
_VIOLATED = 10.0  # and before it counts as violated
_UNIT = 0.5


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

    def default_names(self) -> list[str]:
        return [str(self.action), f"{self.action} share"]

    def checked(self, actions: Sequence[Hashable] | None, removed: Iterable[Hashable], horizon: int | None) -> Self:
        if self.action not in (actions or ()) and (self.at_least or self.action not in removed):
            raise unknown("action in a Share", self.action, actions or ())
        return self

    @classmethod
    def check_together(cls, constraints: list[Any], actions: Sequence[Hashable]) -> None:
        least, most = dict.fromkeys(actions, 0.0), dict.fromkeys(actions, 1.0)
        for share in constraints:
            if share.action in least:
                least[share.action] = max(least[share.action], share.at_least or 0)
                most[share.action] = min(most[share.action], 1 if share.at_most is None else share.at_most)
                if least[share.action] > most[share.action]:
                    raise ValueError(f"contradictory limits on the share of {share.action!r}")
        if sum(least.values()) > 1 + 1e-9:
            raise ValueError(f"contradictory limits: the least shares add up to {sum(least.values()):g}, above 1")
        if sum(most.values()) < 1 - 1e-9:
            raise ValueError(f"contradictory limits: the greatest shares add up to {sum(most.values()):g}, below 1")

    def applies_to(self, actions: Sequence[Hashable]) -> bool:
        return self.action in actions

    def without_action(self, action: Hashable) -> Self:
        if action == self.action and self.at_least:
            raise ValueError(f"{action!r} is owed a share; first call set_limit({self.name!r}, at_least=0)")
        return self

    def start_limit(self, records: Records, memory: float) -> Limit:
        return ShareLimit(self, records)


class ShareLimit(MeanLimit):
    """Its one term counts the decisions that chose the action."""

    action: Int
    baseline: Reals  # each row's sum when the limit was last set

    _schema: ClassVar = {"baseline": reals("own_rows")}

    def resize(self, layout: Layout) -> None:
        super().resize(layout)
        self.action, self.baseline = layout.slots[self.constraint.action], grown(self.baseline, len(self.sign))

    def fill_rows(self, prior: np.ndarray) -> None:
        rows, own = self.rows, self.own_rows
        rows.action[own], rows.action_weight[own], rows.offset[own] = self.action, self.sign, -self.sign * self.bound

    def change(self, limits: dict[str, Any], now: float) -> None:
        super().change(limits, now)
        self.baseline = self.seen.copy()

    def status(self, prices: np.ndarray, now: float, key: Any) -> ConstraintStatus:
        count, share = int(self.sums.decisions[0]), self.constraint
        level = self.sums.booked.item(0) / (count or math.nan)
        violated, fields = within(level, share.at_least, share.at_most, _VIOLATED / max(count, 1))
        return self._judged(prices, violated, **fields)

    @step
    def open(self, round: Round) -> None:
        for i, r in enumerate(self.own_rows):
            total, count = excess(self.sums, 0, 0, -1, self.sign[i], self.bound[i]), max(self.sums.decisions[0], 1)
            round.incurred[r] = total - self.seen[i]
            self.forgiven[i] = total - steer(round, r, total - self.forgiven[i], _UNIT, count, 0.0, 1.0)

    @step
    def restrict(self, round: Round) -> None:
        for i, r in enumerate(self.own_rows):
            spare_exploring(round, r, self.rows.best[r])
            off = self.seen[i] + round.incurred[r] - self.baseline[i]
            if not round.allowed[self.action]:
                continue
            if self.sign[i] > 0 and (off >= _ENFORCED or self.bound[i] == 0):
                round.left_out[self.action] = HAD_SHARE
                narrow(round)
            elif self.sign[i] < 0 and (off >= max(_ENFORCED, round.owed_by) or self.bound[i] == 1):
                round.owed, round.owed_by = self.action, off

    @step
    def book(self, entry: Entry) -> None:
        if entry.number >= self.first and entry.outcome < 0 and not entry.expires:
            chosen = self.records.action[position(self.records, entry.number)] == self.action
            self.sums.decisions[0] += entry.sign
            self.sums.booked[0, 0] += entry.sign * chosen

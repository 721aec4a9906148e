"""Constraints in the one form that policies know: rows whose summed cost stays at or below zero."""

import math
from typing import Any, ClassVar

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Flags, Ints, Reals, Reals2, State
from tightrope._persist.schema import reals
from tightrope._utils.arrays import grown
from tightrope.bandit.round import Round

_RECENT = 200  # decisions over which a row is judged binding or impossible
_FEWEST = 30  # decisions before it can be judged impossible
_NOTICEABLE = 0.02  # of a row's unit
_TIGHT = 0.25  # of a row's unit: with more slack than this, a row does not bind


class Rows(State):
    """A row's cost is weight·outcome + per_weight·per + offset, plus `action_weight` if `action` is chosen.

    A request in the row's `account` adds member_weight·outcome + member_offset. Each constraint fills in its own
    rows. Rows keep their place for good, since policies keep state by row: those of a removed constraint cost nothing.
    """

    owner: Ints  # the constraint's id
    outcome: Ints
    per: Ints  # this and the next two are -1 if there is none
    action: Ints
    account: Ints
    weight: Reals
    per_weight: Reals
    action_weight: Reals
    offset: Reals
    member_weight: Reals
    member_offset: Reals
    floored: Flags
    floor: Reals2  # (rows, actions): if `floored`, a value that the outcome is not hoped to go under

    # Recent means.
    age: Reals
    best: Reals  # of the lowest cost on offer; above zero, the row cannot be met
    recent: Reals  # of the cost booked
    recent_square: Reals
    arrears: Reals  # as of the last decision, as are the next two
    unit: Reals
    ceiling: Reals

    _schema: ClassVar = dict.fromkeys(
        ("age", "best", "recent", "recent_square", "arrears", "unit", "ceiling"), reals("rows", infinite=True)
    )

    def reset(self, owners: list[int], actions: int) -> None:
        """Make rows for these constraints that cost nothing, and keep their recent means."""
        count, self.owner = len(owners), np.array(owners, int)
        self.outcome, self.floored = np.zeros(count, int), np.zeros(count, bool)
        self.per, self.action, self.account = np.full((3, count), -1)
        self.weight, self.per_weight, self.action_weight = np.zeros((3, count))
        self.offset, self.member_weight, self.member_offset = np.zeros((3, count))
        self.floor = np.zeros((count, actions))
        for name in self._schema:
            setattr(self, name, grown(getattr(self, name), count))

    def binds(self, r: int, price: float) -> bool:
        noise = 3 * math.sqrt(self.recent_square[r] / max(self.age[r], 1))
        slack = -self.recent[r] - max(self.arrears[r], 0)
        return bool(price > 0 and slack <= max(_TIGHT * self.unit[r], noise * (self.age[r] >= _FEWEST)))

    def is_unmet(self, r: int) -> bool:
        return bool(self.age[r] >= _FEWEST and self.recent[r] > _NOTICEABLE * self.unit[r])

    def is_out_of_reach(self, r: int, arrears: float = 0.0) -> bool:
        """Whether even the best action on offer is over."""
        return bool(self.best[r] + arrears > _NOTICEABLE * self.unit[r])


@inlined
def terms(rows: Rows, r: int, accounts: np.ndarray) -> tuple[float, float]:
    """The weight of a row's outcome, and its offset, for a request in these accounts."""
    if accounts[rows.owner[r]] == rows.account[r]:
        return rows.weight[r] + rows.member_weight[r], rows.offset[r] + rows.member_offset[r]
    return rows.weight[r], rows.offset[r]


@inlined
def row_cost(rows: Rows, r: int, accounts: np.ndarray, action: Any, values: np.ndarray) -> Any:
    """A row's cost, given a value for each outcome. From Python, it also takes arrays over the actions."""
    weight, cost = terms(rows, r, accounts)
    cost += weight * values[rows.outcome[r]] + rows.action_weight[r] * (action == rows.action[r])
    return cost + rows.per_weight[r] * values[max(rows.per[r], 0)]


@inlined
def is_capped(price: float, ceiling: float) -> bool:
    return price >= 0.5 * ceiling > 0


@inlined
def note_decision(rows: Rows, r: int, round: Round, best: float) -> None:
    """The policy has seen the row. `best` is its lowest cost on offer."""
    rows.age[r] = min(rows.age[r] + 1, _RECENT)
    rate, incurred = 1 / rows.age[r], round.incurred[r]
    rows.recent[r] += rate * (incurred - rows.recent[r])
    rows.recent_square[r] += rate * ((incurred - rows.recent[r]) ** 2 - rows.recent_square[r])
    rows.best[r] += rate * (best - rows.best[r])
    rows.arrears[r], rows.unit[r], rows.ceiling[r] = round.arrears[r], round.unit[r], round.ceiling[r]

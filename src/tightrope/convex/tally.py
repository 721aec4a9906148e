"""Plays a round: measures the constraints, keeps the sums that `status` reports, and has the method move."""

from copy import deepcopy
from typing import ClassVar

import numpy as np

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import compiled, routine
from tightrope._jit.state import Reals, State
from tightrope._persist.schema import Part, Sizes, reals
from tightrope.convex.domains import Domain
from tightrope.convex.methods.base import Method, Round, padded
from tightrope.convex.rows import Rows, is_present, measure
from tightrope.convex.vectors import LARGEST, Floats, recency, squared_distance


class Tally(State):
    round: Round
    method: Method
    incoming: Reals  # the gradient, before it is checked
    expected: Reals  # the last loss's gradient: at the current point if it was a function, else at its own
    # For each side, over the rounds in which it was present:
    counts: Reals
    peaks: Reals
    limits: Reals  # their sum
    prices: Reals  # a mean that favours recent rounds

    _schema: ClassVar = {
        "round": Part(),
        "method": Part(),
        "expected": reals("coordinates"),
        **dict.fromkeys(("counts", "peaks"), reals("sides", at_least=0)),
        **dict.fromkeys(("limits", "prices"), reals("sides")),
    }

    def __init__(self, domain: Domain, method: Method) -> None:
        """With copies of both, at the domain's center, and with no rows."""
        self.round, self.method = Round(), deepcopy(method)
        self.round.domain, self.round.rows = deepcopy(domain), Rows()
        self.round.point = self.round.domain.center.copy()
        self.round.gradient, self.incoming, self.expected = (np.zeros_like(self.round.point) for _ in range(3))
        self.round.hinted_point, self.round.hinted_slope = np.zeros((2, len(self.incoming)))
        self.round.memo = np.zeros((method.memo_rows, len(self.incoming)))

    def _restored(self, sizes: Sizes) -> None:
        self.make_room()

    def make_room(self) -> None:
        """Lengthen the arrays after rows were added."""
        sides = len(self.round.rows.limits)
        for name in "counts", "peaks", "limits", "prices":
            setattr(self, name, padded(getattr(self, name), sides))
        self.round.excess, self.round.prices = np.zeros(sides), padded(self.round.prices, sides)
        self.round.violations = padded(self.round.violations, sides)
        self.method.allocate(self.round)


@routine
def advance(tally: Tally, gradient: Floats) -> None:
    round, rows = tally.round, tally.round.rows
    if round.count:
        round.variation += squared_distance(gradient, tally.expected)
    round.count += 1
    copy(gradient, round.gradient)
    copy(gradient, tally.expected)
    measure(rows, round.reported, round.excess)
    if not round.is_late:
        round.was_hinted = round.is_hinted
    round.is_hinted = False
    tally.method.move(round)
    for side in range(len(round.excess)):
        if is_present(rows, side):
            tally.counts[side] += 1
            round.violations[side] += round.excess[side]
            tally.peaks[side] = max(tally.peaks[side], round.violations[side])
            tally.limits[side] += rows.limits[side]
            price = 0.0 if round.has_no_unit else round.prices[side]
            tally.prices[side] += (price - tally.prices[side]) * recency(tally.counts[side])


@compiled
def play(tally: Tally) -> bool:
    """Learn from `tally.incoming`, or return False if it is out of range."""
    gradient, fits = tally.incoming, True
    for j in range(len(gradient)):
        fits &= abs(gradient[j]) <= LARGEST
    if fits:
        advance(tally, gradient)
    return fits

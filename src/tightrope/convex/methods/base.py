"""What a method is given, and what it must do."""

import copy
from typing import Self

import numpy as np

from tightrope._jit.compiling import routine
from tightrope._jit.state import Flag, Int, Message, Real, Reals, State, python_step
from tightrope.convex.domains import Domain, project
from tightrope.convex.rows import Rows
from tightrope.convex.vectors import Floats


class Round(Message):
    """The round just played. A method reads it, and writes the next `point` and the `prices`."""

    domain: Domain
    rows: Rows
    room: Reals  # for each coordinate, about how wide the feasible set is
    count: Int  # rounds so far, this one included
    variation: Real  # V_t, this round included
    point: Reals
    gradient: Reals  # of the loss, at the point
    excess: Reals  # g at the point, for each side
    prices: Reals  # for each side, in units of the loss for one unit of the row
    has_no_unit: Flag  # there has been no loss yet, so only the prices' ratios mean anything


class Method(State):
    """Settings, and in an optimizer's own copy the state as well."""

    by_coordinate: tuple[str, ...] = ()  # arrays that start as zeros, with an entry for each coordinate
    by_row: tuple[str, ...] = ()
    by_side: tuple[str, ...] = ()

    def started(self, round: Round) -> Self:
        """The copy that one optimizer changes."""
        method = copy.deepcopy(self)
        for name in self.by_coordinate:
            setattr(method, name, np.zeros(round.domain.dimension))
        method.prepare(round)
        return method

    def prepare(self, round: Round) -> None:
        """Make room for the rows: before the first round, and again when `learn` first brings constraints."""
        for names, length in (self.by_row, len(round.excess) // 2), (self.by_side, len(round.excess)):
            for name in names:
                setattr(self, name, padded(getattr(self, name), length))

    @python_step
    def move(self, round: Round) -> None:
        raise NotImplementedError


def padded(values: Floats, length: int) -> Floats:
    return np.append(values, np.zeros(length - len(values)))


@routine
def descend(domain: Domain, point: Floats, rate: float, slope: Floats) -> None:
    """One step of projected gradient descent."""
    for j in range(len(point)):
        point[j] -= rate * slope[j]
    project(domain, point)

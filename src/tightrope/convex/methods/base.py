"""What a method is given, and what it must do."""

from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import routine
from tightrope._jit.state import Flag, Int, Message, Real, Reals, python_step
from tightrope._persist.schema import Part, Sizes, expect, flags, reals, wholes
from tightrope.convex.choices import Choice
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

    _schema: ClassVar = {
        "rows": Part(),
        "room": reals("coordinates", at_least=0),
        "count": wholes(),
        "variation": reals(at_least=0),
        "point": reals("coordinates"),
        "gradient": reals("coordinates"),
        "prices": reals("sides", at_least=0),
        "has_no_unit": flags(),
    }

    def _restored(self, sizes: Sizes) -> None:
        expect(not self.domain.outside(self.point).any(), "a point of the domain")
        self.excess = np.zeros(sizes["sides"])


class Method(Choice):
    """Settings, and in an optimizer's own copy the state as well."""

    by_coordinate: tuple[str, ...] = ()  # arrays that start as zeros, with an entry for each coordinate
    by_row: tuple[str, ...] = ()
    by_side: tuple[str, ...] = ()

    def allocate(self, round: Round) -> None:
        """Give the arrays their lengths, keeping what they hold."""
        sides = len(round.excess)
        for names, length in (self.by_coordinate, len(round.point)), (self.by_row, sides // 2), (self.by_side, sides):
            for name in names:
                setattr(self, name, padded(getattr(self, name), length))

    def start(self, round: Round) -> None:
        """Take what is needed from the first point."""

    def prepare(self, round: Round) -> None:
        """Take what is needed from the rows: before the first round, and again when `learn` brings new ones."""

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

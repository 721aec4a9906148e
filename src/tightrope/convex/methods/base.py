"""What a method is given, and what it must do."""

from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import routine
from tightrope._jit.state import Flag, Int, Message, Real, Reals, Reals2, python_step
from tightrope._persist.schema import Invalid, Part, Sizes, flags, reals, wholes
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
    gradient: Reals  # of the loss, at the reported decision
    excess: Reals  # g there, for each side
    violations: Reals  # its sum over the earlier rounds
    prices: Reals  # for each side, in units of the loss for one unit of the row
    has_no_unit: Flag  # there has been no loss yet, so only the prices' ratios mean anything

    memo: Reals2  # what the method wants back with the feedback on `point`
    is_hinted: Flag
    hinted_point: Reals
    hinted_slope: Reals  # the Lagrangian's gradient there, as forecast

    # The decision that the feedback is about. Unless it is late, these are `point`, `memo` and `is_hinted`.
    reported: Reals
    reported_memo: Reals2
    was_hinted: Flag
    is_late: Flag
    has_memo: Flag
    delay: Int  # the rounds learned since it was made

    _schema: ClassVar = {
        "rows": Part(),
        "room": reals("coordinates", at_least=0),
        "count": wholes(),
        "variation": reals(at_least=0),
        "point": reals("coordinates"),
        "gradient": reals("coordinates"),
        "prices": reals("sides", at_least=0),
        "violations": reals("sides"),
        "has_no_unit": flags(),
        "memo": reals("memo coordinates"),
        "is_hinted": flags(),
    }

    def _restored(self, sizes: Sizes) -> None:
        try:
            self.domain.checked("the decision", self.point)
        except ValueError as error:
            raise Invalid(str(error)) from None
        self.excess, sizes["rounds"] = np.zeros(sizes["sides"]), self.count

    def report_current(self) -> None:
        self.reported, self.reported_memo = self.point, self.memo
        self.is_late, self.has_memo, self.delay = False, True, 0


class Method(Choice):
    """Settings, and in an optimizer's own copy the state as well."""

    by_coordinate: tuple[str, ...] = ()  # arrays that start as zeros, with an entry for each coordinate
    by_row: tuple[str, ...] = ()
    by_side: tuple[str, ...] = ()
    memo_rows = 0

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

    def steady_point(self, round: Round) -> Floats:
        """The decision, had there been no forecast."""
        return round.point

    def follow(self, round: Round) -> None:
        """Revise the point, given the hinted one and its slope. The published methods take no hints."""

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

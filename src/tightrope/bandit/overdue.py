"""When an outcome may be learned from without biasing the models.

Clicks are reported and non-clicks are not, so learning from reports as they come would learn a rate of 100%. An
outcome with a default is therefore observed in the order of the decisions, reported or not, once a report is overdue.
"""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Flags, Ints, Reals, State
from tightrope._persist.schema import flags, reals, wholes
from tightrope._utils.arrays import grown

SURELY_ONE_SIDED = 100  # reports; fewer could all be 1 by chance, as thumbs that are mostly up often are
_WAIT_FADES = 0.02  # decisions of patience lost at each decision


class Lateness(State):
    """Arrays are by outcome."""

    cursor: Ints  # the first decision not yet observed
    patience: Reals  # how many decisions late a report may well be
    latest: Ints  # one past the latest decision reported on
    reports: Ints
    only_ones: Flags  # an outcome with no default whose reports have all been 1

    _schema: ClassVar = {
        **dict.fromkeys(("cursor", "latest", "reports"), wholes("outcomes")),
        "patience": reals("outcomes", at_least=0, below=2**62),
        "only_ones": flags("outcomes"),
    }

    def resize(self, suspect: np.ndarray) -> None:
        """`suspect` marks the outcomes for which it would be odd to hear only of 1s."""
        for name in self._schema:
            setattr(self, name, grown(getattr(self, name), len(suspect), fill=name == "only_ones"))
        self.only_ones &= suspect


@inlined
def note_report(lateness: Lateness, outcome: int, number: int, value: float, made: int) -> None:
    lag, patience = made - 1 - number, lateness.patience[outcome]
    # One straggler at most doubles the wait.
    lateness.patience[outcome] = max(patience, min(lag, 2 * patience + 10) if lateness.reports[outcome] else lag)
    lateness.latest[outcome] = max(lateness.latest[outcome], number + 1)
    lateness.reports[outcome] += 1
    lateness.only_ones[outcome] &= value == 1


@inlined
def is_one_sided(lateness: Lateness, outcome: int, cancelled: int) -> bool:
    """Whether an outcome has only ever been reported as 1, and the reports have passed over many decisions."""
    passed = lateness.latest[outcome] - cancelled - lateness.reports[outcome]
    return bool(lateness.only_ones[outcome] and passed > 0.1 * lateness.reports[outcome])


@inlined
def lose_patience(lateness: Lateness) -> None:
    for outcome, patience in enumerate(lateness.patience):
        lateness.patience[outcome] = max(patience - _WAIT_FADES, 0.0)


@inlined
def due(lateness: Lateness, outcome: int, made: int) -> int:
    """One past the last decision whose report is in or overdue."""
    return int(min(lateness.latest[outcome], made - math.ceil(lateness.patience[outcome])))

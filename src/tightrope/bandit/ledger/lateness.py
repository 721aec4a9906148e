"""When an outcome may be taught to the models without biasing them.

Clicks are reported and non-clicks are not, so teaching reports as they come would teach a rate of 100%. An outcome
with a default is therefore taught in the order of the decisions, reported or not, once a report is overdue.
"""

import math

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Flag, Flags, Ints, Reals, State


class Lateness(State):
    any_default: Flag
    cursor: Ints  # the first decision not yet taught
    patience: Reals  # how many decisions late a report may well be
    latest: Ints  # one past the latest decision reported on
    reports: Ints
    only_ones: Flags  # an outcome with no default whose reports have all been 1

    def __init__(self, defaults: np.ndarray, costs: np.ndarray) -> None:
        self.any_default = not np.isnan(defaults).all()
        self.cursor, self.latest, self.reports = np.zeros((3, len(defaults)), int)
        self.patience = np.zeros(len(defaults))
        self.only_ones = np.isnan(defaults)
        self.only_ones[costs] = False  # a flat fee of 1 is nothing odd


@inlined
def note_report(lateness: Lateness, outcome: int, number: int, value: float, made: int) -> None:
    lag, patience = made - 1 - number, lateness.patience[outcome]
    # One straggler at most doubles the wait.
    lateness.patience[outcome] = max(patience, min(lag, 2 * patience + 10) if lateness.reports[outcome] else lag)
    lateness.latest[outcome] = max(lateness.latest[outcome], number + 1)
    lateness.reports[outcome] += 1
    lateness.only_ones[outcome] &= value == 1


@inlined
def skipped(lateness: Lateness, outcome: int, cancelled: int) -> int:
    """For an outcome only ever reported as 1, how many decisions the reports have passed over, if it is many."""
    passed = lateness.latest[outcome] - cancelled - lateness.reports[outcome]
    return passed if lateness.only_ones[outcome] and passed > 0.1 * lateness.reports[outcome] else 0


@inlined
def due(lateness: Lateness, outcome: int, made: int) -> int:
    """One past the last decision whose report is in or overdue."""
    lateness.patience[outcome] = max(lateness.patience[outcome] - 0.02, 0.0)
    return int(min(lateness.latest[outcome], made - math.ceil(lateness.patience[outcome])))

"""Running sums of the outcomes: overall, for each group, and by where each value came from."""

import math

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Ints, Real, Reals, Reals3, State
from tightrope._utils.arrays import grown
from tightrope.bandit.ledger.records import REPORTED


class Tallies(State):
    """Cell 0 is everyone, and cell g + 1 is group g. Cancelled decisions count nowhere."""

    decisions: Ints  # (cells,)
    chosen: Ints  # (actions,)
    sums: Reals3  # (cells, outcomes, sources)
    counts: Reals3

    # Fading moments of what the models were taught.
    memory: Real
    weight: Reals
    mean: Reals
    variance: Reals

    def __init__(self, outcomes: int, memory: float) -> None:
        self.memory = memory
        self.weight, self.mean, self.variance = np.zeros((3, outcomes))

    def resize(self, actions: int, groups: int) -> None:
        self.decisions, self.chosen = grown(self.decisions, groups + 1), grown(self.chosen, actions)
        self.sums = grown(self.sums, groups + 1, len(self.mean), REPORTED + 1)
        self.counts = grown(self.counts, *self.sums.shape)


@inlined
def booked(tallies: Tallies, cell: int, outcome: int) -> float:
    """The sum over all decisions, with a prediction wherever there is no report."""
    total = 0.0
    for source in range(REPORTED + 1):
        total += tallies.sums[cell, outcome, source]
    return total


@inlined
def observe(tallies: Tallies, outcome: int, value: float) -> None:
    tallies.weight[outcome] = min(tallies.weight[outcome] + 1, tallies.memory)
    rate, gap = 1 / tallies.weight[outcome], value - tallies.mean[outcome]
    tallies.mean[outcome] += rate * gap
    tallies.variance[outcome] = (1 - rate) * (tallies.variance[outcome] + rate * gap * gap)


@inlined
def never_zero(variance: float, mean: float) -> float:
    """A variance that is never zero and still scales with the outcome's unit."""
    if variance > 1e-20 * mean * mean + 1e-200:
        return variance
    return mean * mean if abs(mean) > 1e-100 else 1.0


@inlined
def spread(variance: float, mean: float) -> float:
    return math.sqrt(never_zero(variance, mean))

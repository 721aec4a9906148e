"""Each outcome's running moments over all arms, which stand in for an arm that has few data of its own."""

from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.moments import never_zero, running
from tightrope._jit.state import Reals, State
from tightrope._persist.schema import Entry, Sizes, reals


class Overall(State):
    count: Reals  # at most the memory
    mean: Reals
    variance: Reals
    third: Reals  # central moment
    scale: Reals  # the variance, but never zero

    _schema: ClassVar[dict[str, Entry]] = {
        "count": reals("outcomes", at_least=0),
        "mean": reals("outcomes"),
        "variance": reals("outcomes", at_least=0),
        "third": reals("outcomes"),
    }

    def __init__(self, outcomes: int) -> None:
        self.count, self.mean, self.variance, self.third = np.zeros((4, outcomes))
        self.scale = np.ones(outcomes)

    def _restored(self, sizes: Sizes) -> None:
        self.scale = np.array(list(map(never_zero, self.variance, self.mean)))

    def recompute(self, i: int, values: np.ndarray) -> None:
        """Take one outcome's moments from these values alone."""
        gaps = values - values.mean()
        self.mean[i], self.variance[i], self.third[i] = values.mean(), np.mean(gaps * gaps), np.mean(gaps * gaps * gaps)
        self.scale[i] = never_zero(self.variance[i], self.mean[i])


@inlined
def add_value(overall: Overall, i: int, value: float, memory: float) -> None:
    overall.count[i] = min(overall.count[i] + 1, memory)
    rate, gap, variance = 1 / overall.count[i], value - overall.mean[i], overall.variance[i]
    overall.third[i] = (1 - rate) * (overall.third[i] + rate * gap * ((1 - 2 * rate) * gap * gap - 3 * variance))
    overall.mean[i], overall.variance[i] = running(overall.mean[i], variance, value, rate)
    overall.scale[i] = never_zero(overall.variance[i], overall.mean[i])

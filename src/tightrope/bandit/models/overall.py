"""Each outcome over all arms: moments, which stand in for an arm with few data, and a range, to spot wild values."""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.moments import never_zero, running
from tightrope._jit.state import Reals, State
from tightrope._persist.schema import Entry, Sizes, reals
from tightrope.bandit.round import Round

# A value is wild if it lies further outside the range so far than this many times its length.
_FENCE = 20.0
_WIDENING = 10.0  # of the fence by each wild value, so that what keeps coming back is believed
_FEWEST, _FEWEST_OF_ARM = 20, 2  # values before any is wild; one arm's may dwarf the others'


class Overall(State):
    count: Reals  # at most the memory
    mean: Reals
    variance: Reals
    third: Reals  # central moment
    scale: Reals  # the variance, but never zero
    low: Reals
    high: Reals
    fence: Reals
    values: Reals  # of the observation in hand, NaN for the wild

    _schema: ClassVar[dict[str, Entry]] = {
        **dict.fromkeys(("count", "variance"), reals("outcomes", at_least=0)),
        **dict.fromkeys(("mean", "third"), reals("outcomes")),
        **dict.fromkeys(("low", "high", "fence"), reals("outcomes", infinite=True)),
    }

    def __init__(self, outcomes: int) -> None:
        self.count, self.mean, self.variance, self.third, self.values = np.zeros((5, outcomes))
        self.scale, self.low, self.high, self.fence = np.outer([1, math.inf, -math.inf, _FENCE], np.ones(outcomes))

    def _restored(self, sizes: Sizes) -> None:
        self.scale = np.array(list(map(never_zero, self.variance, self.mean)))

    def recompute(self, i: int, values: np.ndarray) -> None:
        """Take one outcome's moments and range from these values alone."""
        if len(values := values[~np.isnan(values)]):
            gaps = values - values.mean()
            self.mean[i], self.variance[i], self.third[i] = values.mean(), np.mean(gaps**2), np.mean(gaps**2 * gaps)
            self.scale[i] = never_zero(self.variance[i], self.mean[i])
            self.low[i], self.high[i] = values.min(), values.max()

    def wild_in_hindsight(self, i: int, values: np.ndarray, arm: np.ndarray, is_objective: bool) -> int:
        """The place of a wild value that came too early to be known as one, or -1.

        An arm's only cost is believed, since a second trial may be as dear.
        """
        # Such a value makes up most of the variance.
        if self.fence[i] > _FENCE or self.third[i] ** 2 < self.count[i] / 2 * self.variance[i] ** 3:
            return -1
        present = np.flatnonzero(~np.isnan(values))
        if len(present) <= _FEWEST:
            return -1
        at = int(present[np.argmax(abs(values[present] - self.mean[i]))])
        rest = present[present != at]
        if not is_objective and (arm[rest] == arm[at]).sum() < _FEWEST_OF_ARM:
            return -1
        if not _is_outside(values[at], values[rest].min(), values[rest].max(), _FENCE):
            return -1
        self.fence[i] *= _WIDENING
        return at


@inlined
def _is_outside(value: float, low: float, high: float, fence: float) -> bool:
    return high > low and max(value - high, low - value) > fence * (high - low)


@inlined
def admit(overall: Overall, i: int, value: float, arm_count: float, memory: float) -> None:
    """Take in a value and put it in `overall.values`, unless it is missing or wild."""
    overall.values[i] = math.nan
    if math.isnan(value):
        return
    known = overall.count[i] >= _FEWEST and arm_count >= _FEWEST_OF_ARM
    if known and _is_outside(value, overall.low[i], overall.high[i], overall.fence[i]):
        overall.fence[i] *= _WIDENING
        return
    overall.values[i], overall.low[i], overall.high[i] = value, min(overall.low[i], value), max(overall.high[i], value)
    overall.count[i] = min(overall.count[i] + 1, memory)
    rate, gap, variance = 1 / overall.count[i], value - overall.mean[i], overall.variance[i]
    overall.third[i] = (1 - rate) * (overall.third[i] + rate * gap * ((1 - 2 * rate) * gap * gap - 3 * variance))
    overall.mean[i], overall.variance[i] = running(overall.mean[i], variance, value, rate)
    overall.scale[i] = never_zero(overall.variance[i], overall.mean[i])


@inlined
def limit_unit(overall: Overall, i: int, round: Round) -> None:
    """The round's own spread of the objective cannot take back a wild value that came first."""
    if overall.fence[i] > _FENCE:
        round.reward_unit = min(round.reward_unit, math.sqrt(overall.scale[i]))

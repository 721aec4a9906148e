"""Running means and variances."""

import math
from typing import ClassVar

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Real, Reals, State
from tightrope._persist.schema import reals
from tightrope._utils.arrays import grown

# A value is wild if it is further from the mean than this many times the furthest before it, and the mean itself.
_WILD_REACH, _WILD_LEVEL = 4.0, 10.0


@inlined
def running(mean: float, variance: float, value: float, rate: float) -> tuple[float, float]:
    """Welford's step: the mean and variance once a value has joined them with this share of the weight."""
    gap = value - mean
    return mean + rate * gap, (1 - rate) * (variance + rate * gap * gap)


@inlined
def never_zero(variance: float, mean: float) -> float:
    """A variance that is never zero and still scales with the outcome's unit."""
    if variance > 1e-20 * mean * mean + 1e-200:
        return variance
    return mean * mean if abs(mean) > 1e-100 else 1.0


@inlined
def spread(variance: float, mean: float) -> float:
    return math.sqrt(never_zero(variance, mean))


class Moments(State):
    """The fading moments of several series. A wild value is winsorised the first time, and believed the second."""

    memory: Real
    count: Reals
    mean: Reals
    variance: Reals
    reach: Reals  # the furthest that a value has been from the mean
    second_reach: Reals

    _schema: ClassVar = {
        "mean": reals("series"),
        **dict.fromkeys(("count", "variance", "reach", "second_reach"), reals("series", at_least=0)),
    }

    def __init__(self, memory: float) -> None:
        self.memory = memory

    def resize(self, series: int) -> None:
        for name in self._schema:
            setattr(self, name, grown(getattr(self, name), series))

    def replace(self, i: int, old: float, new: float) -> None:
        """Correct a value that was added."""
        mean, count = self.mean[i], self.count[i]
        if abs(old - mean) >= 0.5 * (self.reach[i] + self.second_reach[i]):
            self.reach[i] = self.second_reach[i]
        if count > 1:
            moments = running(mean, self.variance[i], winsorised(self, i, old), -1 / (count - 1))
            self.mean[i], self.variance[i] = moments[0], min(max(moments[1], 0.0), self.reach[i] ** 2)
        self.count[i] = max(count - 1, 0)
        add_value(self, i, new)


@inlined
def winsorised(moments: Moments, i: int, value: float) -> float:
    mean = moments.mean[i]
    most = max(_WILD_REACH * moments.reach[i], _WILD_LEVEL * abs(mean))
    return float(min(max(value, mean - most), mean + most) if most > 0 and moments.count[i] > 0 else value)


@routine
def add_value(moments: Moments, i: int, value: float) -> float:
    """Returns the value as it was counted."""
    counted, gap = winsorised(moments, i, value), abs(value - moments.mean[i]) * (moments.count[i] > 0)
    moments.second_reach[i] = max(moments.second_reach[i], min(gap, moments.reach[i]))
    moments.reach[i] = max(moments.reach[i], gap)
    count = moments.count[i] = min(moments.count[i] + 1, moments.memory)
    moments.mean[i], moments.variance[i] = running(moments.mean[i], moments.variance[i], counted, 1 / count)
    return counted

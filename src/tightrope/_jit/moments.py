"""Running means and variances."""

import math

from tightrope._jit.compiling import inlined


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

"""A few unlucky outcomes can hide an arm's merit for good. These widen the objective's bounds against that."""

import math

from tightrope._jit.compiling import inlined


@inlined
def rarity_of(third: float, variance: float) -> float:
    """The squared skewness, if it is positive: about the number of trials that it takes to meet a rare gain."""
    return (third / variance) ** 2 / variance if third > 0 else 0.0


@inlined
def trials_due(n_observed: float, arms: int, rarity: float) -> float:
    """How many of the outcomes n_observed each arm should have had. A trial for a rare gain says less."""
    return min(1.2 * math.sqrt(n_observed * (1 + rarity / 4)), 0.5 * n_observed / arms)


@inlined
def starvation(due: float, count: float) -> float:
    """The factor on an arm's leverage."""
    return max(due / (count + 1), 1.0)


@inlined
def least_noise(variance: float, count: float, rarity: float) -> float:
    """An arm that has yet to meet a rare gain seems free of noise. By the rule of three, that lasts 3·rarity trials."""
    return variance - count * (variance / (3 * rarity + 1e-9))

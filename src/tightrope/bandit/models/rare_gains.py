"""A gain such as a sale is rare, and an arm that has yet to meet one seems both poor and free of noise."""

from tightrope._jit.compiling import inlined

_RULE_OF_THREE = 3.0  # a gain is all but sure to have come within this many times the trials that it usually takes


@inlined
def rarity_of(third: float, variance: float) -> float:
    """The squared skewness, if it is positive: about the number of trials that it takes to meet a rare gain."""
    return (third / variance) ** 2 / variance if third > 0 else 0.0


@inlined
def widening(count: float, rarity: float) -> float:
    """The factor on an arm's leverage. The normal approximation is too narrow until it has met several gains."""
    return 1 + _RULE_OF_THREE * rarity / (count + 1)


@inlined
def least_noise(variance: float, count: float, rarity: float) -> float:
    """The overall variance at first, falling to 0 by when the arm should have met a gain."""
    return variance - count * (variance / (_RULE_OF_THREE * rarity + 1e-9))

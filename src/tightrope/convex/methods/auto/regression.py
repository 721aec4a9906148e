"""Running least squares on a few features, each a vector with an entry for each coordinate.

`moments` holds the lower triangle of the features' Gram matrix, and below it a row of their products with the target.
"""

import math

from tightrope._jit.compiling import routine, summing
from tightrope._jit.state import Reals2
from tightrope.convex.vectors import Floats

_RIDGE = 1e-3  # of the diagonal


@summing
def accumulate(moments: Reals2, features: Reals2, count: int, target: Floats, weights: Floats, share: float) -> None:
    """Move the moments of the first `count` features by `share` towards this round's."""
    for a in range(count + 1):
        first, row = (features[a], a) if a < count else (target, len(moments) - 1)
        for b in range(min(a + 1, count)):
            second, product = features[b], 0.0
            for j in range(len(weights)):
                product += weights[j] * first[j] * second[j]
            moved = moments[row, b] + (product - moments[row, b]) * share
            moments[row, b] = moved if abs(moved) > 1e-100 else 0.0  # subnormal numbers are slow


@routine
def solve(moments: Reals2, count: int, lower: Reals2, coefficients: Floats) -> None:
    """By Cholesky's factor, which is left in `lower`. A feature that is only rounding gets no weight."""
    last = len(moments) - 1
    for a in range(count + 1):
        row = a if a < count else last
        for b in range(min(a + 1, count)):
            rest = moments[row, b] * (1 + _RIDGE if a == b else 1.0)
            for k in range(b):
                rest -= lower[row, k] * lower[b, k]
            if a == b:
                lower[a, a] = 1 / math.sqrt(rest) if rest > 1e-18 else 0.0  # the diagonal is kept inverted
            else:
                lower[row, b] = rest * lower[b, b]
    for a in range(count - 1, -1, -1):
        rest = lower[last, a]
        for b in range(a + 1, count):
            rest -= lower[b, a] * coefficients[b]
        coefficients[a] = rest * lower[a, a]

"""Arrays in compiled code: the size of number that they may hold, and copying with no allocation."""

import numpy as np

from tightrope.basics.compiling import inlined

LARGEST = 1e30  # for a bandit's numbers, as its models work in single precision


@inlined
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """`target[:] = source`, which numba would compile with an allocation."""
    for j in range(len(source)):
        target[j] = source[j]

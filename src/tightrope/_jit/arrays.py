"""Arrays in compiled code: copying and adding with no allocation."""

import numpy as np

from tightrope._jit.compiling import inlined, summing


@inlined
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """`target[:] = source`, which numba would compile with an allocation."""
    for j in range(len(source)):
        target[j] = source[j]


@summing
def add_up(values: np.ndarray) -> float:
    total = 0.0
    for j in range(len(values)):
        total += values[j]
    return total


@inlined
def square_root(values: np.ndarray) -> None:
    for j in range(len(values)):
        values[j] = np.sqrt(values[j])

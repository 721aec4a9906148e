"""What compiled code cannot do with NumPy, since it allocates nothing."""

import numpy as np

from tightrope.basics.compiling import inlined


@inlined
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """`target[:] = source`, which numba would compile with an allocation."""
    for j in range(len(source)):
        target[j] = source[j]

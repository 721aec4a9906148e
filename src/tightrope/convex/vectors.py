"""Arrays from users, checked, and the sums that compiled code takes over them."""

from reprlib import repr as brief
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightrope._jit.compiling import inlined, summing

Floats = NDArray[np.float64]

LARGEST = 1e50  # steps multiply four such numbers and add up the products, which must not overflow
_FLOAT = np.dtype(np.float64)


def floats(name: str, value: Any, shape: tuple[int, ...] | None = None) -> Floats:
    """`value` as an array of floats, which may share its memory."""
    array = value if type(value) is np.ndarray and value.dtype is _FLOAT else _converted(name, value)
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    return array


def _converted(name: str, value: Any) -> Floats:
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "fiubO" or value is None or np.ma.is_masked(value):
            raise TypeError
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"{name} must be an array of real numbers, not {brief(value)}") from None


def finite(name: str, value: Any, shape: tuple[int, ...] | None = None) -> Floats:
    """Like `floats`, with every entry finite."""
    array = floats(name, value, shape)
    if np.vdot(array, array) <= LARGEST**2:  # several times as fast as the exact test
        return array
    if not (fits := np.abs(array) <= LARGEST).all():
        place = np.argwhere(np.atleast_1d(~fits))[0]
        where = f" at position {', '.join(map(str, place))}" if array.ndim else ""
        raise ValueError(f"{name} must be finite and at most {LARGEST:g} in size, but has {array[~fits][0]}{where}")
    return array


@summing
def dot(a: Floats, b: Floats) -> float:
    result = 0.0
    for j in range(len(a)):
        result += a[j] * b[j]
    return result


@summing
def total(a: Floats) -> float:
    result = 0.0
    for j in range(len(a)):
        result += a[j]
    return result


@summing
def squared_distance(a: Floats, b: Floats) -> float:
    result = 0.0
    for j in range(len(a)):
        result += (a[j] - b[j]) ** 2
    return result


@summing
def weighted_squares(a: Floats, weights: Floats) -> float:
    result = 0.0
    for j in range(len(a)):
        result += a[j] * a[j] * weights[j]
    return result


@inlined
def recency(count: float) -> float:
    """The newest value's weight in a running mean that mostly reflects the last quarter of its values."""
    return 4 / (count + 3)

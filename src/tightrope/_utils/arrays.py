"""The size of number that arrays may hold, growing them, and their addresses."""

import ctypes

import numpy as np

LARGEST = 1e30  # for a bandit's numbers, as its models work in single precision


def grown(array: np.ndarray, *shape: int, fill: float = 0) -> np.ndarray:
    """A copy of `array` with a new shape, each axis cut or filled at its end."""
    result = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    common = tuple(slice(min(pair)) for pair in zip(array.shape, shape, strict=True))
    result[common] = array[common]
    return result


def address_of(array: np.ndarray) -> int:
    """Of a writable array's first element, several times as quickly as through `array.ctypes`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array)) if array.size else 0  # type: ignore[arg-type]

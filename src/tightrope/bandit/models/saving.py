"""What the models' schemas share, and the undoing of a change that fails halfway."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tightrope._jit.simd import aligned, padded
from tightrope._jit.state import State
from tightrope._persist.schema import expect


def as_vectors(array: np.ndarray, length: int, name: str) -> np.ndarray:
    """A loaded array, whose last axis holds vectors of this length, as the vector instructions need it."""
    if len(array):
        expect(array.shape[-1] == padded(length) > 0, f"{name} of {padded(length)} numbers each")
        expect(not array[..., length:].any(), f"{name} padded with zeros")
    result = aligned(*array.shape)
    result[...] = array
    return result


@contextmanager
def all_or_nothing(*parts: State) -> Iterator[None]:
    """Put back the parts' fields on an error. Meanwhile arrays and lists must be replaced, not changed in place."""
    before = [part.__getstate__() for part in parts]
    try:
        yield
    except BaseException:
        for part, fields in zip(parts, before, strict=True):
            part.__setstate__(fields)
        raise

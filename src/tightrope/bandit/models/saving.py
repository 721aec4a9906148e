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
    """Put back the parts' fields on an error. What was changed in place stays changed."""
    before = [(dict(vars(part)), part._table.copy()) for part in parts]
    try:
        yield
    except BaseException:
        for part, (fields, table) in zip(parts, before, strict=True):
            vars(part).update(fields)
            part._table[:] = table
        raise

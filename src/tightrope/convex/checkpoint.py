"""Lets a round be taken back, when a user's function fails after the state has begun to change."""

import numpy as np

from tightrope._jit.state import State
from tightrope._persist.schema import schema_of


class Checkpoint:
    """What some states hold. With `shallow`, their arrays are only ever replaced, so contents need no copy."""

    def __init__(self, *states: State, shallow: bool = False) -> None:
        self._attributes = [(state, dict(vars(state))) for state in states]
        arrays = [state._table for state in states]
        if not shallow:  # an array outside the schema is scratch
            arrays += [getattr(state, name) for state in states for name in schema_of(type(state))]
        self._contents = [(array, array.copy()) for array in arrays if type(array) is np.ndarray]

    def refresh(self) -> "Checkpoint":
        """Move it to the present, provided that no array has been replaced."""
        for array, content in self._contents:
            content[...] = array
        return self

    def restore(self) -> None:
        for state, attributes in self._attributes:
            vars(state).update(attributes)
        for array, content in self._contents:
            array[...] = content

"""The latest observations, kept for refitting."""

from typing import NamedTuple

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Int, Ints, Reals2, State
from tightrope._utils.arrays import grown
from tightrope.bandit.round import Observation

_ROWS, _CELLS = 8192, 2**23


class Sample(NamedTuple):
    x: np.ndarray
    arm: np.ndarray
    y: np.ndarray  # (rows, outcomes): NaN where not observed
    time: np.ndarray  # on the history's clock


class History(State):
    """A ring that grows, through `make_room`, to a fixed capacity."""

    rows: Int  # ever added
    clock: Int  # decisions heard of: the count of the most observed outcome
    observed: Ints
    x: Reals2
    arm: Ints
    y: Reals2
    time: Ints

    def __init__(self, outcomes: int, capacity: int = _ROWS) -> None:
        self.observed, self.y, self.capacity = np.zeros(outcomes, int), np.zeros((0, outcomes)), capacity

    def make_room(self, rows: int, columns: int) -> None:
        """Be ready for `rows` rows in all, of this width."""
        if not self.rows:
            self.capacity = min(self.capacity, _CELLS // max(columns, 1))
        if len(self.arm) < min(rows, self.capacity) or columns != self.x.shape[1]:
            length = max(min(2 * rows, self.capacity), len(self.arm))
            self.x, self.y = grown(self.x, length, columns, fill=np.nan), grown(self.y, length, self.y.shape[1])
            self.arm, self.time = grown(self.arm, length), grown(self.time, length)

    def since(self, row: int) -> Sample:
        """The rows from this one on that are still kept, oldest first."""
        length, first = len(self.arm), max(row, self.rows - len(self.arm))
        start, stop = first % length, first % length + self.rows - first
        arrays = self.x, self.arm, self.y, self.time
        if stop <= length:  # views, which are good until the next observation
            return Sample(*(array[start:stop] for array in arrays))
        return Sample(*(np.concatenate([array[start:stop], array[: stop - length]]) for array in arrays))


@inlined
def remember(history: History, observation: Observation, outcomes: np.ndarray, arm: int) -> bool:
    """Keep an observation, if it has any of these outcomes."""
    heard = False
    for i, outcome in enumerate(outcomes):
        if not np.isnan(observation.values[outcome]):
            history.observed[i] += 1
            history.clock, heard = max(history.clock, history.observed[i]), True
    if not heard:
        return False
    at = np.uint64(history.rows) % np.uint64(len(history.arm))
    for i, outcome in enumerate(outcomes):
        history.y[at, i] = observation.values[outcome]
    row = history.x[at]
    for i in range(len(row)):
        row[i] = observation.x[i]
    history.arm[at], history.time[at] = arm, history.clock
    history.rows += 1
    return True

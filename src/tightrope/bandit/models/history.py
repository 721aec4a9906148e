"""The latest observations, kept for refitting."""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Int, Ints, Reals2, State
from tightrope._persist.schema import Entry, Sizes, expect, expect_fields, reals, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.round import Observation

_ROWS, _CELLS = 8192, 2**23


class Sample(NamedTuple):
    x: np.ndarray
    arm: np.ndarray
    y: np.ndarray  # (rows, outcomes): NaN where not observed
    time: np.ndarray  # on the history's clock
    number: np.ndarray  # of the decision


class _SampleEntry:
    columns: ClassVar[dict[str, Entry]] = {
        "x": reals("kept inputs", missing=True),
        "arm": wholes("kept", below="arms"),
        "y": reals("kept outcomes", missing=True),
        "time": wholes("kept"),
        "number": wholes("kept", at_least=-1),
    }

    def dump(self, value: Sample) -> Any:
        return value._asdict()

    def load(self, saved: Any, current: Any, sizes: Sizes) -> Sample:
        expect_fields(saved, *self.columns)
        return Sample(**{name: entry.load(saved[name], None, sizes) for name, entry in self.columns.items()})


class History(State):
    """A ring that grows, through `make_room`, to a fixed capacity."""

    rows: Int  # ever added
    capacity: Int
    clock: Int  # the count of the most observed outcome
    n_observed: Ints
    x: Reals2
    arm: Ints
    y: Reals2
    time: Ints
    number: Ints

    _schema: ClassVar[dict[str, Entry]] = {
        "rows": wholes(),
        "capacity": wholes(at_least=1, below=_ROWS + 1),
        "n_observed": wholes("outcomes"),
        "kept": _SampleEntry(),
    }

    def __init__(self, outcomes: int, capacity: int = _ROWS) -> None:
        self.n_observed, self.y, self.capacity = np.zeros(outcomes, int), np.zeros((0, outcomes)), capacity

    @property
    def kept(self) -> Sample:
        return self.since(0)

    @kept.setter
    def kept(self, sample: Sample) -> None:
        expect(len(sample.arm) == min(self.rows, self.capacity), "as many stored rows as there is room for")
        shift = self.rows % self.capacity if self.rows > self.capacity else 0
        self.x, self.arm, self.y, self.time, self.number = (np.roll(part, shift, 0) for part in sample)

    def _restored(self, sizes: Sizes) -> None:
        self.clock = self.n_observed.max(initial=0)
        expect((self.time <= self.clock).all(), "no row from the future")

    def revise(self, number: int, i: int, value: float) -> int:
        """Replace a decision's value of one outcome. Returns its place in the ring, or -1 if it is not kept."""
        found = np.flatnonzero((self.number[: self.rows] == number) & ~np.isnan(self.y[: self.rows, i]))
        if not len(found):
            return -1
        at = int(found[np.argmax(self.time[found])])
        self.y[at, i] = value
        return at

    def make_room(self, rows: int, columns: int) -> None:
        """Be ready for `rows` rows in all, of this width."""
        if not self.rows:
            self.capacity = min(self.capacity, max(_CELLS // max(columns, 1), 1))
        if len(self.arm) < min(rows, self.capacity) or columns != self.x.shape[1]:
            length = max(min(2 * rows, self.capacity), len(self.arm))
            self.x, self.y, self.arm, self.time, self.number = (
                grown(self.x, length, columns, fill=np.nan),
                grown(self.y, length, self.y.shape[1]),
                *(grown(column, length) for column in (self.arm, self.time, self.number)),
            )

    def since(self, row: int) -> Sample:
        """The rows from this one on that are still kept, oldest first."""
        length, first = len(self.arm), max(row, self.rows - len(self.arm))
        start, stop = first % length, first % length + self.rows - first
        arrays = self.x, self.arm, self.y, self.time, self.number
        if stop <= length:  # views, which are good until the next observation
            return Sample(*(array[start:stop] for array in arrays))
        return Sample(*(np.concatenate([array[start:stop], array[: stop - length]]) for array in arrays))


@inlined
def remember(history: History, observation: Observation, outcomes: np.ndarray, arm: int) -> bool:
    """Keep an observation, if it has any of these outcomes."""
    if history.rows == len(history.arm) < history.capacity:  # the last attempt to make room failed
        return False
    any_observed = False
    for i, outcome in enumerate(outcomes):
        if not np.isnan(observation.values[outcome]):
            history.n_observed[i] += 1
            history.clock, any_observed = max(history.clock, history.n_observed[i]), True
    if not any_observed:
        return False
    at = np.uint64(history.rows) % np.uint64(len(history.arm))
    for i, outcome in enumerate(outcomes):
        history.y[at, i] = observation.values[outcome]
    row = history.x[at]
    for i in range(len(row)):
        row[i] = observation.x[i]
    history.arm[at], history.time[at], history.number[at] = arm, history.clock, observation.number
    history.rows += 1
    return True

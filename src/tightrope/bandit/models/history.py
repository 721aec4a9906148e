"""The latest observations, kept for refitting."""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Int, Ints, Real, Reals, Reals2, State
from tightrope._persist.schema import Entry, Sizes, expect, expect_fields, reals, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.round import Observation

MOST_ROWS, MOST_CELLS = 8192, 2**23
_COPIED = 2**18  # numbers; a larger ring is made whole at once, since copying it would stall a call


class Sample(NamedTuple):
    x: np.ndarray
    arm: np.ndarray
    y: np.ndarray  # (rows, outcomes): NaN where not observed
    weight: np.ndarray  # (rows, outcomes): what forgetting has left of each value
    pending: np.ndarray  # the part of that weight that the model has yet to add to its sums
    number: np.ndarray  # of the decision

    def without_x(self, places: np.ndarray) -> "Sample":
        """These rows, with none of their features."""
        return Sample(self.x[:0], *(array.take(places, 0) for array in self[1:]))


class _SampleEntry:
    columns: ClassVar[dict[str, Entry]] = {
        "x": reals("kept inputs", missing=True),
        "arm": wholes("kept", below="arms"),
        "y": reals("kept outcomes", missing=True),
        "weight": reals("kept outcomes", at_least=0),
        "pending": reals("kept outcomes", at_least=0),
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
    growth: Real  # each value weighs this much more than its outcome's last
    unit: Reals  # the weight of each outcome's last value
    x: Reals2
    arm: Ints
    y: Reals2
    weight: Reals2
    pending: Reals2
    number: Ints

    _schema: ClassVar[dict[str, Entry]] = {
        "kept": _SampleEntry(),
        "rows": wholes(),
        "capacity": wholes(at_least=1, below=MOST_ROWS + 1),
        "unit": reals("outcomes", at_least=1),
    }

    def __init__(self, outcomes: int) -> None:
        self.capacity, self.growth, self.unit = MOST_ROWS, 1, np.ones(outcomes)
        self.y, self.weight, self.pending = np.zeros((3, 0, outcomes))

    @property
    def is_whole(self) -> bool:
        return self.rows <= self.capacity

    @property
    def ring(self) -> Sample:
        return Sample(self.x, self.arm, self.y, self.weight, self.pending, self.number)

    @property
    def kept(self) -> Sample:
        """The part of the ring that is in use."""
        return Sample(*(array[: self.rows] for array in self.ring))

    @kept.setter
    def kept(self, sample: Sample) -> None:
        self._set(list(sample))

    def _restored(self, sizes: Sizes) -> None:
        expect(len(self.arm) == min(self.rows, self.capacity), "as many stored rows as there is room for")

    def make_room(self, rows: int, columns: int) -> None:
        """Be ready for `rows` rows in all, of this width."""
        if self.is_whole:
            self.capacity = max(min(self.capacity, MOST_CELLS // max(columns, 1)), self.rows, 1)
        if len(self.arm) < min(rows, self.capacity) or len(self.arm) > self.capacity or columns != self.x.shape[1]:
            length = min(max(4 * rows, len(self.arm)), self.capacity)
            length = self.capacity if length * columns > _COPIED else length
            x = grown(self.x, length, columns)  # zeros take no memory until they are written
            x[: self.rows, self.x.shape[1] :] = np.nan
            self._set([x, *(grown(array, length, *array.shape[1:]) for array in self.ring[1:])])

    def places(self, row: int = 0) -> np.ndarray:
        """Where in the ring the rows from this one on lie, oldest first, as far as they are kept."""
        first, capacity = max(row, self.rows - self.capacity), self.capacity
        places = np.arange(first % capacity, first % capacity + self.rows - first)
        places[capacity - first % capacity :] -= capacity
        return places

    def at(self, places: np.ndarray) -> Sample:
        return Sample(*(array.take(places, 0) for array in self.ring))

    def since(self, row: int) -> Sample:
        return self.at(self.places(row))

    def find(self, number: int) -> np.ndarray:
        """The places of a decision's rows. Its outcomes may have come apart."""
        places = self.places()
        return np.asarray(places[self.number[places] == number])

    def _set(self, arrays: list[np.ndarray]) -> None:
        for name, array in zip(Sample._fields, arrays, strict=True):
            setattr(self, name, array)


@inlined
def position_of(history: History, row: int) -> int:
    return int(np.uint64(row) % np.uint64(len(history.arm)))


@inlined
def remember(history: History, observation: Observation, values: np.ndarray, arm: int) -> bool:
    """Keep these values of an observation, if there are any."""
    present = 0
    for value in values:
        present += not np.isnan(value)
    if not present or history.rows == len(history.arm) < history.capacity:  # the last attempt to make room failed
        return False
    at = position_of(history, history.rows)
    for i, value in enumerate(values):
        history.unit[i] *= 1.0 if np.isnan(value) else history.growth
        history.y[at, i] = value
        history.weight[at, i] = history.pending[at, i] = 0.0 if np.isnan(value) else history.unit[i]
    row = history.x[at]
    for i in range(len(row)):
        row[i] = observation.x[i]
    history.arm[at], history.number[at] = arm, observation.number
    history.rows += 1
    return True

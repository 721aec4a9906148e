"""The features of the decisions that still await outcomes."""

from typing import ClassVar

import numpy as np

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import inlined
from tightrope._jit.state import Int, Ints, Reals2, Shorts, State, python_step
from tightrope._persist.schema import Each, Part, Sizes, Stored, expect, flags, reals, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.ledger.records import Records, position
from tightrope.bandit.round import Observation

GONE, PACKED = -1, -2  # in place of a slot
_EXACT_CELLS = 2**21  # numbers kept exactly; where scores are rare, older rows are packed to bound the memory


class Pack(Stored):
    """Rows at half precision, about each column's middle. Labels stay exact."""

    _schema: ClassVar = {
        "numbers": wholes("packed"),
        "is_label": flags("width"),
        "middle": reals("width"),
        "scale": reals("width"),
        "halves": reals("packed width", missing=True),
        "labels": reals("packed labels", missing=True),
    }

    def fill(self, numbers: np.ndarray, rows: np.ndarray, is_label: np.ndarray) -> "Pack":
        self.numbers, self.is_label, self.labels = numbers, is_label, rows[:, is_label]
        sample = np.sort(rows[:: len(rows) // 32 + 1], axis=0)  # NaN sorts last
        middles = np.maximum(np.isfinite(sample).sum(0) - 1, 0) // 2
        self.middle = np.nan_to_num(sample[middles, np.arange(rows.shape[1])])
        rows -= self.middle
        self.scale = np.fmax(np.fmax(np.fmax.reduce(rows), -np.fmin.reduce(rows)), 1e-300)
        rows /= self.scale
        self.halves = rows.astype(np.float16)
        return self

    def _restored(self, sizes: Sizes) -> None:
        expect(sizes["packed"] > 0 and sizes["width"] <= sizes["columns"], "packed rows of the bandit's columns")
        expect(self.is_label.sum() == sizes["labels"], "a column of labels for each that is marked")


class Contexts(State):
    records: Records
    slot: Shorts  # along the ring
    rows: Reals2
    free: Ints  # a stack of unused slots, so that prompt feedback keeps to a few that stay in cache
    unused: Int

    _schema: ClassVar = {
        "rows": reals("slots columns", missing=True),
        "slot": wholes("ring", at_least=PACKED, below="slots"),
        "packs": Each("packs", Part(Pack)),
    }

    def __init__(self, records: Records) -> None:
        self.records, self.packs = records, list[Pack]()

    def resize(self, is_label: np.ndarray) -> None:
        self.is_label, self.slot = is_label, grown(self.slot, len(self.records.action), fill=GONE)
        if self.rows.shape[1] != len(is_label):
            self.rows = grown(self.rows, len(self.rows), len(is_label), fill=np.nan)

    def make_room(self) -> None:
        if self.rows.size < _EXACT_CELLS:
            self.rows = grown(self.rows, max(2 * len(self.rows), 4), self.rows.shape[1], fill=np.nan)
        else:
            numbers = self._holders()[: (len(self.rows) + 3) // 4]
            pack = Pack().fill(numbers, self.rows[self.slot[numbers % len(self.slot)]], self.is_label)
            self.packs = [*(each for each in self.packs if each.numbers[-1] >= self.records.oldest), pack]
            self.slot[numbers % len(self.slot)] = PACKED
        self._find_free()

    @python_step
    def unpack(self, observation: Observation) -> None:
        x = observation.x
        x[:] = np.nan
        for pack in self.packs:
            if pack.numbers[0] <= observation.number <= pack.numbers[-1]:
                i, row = pack.numbers.searchsorted(observation.number), x[: len(pack.middle)]
                row[:] = pack.middle + pack.scale * pack.halves[i]
                row[pack.is_label] = pack.labels[i]

    def _holders(self) -> np.ndarray:
        numbers = np.arange(self.records.oldest, self.records.made)
        return np.asarray(numbers[self.slot[numbers % len(self.slot)] >= 0])

    def _find_free(self) -> None:
        taken = np.bincount(self.slot[self._holders() % len(self.slot)], minlength=len(self.rows))
        expect(not (taken > 1).any(), "each decision's features in a slot of their own")
        free = np.flatnonzero(taken == 0)[::-1]
        self.free, self.unused = grown(free, len(self.rows)), len(free)

    def _restored(self, sizes: Sizes) -> None:
        self._find_free()


@inlined
def keep(contexts: Contexts, at: int, x: np.ndarray) -> None:
    contexts.unused -= 1
    contexts.slot[at] = slot = contexts.free[contexts.unused]
    copy(x, contexts.rows[slot])


@inlined
def recall(contexts: Contexts, observation: Observation) -> bool:
    """Put a decision's features in the observation, if they are still kept."""
    slot = contexts.slot[position(contexts.records, observation.number)]
    if slot >= 0:
        copy(contexts.rows[slot], observation.x)
    elif slot == PACKED:
        contexts.unpack(observation)
    return bool(slot != GONE)


@inlined
def release(contexts: Contexts, at: int) -> None:
    if contexts.slot[at] >= 0:
        contexts.free[contexts.unused] = contexts.slot[at]
        contexts.unused += 1
    contexts.slot[at] = GONE

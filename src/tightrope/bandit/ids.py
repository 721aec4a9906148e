"""The ids by which outcomes find their decision."""

import os
import secrets
import weakref
from collections.abc import Sequence
from numbers import Integral
from reprlib import repr as brief
from typing import ClassVar

import numpy as np

from tightrope._persist.schema import Plain, Sizes, Stored, expect, wholes
from tightrope.bandit.decisions import Decision, Decisions

LONGEST_ID = 256
LOWEST_BASE, HIGHEST_BASE = 10**14, 9 * 10**14  # so that every id is exact as a JSON number
MOST_DECISIONS = 10**12
_everyone: "weakref.WeakSet[Ids]" = weakref.WeakSet()


class Ids(Stored):
    """A decision's own id is its number plus a random base, so that another bandit's ids are not taken for ours.

    A bandit that was loaded, copied or forked has a twin that may issue the same numbers. Unless a seed fixes its
    ids, it takes a new base before it next decides.
    """

    _schema: ClassVar = {
        "firsts": wholes("bases"),
        "bases": wholes("bases"),
        "named": Plain(
            "a decision's number for each id",
            lambda saved: type(saved) is dict and {*map(type, saved.values())} <= {int},
        ),
    }

    def __init__(self, base: int, is_seeded: bool) -> None:
        self.firsts, self.bases = np.zeros(1, int), np.array([base])  # the first number of each base
        self.named: dict[int | str, int] = {}  # the caller's ids
        self.is_seeded, self.has_twin = is_seeded, False
        _everyone.add(self)

    def _restored(self, sizes: Sizes) -> None:
        expect(sizes["bases"] and (np.diff(self.firsts) >= 0).all(), "the bases of the ids in order")
        self.note_twin()

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        _everyone.add(self)
        self.note_twin()

    def note_twin(self) -> None:
        self.has_twin = not self.is_seeded

    def part_from_twin(self, made: int, oldest: int) -> None:
        first = max(int(self.firsts.searchsorted(oldest, "right")) - 1, 0)
        base = LOWEST_BASE + secrets.randbelow(HIGHEST_BASE - LOWEST_BASE)
        self.firsts, self.bases = np.append(self.firsts[first:], made), np.append(self.bases[first:], base)
        self.has_twin = False

    def number(self, decision: object) -> int:
        """The number of a decision or an id, or -1."""
        key = checked_id(decision.id if isinstance(decision, Decision) else decision)
        if key in self.named:
            return self.named[key]
        stop = MOST_DECISIONS
        for first, base in zip(self.firsts.tolist()[::-1], self.bases.tolist()[::-1], strict=True):
            if isinstance(key, int) and first <= key - base < stop:
                return int(key - base)
            stop = first
        return -1

    def numbers(self, decisions: Decisions | Sequence[object]) -> np.ndarray:
        ids = decisions.ids if isinstance(decisions, Decisions) else decisions
        if isinstance(ids, np.ndarray) and ids.dtype == np.int64 and ids.ndim == 1 and not self.named:
            numbers = ids - self.bases[-1]
            if ((numbers >= self.firsts[-1]) & (numbers < MOST_DECISIONS)).all():
                return np.asarray(numbers)
        if isinstance(ids, str) or not hasattr(ids, "__len__"):
            raise TypeError(f"decisions must be what decide_many returned, or a list of ids, not {brief(ids)}")
        return np.array([self.number(key) for key in ids], np.int64)

    def name(self, key: int | str, number: int, oldest: int) -> None:
        self.named[key] = number
        if len(self.named) > 2 * (number - oldest) + 16:
            self.named = {key: number for key, number in self.named.items() if number >= oldest}


def _after_fork() -> None:
    for ids in _everyone:
        ids.note_twin()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def checked_id(key: object) -> int | str:
    if isinstance(key, str):
        if len(key) > LONGEST_ID:
            raise ValueError(f"an id may have at most {LONGEST_ID} characters, not {len(key):,}")
        return str(key)
    if type(key) is int or (isinstance(key, Integral) and not isinstance(key, bool)):
        return int(key)
    raise TypeError(f"a decision's id must be text or a whole number, not {brief(key)}")

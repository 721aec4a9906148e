"""The decisions lately handed out, kept so that late feedback can be matched with what each was based on."""

from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tightrope._persist.schema import Each, Sizes, Stored, expect, flags, reals, wholes
from tightrope.convex.methods.base import Round
from tightrope.convex.vectors import Floats, finite

MOST_KEPT = 1000
_MOST_NUMBERS = 2**23  # in all their memos, which limits the count in many dimensions
_OUT_OF_ORDER = 50  # decisions are kept this far behind the one last reported
_ROUNDING = 0.01  # of a coordinate's room


class Recent(Stored):
    """The lists have an entry for each decision, oldest first. They stay empty until feedback first comes late."""

    _schema: ClassVar = {
        "is_kept": flags(),
        "points": Each("recent", reals("coordinates")),
        "memos": Each("recent", reals("memo coordinates")),
        "counts": Each("recent", wholes()),
        "hinted": Each("recent", flags()),
        "expected": wholes(),
    }

    def __init__(self) -> None:
        self.is_kept = False
        self.points: list[Floats] = []
        self.memos: list[Floats] = []
        self.counts: list[int] = []  # the rounds that had been learned by then
        self.hinted: list[bool] = []
        self.expected = 0  # the entry after the one last reported
        self._keys: list[bytes] = []

    def add(self, round: Round) -> None:
        """Keep the current decision. Asking for the same one again in a round does not make it two."""
        key = round.point.tobytes()
        if self._keys and (self._keys[-1], self.counts[-1]) == (key, round.count):
            self._drop(slice(-1, None))
        self._keys.append(key)
        self.points.append(np.frombuffer(key))
        self.memos.append(round.memo.copy())
        self.counts.append(round.count)
        self.hinted.append(round.is_hinted)
        if len(self._keys) > min(MOST_KEPT, max(_MOST_NUMBERS // (round.memo.size + len(round.point)), 2)):
            self._drop(slice(1))
            self.expected = max(self.expected - 1, 0)

    def match(self, round: Round, at: ArrayLike) -> "Match":
        """Find the decision that `at` is, or is a rounded copy of. Nothing changes until the match is accepted."""
        recent, point = self, finite("at", at, round.point.shape).copy()
        if not self.is_kept:
            (recent := Recent()).add(round)
        if (entry := recent._find(point)) is None:
            point = round.domain.checked("at", point, _ROUNDING)
            entry = recent._nearest(point, round.room)
        return Match(recent, point, entry)

    def _find(self, point: Floats) -> int | None:
        """Of equal decisions, the one that is next if feedback comes in order, or else the latest."""
        key = point.tobytes()
        try:
            return self._keys.index(key, self.expected)
        except ValueError:
            return len(self._keys) - 1 - self._keys[::-1].index(key) if key in self._keys else None

    def _nearest(self, point: Floats, room: Floats) -> int | None:
        points = np.reshape(self.points, (-1, len(point)))
        gaps = (np.abs(points - point) / np.where(room > 0, room, 1.0)).max(axis=1)
        return self._find(points[gaps.argmin()]) if gaps.min(initial=np.inf) <= _ROUNDING else None

    def _drop(self, entries: slice) -> None:
        for values in self._keys, self.points, self.memos, self.counts, self.hinted:
            del values[entries]

    def _restored(self, sizes: Sizes) -> None:
        expect(all(count <= sizes["rounds"] for count in self.counts), "no decision from a later round")
        self.points, self.memos = ([np.array(each, float) for each in kept] for kept in (self.points, self.memos))
        self._keys = [point.tobytes() for point in self.points]


class Match(NamedTuple):
    recent: Recent
    point: Floats
    entry: int | None  # None if the decision is no longer kept, or was never ours

    def report(self, round: Round) -> None:
        """Tell the method which decision the coming feedback is about."""
        recent, entry = self.recent, self.entry
        round.reported, round.is_late, round.has_memo = self.point, True, entry is not None
        if entry is None:
            round.reported_memo, round.was_hinted = np.zeros_like(round.memo), False
        else:
            round.reported_memo, round.was_hinted = recent.memos[entry], recent.hinted[entry]
            round.delay = round.count - recent.counts[entry]

    def accept(self) -> Recent:
        self.recent.is_kept = True
        if self.entry is not None:
            self.recent._drop(slice(old := max(self.entry - _OUT_OF_ORDER, 0)))
            self.recent.expected = self.entry - old + 1
        return self.recent

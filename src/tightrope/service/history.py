"""Past statuses, for the status page's charts. One is noted only after something has happened."""

import time
from bisect import bisect_right
from dataclasses import asdict
from typing import Any

from tightrope import Bandit
from tightrope.service.journal import Journal
from tightrope.service.storage.base import Store

Sample = tuple[float, dict[str, Any]]  # a time and a status

HOUR, WEEK = 3600, 7 * 86_400
_BARS = 84
_DETAIL = 4  # stretches in a bar, of each of which the first and last samples are drawn
_EVERY = 60  # seconds, and less while the log is young


class Sampler:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._first: float | None = None
        self._last = 0.0
        self._waiting_since: float | None = None  # by the monotonic clock, when an event was first left unsampled
        self._interval = 0.0

    def is_waiting(self) -> bool:
        """Whether the last events of a burst are due to be sampled, although no request has come since."""
        return self._waiting_since is not None and time.monotonic() >= self._waiting_since + self._interval

    def note(self, bandit: Bandit, journal: Journal) -> None:
        if journal.new_events and self._waiting_since is None:
            self._waiting_since = time.monotonic()
        if self._waiting_since is None:
            return
        now = journal.time
        if not self.is_waiting():
            if abs(now - self._last) < self._interval:
                return
            self._last = next((at for _, at in self._store.sample_times(1)), 0.0)  # another replica's will do
            if abs(now - self._last) < self._interval:
                return
        if self._first is None:
            self._first = next((at for _, at in self._store.sample_times()), now)
        status = asdict(bandit.status())
        for constraint in status["constraints"]:
            constraint.pop("nearest", None)
            constraint.pop("groups", None)
        self._store.add_sample(now, status)
        self._last, self._waiting_since = now, None
        self._interval = min(_EVERY, 0.1 + abs(now - self._first) / 100)


def recent(store: Store, now: float) -> list[Sample]:
    """The last week's samples, thinned, after the one before them. The last that is an hour old is among them."""
    numbers: list[int] = []
    times: list[float] = []
    for number, at in reversed(store.sample_times()):
        # A wrong clock shows as a sample later than one that followed it, or as one from long ago.
        if now - 52 * WEEK < at <= (times[-1] if times else now):
            numbers.append(number)
            times.append(at)
    numbers, times = numbers[::-1], times[::-1]
    start, hour_ago = bisect_right(times, now - WEEK), bisect_right(times, now - HOUR) - 1
    width = bar_seconds(now - min(times[start:], default=now)) / _DETAIL
    stretch = [at // width for at in times]
    return store.samples(
        [
            numbers[i]
            for i in range(max(start - 1, 0), len(times))
            if i in (0, start - 1, hour_ago, len(times) - 1) or not stretch[i - 1] == stretch[i] == stretch[i + 1]
        ]
    )


def bar_seconds(span: float) -> int:
    """The round length of time that one bar stands for, in a chart of so many seconds."""
    return next((bar for bar in (1, 10, 60, 300, 900, HOUR) if span <= _BARS * bar), 2 * HOUR)

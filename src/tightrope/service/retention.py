"""Trims a log to a length of time.

Money and what was learned are in the snapshots, so only events before the older snapshot can go. A decision goes whole,
once it is closed and its last event is old. Changes to actions, limits and accounts stay for good.
"""

import time
from itertools import islice

from tightrope import Bandit
from tightrope.service.events import serial
from tightrope.service.journal import Journal
from tightrope.service.storage.base import PAGE, Event, Store

_TRAFFIC = ("decide", "refusal", "cancel", "warm_start")  # a decision's other events are found through its first
_LONGEST_REST = 3600  # seconds between two sweeps, which come ten times in the log's length if that is shorter
_FIRST_REST = 60
_SHORTEST_RETRY = 3600  # seconds for which a reply is kept, however short the log
_SHARE = 1 / 3  # of the time, while a sweep lasts


class Trimmer:
    """Sweeps the log from its start, a page at a time."""

    def __init__(self, store: Store, keep: float, now: float) -> None:
        self._store, self._keep = store, keep
        self._rest = min(keep / 10, _LONGEST_REST)
        self._due = time.monotonic() + min(self._rest, _FIRST_REST)
        self._last_reading = now
        self._now = 0.0
        self._after: int | None = None  # the last event that this sweep has seen

    def wait(self) -> float:
        return max(self._due - time.monotonic(), 0.0)

    def is_starting(self) -> bool:
        return self._after is None

    def step(self, bandit: Bandit, journal: Journal) -> None:
        began = time.monotonic()
        self._due = began + self._rest
        if self._after is None:
            # It takes two readings of the clock to delete anything, so one wrong reading cannot empty the log.
            self._after, self._now, self._last_reading = 0, min(journal.time, self._last_reading), journal.time
        end = self._store.snapshots()[-1]

        def is_old(event: Event) -> bool:
            return event.seq < end and event.time < self._now - self._keep

        page = list(islice(self._store.events(self._after, _TRAFFIC), PAGE))
        old = list(filter(is_old, page))
        doomed = [event.seq for event in old if event.body.get("id") is None]
        decided = [event.body for event in old if event.kind == "decide" and event.body["id"] is not None]
        closed = [str(body["id"]) for body in decided if not bandit.is_open(serial(body))]
        for events in self._store.decisions(closed).values():
            if all(map(is_old, events)):
                doomed += [event.seq for event in events]
        self._store.delete_events(doomed)
        more_replies = self._store.delete_replies(before=self._now - max(self._keep, _SHORTEST_RETRY))
        # The sweep ends at a page of recent events. One dated in the future had a wrong clock, and tells nothing.
        goes_on = bool(old) or any(event.time > journal.time for event in page)
        if goes_on or more_replies:
            self._after = page[-1].seq if goes_on else self._after
            self._due = began + (time.monotonic() - began) / _SHARE
        else:
            self._after = None

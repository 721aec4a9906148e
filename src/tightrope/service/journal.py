"""The log as a group of calls sees it: what is stored, and what the group has added and not yet written."""

from collections.abc import Collection, Sequence
from typing import Any

from tightrope._utils.errors import UnknownDecision
from tightrope.service.storage.base import Event, Head, Reply, Store


class Journal:
    """It is also the bandit's clock, which stands still during a group, so that a replay can show the same time."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.head = Head()  # the last event that the bandit in memory has seen
        self.time = 0.0
        self.new_events: list[Event] = []
        self._size = 1
        self._new_replies: list[Reply] = []
        self._decisions: dict[str, list[Event]] = {}
        self._replies: dict[str, Reply] = {}

    def now(self) -> float:
        return self.time

    def begin(self, time: float, size: int = 1, ids: Collection[str] = (), keys: Sequence[str] = ()) -> None:
        """Start a group of calls. One query fetches the decisions that they name, and one their keys' replies."""
        self.time, self._size = time, size
        self.new_events, self._new_replies, self._decisions = [], [], {}
        self._replies = {reply.key: reply for reply in self.store.replies(keys)}
        self._fetch(ids)

    def write(self) -> None:
        self.store.add_events(self.new_events)
        self.store.insert("replies", self._new_replies)

    def record(self, kind: str, body: dict[str, Any]) -> None:
        event = Event(self.head.seq + 1, self.time, kind, body)
        if (id := body.get("id")) is not None:
            self.events_of(id).append(event)
        self.new_events.append(event)
        self.head = Head(event.seq, event.time)

    def events_of(self, id: int | str) -> list[Event]:
        """A decision's events, oldest first, or none if there is no such decision."""
        if (key := str(id)) not in self._decisions:
            self._fetch([key])
        return self._decisions[key]

    def find(self, id: int | str) -> list[Event]:
        if events := self.events_of(id):
            return events
        raise no_decision(self.store.name, id)

    def is_taken(self, own_id: int | str) -> bool:
        """Whether a caller has used the id that the bandit has just made. Its next ones follow in a row."""
        if isinstance(own_id, int) and str(own_id) not in self._decisions:
            self._fetch([str(own_id + ahead) for ahead in range(max(self._size, len(self.new_events)))])
        return bool(self.events_of(own_id))

    def reply(self, key: str) -> Reply | None:
        """The first reply under one of the group's keys."""
        return self._replies.get(key)

    def keep_reply(self, key: str, request: bytes, status: int, body: bytes) -> None:
        self._replies[key] = Reply(key, request, status, body, self.time)
        self._new_replies.append(self._replies[key])

    def _fetch(self, ids: Collection[str]) -> None:
        if missing := [id for id in dict.fromkeys(ids) if id not in self._decisions]:
            found = self.store.decisions(missing)
            self._decisions |= {id: found.get(id, []) for id in missing}


def no_decision(bandit: str, id: int | str) -> UnknownDecision:
    return UnknownDecision(f"the log of {bandit} has no decision with the id {id!r}")

"""One bandit's tables, and the SQL that SQLite and PostgreSQL share. docs/reference/operations.md gives the format."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from tightrope.service.storage.encoding import decode, encode

VERSION = 2
COLUMNS = {
    "events": "seq, time, kind, decision, body, arrays",
    "replies": "key, request, status, body, time",
    "specs": "number, time, toml",
    "samples": "number, time, status",
}
# In every statement a table's name is in braces, and a value is a question mark.
SCHEMA = [
    "CREATE TABLE {events} (seq {integer} PRIMARY KEY, time {real} NOT NULL, kind TEXT NOT NULL, decision {label}, "
    "body TEXT NOT NULL, arrays {bytes})",
    "CREATE INDEX {events}_by_decision ON {events} (decision) WHERE decision IS NOT NULL",
    "CREATE TABLE {replies} (key {label} PRIMARY KEY, request {bytes} NOT NULL, status {integer} NOT NULL, "
    "body {bytes} NOT NULL, time {real} NOT NULL)",
    "CREATE INDEX {replies}_by_time ON {replies} (time)",
    "CREATE TABLE {specs} (number {integer} PRIMARY KEY, time {real} NOT NULL, toml TEXT NOT NULL)",
    "CREATE TABLE {samples} (number {integer} PRIMARY KEY, time {real} NOT NULL, status TEXT NOT NULL)",
]
PAGE = 500  # rows read or deleted at a time
_SAMPLES = 12_000  # over a week, at one a minute
_EVENTS = "SELECT seq, time, kind, body, arrays FROM {events} "


class StorageError(OSError):
    """The database cannot be read or written."""


class Event(NamedTuple):
    seq: int
    time: float
    kind: str
    body: dict[str, Any]


class Reply(NamedTuple):
    """What was answered under an idempotency key, and a digest of the request."""

    key: str
    request: bytes
    status: int
    body: bytes
    time: float


class Head(NamedTuple):
    """The newest event. Its time tells it from another of that number, as in a database restored from a backup."""

    seq: int = 0
    time: float = 0.0


class Store(ABC):
    """Writes join the transaction that `lock` or `begin` opens, and are durable once `commit` returns."""

    name: str

    def head(self) -> Head:
        return Head(*next(iter(self._run("SELECT seq, time FROM {events} ORDER BY seq DESC LIMIT 1")), ()))

    def events(self, after: int, kinds: Sequence[str] = ()) -> Iterator[Event]:
        """The events after a number, oldest first: all, or those of some kinds."""
        wanted = f"AND kind IN ({', '.join('?' * len(kinds))}) " if kinds else ""
        while rows := self._run(f"{_EVENTS}WHERE seq > ? {wanted}ORDER BY seq LIMIT {PAGE}", after, *kinds):
            yield from _events(rows)
            if len(rows) < PAGE:
                return
            after = rows[-1][0]

    def whole_from(self) -> int:
        """The first event after the last one that was trimmed. Events are numbered without gaps."""
        follows = "SELECT 1 FROM {events} AS earlier WHERE earlier.seq = later.seq - 1"
        rows = self._run(f"SELECT seq FROM {{events}} AS later WHERE NOT EXISTS ({follows}) ORDER BY seq DESC LIMIT 1")
        return int(rows[0][0]) if rows else 1

    def decisions(self, ids: Collection[str]) -> dict[str, list[Event]]:
        """The events of each of these decisions that exists, oldest first."""
        found = defaultdict(list)
        for event in sorted(_events(self._run_in(_EVENTS + "WHERE decision", list(map(self._label, ids))))):
            found[str(event.body["id"])].append(event)
        return dict(found)

    def add_events(self, events: Sequence[Event]) -> None:
        """An event whose body has an `id` is filed under that decision."""
        rows = [
            (seq, time, kind, None if (id := body.get("id")) is None else self._label(str(id)), *encode(body))
            for seq, time, kind, body in events
        ]
        self.insert("events", rows)

    def delete_events(self, seqs: Sequence[int]) -> None:
        self._run_in("DELETE FROM {events} WHERE seq", seqs)

    def replies(self, keys: Sequence[str]) -> list[Reply]:
        return [Reply(*row) for row in self._run_in(f"SELECT {COLUMNS['replies']} FROM {{replies}} WHERE key", keys)]

    def delete_replies(self, before: float) -> bool:
        """Delete a page of the replies older than a time, and tell whether there may be more."""
        keys = [key for (key,) in self._run(f"SELECT key FROM {{replies}} WHERE time < ? LIMIT {PAGE}", before)]
        self._run_in("DELETE FROM {replies} WHERE key", keys)
        return len(keys) == PAGE

    def specs(self) -> list[str]:
        """The text of each spec that was applied, oldest first."""
        return [toml for (toml,) in self._run("SELECT toml FROM {specs} ORDER BY number")]

    def add_spec(self, time: float, toml: str) -> None:
        self._run("INSERT INTO {specs} SELECT coalesce(max(number), 0) + 1, ?, ? FROM {specs}", time, toml)

    def snapshots(self) -> list[int]:
        """The last event in each of the kept snapshots, newest first."""
        return [seq for (seq,) in self._run("SELECT DISTINCT seq FROM {snapshots} ORDER BY seq DESC")]

    def drop_old_snapshots(self) -> None:
        """Two are kept, in case the newer is damaged."""
        self.begin()
        self._run_in("DELETE FROM {snapshots} WHERE seq", self.snapshots()[2:])
        self.commit()

    def add_sample(self, time: float, status: dict[str, Any]) -> None:
        text = to_json(status, inf_nan_mode="null").decode()
        self._run("INSERT INTO {samples} SELECT coalesce(max(number), 0) + 1, ?, ? FROM {samples}", time, text)
        self._run("DELETE FROM {samples} WHERE number <= (SELECT max(number) FROM {samples}) - ?", _SAMPLES)

    def sample_times(self, count: int = _SAMPLES) -> list[tuple[int, float]]:
        """The numbers and times of the latest samples, oldest first."""
        return self._run("SELECT number, time FROM {samples} ORDER BY number DESC LIMIT ?", count)[::-1]

    def samples(self, numbers: Sequence[int]) -> list[tuple[float, dict[str, Any]]]:
        rows = sorted(self._run_in("SELECT number, time, status FROM {samples} WHERE number", numbers))
        return [(time, from_json(status)) for _, time, status in rows]

    @abstractmethod
    def lock(self) -> tuple[Head, float] | None:
        """Become the only writer until the transaction ends, and return the head and the database's time.

        None means that another replica is still writing: try again.
        """

    @abstractmethod
    def begin(self) -> None:
        """Open a transaction for upkeep, which adds no event and so needs no lock."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def rollback(self) -> None:
        """End any open transaction. It never raises."""

    @abstractmethod
    def probe(self) -> None:
        """Raise unless a write can be made durable."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        """Add rows that have the table's `COLUMNS`."""

    @abstractmethod
    def add_snapshot(self, seq: int, save: Callable[[Path], object]) -> None:
        """Keep the file that `save` writes."""

    @abstractmethod
    def snapshot(self, seq: int) -> AbstractContextManager[Path]:
        """A snapshot as a file."""

    @abstractmethod
    def _run(self, statement: str, *values: Any) -> list[Any]: ...

    @abstractmethod
    def _run_in(self, statement: str, values: Sequence[Any]) -> list[Any]:
        """Run a statement that ends with a column, for the rows where that column has one of these values."""

    def _label(self, id: str) -> str:
        """An id as the index holds it."""
        return id


class State(ABC):
    """All the bandits in one place. As text it names that place, with no password."""

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def open(self, name: str, *, read_only: bool = False) -> Store:
        """A bandit's store, which is made or brought up to date unless it is only to be read."""

    @abstractmethod
    def serving(self) -> AbstractContextManager[object]:
        """Hold whatever a server needs to hold."""


def check_version(version: int, place: object) -> None:
    if version > VERSION:
        raise ValueError(
            f"{place} has format version {version}, and this release reads up to version {VERSION}; upgrade tightrope"
        )


def _events(rows: list[Any]) -> list[Event]:
    return [Event(seq, time, kind, decode(body, arrays)) for seq, time, kind, body, arrays in rows]

"""All of the SQL: one bandit's event log, the replies kept for retries, its specs, snapshots and past statuses."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

VERSION = 1
_FILE = "log.sqlite"
_SAMPLES = 10_000  # a week, at one a minute
_SCHEMA = f"""
BEGIN;
CREATE TABLE events (
  seq INTEGER PRIMARY KEY, time REAL NOT NULL, kind TEXT NOT NULL, decision TEXT, body TEXT NOT NULL
);
CREATE INDEX events_by_decision ON events (decision) WHERE decision IS NOT NULL;
CREATE TABLE replies (key TEXT PRIMARY KEY, request BLOB NOT NULL, status INTEGER NOT NULL, body BLOB NOT NULL);
CREATE TABLE specs (number INTEGER PRIMARY KEY, time REAL NOT NULL, toml TEXT NOT NULL);
CREATE TABLE snapshots (seq INTEGER PRIMARY KEY);
CREATE TABLE samples (number INTEGER PRIMARY KEY, time REAL NOT NULL, status TEXT NOT NULL);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class StorageError(OSError):
    """The database cannot be read or written."""


class Event(NamedTuple):
    time: float
    kind: str
    body: dict[str, Any]


class Store:
    """Writes join one open transaction, which this object's reads see. They are durable once `commit` returns."""

    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        self.folder = folder
        if not read_only:
            _make_folder(folder)
        address = f"{(folder / _FILE).resolve().as_uri()}?mode={'ro' if read_only else 'rwc'}"
        try:
            with ExitStack() as on_failure:
                # The thread that opens a store may hand it to another. Only one uses it at a time.
                self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
                on_failure.callback(self.close)
                self._prepare(read_only)
                on_failure.pop_all()
        except sqlite3.Error as error:
            raise StorageError(f"cannot open {folder / _FILE}: {error}") from error

    def append(self, event: Event) -> None:
        """Add to the log. An event whose body has an `id` is filed under that decision."""
        self._run(
            "INSERT INTO events (time, kind, decision, body) VALUES (?, ?, ?, ?)",
            (event.time, event.kind, event.body.get("id"), to_json(event.body).decode()),
        )

    def last(self) -> tuple[int, float]:
        """The number and time of the newest event."""
        return next(self._rows("SELECT seq, time FROM events ORDER BY seq DESC LIMIT 1"), (0, 0.0))

    def events(self, after: int) -> Iterator[Event]:
        return _events(self._rows("SELECT time, kind, body FROM events WHERE seq > ? ORDER BY seq", after))

    def has(self, decision: int | str) -> bool:
        return any(self._rows("SELECT 1 FROM events WHERE decision = ?", decision))

    def story(self, decision: int | str) -> list[Event]:
        """The events of one decision, oldest first."""
        query = "SELECT time, kind, body FROM events WHERE decision = ? ORDER BY seq"
        return list(_events(self._rows(query, decision)))

    def stories(self) -> Iterator[list[Event]]:
        """The story of every decision, in the order in which they were made."""
        rows = self._rows(
            "SELECT first.seq, later.time, later.kind, later.body FROM events AS first "
            "JOIN events AS later USING (decision) WHERE first.kind = 'decide' ORDER BY first.seq, later.seq"
        )
        for _, group in groupby(rows, lambda row: row[0]):
            yield list(_events(row[1:] for row in group))

    def keep_reply(self, key: str, request: bytes, status: int, body: bytes) -> None:
        self._run("INSERT INTO replies VALUES (?, ?, ?, ?)", (key, request, status, body))

    def reply(self, key: str) -> tuple[bytes, int, bytes] | None:
        """The digest of the request that first used `key`, and the status and body of its reply."""
        return next(self._rows("SELECT request, status, body FROM replies WHERE key = ?", key), None)

    def add_spec(self, time: float, toml: str) -> None:
        self._run("INSERT INTO specs (time, toml) VALUES (?, ?)", (time, toml))

    def spec(self) -> str | None:
        """The text of the spec that was last applied."""
        return next((toml for (toml,) in self._rows("SELECT toml FROM specs ORDER BY number DESC LIMIT 1")), None)

    def add_snapshot(self, seq: int) -> None:
        self._run("INSERT OR REPLACE INTO snapshots VALUES (?)", (seq,))
        self._run("DELETE FROM snapshots WHERE seq NOT IN (SELECT seq FROM snapshots ORDER BY seq DESC LIMIT 2)")

    def snapshots(self) -> list[int]:
        """The last event in each of the two kept snapshots, newest first."""
        return [seq for (seq,) in self._rows("SELECT seq FROM snapshots ORDER BY seq DESC")]

    def add_sample(self, time: float, status: dict[str, Any]) -> None:
        self._run("INSERT INTO samples (time, status) VALUES (?, ?)", (time, to_json(status).decode()))
        self._run("DELETE FROM samples WHERE number <= last_insert_rowid() - ?", (_SAMPLES,))

    def samples(self, count: int) -> list[tuple[float, dict[str, Any]]]:
        """At most about `count` past statuses, evenly spread, with their times."""
        (total,) = next(self._rows("SELECT count(*) FROM samples"))
        query = "SELECT time, status FROM samples WHERE (number - 1) % ? = 0 ORDER BY number"
        return [(time, from_json(status)) for time, status in self._rows(query, total // count + 1)]

    def probe(self) -> None:
        """Raise unless a write can be made durable."""
        self._run(f"PRAGMA user_version = {VERSION}")
        self.commit()

    def commit(self) -> None:
        if self._database.in_transaction:
            self._run("COMMIT")

    def rollback(self) -> None:
        if self._database.in_transaction:
            self._run("ROLLBACK")

    def close(self) -> None:
        self._database.close()

    def _prepare(self, read_only: bool) -> None:
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise ValueError(
                f"{self.folder} has format version {version}, and this release reads up to version {VERSION}; "
                "upgrade tightrope"
            )
        if not read_only:
            # FULL syncs at every commit. Without fullfsync, macOS leaves the data in the drive's cache.
            self._database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON")
            if version == 0:
                self._database.executescript(_SCHEMA)

    def _run(self, statement: str, values: Sequence[Any] = ()) -> None:
        try:
            self._database.execute(statement, values)
        except sqlite3.Error as error:
            raise StorageError(f"cannot write the log of {self.folder.name}: {error}") from error

    def _rows(self, query: str, *values: Any) -> Iterator[Any]:
        try:
            yield from self._database.execute(query, values)
        except sqlite3.Error as error:
            raise StorageError(f"cannot read the log of {self.folder.name}: {error}") from error


def stored_names(state: Path) -> list[str]:
    """The bandits that have a log in a state folder."""
    return sorted(path.parent.name for path in state.glob(f"*/{_FILE}"))


@contextmanager
def exclusive(state: Path) -> Iterator[None]:
    """Hold a state folder. SQLite's lock works on every platform, and goes when the process does."""
    _make_folder(state)
    try:
        lock = sqlite3.connect(state / ".lock", timeout=0)
        lock.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise ValueError(f"another server is using {state}: stop it first, or choose another folder") from None
        raise StorageError(f"cannot lock {state}: {error}") from error
    with closing(lock):
        yield


def _events(rows: Iterable[Any]) -> Iterator[Event]:
    return (Event(time, kind, from_json(body)) for time, kind, body in rows)


def _make_folder(folder: Path) -> None:
    """Private, because the log holds users' contexts; and synced, or a power cut could take the whole folder."""
    if folder.is_dir():
        return
    folder.mkdir(0o700, parents=True)
    if os.name == "posix":
        parent = os.open(folder.parent, os.O_RDONLY)
        try:
            os.fsync(parent)
        finally:
            os.close(parent)

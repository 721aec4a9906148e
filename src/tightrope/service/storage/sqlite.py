"""The state as a folder: for each bandit, a SQLite file and two snapshots. One server holds it at a time."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from tightrope.service.storage import migrations
from tightrope.service.storage.base import (
    COLUMNS,
    PAGE,
    SCHEMA,
    VERSION,
    Head,
    State,
    StorageError,
    Store,
    check_version,
)

_FILE = "log.sqlite"
_MOVED = "MOVED"
_WORDS = {"integer": "INTEGER", "real": "REAL", "label": "TEXT", "bytes": "BLOB"}
_WORDS |= {table: table for table in (*COLUMNS, "snapshots")}


class Folder(State):
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def names(self) -> list[str]:
        return sorted(path.parent.name for path in self.path.glob(f"*/{_FILE}"))

    def open(self, name: str, *, read_only: bool = False) -> "SqliteStore":
        return SqliteStore(self.path / name, read_only)

    @contextmanager
    def serving(self) -> Iterator[None]:
        """SQLite's lock works on every platform, and goes when the process does."""
        _make_folder(self.path)
        try:
            lock = sqlite3.connect(self.path / ".lock", timeout=0)
            lock.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise ValueError(f"another server is using {self}: stop it first, or choose another folder") from None
            raise StorageError(f"cannot lock {self}: {error}") from error
        with closing(lock):
            if (note := self.path / _MOVED).exists():
                raise ValueError(
                    f"{self} was moved to {note.read_text('utf-8').strip()}, and serving both would spend each budget "
                    f"twice. To go back to the folder as it was, delete {note}"
                )
            yield

    def mark_moved(self, to: State) -> None:
        (self.path / _MOVED).write_text(f"{to}\n", "utf-8")


class SqliteStore(Store):
    def __init__(self, folder: Path, read_only: bool) -> None:
        self.folder, self.name = folder, folder.name
        try:
            with ExitStack() as on_failure:
                self._database = _connect_to_read(folder / _FILE) if read_only else _connect_to_write(folder / _FILE)
                on_failure.callback(self.close)
                self._prepare(read_only)
                on_failure.pop_all()
        except sqlite3.Error as error:
            raise StorageError(f"cannot open {folder / _FILE}: {error}") from error

    def lock(self) -> tuple[Head, float]:
        self.begin()
        return self.head(), time.time()

    def begin(self) -> None:
        self._run("BEGIN")

    def commit(self) -> None:
        self._run("COMMIT")

    def rollback(self) -> None:
        with suppress(sqlite3.Error):
            self._database.rollback()

    def probe(self) -> None:
        self._run(f"PRAGMA user_version = {VERSION}")

    def close(self) -> None:
        self._database.close()

    def insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        # `executemany` gives up the interpreter's lock at each row, and must then wait to get it back.
        for start in range(0, len(rows), PAGE):
            page = rows[start : start + PAGE]
            marks = ",".join([_marks(len(page[0]))] * len(page))
            self._run(f"INSERT INTO {table} ({COLUMNS[table]}) VALUES {marks}", *chain.from_iterable(page))

    def rows(self, table: str) -> Iterator[list[Any]]:
        """A whole table, a page at a time."""
        with closing(self._database.execute(f"SELECT {COLUMNS[table]} FROM {table}")) as cursor:
            yield from iter(lambda: cursor.fetchmany(PAGE), [])

    def add_snapshot(self, seq: int, save: Callable[[Path], object]) -> None:
        save(self._snapshot_path(seq))
        self._run("INSERT OR REPLACE INTO snapshots VALUES (?)", seq)

    def snapshot(self, seq: int) -> AbstractContextManager[Path]:
        return nullcontext(self._snapshot_path(seq))

    def drop_old_snapshots(self) -> None:
        super().drop_old_snapshots()
        kept = {self._snapshot_path(seq) for seq in self.snapshots()}
        for path in set(self.folder.glob("*snapshot-*")) - kept:  # a crash may have left drafts too
            path.unlink()

    def _snapshot_path(self, seq: int) -> Path:
        return self.folder / f"snapshot-{seq}.zip"

    def _prepare(self, read_only: bool) -> None:
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        check_version(version, self.folder)
        if read_only:
            self._database.executescript(";".join(["PRAGMA temp_store=MEMORY", *migrations.VIEWS.get(version, ())]))
            return
        # Starting afresh would hand out the budget a second time.
        if version == 0 and set(self.folder.glob("snapshot-*.zip")) - {self._snapshot_path(0)}:
            raise StorageError(f"{self.folder} has snapshots but no log; restore it, or remove the folder")
        # FULL syncs at every commit. Without fullfsync, macOS leaves the data in the drive's cache.
        self._database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON")
        if version == 0:
            steps = [*map(_in_dialect, SCHEMA), "CREATE TABLE snapshots (seq INTEGER PRIMARY KEY)"]
        else:
            steps = [step for old in range(version, VERSION) for step in migrations.UPGRADES[old]]
        if steps:
            self._database.executescript(";".join(["BEGIN", *steps, f"PRAGMA user_version = {VERSION}", "COMMIT"]))

    def _run(self, statement: str, *values: Any) -> list[Any]:
        try:
            return self._database.execute(_in_dialect(statement), values).fetchall()
        except sqlite3.Error as error:
            raise StorageError(f"cannot use the log of {self.name}: {error}") from error

    def _run_in(self, statement: str, values: Sequence[Any]) -> list[Any]:
        pages = (values[start : start + PAGE] for start in range(0, len(values), PAGE))
        return [row for page in pages for row in self._run(f"{statement} IN {_marks(len(page))}", *page)]


@lru_cache(maxsize=512)
def _in_dialect(statement: str) -> str:
    return statement.format_map(_WORDS)


def _marks(count: int) -> str:
    return f"({','.join('?' * count)})"


def _connect(path: Path, options: str) -> sqlite3.Connection:
    # The thread that opens a store may hand it to another. Only one uses it at a time.
    address = f"{path.resolve().as_uri()}?{options}"
    return sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False, cached_statements=512)


def _connect_to_write(path: Path) -> sqlite3.Connection:
    _make_folder(path.parent)
    return _connect(path, "mode=rwc")


def _connect_to_read(path: Path) -> sqlite3.Connection:
    """A reader shares an index of the write-ahead log through a file, which it cannot make in a read-only backup."""
    if _is_writable(path.parent) or Path(f"{path}-shm").exists():
        return _connect(path, "mode=ro")
    if not Path(f"{path}-wal").exists():
        return _connect(path, "immutable=1")
    # With no server there, the index can live in memory, which SQLite allows to a connection that shares nothing.
    database = _connect(path, f"mode=ro&vfs={'win32' if os.name == 'nt' else 'unix'}-none")
    database.execute("PRAGMA locking_mode=EXCLUSIVE")
    return database


def _is_writable(folder: Path) -> bool:
    return os.access(folder, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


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

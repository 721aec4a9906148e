"""The state in PostgreSQL, which any number of replicas share.

A replica may write a bandit's log only in a transaction that holds that bandit's advisory lock. The lock and the writes
end together, so a replica that has lost the one cannot commit the other, however long it was away.
"""

import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from tightrope.service.storage.base import COLUMNS, SCHEMA, VERSION, Head, State, StorageError, Store, check_version

STALLED = 2.5  # seconds for which a lock's holder may be silent before a waiting replica ends its session
_HEARTBEAT = 0.4  # seconds between a busy holder's signs of life
_LONGEST_TURN = 120  # seconds after which it gives none, in case it hangs
_PART = 8 * 2**20  # bytes of a snapshot in one row
_LOCKS = 0x74726F70  # the first half of every advisory lock's key; the second is the table of events, or 0
_TYPES = {"integer": "bigint", "real": "double precision", "label": 'text COLLATE "C"', "bytes": "bytea"}
# Without these, a connection that the network has dropped silently would hang for a quarter of an hour.
_DEFAULTS = {"connect_timeout": 3, "tcp_user_timeout": 4000, "keepalives_idle": 2, "keepalives_interval": 1}
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '250ms'"
_EVICT = f"""
SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND classid = {_LOCKS} AND objid = %s AND datname = current_database()
  AND wait_event_type = 'Client' AND state_change < clock_timestamp() - %s * interval '1 second'
"""


class Database(State):
    def __init__(self, url: str) -> None:
        # libpq quotes the parts of a URL that it cannot use, and takes the rest of such a password for the host.
        address = url.partition("://")[2]
        unclear = address.count("@") > 1 or re.search("[/?].*@", address)
        try:
            given = {} if unclear else conninfo_to_dict(url)
        except psycopg.Error:
            unclear = True
        if unclear or not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            raise ValueError(
                "the state is not a valid URL, as in postgresql://user:password@host:5432/database. "
                "In a user's name or a password, write @ as %40, / as %2F, ? as %3F and % as %25"
            )
        self._settings: dict[str, Any] = {"application_name": "tightrope", **_DEFAULTS, **given}
        self._settings["client_encoding"] = "utf8"

    def __str__(self) -> str:
        host, port, name = (self._settings.get(key, "") for key in ("host", "port", "dbname"))
        return f"postgresql://{host}{port and ':'}{port}/{name}"

    def names(self) -> list[str]:
        with closing(Session(self)) as session:
            return sorted(session.bandits())

    def open(self, name: str, *, read_only: bool = False) -> "PostgresStore":
        session = Session(self)
        try:
            if name not in session.bandits() and not read_only:
                session.lock_catalogue()
                session.create(name)
                session.run("COMMIT")
            return PostgresStore(session, name)
        except BaseException:
            session.close()
            raise

    def serving(self) -> AbstractContextManager[object]:
        return nullcontext()

    def connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(**self._settings, autocommit=True)
        connection.execute(  # a reply promises that its commit is on disk
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )
        # Every query has an index. A plan made while a table was small would go on reading all of it as it grew.
        connection.execute("SET enable_seqscan = off")
        return connection


class Session:
    """A connection, which is made again after a failure, but never within a transaction."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._connection: psycopg.Connection[Any] | None = None
        self._in_use = threading.RLock()
        self._locked_at: float | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._beat, name="tightrope heartbeat", daemon=True).start()

    @contextmanager
    def connection(self) -> Iterator[psycopg.Connection[Any]]:
        with self._in_use:
            try:
                if self._connection is None:
                    self._connection = self.database.connect()
                yield self._connection
            except psycopg.Error as error:
                raise StorageError(f"cannot use {self.database}: {str(error).strip().splitlines()[0]}") from None

    def run(self, statement: str, values: Sequence[Any] | None = None) -> list[Any]:
        with self.connection() as connection:
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.rownumber is not None else []

    def lock(self, key: int, then: str) -> Any:
        """Open a transaction that holds a lock, and return the row of the query `then`; or None after a short wait."""
        with self.connection() as connection:
            try:
                cursor = connection.execute(f"{_BEGIN}; SELECT pg_advisory_xact_lock({_LOCKS}, {key}); {then}")
            except psycopg.errors.LockNotAvailable:
                connection.execute("ROLLBACK")
                connection.execute(_EVICT, (key, STALLED))
                return None
            self._locked_at = time.monotonic()
            while cursor.nextset():
                pass
            return cursor.fetchone()

    def commit(self) -> None:
        with self.connection() as connection:
            self._locked_at = None
            if connection.execute("COMMIT").statusmessage != "COMMIT":
                raise StorageError(f"{self.database} rolled the transaction back")

    def rollback(self) -> None:
        with self._in_use:
            self._locked_at = None
            if self._connection is None or self._connection.info.transaction_status == TransactionStatus.IDLE:
                return
            self._connection.close()
            self._connection = None

    def close(self) -> None:
        self._closed.set()
        with self._in_use:
            if self._connection is not None:
                self._connection.close()

    def bandits(self) -> dict[str, tuple[int, int]]:
        """The number and the format version of each bandit."""
        if self.run("SELECT to_regclass('tightrope_bandits')") == [(None,)]:
            return {}
        return {
            name: (n, version) for name, n, version in self.run("SELECT name, number, version FROM tightrope_bandits")
        }

    def lock_catalogue(self) -> None:
        """Replicas that start together make the tables one at a time."""
        while not self.lock(0, "SELECT 1"):
            pass
        self.run(
            "CREATE TABLE IF NOT EXISTS tightrope_bandits "
            "(number serial PRIMARY KEY, name text UNIQUE NOT NULL, version integer NOT NULL)"
        )

    def create(self, name: str) -> None:
        if name in self.bandits():
            return
        [(number,)] = self.run(
            "INSERT INTO tightrope_bandits (name, version) VALUES (%s, %s) RETURNING number", (name, VERSION)
        )
        parts = "CREATE TABLE {snapshots} (seq bigint, part integer, data bytea NOT NULL, PRIMARY KEY (seq, part))"
        uncompressed = "ALTER TABLE {snapshots} ALTER data SET STORAGE EXTERNAL"  # numbers hardly compress
        arrays = "ALTER TABLE {events} ALTER arrays SET STORAGE EXTERNAL"
        self.run(";".join([*SCHEMA, parts, uncompressed, arrays]).format_map(_TYPES | _tables(number)))

    def _beat(self) -> None:
        """Show that a lock's holder is busy, as with a refit, and not frozen or gone."""
        while not self._closed.wait(_HEARTBEAT):
            with self._in_use, suppress(StorageError):
                if self._locked_at and _HEARTBEAT < time.monotonic() - self._locked_at < _LONGEST_TURN:
                    self.run("SELECT 1")


class PostgresStore(Store):
    def __init__(self, session: Session, name: str) -> None:
        self.name, self._session = name, session
        self._number, version = session.bandits()[name]
        check_version(version, f"{name} in {session.database}")
        self._tables = _tables(self._number)
        # The table's own number differs between two schemas of one database, where the bandit's may not.
        [(self._key,)] = session.run("SELECT %s::regclass::oid::integer", (self._tables["events"],))

    def lock(self) -> tuple[Head, float] | None:
        query = (
            "SELECT date_part('epoch', clock_timestamp()), coalesce(max(seq), 0), coalesce(max(time), 0) "
            f"FROM (SELECT seq, time FROM {self._tables['events']} ORDER BY seq DESC LIMIT 1) AS head"
        )
        row = self._session.lock(self._key, query)
        return row and (Head(*row[1:]), row[0])

    def begin(self) -> None:
        self._session.run(_BEGIN)

    def commit(self) -> None:
        self._session.commit()

    def rollback(self) -> None:
        self._session.rollback()

    def probe(self) -> None:
        self._run("UPDATE tightrope_bandits SET version = version WHERE number = ?", self._number)

    def close(self) -> None:
        self._session.close()

    def insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            statement = f"COPY {self._tables[table]} ({COLUMNS[table]}) FROM STDIN"
            with self._session.connection() as connection, connection.cursor().copy(statement) as copy:
                for row in rows:
                    copy.write_row(row)

    def add_snapshot(self, seq: int, save: Callable[[Path], object]) -> None:
        with TemporaryDirectory() as folder:
            save(path := Path(folder, "snapshot.zip"))
            with path.open("rb") as file:
                for part, data in enumerate(iter(partial(file.read, _PART), b"")):
                    self._run("INSERT INTO {snapshots} VALUES (?, ?, ?)", seq, part, data)

    @contextmanager
    def snapshot(self, seq: int) -> Iterator[Path]:
        with TemporaryDirectory() as folder:
            path = Path(folder, f"snapshot-{seq}.zip")
            query = f"SELECT data FROM {self._tables['snapshots']} WHERE seq = %s ORDER BY part"
            with self._session.connection() as connection, path.open("wb") as file:
                file.writelines(data for (data,) in connection.cursor().stream(query, (seq,), binary=True))
            yield path

    def _run(self, statement: str, *values: Any) -> list[Any]:
        return self._session.run(statement.format_map(self._tables).replace("?", "%s"), values)

    def _run_in(self, statement: str, values: Sequence[Any]) -> list[Any]:
        return self._run(f"{statement} = ANY(?)", list(values)) if values else []

    def _label(self, id: str) -> str:
        return id.replace("\0", "\ufffd")  # PostgreSQL's text cannot hold it; the body has the true id


def _tables(number: int) -> dict[str, str]:
    return {table: f"tightrope_{number}_{table}" for table in (*COLUMNS, "snapshots")}

"""Moves a state folder into PostgreSQL."""

import shutil
from contextlib import closing
from functools import partial
from itertools import islice

from tightrope.service.storage import open_state
from tightrope.service.storage.base import PAGE, Store
from tightrope.service.storage.postgres import Database, PostgresStore, Session
from tightrope.service.storage.sqlite import Folder, SqliteStore


def move(source: str, target: str) -> list[str]:
    """Copy every bandit in one transaction, mark the folder as moved, and return the bandits' names."""
    folder, database = open_state(source), open_state(target)
    if not (isinstance(folder, Folder) and isinstance(database, Database)):
        raise ValueError("give the state folder first, and then a URL that starts with postgresql://")
    if not (names := folder.names()):
        raise ValueError(f"{folder} is not the state folder of a server")
    with folder.serving(), closing(Session(database)) as session:
        session.lock_catalogue()
        if taken := sorted(set(names) & set(session.bandits())):
            raise ValueError(f"{database} already holds {', '.join(taken)}, so nothing was moved")
        for name in names:
            session.create(name)
            with closing(folder.open(name, read_only=True)) as store:
                _copy(store, PostgresStore(session, name))
        session.commit()
        folder.mark_moved(database)
    return names


def _copy(source: SqliteStore, target: Store) -> None:
    events = source.events(0)
    while page := list(islice(events, PAGE)):
        target.add_events(page)
    for table in "replies", "specs", "samples":
        for rows in source.rows(table):
            target.insert(table, rows)
    for seq in source.snapshots():
        with source.snapshot(seq) as path:
            target.add_snapshot(seq, partial(shutil.copyfile, path))

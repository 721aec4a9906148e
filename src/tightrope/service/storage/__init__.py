"""Where the bandits' logs and snapshots are kept: a folder of SQLite files, or a PostgreSQL database."""

import os
import re
from pathlib import Path

from tightrope._utils.errors import require
from tightrope.service.storage.base import State
from tightrope.service.storage.sqlite import Folder


def open_state(address: str | os.PathLike[str]) -> State:
    """The state that a path or a PostgreSQL URL names."""
    address = os.fspath(address)
    if address.startswith(("postgresql://", "postgres://")):
        database: State = require("tightrope.service.storage.postgres", "service").Database(address)
        return database
    # A mistyped URL would become a folder's name, with its password, and a second budget.
    if re.search(r"^[\w+]{2,}:[/\\]|:[^/\\]*@|\bpassword=", address):
        raise ValueError("the state must be a folder, or a URL that starts with postgresql://")
    return Folder(Path(address))

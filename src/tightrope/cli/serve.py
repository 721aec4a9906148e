"""`tightrope serve`, and the commands that read or move its state."""

import json
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tightrope._utils.errors import require
from tightrope.cli.output import compile_notice, say

State = Annotated[
    str, Argument(metavar="STATE", help="The server's state folder or postgresql:// URL. The server may be running.")
]
Name = Annotated[str | None, Option("--bandit", metavar="NAME", help="Which bandit, if the state holds several.")]


def serve(
    specs: Annotated[list[Path], Argument(metavar="SPEC...", help="A TOML file for each bandit, which it names.")],
    state: Annotated[
        str,
        Option(
            metavar="DIR|URL",
            help="Where to keep what was spent and learned: a folder, or a postgresql:// URL that replicas share.",
        ),
    ],
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free port.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="Beyond loopback, TIGHTROPE_TOKEN must be set.")] = "127.0.0.1",
    keep: Annotated[
        str | None,
        Option(metavar="DURATION", help='How long the log holds closed decisions, as in "30 days". Default: for good.'),
    ] = None,
) -> None:
    """Serve decisions over HTTP, from one budget that survives crashes."""
    from tightrope.files.specs import duration

    length = None if keep is None else duration(keep)
    if keep is not None and not length:
        raise ValueError(f'--keep must be a duration such as "30 days" or "12h", not {keep!r}')
    server = require("tightrope.service.server", "service")
    token = os.environ.get(server.TOKEN_VARIABLE)  # never an option, which any user could read in the process list
    with compile_notice():
        server.serve(specs, state, host, port, token, length, lambda url: say(f"Serving at {url}"))


def export(
    state: State,
    file: Annotated[Path, Argument(metavar="FILE", help="A .parquet, .jsonl or .csv file to write.")],
    name: Name = None,
) -> None:
    """Write a server's decisions as a log for evaluate or warm_start."""
    from tightrope.service import export

    say(f"Wrote {export.write_log(state, name, file):,} decisions to {file}")


def lookup(
    state: State, id: Annotated[str, Argument(metavar="ID", help="The decision's id.")], name: Name = None
) -> None:
    """Print one of a server's decisions, with its outcomes, as JSON."""
    from tightrope.service import export

    print(json.dumps(export.lookup(state, name, id), indent=2))


def move(
    folder: Annotated[str, Argument(metavar="DIR", help="The state folder of a server that has stopped.")],
    database: Annotated[str, Argument(metavar="URL", help="A postgresql:// URL.")],
) -> None:
    """Move a state folder into PostgreSQL, whole."""
    names = require("tightrope.service.storage.move", "service").move(folder, database)
    say(f"Moved {', '.join(names)}. The folder can still be read, and no longer served.")

"""`tightrope serve`, and the two commands that read its state folder."""

import json
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tightrope._utils.errors import require
from tightrope.cli.output import compile_notice, say

State = Annotated[Path, Argument(metavar="DIR", help="The server's state folder. The server may be running.")]
Name = Annotated[str | None, Option("--bandit", metavar="NAME", help="Which bandit, if the folder holds several.")]


def serve(
    specs: Annotated[list[Path], Argument(metavar="SPEC...", help="A TOML file for each bandit, which it names.")],
    state: Annotated[Path, Option(metavar="DIR", help="The folder that keeps what was spent and learned.")],
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free port.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="Beyond loopback, TIGHTROPE_TOKEN must be set.")] = "127.0.0.1",
) -> None:
    """Serve decisions over HTTP, from one budget that survives crashes."""
    server = require("tightrope.service.server", "service")
    token = os.environ.get(server.TOKEN_VARIABLE)  # never an option, which any user could read in the process list
    with compile_notice():
        server.serve(specs, state, host, port, token, lambda url: say(f"Serving at {url}"))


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

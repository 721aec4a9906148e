"""tightrope init."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tightrope.cli import options
from tightrope.cli.output import printable, say


def init(
    table: Annotated[Path, Argument(metavar="TABLE", help="A table or a log.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="SPEC", help="Write to this new file. Default: print.")
    ] = None,
    action: options.Action = "action",
    probability: options.Probability = "probability",
) -> None:
    """Write a commented starting spec from a table's columns."""
    from tightrope.files.drafts import draft_spec

    text = draft_spec(table, action=action, probability=probability)
    if output is None:
        print(printable(text), end="")
        return
    with output.open("x", encoding="utf-8") as file:  # never over a spec that someone has edited
        file.write(text)
    say(f"Wrote {output}")

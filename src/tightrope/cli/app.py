"""The list of commands, and the one place that turns an error into a message."""

import sys
from collections.abc import Sequence

import typer

from tightrope.basics.errors import BudgetExhausted, MissingExtra
from tightrope.cli.output import say

# Rich's help pages would double the time to start.
app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.callback()
def tightrope() -> None:
    """Online decisions that learn from outcomes and keep to budgets, averages and fair shares."""


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="tightrope")
    except (ValueError, TypeError, OSError, MissingExtra, BudgetExhausted) as error:
        named = isinstance(error, OSError) and error.filename
        say(f"Error: {error.filename}: {error.strerror}" if named else f"Error: {error}")  # type: ignore[union-attr]
        sys.exit(1)

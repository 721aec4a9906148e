"""The list of commands, and the one place that turns an error into a message."""

import gc
import io
import sys
import warnings
from collections.abc import Sequence

import typer

from tightrope._utils.errors import BudgetExhausted, MissingExtra
from tightrope.cli.assess import backtest, evaluate, sweep
from tightrope.cli.init import init
from tightrope.cli.output import say
from tightrope.cli.reproduce import reproduce
from tightrope.cli.serve import export, lookup, move, serve

# Rich's help pages would double the time to start.
app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(init)
app.command()(backtest)
app.command()(sweep)
app.command()(evaluate)
app.command()(reproduce)
app.command()(serve)
app.command()(export)
app.command()(lookup)
app.command()(move)


@app.callback()
def tightrope() -> None:
    """Online decisions that learn from outcomes and keep to budgets, averages and fair shares."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: with 0, with 1 for bad input, or with 2 for a wrong command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows would otherwise fail at the first "≤"
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    gc.set_threshold(50_000)  # imports and compiling make many objects that live on, and sweeping them takes a second
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            app(arguments, prog_name="tightrope")
    except (ValueError, TypeError, OSError, MemoryError, MissingExtra, BudgetExhausted) as error:
        say(f"Error: {_cause(error)}")
        sys.exit(1)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"there is not enough memory. {error}" if isinstance(error, MemoryError) else str(error)

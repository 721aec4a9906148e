"""Results go to standard output. Progress and messages go to standard error."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tightrope.evaluation.report.page import Report


def printable(text: object) -> str:
    """Spell out control characters, so that a name from a file cannot command the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def deliver(report: "Report", data: dict[str, Any], as_json: bool, page: Path | None) -> None:
    """Print a report, or its `data` as JSON, and write its page if one is asked for."""
    print(json.dumps(data, indent=2, allow_nan=False) if as_json else printable(report))
    if page:
        page.write_text(report.html(), "utf-8")
        say(f"Wrote {page}")


@contextmanager
def progress(words: str, total: int | None = None, *, fractions: bool = False) -> Iterator[Callable[[float], None]]:
    """Show a bar on a terminal, and yield a function to call with each count of work done, or the fraction so far."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn(words, markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)
    with nullcontext() if bar.disable else bar, compile_notice():  # before Rich 14.3, a disabled bar prints a line
        task = bar.add_task(words, total=total)
        yield lambda done: bar.update(task, total=1, completed=done) if fractions else bar.advance(task, done)


@contextmanager
def compile_notice() -> Iterator[None]:
    """Explain the wait if anything is compiled."""
    from tightrope._jit.compiling import on_compiling

    notice = "Compiling for this machine. It takes some seconds, and later runs reuse the result."
    with on_compiling(lambda: say(notice)):
        yield

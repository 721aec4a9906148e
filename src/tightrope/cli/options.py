"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option


def _check_page(path: Path | None) -> Path | None:
    """Before the work, so that none is lost; and by its name, so that a slip cannot overwrite a table or a spec."""
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise BadParameter(f"the name must end in .html, and {path.name!r} does not")
    if path and not path.parent.is_dir():
        raise BadParameter(f"the folder {str(path.parent)!r} does not exist")
    return path


Seed = Annotated[int | None, Option(min=0, metavar="N", help="Seed of the random choices.")]
Trials = Annotated[int | None, Option(min=1, metavar="N", help="Independent runs to average.")]
Jobs = Annotated[int | None, Option(min=1, metavar="N", help="Trials to run at once. Default: one for each core.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Run the trials on this Dask scheduler.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
ReportPath = Annotated[
    Path | None, Option("--report", callback=_check_page, metavar="FILE.html", help="Also write a page with charts.")
]
Time = Annotated[str | None, Option(metavar="COLUMN", help="Take the clock from this column.")]
Action = Annotated[str, Option(metavar="COLUMN", help="The log's column of actions.")]
Probability = Annotated[str, Option(metavar="COLUMN", help="The log's column of probabilities.")]

"""tightrope reproduce."""

from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from tightrope.cli import options
from tightrope.cli.output import deliver, progress, say


def _check_figure(path: Path | None) -> Path | None:
    """Before the work, so that none is lost."""
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BadParameter(f"the name must end in .png, .svg or .pdf, and {path.name!r} does not")
    if path and not path.parent.is_dir():
        raise BadParameter(f"the folder {str(path.parent)!r} does not exist")
    return path


def reproduce(
    name: Annotated[str | None, Argument(metavar="NAME", help="The experiment. Without one, list them.")] = None,
    seed: options.Seed = None,
    trials: options.Trials = None,
    rounds: Annotated[int | None, Option(min=1, metavar="T", help="The horizon, or the longest of them.")] = None,
    data: Annotated[Path | None, Option(metavar="FILE", help="The data, for an experiment that needs some.")] = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    as_json: options.Json = False,
    report: options.ReportPath = None,
    figure: Annotated[
        Path | None, Option(callback=_check_figure, metavar="FILE", help="Draw to this .png, .svg or .pdf file.")
    ] = None,
) -> None:
    """Rerun an experiment of the papers: print its table and draw its figure."""
    from tightrope.evaluation import experiments

    if name is None:
        for each in experiments.names():
            print(f"{each:<16}{experiments.find(each).__doc__}")
        return
    experiment = experiments.find(name)
    if data and not getattr(experiment, "READS_DATA", False):
        raise ValueError(f"{name} makes its own data, so it takes no --data")
    with progress(f"Running {name}") as advance:
        result = experiment.run(experiments.Settings(seed or 0, trials, rounds, data, jobs, cluster, advance))
    deliver(result, result.to_dict(), as_json, report)
    if figure or not (report or as_json):
        figure = figure or _unused(name)
        result.figure().savefig(figure, dpi=100)
        say(f"Wrote {figure}")


def _unused(name: str) -> Path:
    """NAME.png, numbered if that would replace a file."""
    names = (f"{name}{f'-{number}' * (number > 1)}.png" for number in count(1))
    return next(path for path in map(Path, names) if not path.exists())

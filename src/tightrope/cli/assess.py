"""The commands that try a spec on a file: backtest, sweep and evaluate."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import tightrope
from tightrope.cli import options
from tightrope.cli.output import deliver, progress, say

TablePath = Annotated[Path, Argument(metavar="TABLE", help="The outcomes of every action in each round.")]
Delay = Annotated[int, Option(min=0, metavar="N", help="Report each decision's outcomes N rounds late.")]
Known = Annotated[
    list[str] | None, Option(metavar="OUTCOME", help="Tell the bandit this outcome before it decides. Can be repeated.")
]
Shuffle = Annotated[
    bool | None,
    Option("--shuffle/--in-order", help="How each trial takes the rows. Default: shuffled, unless there is a clock."),
]


def backtest(
    spec: options.SpecPath,
    table: TablePath,
    seed: options.Seed = None,
    trials: options.Trials = None,
    shuffle: Shuffle = None,
    delay: Delay = 0,
    time: options.Time = None,
    known: Known = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    as_json: options.Json = False,
    report: options.ReportPath = None,
) -> None:
    """Replay a table, beside simple rules and the hindsight optimum."""
    from tightrope.files.rounds import read_rounds

    given = _given(seed=seed, trials=trials, shuffle=shuffle, delay=delay, known=known, jobs=jobs, cluster=cluster)
    with progress("Backtesting", fractions=True) as show:
        bandit, rounds = _load(spec, lambda described: read_rounds(table, described, time))
        result = tightrope.backtest(bandit, rounds, progress=show, **given)
    deliver(result.report(), result.to_dict(), as_json, report)


def sweep(
    spec: options.SpecPath,
    table: TablePath,
    limit: Annotated[str | None, Option(metavar="NAME", help="The constraint to vary, if there are several.")] = None,
    values: Annotated[
        str | None, Option(metavar="A,B,...", help="The limits to try. Default: a range that spans the actions.")
    ] = None,
    bound: Annotated[str | None, Option(metavar="at_most|at_least", help="Which to vary, if it has both.")] = None,
    seed: options.Seed = None,
    trials: options.Trials = None,
    shuffle: Shuffle = None,
    delay: Delay = 0,
    time: options.Time = None,
    known: Known = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    as_json: options.Json = False,
    report: options.ReportPath = None,
) -> None:
    """Backtest several values of one limit, to see what each buys."""
    from tightrope.files.rounds import read_rounds

    try:
        tried = None if values is None else [float(value) for value in values.split(",")]
    except ValueError:
        raise BadParameter("give numbers with commas between them, such as 0.5,1,2", param_hint="--values") from None
    given = _given(seed=seed, trials=trials, shuffle=shuffle, delay=delay, known=known, jobs=jobs, cluster=cluster)
    with progress("Sweeping", fractions=True) as show:
        bandit, rounds = _load(spec, lambda described: read_rounds(table, described, time))
        result = tightrope.sweep(bandit, rounds, limit, tried, bound=bound, progress=show, **given)
    deliver(result.report(), result.to_dict(), as_json, report)


def evaluate(
    spec: options.SpecPath,
    log: Annotated[Path, Argument(metavar="LOG", help="A row for each past decision.")],
    seed: options.Seed = None,
    action: options.Action = "action",
    probability: options.Probability = "probability",
    time: options.Time = None,
    as_json: options.Json = False,
    report: options.ReportPath = None,
) -> None:
    """Estimate from a log what a bandit would have earned and spent."""
    from tightrope.files.logs import read_log

    with progress("Evaluating"):
        bandit, rows = _load(
            spec, lambda described: read_log(log, described, time, action=action, probability=probability)
        )
        result = tightrope.evaluate(bandit, rows, seed=seed)
    deliver(result.report(), result.to_dict(), as_json, report)


def _load(path: Path, read: Callable[[Any], Any]) -> tuple[Any, Any]:
    """The bandit and its data. The horizon defaults to the data's length."""
    from tightrope.files.specs import read_spec

    spec = read_spec(path)

    def build(length: int) -> Any:
        try:
            return spec.build(horizon=length if spec.horizon is None else spec.horizon)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path}: {error}") from None

    data = read(build(1_000_000))  # a fault in the spec is then reported as one, and before a long file is read
    if spec.features is None and (names := data.contexts.columns):
        listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
        say(f"The spec lists no features, so these columns are taken as known before each decision: {listed}")
    return build(len(data)), data


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}

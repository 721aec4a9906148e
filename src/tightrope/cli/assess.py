"""The commands that try a spec on a file: backtest, sweep and evaluate."""

import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import tightrope
from tightrope.cli import options
from tightrope.cli.output import deliver, progress, say

TablePath = Annotated[Path, Argument(metavar="TABLE", help="The outcomes of every action in each round.")]
Delay = Annotated[int | None, Option(min=0, metavar="N", help="Report each decision's outcomes N rounds late.")]
Known = Annotated[
    list[str] | None, Option(metavar="OUTCOME", help="Tell the bandit this outcome before it decides. Can be repeated.")
]
Scored = Annotated[
    list[str] | None,
    Option(metavar="OUTCOME=FRACTION", help="Report this outcome for only a fraction of decisions. Can be repeated."),
]
Baseline = Annotated[
    str | None,
    Option(metavar="ACTION", help="The action or rule to measure lifts over. Default: the log's own choices."),
]
Frozen = Annotated[bool, Option("--frozen", help="Judge a saved bandit as it stands: it learns nothing from the log.")]
Rules = Annotated[
    list[str] | None,
    Option("--rule", metavar="COLUMN", help="Also judge the policy whose actions this column holds. Can be repeated."),
]
BanditPath = Annotated[Path, Argument(metavar="SPEC", help="The TOML file that describes the bandit, or a saved one.")]
Shuffle = Annotated[
    bool | None,
    Option("--shuffle/--in-order", help="How each trial takes the rows. Default: shuffled, unless there is a clock."),
]


def backtest(
    spec: BanditPath,
    table: TablePath,
    seed: options.Seed = None,
    trials: options.Trials = None,
    shuffle: Shuffle = None,
    delay: Delay = None,
    time: options.Time = None,
    known: Known = None,
    scored: Scored = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    as_json: options.Json = False,
    report: options.ReportPath = None,
) -> None:
    """Replay a table, beside simple rules and the hindsight optimum."""
    from tightrope.files.rounds import read_rounds

    given = _given(seed=seed, trials=trials, shuffle=shuffle, delay=delay, known=known, jobs=jobs, cluster=cluster)
    given |= _given(scored=_fractions(scored))
    with progress("Backtesting", fractions=True) as show:
        bandit, rounds = _load(spec, lambda described: read_rounds(table, described, time))
        result = tightrope.backtest(bandit, rounds, progress=show, **given)
    deliver(result.report(), result.to_dict(), as_json, report)


def sweep(
    spec: BanditPath,
    table: Annotated[Path, Argument(metavar="TABLE", help="A table of every action's outcomes, or a log.")],
    limit: Annotated[str | None, Option(metavar="NAME", help="The constraint to vary, if there are several.")] = None,
    values: Annotated[
        str | None, Option(metavar="A,B,...", help="The limits to try. Default: a range that spans the actions.")
    ] = None,
    bound: Annotated[str | None, Option(metavar="at_most|at_least", help="Which to vary, if it has both.")] = None,
    seed: options.Seed = None,
    trials: options.Trials = None,
    shuffle: Shuffle = None,
    delay: Delay = None,
    time: options.Time = None,
    known: Known = None,
    scored: Scored = None,
    baseline: Baseline = None,
    frozen: Frozen = False,
    action: options.Action = "action",
    probability: options.Probability = "probability",
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    as_json: options.Json = False,
    report: options.ReportPath = None,
) -> None:
    """Try several values of one limit on a table or a log, to see what each buys."""
    from tightrope.files.logs import read_recorded

    try:
        tried = None if values is None else [float(value) for value in values.split(",")]
    except ValueError:
        raise BadParameter("give numbers with commas between them, such as 0.5,1,2", param_hint="--values") from None
    given = _given(seed=seed, trials=trials, shuffle=shuffle, delay=delay, known=known, jobs=jobs, cluster=cluster)
    given |= _given(scored=_fractions(scored))
    given |= _given(baseline=baseline, frozen=frozen or None)
    with progress("Sweeping", fractions=True) as show:
        bandit, rows = _load(
            spec, lambda described: read_recorded(table, described, time, action=action, probability=probability)
        )
        result = tightrope.sweep(bandit, rows, limit, tried, bound=bound, progress=show, **given)
    deliver(result.report(), result.to_dict(), as_json, report)


def evaluate(
    spec: BanditPath,
    log: Annotated[Path, Argument(metavar="LOG", help="A row for each past decision.")],
    baseline: Baseline = None,
    frozen: Frozen = False,
    rules: Rules = None,
    seed: options.Seed = None,
    action: options.Action = "action",
    probability: options.Probability = "probability",
    time: options.Time = None,
    as_json: options.Json = False,
    report: options.ReportPath = None,
) -> None:
    """Estimate from a log what a bandit would have earned and spent."""
    from tightrope.files.logs import read_log

    read = partial(read_log, log, time=time, action=action, probability=probability, rules=rules or ())
    with progress("Evaluating"):
        bandit, rows = _load(spec, read)
        result = tightrope.evaluate(bandit, rows, baseline=baseline, frozen=frozen, seed=seed)
    deliver(result.report(), result.to_dict(), as_json, report)


def _load(path: Path, read: Callable[[Any], Any]) -> tuple[Any, Any]:
    """The bandit and its data. The horizon defaults to the data's length."""
    from tightrope.files.specs import read_spec

    if zipfile.is_zipfile(path):
        if not isinstance(bandit := tightrope.load(path), tightrope.Bandit):
            raise ValueError(f"{path}: it holds an optimizer, and not a bandit")
        return bandit, read(bandit)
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


def _fractions(pairs: list[str] | None) -> dict[str, float] | None:
    try:
        return {name: float(part) for name, part in (pair.rsplit("=", 1) for pair in pairs or ())} or None
    except ValueError:
        raise BadParameter("give an outcome and a fraction, such as quality=0.05", param_hint="--scored") from None


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}

"""What a limit buys: backtests, or estimates from a log, over a range of its values."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from tightrope._utils.validation import number, unknown
from tightrope.bandit.bandit import Bandit
from tightrope.evaluation.backtest.bandit import Backtest, backtest_bandits, problem_of
from tightrope.evaluation.backtest.replay import is_compiled
from tightrope.evaluation.comparison import Comparison
from tightrope.evaluation.limits.base import Limit
from tightrope.evaluation.limits.quantities import Beyond
from tightrope.evaluation.offpolicy.evaluate import AFRESH, Evaluation, afresh, evaluate, single_actions
from tightrope.evaluation.report.charts import Chart, Line
from tightrope.evaluation.report.page import Estimate, Report, Result, Table
from tightrope.evaluation.scores import Score
from tightrope.evaluation.trials import run
from tightrope.files.logs import Log, read_recorded
from tightrope.files.rounds import Rounds

_VALUES = 8
_WIDE = 20  # a range whose ends differ by this factor is stepped and drawn on a logarithmic scale
_ACTIONS_DRAWN = 6


@dataclass(frozen=True, repr=False)
class Sweep(Result):
    """A result for each value of one bound of one constraint, in increasing order."""

    limit: str
    bound: str
    results: dict[float, Any]
    _notes: list[str]

    @property
    def backtests(self) -> dict[float, Backtest]:
        """The results, from a table."""
        return {value: each for value, each in self.results.items() if isinstance(each, Backtest)}

    @property
    def evaluations(self) -> dict[float, Evaluation]:
        """The results, from a log."""
        return {value: each for value, each in self.results.items() if isinstance(each, Evaluation)}

    def to_dict(self) -> dict[str, Any]:
        results = [{"value": value} | each.to_dict() for value, each in self.results.items()]
        return {"limit": self.limit, "bound": self.bound, "backtests" if self.backtests else "evaluations": results}

    def report(self) -> Report:
        results: list[Comparison] = list(self.results.values())
        first, limit = results[0], self._limit
        objective, level = f"Total {first.objective}", self._level_label

        def total(score: Score | None) -> Any:
            return score and score.totals[first.objective]

        columns: dict[str, list[Any]] = {
            "Limit": [f"{value:,.9g}" for value in self.results],
            objective: [total(each.bandit) for each in results],
            "Lift": [each.bandit.lift and each.bandit.lift[first.objective] for each in results],
            level: [self._level(each.bandit) for each in results],
            "Refused": [round(each.bandit.refused.mean) for each in results],
            "Limits kept": [each.bandit.verdict for each in results],
        }
        columns = {name: cells for name, cells in columns.items() if name not in ("Lift", "Refused") or any(cells)}
        columns |= {name: [total(each.bounds()[name]) for each in results] for name in first.bounds()}
        singles = [
            [score.policy, total(score), self._level(score), self._kept_at(score.policy)]
            for score in results[-1].best_actions()
        ]
        tables = [Table("The bandit at each limit", list(columns), list(zip(*columns.values(), strict=True)))]
        tables += [Table("Single actions", ["Policy", objective, level, "Limits kept"], singles)] * bool(singles)
        notes = self._notes + list(dict.fromkeys(note for each in results for note in each.notes()))
        if limit.share < 1:
            notes.append(f"Limits and levels are for its whole life, as in a spec. {objective} is for these rows.")
        if any(None in each.bounds().values() for each in results):
            notes.append("A dash means that no such policy keeps all of the limits.")
        return Report(f"Sweep of {self.limit}: {first.scope()} at each value", tables, self._charts(), notes)

    @property
    def _limit(self) -> Limit:
        return _swept(list(self.results.values())[-1].limits, self.limit, self.bound)

    @property
    def _level_label(self) -> str:
        if isinstance(self._limit.of, Beyond):
            return "Share beyond the limit"
        return f"Level of {self.limit}" + ", over its whole life" * (self._limit.share < 1)

    def _level(self, score: Score) -> Estimate:
        """In the units of the values that were tried."""
        return Estimate(*(end / self._limit.share for end in score.levels[self._limit.name]))

    def _kept_at(self, policy: str) -> str:
        verdicts = {
            value: score.kept
            for value, each in self.results.items()
            for score in each.always.values()
            if score.policy == policy
        }
        kept = [value for value, verdict in verdicts.items() if verdict]
        if len(kept) == len(self.results):
            return "at every value"
        parts = []
        if kept:
            parts.append(f"up to {kept[-1]:,.9g}" if self.bound == "at_least" else f"from {kept[0]:,.9g}")
        if unclear := [f"{value:,.9g}" for value, verdict in verdicts.items() if verdict is None]:
            parts.append(f"unclear at {' and '.join(unclear)}")
        return "; ".join(parts) or "at no value"

    def _mixes(self) -> list[Score]:
        """The best mixes, and the single actions at the corners between them."""
        results = self.backtests.values()
        mixes = [each.best_mix for each in results if each.best_mix]
        mixed = dict.fromkeys(action for each in results for action, weight in (each.mix or {}).items() if weight > 0)
        if self._limit.is_linear:
            mixes += [each.always[action] for each in results for action in mixed if each.always[action].kept]
        return sorted(mixes, key=lambda score: self._level(score).mean)

    def _charts(self) -> list[Chart]:
        results, values = list(self.results.values()), list(self.results)
        objective, level = results[0].objective, self._level_label

        def line(label: str, scores: Iterable[Score | None], **style: bool) -> Line:
            found = [score for score in scores if score]
            totals = np.array([score.totals[objective] for score in found]).reshape(-1, 3)
            return Line(label, [self._level(score).mean for score in found], *totals.T, **style)

        kept = " (not always within the limits)" if any(each.kept is False for each in results) else ""
        ours = line(f"Bandit{kept}", (each.bandit for each in results), dots=True)
        title, total, limit = f"What {self.limit} buys", f"Total {objective}", f"Limit ({self.bound})"
        if isinstance(self._limit.of, Beyond):  # whose level is no value of the limit
            return [Chart(title, limit, total, [replace(ours, x=values)], log="x" if _wide(values) else False)]
        lines = [ours]
        if self.backtests:
            lines.append(line("Hindsight optimum (a bound)", (each.hindsight for each in results), dashed=True))
            lines.append(_straight(line("Best fixed mix", self._mixes(), dashed=True)))
        lines += [line(score.policy, [score]) for score in results[-1].best_actions()[:_ACTIONS_DRAWN]]
        log = "x" if _wide(np.concatenate([np.ravel(each.x) for each in lines])) else False
        mean, low, high = np.transpose([self._level(each.bandit) for each in results])
        used = [Line(ours.label, values, mean, low, high, dots=True), Line("Limit", values, values, reference=True)]
        return [
            Chart(title, level, total, lines, log=log),
            Chart("How much of the limit is used", limit, level, used, log=_wide(values)),
        ]


def sweep(
    bandit: Bandit,
    table: Any,
    limit: str | None = None,
    values: Iterable[float] | None = None,
    *,
    bound: str | None = None,
    time: str | None = None,
    action: str = "action",
    probability: str = "probability",
    **options: Any,
) -> Sweep:
    """Try the bandit with each of `values` for the constraint named `limit`, on a table or a log.

    `limit` may be left out where there is only one. By default the values span the levels of the single actions.
    `bound` is "at_most" or "at_least", and is needed only for a constraint that has both.
    Other options are `backtest`'s for a table, and `evaluate`'s for a log.
    """
    if not isinstance(bandit, Bandit):
        raise TypeError(f"sweep takes a Bandit, not a {type(bandit).__name__}")
    names = [str(constraint.name) for constraint in bandit.constraints]
    if limit is None and len(names) != 1:
        raise ValueError(
            f"name the constraint to sweep, one of {names}" if names else "there is no constraint to sweep"
        )
    limit = names[0] if limit is None else limit
    if limit not in names:
        raise unknown("constraint", limit, names)
    bounds = bandit.constraints[names.index(limit)].bounds
    if isinstance(getattr(bandit.constraints[names.index(limit)], "total", None), Mapping):
        raise ValueError(f"{limit!r} has a total for each key, and a sweep tries one number: give it one total for all")
    if bound is None and len(bounds) > 1:
        raise ValueError(f"{limit!r} has two bounds, so say which to sweep: bound='at_most' or bound='at_least'")
    bound = bound or bounds[0]
    if bound not in bounds:
        raise unknown(f"bound of {limit!r}", bound, bounds)
    if isinstance(values, str) or not isinstance(values, Iterable | None):
        raise TypeError(f"values must be a list of numbers, not {values!r}")

    rows = read_recorded(table, bandit, time, action=action, probability=probability, rules=options.pop("rules", ()))
    if is_familiar := isinstance(rows, Log) and bandit.has_learned_from(rows):
        bandit = afresh(bandit, options.get("frozen", False))
    tried = _span(bandit, rows, limit, bound) if values is None else [number("a value", v) for v in values]
    bandits = {}
    for value in sorted(tried):
        changed = bandit.copy(ledger=False)
        try:
            changed.set_limit(limit, **{bound: value})
            bandits[value] = changed
        except ValueError:
            if values is not None:  # a value picked here is left out if it contradicts another limit
                raise
    if not bandits:
        raise ValueError(f"give at least one value of {limit!r} to try")
    judge: Callable[..., list[Any]] = _evaluate_bandits if isinstance(rows, Log) else backtest_bandits
    results = dict(zip(bandits, judge(list(bandits.values()), rows, **options), strict=True))
    return Sweep(limit, bound, results, [AFRESH] * is_familiar)


def _evaluate_bandits(
    bandits: list[Bandit], log: Log, *, jobs: Any = None, cluster: Any = None, progress: Any = None, **options: Any
) -> list[Evaluation]:
    for name in options.keys() - (evaluate.__kwdefaults__ or {}).keys():
        raise TypeError(str(unknown("option for a log", name, evaluate.__kwdefaults__ or ())))
    done = count(1)
    tick = progress and (lambda _: progress(next(done) / len(bandits)))
    tasks = [(bandit, log, options) for bandit in bandits]
    return run(_evaluate, tasks, jobs=jobs, cluster=cluster, progress=tick, threads=is_compiled(bandits[0]))


def _evaluate(bandit: Bandit, log: Log, options: dict[str, Any]) -> Evaluation:
    return evaluate(bandit, log, **options)


def _swept(limits: Iterable[Limit], name: str, bound: str) -> Limit:
    """Of a constraint that makes two limits, the second is for `at_least`."""
    place = next(limit.constraint for limit in limits if limit.name == name)
    return [limit for limit in limits if limit.constraint == place][-1 if bound == "at_least" else 0]


def _span(bandit: Bandit, rows: Rounds | Log, name: str, bound: str) -> list[float]:
    if isinstance(rows, Log):
        limits, scores = single_actions(bandit, rows)
        limit = _swept(limits, name, bound)
        levels = np.array([score.levels[limit.name].mean for score in scores])
    else:
        problem = problem_of(bandit, rows)
        limit = _swept(problem.limits, name, bound)
        levels = np.array([limit.level(problem.always(action)) for action in range(problem.shape[1])])
    if limit.usual:
        return list(limit.usual)
    if not len(levels := levels[np.isfinite(levels)]):
        return []
    low, high = limit.span(levels)
    steps = (np.geomspace if _wide([low, high]) else np.linspace)(low, high, _VALUES)
    for digits in range(2, 16):  # as round as they can be and still differ
        if len(rounded := {float(f"{step:.{digits}g}") for step in steps}) == len(set(steps)):
            break
    return list(rounded)


def _straight(line: Line) -> Line:
    """The same line through more points, so that it bends as it should on a logarithmic axis."""
    corners = np.arange(np.size(line.x))
    if len(corners) < 2:
        return line
    places = np.linspace(0, corners[-1], 32 * corners[-1] + 1)
    x, y = (np.interp(places, corners, np.asarray(values, float)) for values in (line.x, line.y))
    return replace(line, x=x, y=y, low=None, high=None)


def _wide(values: Any) -> bool:
    return bool(0 < _WIDE * np.min(values) <= np.max(values))

"""What a limit buys: backtests over a range of its values."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tightrope._utils.validation import number, unknown
from tightrope.bandit.bandit import Bandit
from tightrope.bandit.changes import bounds_of
from tightrope.evaluation.backtest.bandit import Backtest, backtest_bandits, problem_of
from tightrope.evaluation.backtest.problem import Problem
from tightrope.evaluation.limits import BudgetLimit
from tightrope.evaluation.report.charts import Chart, Line
from tightrope.evaluation.report.page import Report, Result, Table
from tightrope.evaluation.scores import Score
from tightrope.files.rounds import read_rounds

_VALUES = 8
_WIDE = 20  # a range whose ends differ by this factor is stepped and drawn on a logarithmic scale


@dataclass(frozen=True, repr=False)
class Sweep(Result):
    """A backtest for each value of one bound of one constraint, in increasing order."""

    limit: str
    bound: str
    backtests: dict[float, Backtest]
    _kind: str

    def to_dict(self) -> dict[str, Any]:
        backtests = [{"value": value} | each.to_dict() for value, each in self.backtests.items()]
        return {"limit": self.limit, "bound": self.bound, "backtests": backtests}

    def report(self) -> Report:
        results = list(self.backtests.values())
        first, level = results[0], f"Level of {self.limit}"
        objective = f"Total {first.objective}"

        def total(score: Score | None) -> Any:
            return score and score.totals[first.objective]

        columns = ["Limit", objective, level, "Refused", "Limits kept", "Best fixed mix", "Hindsight (a bound)"]
        rows: list[list[Any]] = []
        for value, each in self.backtests.items():
            ours = each.bandit
            figures = [total(ours), ours.levels[self.limit], round(ours.refused.mean), ours.verdict]
            rows.append([f"{value:,.9g}", *figures, total(each.best_mix), total(each.hindsight)])
        if not any(row[3] for row in rows):
            columns, *rows = ([*row[:3], *row[4:]] for row in [list(columns), *rows])
        singles = [
            [score.policy, total(score), score.levels[self.limit], self._kept_at(score.policy)]
            for score in results[-1].best_actions()
        ]
        tables = [
            Table(f"The bandit at each limit, beside two rivals' {first.objective} within it", columns, rows),
            Table("Single actions", ["Policy", objective, level, "Limits kept"], singles),
        ]
        notes = list(
            dict.fromkeys(note for each in results for note in each.notes() if "all of the limits" not in note)
        )
        if any(each.best_mix is None for each in results):
            notes.append("A dash means that no such policy keeps all of the limits.")
        return Report(f"Sweep of {self.limit}: {first.scope()} at each value", tables, self._charts(), notes)

    def _kept_at(self, policy: str) -> str:
        kept = [
            value
            for value, each in self.backtests.items()
            if any(score.kept for score in each.always.values() if score.policy == policy)
        ]
        if len(kept) in (0, len(self.backtests)):
            return "at every value" if kept else "at no value"
        return f"up to {kept[-1]:,.9g}" if self.bound == "at_least" else f"from {kept[0]:,.9g}"

    def _mixes(self) -> list[Score]:
        """The best mixes, and the single actions at the corners between them."""
        results = self.backtests.values()
        mixes = [each.best_mix for each in results if each.best_mix]
        mixed = dict.fromkeys(action for each in results for action, weight in (each.mix or {}).items() if weight > 0)
        if self._kind != "parity":  # whose level is far from linear in the mix
            mixes += [each.always[action] for each in results for action in mixed if each.always[action].kept]
        return sorted(mixes, key=lambda score: score.levels[self.limit].mean)

    def _charts(self) -> list[Chart]:
        results, values = list(self.backtests.values()), list(self.backtests)
        objective = results[0].objective

        def line(label: str, scores: Iterable[Score | None], **style: bool) -> Line:
            found = [score for score in scores if score]
            totals = np.array([score.totals[objective] for score in found]).reshape(-1, 3)
            return Line(label, [score.levels[self.limit].mean for score in found], *totals.T, **style)

        kept = "" if all(each.kept for each in results) else " (not always within the limits)"
        lines = [
            line(f"Bandit{kept}", (each.bandit for each in results), dots=True),
            line("Hindsight optimum (a bound)", (each.hindsight for each in results), dashed=True),
            _straight(line("Best fixed mix", self._mixes(), dashed=True)),
            *(line(score.policy, [score]) for score in results[-1].best_actions()[:6]),
        ]
        xlabel = f"{self.limit} spent" if self._kind == "budget" else f"Level of {self.limit}"
        log = "x" if _wide(np.concatenate([np.ravel(each.x) for each in lines])) else False
        mean, low, high = np.transpose([each.bandit.levels[self.limit] for each in results])
        used = [Line(lines[0].label, values, mean, low, high, dots=True), Line("Limit", values, values, reference=True)]
        return [
            Chart(f"What {self.limit} buys", xlabel, f"Total {objective}", lines, log=log),
            Chart("How much of the limit is used", f"Limit ({self.bound})", xlabel, used, log=_wide(values)),
        ]


def sweep(
    bandit: Bandit,
    table: Any,
    limit: str | None = None,
    values: Iterable[float] | None = None,
    *,
    bound: str | None = None,
    time: str | None = None,
    **options: Any,
) -> Sweep:
    """Backtest the bandit with each of `values` for the constraint named `limit`. Other options are `backtest`'s.

    `limit` may be left out where there is only one. By default the values span the levels of the single actions.
    `bound` is "at_most" or "at_least", and is needed only for a constraint that has both.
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
    place = names.index(limit)
    bounds = bounds_of(bandit.constraints[place])
    if bound is None and len(bounds) > 1:
        raise ValueError(f"{limit!r} has two bounds, so say which to sweep: bound='at_most' or bound='at_least'")
    bound = bound or bounds[0]
    if bound not in bounds:
        raise unknown(f"bound of {limit!r}", bound, bounds)
    if isinstance(values, str) or not isinstance(values, Iterable | None):
        raise TypeError(f"values must be a list of numbers, not {values!r}")

    rounds, bandits = read_rounds(table, bandit, time), {}
    tried = _span(problem_of(bandit, rounds), place) if values is None else [number("a value", v) for v in values]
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
    results = backtest_bandits(list(bandits.values()), rounds, **options)
    return Sweep(limit, bound, dict(zip(bandits, results, strict=True)), bandit.constraints[place].kind)


def _span(problem: Problem, place: int) -> list[float]:
    limit = problem.limits[place]
    if limit.kind == "parity":
        return [0.02, 0.05, 0.1, 0.2, 0.4, 0.8]
    if limit.kind == "share":
        return [0.05, 0.1, 0.2, 0.4, 0.6, 0.8]
    levels = np.array([limit.level(problem.always(action)) for action in range(problem.shape[1])])
    levels = levels[np.isfinite(levels)]
    if not len(levels):
        return []
    low, high = levels.min(), levels.max()
    if isinstance(limit, BudgetLimit):  # from a little more than the cheapest action needs
        low, high = min(1.25 * low if low > 0 else high / 100, high) / limit.share, high / limit.share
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

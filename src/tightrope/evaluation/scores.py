"""How a policy did: its totals, each limit's level, and whether it kept them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tightrope.evaluation.limits.base import Limit
from tightrope.evaluation.limits.quantities import DECIDED, Series
from tightrope.evaluation.report.page import Estimate, Table, plain
from tightrope.evaluation.trials import Floats, interval

REFUSALS = "A refused round gets no action, for lack of budget, and adds nothing to any total."
_LEVELS_SHOWN = 3  # beside the objective; any more would not fit in a terminal


@dataclass(frozen=True)
class Tally:
    """One pass over the rows."""

    totals: dict[str, float]
    levels: list[float]
    refused: float

    @classmethod
    def of(cls, series: Series, limits: Sequence[Limit]) -> "Tally":
        totals = {name: float(values.sum()) for name, values in series.items() if isinstance(name, str)}
        refused = round(len(series[DECIDED]) - float(series[DECIDED].sum()), 3)
        return cls(totals, [limit.level(series) for limit in limits], refused)


@dataclass(frozen=True)
class Score:
    """`totals` is by outcome and `levels` by constraint. `kept` is true only if every limit was, in every trial.

    `refused` counts the rounds that were left undecided because a budget was spent.
    """

    policy: str
    totals: dict[str, Estimate]
    levels: dict[str, Estimate]
    refused: Estimate
    kept: bool | None
    verdict: str
    lift: dict[str, Estimate] | None = None  # each total less the baseline's, where there is one

    def to_dict(self) -> dict[str, Any]:
        return dict(plain({name: value for name, value in vars(self).items() if name != "lift" or value}))


def score(policy: str, tallies: Sequence[Tally], limits: Sequence[Limit], rounding: float = 1e-9) -> Score:
    """Sum up the trials of one policy."""
    totals = {name: spread([tally.totals[name] for tally in tallies]) for name in tallies[0].totals}
    levels, broken, breaches = {}, np.zeros(len(tallies), bool), []
    for place, limit in enumerate(limits):
        values = [tally.levels[place] for tally in tallies]
        levels[limit.name] = spread(values)
        excesses = np.abs([limit.excess(value, rounding) for value in values])
        broken |= excesses > 0
        if excesses.any():
            size = max(abs(bound) for bound in limit.bounds if np.isfinite(bound)) or 1.0
            breaches.append((excesses.max() / size, limit.breach(values[excesses.argmax()])))
    verdict = "yes"
    if breaches:
        worst_first = [words for _, words in sorted(breaches, reverse=True)]
        start = f"in {np.sum(~broken)} of {len(broken)} trials" if not broken.all() else "no"
        verdict = f"{start}{'; at worst' if len(broken) > 1 else ':'} {listed(worst_first)}"
    return Score(policy, totals, levels, spread([tally.refused for tally in tallies]), not breaches, verdict)


def spread(values: Sequence[float] | Floats) -> Estimate:
    with np.errstate(invalid="ignore"):  # a ratio over a sum of zero is infinite, and has no interval
        return Estimate(*map(float, interval(values)))


def listed(phrases: Sequence[str]) -> str:
    return ", ".join(phrases[:2]) + (f" and {len(phrases) - 2} more" if len(phrases) > 2 else "")


def side_by_side(title: str, scores: Sequence[Score], objective: str, limits: Sequence[Limit]) -> list[Table]:
    """The policies side by side, then whatever did not fit of the first one's figures."""
    shown = limits if len(limits) <= _LEVELS_SHOWN else ()
    refusals = any(each.refused.mean for each in scores)
    columns = ["Policy", f"Total {objective}", *(f"{limit} ({limit.describe()})" for limit in shown)]
    rows: list[list[Any]] = [
        [each.policy, each.totals[objective], *(each.levels[limit.name] for limit in shown)] for each in scores
    ]
    if scores[0].lift:
        columns.insert(2, "Lift")
        rows = [[*row[:2], (each.lift or {})[objective], *row[2:]] for row, each in zip(rows, scores, strict=True)]
    if refusals:
        columns.append("Refused")
        rows = [[*row, round(each.refused.mean)] for row, each in zip(rows, scores, strict=True)]
    if limits:
        columns.append("Limits kept")
        rows = [[*row, each.verdict] for row, each in zip(rows, scores, strict=True)]
    tables, first = [Table(title, columns, rows)], scores[0]
    if limits and not shown:
        levels = [[str(limit), limit.kind, limit.describe(), first.levels[limit.name]] for limit in limits]
        tables.append(Table(f"{first.policy}: constraints", ["Constraint", "Kind", "Limit", "Level"], levels))
    if others := [name for name in first.totals if name not in (objective, *(limit.of for limit in limits))]:
        figures = {"Total": first.totals} | ({"Lift": first.lift} if first.lift else {})
        totals = [[name, *(each[name] for each in figures.values())] for name in others]
        tables.append(Table(f"{first.policy}: other outcomes", ["Outcome", *figures], totals))
    return tables

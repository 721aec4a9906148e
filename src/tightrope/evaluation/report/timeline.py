"""Charts of how a run went, from its first round to its last."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tightrope.evaluation.report.charts import Chart, Line
from tightrope.evaluation.trials import Floats, interval

_STEPS = 200
_LINES_SHOWN = 8


def steps_of(rounds: int) -> Any:
    """Each round's step. Curves are drawn through the ends of the steps."""
    return np.arange(rounds) * min(_STEPS, rounds) // rounds


def running_mean(values: Floats, steps: Any) -> Floats:
    return np.asarray(np.bincount(steps, values).cumsum() / np.bincount(steps).cumsum())


class Timeline:
    """The x axis is the round, or the time where there is a clock. Curves come as (trials, steps)."""

    def __init__(self, rounds: int, times: Floats | None) -> None:
        self.ends = np.bincount(steps_of(rounds)).cumsum()
        self.x: Any = self.ends if times is None else _dates(times[self.ends - 1])
        self.xlabel = "Round" if times is None else "Time (UTC)"

    def objective(self, name: str, curves: ArrayLike, rivals: Mapping[str, Floats], label: str = "Bandit") -> Chart:
        lines = [_band(label, self.x, curves)]
        lines += [Line(rival, self.x, curve, dashed=True) for rival, curve in rivals.items()]
        return Chart(f"Objective: {name}", self.xlabel, "Mean per round so far", lines, ylim=_settled(lines))

    def level(
        self, title: str, ylabel: str, curves: ArrayLike, bounds: Sequence[float], pace: Floats | None = None
    ) -> Chart:
        """`pace` has, for each round, what an even pace would have spent."""
        lines = [_band("Bandit", self.x, curves)]
        lines += [_bound("Limit", self.x, bound) for bound in bounds if math.isfinite(bound)]
        if pace is None:
            return Chart(title, self.xlabel, ylabel, lines, ylim=_settled(lines))
        even = Line("Even pace", self.x, pace[self.ends - 1], dashed=True, reference=True)
        return Chart(title, self.xlabel, ylabel, [*lines, even])

    def by_period(self, title: str, ylabel: str, starts: Floats, curves: ArrayLike, bound: float) -> Chart:
        x, highest = _dates(starts), max(bound, np.max(curves))
        lines = [_band("Bandit", x, curves, dots=len(x) <= 40), _bound("Limit", x, bound)]
        ylim = (0, 1.08 * highest) if 0 < highest < math.inf else None
        return Chart(title, "Start of period (UTC)", ylabel, lines, ylim=ylim)

    def price(self, name: str, curves: ArrayLike, objective: str) -> Chart:
        lines = [_band("Bandit", self.x, curves)]
        ylabel = f"{objective} per unit eased"
        return Chart(f"Shadow price: {name}", self.xlabel, ylabel, lines, ylim=_settled(lines, 0))

    def mix(self, actions: Sequence[Any], choices: Floats) -> Chart:
        """`choices` is (steps, actions + 1), and its last column counts refusals."""
        pooled = np.add.reduceat(choices, np.arange(0, len(choices), 4))  # single steps are too noisy to read
        shares = pooled / pooled.sum(1, keepdims=True)
        x = self.x[np.linspace(0, len(self.x) - 1, len(shares)).round().astype(int)]
        ranked = np.argsort(-choices[:, :-1].sum(0), kind="stable")
        lines = [Line(str(actions[place]), x, shares[:, place]) for place in sorted(ranked[:_LINES_SHOWN])]
        if len(rest := ranked[_LINES_SHOWN:]):
            lines.append(Line(f"The other {len(rest):,}", x, shares[:, rest].sum(1)))
        if shares[:, -1].any():
            lines.append(Line("Refused", x, shares[:, -1], reference=True))
        return Chart("Action mix", self.xlabel, "Share of rounds", lines, stacked=True)


def _dates(seconds: Floats) -> Any:
    return (seconds * 1000).astype("datetime64[ms]")


def _band(label: str, x: Any, curves: ArrayLike, dots: bool = False) -> Line:
    return Line(label, x, *interval(np.where(np.isfinite(curves), curves, np.nan)), dots=dots)


def _bound(label: str, x: Any, value: float) -> Line:
    return Line(label, x[[0, -1]], [value, value], reference=True)


def _settled(lines: Sequence[Line], *also: float) -> tuple[float, float] | None:
    """A range that leaves out the wild swings of the first rounds."""
    parts = [np.asarray(part) for line in lines for part in (line.y, line.low, line.high) if part is not None]
    values = np.concatenate([*(part[len(part) // 20 :] for part in parts), also])
    values = values[np.isfinite(values)]
    if not len(values) or (room := 0.12 * np.ptp(values)) <= 1e-9 * abs(values[0]):
        return None
    return values.min() - room, values.max() + room

"""The status page's charts, as SVG paths in a box of 1000 by 100 that the page stretches to any width.

They draw only what happened. A level holds until the next sample, and a time without traffic is a gap.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from tightrope.service.history import HOUR, WEEK, Sample, bar_seconds
from tightrope.service.pages.rendering import amount, length, moment

Step = tuple[float, float, float]  # from, until, value

_ACTIONS = 6  # the rest are drawn as one
_TICKS = 5
_NOTHING: dict[str, Any] = {"actions": {}, "totals": {}, "reported": {}, "refusals": 0}


class Series(NamedTuple):
    label: str
    style: str  # its CSS classes
    path: str


@dataclass
class Chart:
    title: str
    series: list[Series]
    x_ticks: list[tuple[float, str]]  # per cent from the left, and a label
    y_ticks: list[tuple[float, str]]  # per cent from the top


class Timeline:
    """A bandit's samples, the present one last."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples, self.end = samples, samples[-1][0]
        first = min(time for time, _ in samples if time > self.end - WEEK)
        self.bar = bar_seconds(self.end - first)
        self.start = min(first // self.bar * self.bar, self.end - 10)

    def limit(self, name: str, title: str, form: Callable[[float], str] = amount) -> Chart | None:
        """A constraint's level between its bounds."""
        lines = {
            ("level", "level"): list(self._steps(name, "level", renewed=0.0)),
            ("planned", "planned"): list(self._steps(name, "pace", renewed=0.0)),
            ("at most", "bound"): list(self._steps(name, "at_most")),
            ("at least", "bound low"): list(self._steps(name, "at_least")),
        }
        if len(lines["level", "level"]) < 2:
            return None
        values = [value for steps in lines.values() for _, _, value in steps]
        axis = _Axis([0, *values] if lines["planned", "planned"] else values)
        series = [Series(*key, self._line(steps, axis)) for key, steps in lines.items() if steps]
        return self._chart(title, series, axis, form)

    def traffic(self) -> Chart | None:
        """Decisions by action, and refusals, as stacked bars."""
        bars: dict[float, Counter[str | None]] = defaultdict(Counter)
        for start, old, new in self._changes():
            bars[start].update(Counter(new["actions"]) - Counter(old["actions"]))
            if "refusals" in old and "refusals" in new:  # the samples of state version 1 have no such counts
                bars[start][None] += new["refusals"] - old["refusals"]
        overall = sum(bars.values(), Counter[str | None]())
        if not overall:
            return None
        ranked = [action for action, _ in overall.most_common() if action is not None]
        # In the bandit's own order, so that an action keeps its colour from one refresh to the next.
        shown = [action for action in self.samples[-1][1]["actions"] if action in ranked[:_ACTIONS]]
        layers: list[tuple[str, str, Sequence[str | None]]] = [(a, f"bar c{n}", [a]) for n, a in enumerate(shown)]
        layers += [(f"{len(ranked) - _ACTIONS} others", "bar others", ranked[_ACTIONS:])]
        layers += [("refused", "bar refused", [None])]
        axis, below, series = _Axis([0, *(bar.total() for bar in bars.values())]), dict.fromkeys(bars, 0), []
        for label, style, keys in layers:
            path = ""
            for start, bar in bars.items():
                if count := sum(bar[key] for key in keys):
                    left, right = self._x(start), self._x(start + 0.85 * self.bar)
                    path += f"M{left} {axis.y(below[start])}H{right}V{axis.y(below[start] + count)}H{left}Z"
                    below[start] += count
            series += [Series(label, style, path)] if path else []
        return self._chart(f"Requests in each {length(self.bar).removeprefix('1 ')}", series, axis)

    def objective(self, name: str) -> Chart | None:
        """The mean of the values reported in each bar's time, however few decisions are scored, and however late."""
        sums, counts = defaultdict[float, float](float), Counter[float]()
        for start, old, new in self._changes():
            if "reported" not in old or "reported" not in new:
                continue
            # A correction changes the sum alone, and belongs to no bar.
            if (count := new["reported"].get(name, 0) - old["reported"].get(name, 0)) > 0:
                sums[start] += new["totals"][name] - old["totals"].get(name, 0)
                counts[start] += count
        if not counts:
            return None
        steps = [(start, start + 0.85 * self.bar, sums[start] / count) for start, count in counts.items()]
        mean = sum(sums.values()) / counts.total()
        axis = _Axis([0, *(value for _, _, value in steps)])
        series = [
            Series(f"in each {length(self.bar).removeprefix('1 ')}", "level mean", self._line(steps, axis)),
            Series(f"all shown: {amount(mean)}", "planned", self._line([(self.start, self.end, mean)], axis)),
        ]
        return self._chart(f"Mean reported {name}", series, axis)

    def _changes(self) -> Iterator[tuple[float, dict[str, Any], dict[str, Any]]]:
        """Each sample with the one before it, under the start of its bar, where their difference belongs."""
        first = [(0.0, _NOTHING)] if self.samples[0][0] > self.end - WEEK else []
        for (_, old), (time, new) in pairwise([*first, *self.samples]):
            yield time // self.bar * self.bar, old, new

    def _steps(self, name: str, field: str, renewed: float | None = None) -> Iterator[Step]:
        """`renewed` is the value from the end of a budget's period until the next sample."""
        for (time, status), (until, _) in pairwise([*self.samples, self.samples[-1]]):
            state: dict[str, Any] = next((each for each in status["constraints"] if each["name"] == name), {})
            if field == "at_most" and state.get("kind") in ("budget", "parity"):
                value = state["limit"]
            elif (value := state.get(field)) is None:
                continue
            if renewed is not None and time < (renews := state.get("renews") or math.inf) < until:
                yield time, renews, value
                yield renews, until, renewed
            elif value is not None:
                yield time, until, value

    def _line(self, steps: Sequence[Step], axis: "_Axis") -> str:
        path, last = [], None
        for start, until, value in steps:
            path.append(f"{'V' if start == last else f'M{self._x(start)} '}{axis.y(value)}H{self._x(until)}")
            last = until
        return "".join(path)

    def _x(self, time: float) -> float:
        return round(1000 * min(max((time - self.start) / (self.end - self.start), 0), 1), 1)

    def _chart(self, title: str, series: list[Series], axis: "_Axis", form: Callable[[float], str] = amount) -> Chart:
        gaps = (5, 15, 60, 300, 900, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR)
        gap = next((gap for gap in gaps if self.end - self.start <= _TICKS * gap), 24 * HOUR)
        style = "%a" if gap == 24 * HOUR else "%H:%M" if gap >= 60 else "%H:%M:%S"
        times = range(math.ceil(self.start / gap) * gap, int(self.end) + 1, gap)
        x_ticks = [(self._x(time) / 10, moment(time, style)) for time in times]
        return Chart(title, series, x_ticks, [(axis.y(value), form(value)) for value in axis.ticks])


class _Axis:
    """Round ticks that cover some values."""

    def __init__(self, values: Sequence[float]) -> None:
        low, high = min(values), max(values)
        span = max(high - low, 0.05 * abs(high)) or 1
        power = 10 ** math.floor(math.log10(span / 4))
        step = next(step * power for step in (1, 2, 5, 10) if span <= 4 * step * power * (1 + 1e-9))
        first = math.floor(low / step + 1e-9)
        self.ticks: list[float] = [n * step for n in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]

    def y(self, value: float) -> float:
        return round(100 * (self.ticks[-1] - value) / (self.ticks[-1] - self.ticks[0]), 1)

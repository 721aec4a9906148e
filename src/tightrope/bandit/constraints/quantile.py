"""`Quantile`: limits on a percentile. A p95 of at most 2 is a mean of at most 5% on "it was over 2"."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any, ClassVar

import numpy as np

from tightrope._jit.state import Int, Ints, step
from tightrope._persist.schema import wholes
from tightrope._utils.arrays import LARGEST
from tightrope._utils.validation import number
from tightrope.bandit.constraints.base import Constraint, Indicator, Layout, Limit
from tightrope.bandit.constraints.means import MeanLimit, book_means, within
from tightrope.bandit.ledger.records import PRESUMED, Records, position
from tightrope.bandit.round import Entry
from tightrope.bandit.status import ConstraintStatus

# The level is read from a histogram of asinh(value / _SMALLEST), which gives it to 1% for sizes up to about 1e12.
_SMALLEST, _BIN, _BINS_A_SIDE = 1e-9, 0.02, 2500


@dataclass(frozen=True)
class Quantile(Constraint):
    """Limits on the quantile `q` of an outcome, such as 0.95 for its 95th percentile."""

    outcome: str
    q: float
    at_most: float | None = None
    at_least: float | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        self._check_names("outcome")
        self._check_bounds(at_least=-LARGEST, at_most=LARGEST)
        self._set(q=number("q", self.q))
        if not 0 < self.q < 1:
            raise ValueError(f"q must be between 0 and 1, as 0.95 is for the 95th percentile, not {self.q:g}")

    @property
    def indicators(self) -> dict[Hashable, Indicator]:
        sides = (1, self.at_most), (-1, self.at_least)
        return {(self.name, sign): Indicator(self.outcome, sign, bound) for sign, bound in sides if bound is not None}

    @classmethod
    def check_together(cls, constraints: list[Any], actions: Sequence[Hashable]) -> None:
        for low, high in permutations(constraints, 2):
            is_below = low.outcome == high.outcome and low.q <= high.q
            if is_below and None not in (low.at_least, high.at_most) and low.at_least > high.at_most:
                raise ValueError(
                    f"contradictory limits: {low.name!r} is at least {low.at_least:g}, and {high.name!r} lower"
                )

    def start_limit(self, records: Records, memory: float) -> Limit:
        return QuantileLimit(self, records)


class QuantileLimit(MeanLimit):
    outcome: Int
    histogram: Ints

    _schema: ClassVar = {"histogram": wholes(str(2 * _BINS_A_SIDE + 1))}

    def __init__(self, constraint: Quantile, records: Records) -> None:
        super().__init__(constraint, records)
        self.histogram = np.zeros(2 * _BINS_A_SIDE + 1, int)

    def terms(self) -> list[Any]:
        return list(self.constraint.indicators)

    def bounds(self) -> list[tuple[int, int, float]]:
        q = self.constraint.q
        return [
            (term, 1, 1 - q if each.sign > 0 else q) for term, each in enumerate(self.constraint.indicators.values())
        ]

    def resize(self, layout: Layout) -> None:
        super().resize(layout)
        self.outcome = layout.outcomes.index(self.constraint.outcome)

    def change(self, limits: dict[str, Any], now: float) -> None:
        """What was over the old limit says nothing of the new one, so it counts from now."""
        self.first, self.histogram = self.records.made, np.zeros_like(self.histogram)
        self.sums.resize(0)
        self.sums.resize(1)
        super().change(limits, now)

    def status(self, prices: np.ndarray, now: float, key: Any) -> ConstraintStatus:
        stated, counts = self.constraint, self.histogram.cumsum()
        place = counts.searchsorted(stated.q * counts[-1]) - _BINS_A_SIDE
        level, violated = _SMALLEST * math.sinh(_BIN * place) if counts[-1] else math.nan, False
        for term, (_, sign, threshold) in enumerate(stated.indicators.values()):
            is_over = self.sums.means(term)[0] > self.bound[term] + 1e-12
            if counts[-1] and (sign * (level - threshold) > 0) != is_over:  # the exact count overrules the histogram
                level = threshold + is_over * sign * _BIN / 4 * abs(threshold)
            violated |= is_over
        return self._judged(prices, violated, **within(level, stated.at_least, stated.at_most, 0)[1])

    @step
    def book(self, entry: Entry) -> None:
        if entry.number < self.first or entry.expires:
            return
        book_means(self.sums, self.records, self.id, entry)
        at = position(self.records, entry.number)
        if (entry.outcome < 0 or entry.outcome == self.outcome) and self.records.source[at, self.outcome] >= PRESUMED:
            place = math.floor(math.asinh(self.records.value[at, self.outcome] / _SMALLEST) / _BIN + 0.5)
            self.histogram[min(max(place, -_BINS_A_SIDE), _BINS_A_SIDE) + _BINS_A_SIDE] += entry.sign

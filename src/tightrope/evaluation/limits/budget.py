"""Budgets: an account for each period and key, and a level that is the most ever spent in one of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from tightrope.bandit.inputs.features import text
from tightrope.evaluation.limits.base import Ints, Limit, Rows
from tightrope.evaluation.limits.quantities import ByAction, Series
from tightrope.evaluation.report.charts import Chart
from tightrope.evaluation.report.timeline import Timeline
from tightrope.evaluation.trials import Floats

_PERIODS_TRACED = 8  # any more are drawn as one point each


def limits(budget: Any, rows: Rows) -> list[Limit]:
    name, by = budget.name, getattr(budget, "by", None)
    share, starts, periods = _life(budget, rows)
    owners, keys = rows.groups(by)
    first, groups = np.unique(periods * len(keys) + owners, return_index=True, return_inverse=True)[1:]
    owners, periods, width = owners[first], periods[first], 1
    if by == "action":
        keys, width = list(rows.actions), len(rows.actions)
        owners, periods = np.tile(np.arange(width), len(first)), periods.repeat(width)
    totals = share * np.array([_total(budget, key) for key in keys])[owners]
    alike = totals.min() == totals.max()
    within = " and ".join([f"any one {by}"] * bool(by) + [f"any of its {len(starts):,} periods"] * bool(len(starts)))
    notes = []
    if share < 1:
        notes.append(
            f"These rows are {100 * share:.3g}% of what the budget {name!r} must last for, "
            "so they are held to that share of it."
        )
    if within:
        carried = ", less what earlier periods left" * getattr(budget, "rollover", False)
        fraction = "" if alike else ", as a fraction of its own total"
        notes.append(f"The level of {name!r} is the most spent in {within}{carried}{fraction}.")
    limit = BudgetLimit(
        *(name, budget.kind, ByAction(budget.outcome) if by == "action" else budget.outcome, None, groups),
        high=float(totals[0]) if alike else 1.0,
        width=width,
        notes=notes,
        share=share,
        totals=None if alike else totals,
        owners=owners,
        periods=periods,
        starts=starts,
        rollover=getattr(budget, "rollover", False),
    )
    return [limit]


@dataclass(frozen=True)
class BudgetLimit(Limit):
    totals: Floats | None = None  # each account's, if they differ; the level is then a fraction of the total
    owners: Ints = field(default_factory=lambda: np.zeros(1, int))  # each account's key
    periods: Ints = field(default_factory=lambda: np.zeros(1, int))  # and its period, as a place in `starts`
    starts: Floats = field(default_factory=lambda: np.zeros(0))  # in epoch seconds
    rollover: bool = False

    is_hard = True

    def values(self, sums: Floats, sizes: Ints) -> Floats:
        """`sums` may be the most that each account had spent at any moment."""
        return self._scaled(sums + self._overdrawn(sums), slice(None))

    def level(self, series: Series) -> float:
        if series[self.of].min() >= 0:
            return float(self.values(self.sums(series[self.of]), self.sizes).max())
        return float(self._so_far(series)[2].max())  # a later refill does not excuse an overdraft

    def course(self, series: Series, steps: Ints) -> Floats:
        """The most spent in each period if they are many, and otherwise after each step of the period."""
        rounds, accounts, spent = self._so_far(series)
        if len(self.starts) > _PERIODS_TRACED:
            peaks = np.zeros(len(self.starts))
            np.maximum.at(peaks, self._periods[accounts], spent)
            return peaks
        if self.owners.any():
            spent = _within(self._periods[accounts], pl.Series(spent), "cum_max")
        return np.append(0.0, spent).take(np.searchsorted(steps[rounds], np.arange(steps[-1] + 1), "right"))

    def chart(self, timeline: Timeline, courses: Sequence[Floats]) -> Chart:
        title, spent = f"Budget: {self.name}", "Most spent" if self.owners.any() else "Spent"
        if len(self.starts) > _PERIODS_TRACED:
            return timeline.by_period(title, f"{spent} in the period", self.starts, courses, self.high)
        periods = self._periods[self.groups.astype(np.int64) * self.width]
        pace = _within(periods, pl.Series(self.high / np.bincount(periods)[periods]), "cum_sum")
        return timeline.level(title, f"{spent} so far", courses, self.bounds, pace)

    def span(self, levels: Floats) -> tuple[float, float]:
        """From a little more than the cheapest action needs."""
        low, high = levels.min() / self.share, levels.max() / self.share
        return min(1.25 * low if low > 0 else high / 100, high), high

    def rows(self) -> tuple[Any, Any, Floats]:
        own = sparse.eye_array(len(self.sizes), format="csr")
        if self.rollover:
            return own + self._earlier, None, self._totals * (1 + self._periods)
        return own, None, self._totals

    @cached_property
    def _totals(self) -> Floats:
        return np.full(len(self.sizes), self.high) if self.totals is None else self.totals

    @cached_property
    def _periods(self) -> Ints:
        return np.broadcast_to(self.periods, len(self.sizes))

    @cached_property
    def _earlier(self) -> Any:
        """For each account, 1 at the accounts of its key in earlier periods."""
        same = sparse.csr_array((np.ones(len(self.owners)), (np.arange(len(self.owners)), self.owners)))
        return sparse.tril(same @ same.T, -1, "csr")

    def _overdrawn(self, sums: Floats) -> Floats:
        """Below zero by what each account has carried over."""
        return np.asarray(self._earlier @ sums - self._totals * self._periods if self.rollover else 0 * sums)

    def _scaled(self, spent: Floats, accounts: Any) -> Floats:
        if self.totals is None:
            return spent
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(spent == 0, 0, spent / self.totals[accounts])

    def _so_far(self, series: Series) -> tuple[Any, Ints, Floats]:
        """As `entries`, with each account's value after each of them."""
        rounds, accounts, spent = self.entries(series[self.of])
        so_far = _within(accounts, pl.Series(spent), "cum_sum") + self._overdrawn(self.sums(series[self.of]))[accounts]
        return rounds, accounts, self._scaled(so_far, accounts)


def _within(groups: Ints, values: pl.Series, running: str) -> Floats:
    frame = pl.DataFrame({"group": groups, "value": values})
    return frame.select(getattr(pl.col("value"), running)().over("group")).to_series().to_numpy()


def _total(budget: Any, key: Any) -> float:
    if not isinstance(budget.total, Mapping):
        return float(budget.total)
    total = budget.total.get(key, budget.total.get(text(budget.by, key), budget.default))
    if total is None:
        raise ValueError(f"the budget {budget.name!r} has no total for the {budget.by} {key!r}, and no default")
    return float(total)


def _life(budget: Any, rows: Rows) -> tuple[float, Floats, Ints]:
    """The share of the budget's life that the rows cover, when its periods start, and each row's period."""
    times, no_periods = rows.times, (np.zeros(0), np.zeros(len(rows), np.int64))
    if not budget.on_clock:
        return min(1.0, len(rows) / (getattr(budget, "horizon", None) or rows.horizon or 1)), *no_periods
    if times is None:
        raise ValueError(f"the budget {budget.name!r} runs on the clock, so each row needs a time")
    if late := int(np.sum(times >= (end := budget.calendar.until))):
        raise ValueError(f"the budget {budget.name!r} ends on {budget.until}, before {late:,} of the rows' times")
    if not budget.period:  # rounded up, since the last row always comes a little before the end
        return max(1, math.ceil(100 * (times[-1] - times[0]) / (end - times[0]))) / 100, *no_periods
    starts = [times[0]]
    while (end := budget.calendar.bounds(budget.calendar.period(starts[-1]))[1]) <= times[-1]:
        starts.append(end)
    return 1.0, np.array(starts), np.searchsorted(starts, times, "right") - 1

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

_MOST_PERIODS = 10**6
_PERIODS_TRACED = 8  # any more are drawn as one point each


def limits(budget: Any, rows: Rows) -> list[Limit]:
    name, by = budget.name, budget.by
    share, starts, periods = _life(budget, rows)
    owners, keys = rows.groups(budget.context_key)
    first, groups = np.unique(periods * len(keys) + owners, return_index=True, return_inverse=True)[1:]
    owners, periods, width = owners[first], periods[first], 1
    if budget.by_action:
        keys, width = list(rows.actions), len(rows.actions)
        owners, periods = np.tile(np.arange(width), len(first)), periods.repeat(width)
    if budget.rollover:  # a key's allowance starts to add up in the period that it is first seen
        firsts = np.full(len(keys), len(starts))
        np.minimum.at(firsts, owners, periods)
        ages = periods - firsts[owners]
    totals = share * np.array([_total(budget, key) for key in keys])[owners]
    alike = totals.min() == totals.max()
    when = "its one period" if len(starts) == 1 else f"any of its {len(starts):,} periods"
    within = " and ".join([f"any one {by}"] * bool(by) + [when] * bool(len(starts)))
    notes = []
    if share < 1:
        notes.append(
            f"These rows are {100 * share:.3g}% of what the budget {name!r} must last for, "
            "so they are held to that share of it."
        )
    if within:
        carried = ", less what earlier periods left" * budget.rollover
        fraction = "" if alike else ", as a fraction of its own total"
        notes.append(f"The level of {name!r} is the most spent in {within}{carried}{fraction}.")
    limit = BudgetLimit(
        *(name, budget.kind, ByAction(budget.outcome) if budget.by_action else budget.outcome, None, groups),
        high=float(totals[0]) if alike else 1.0,
        width=width,
        notes=notes,
        share=share,
        totals=None if alike else totals,
        owners=owners,
        periods=periods,
        starts=starts,
        ages=ages if budget.rollover else None,
    )
    return [limit]


@dataclass(frozen=True)
class BudgetLimit(Limit):
    totals: Floats | None = None  # each account's, if they differ; the level is then a fraction of the total
    owners: Ints = field(default_factory=lambda: np.zeros(1, int))  # each account's key
    periods: Ints = field(default_factory=lambda: np.zeros(1, int))  # and its period, as a place in `starts`
    starts: Floats = field(default_factory=lambda: np.zeros(0))  # in epoch seconds
    ages: Ints | None = None  # with rollover: how many earlier periods have added to each account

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
        if self.ages is not None:
            return own + self._earlier, None, self._totals * (1 + self.ages)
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
        return np.asarray(0 * sums if self.ages is None else self._earlier @ sums - self._totals * self.ages)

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
    listed = budget.total if isinstance(budget.total, Mapping) else {}
    name = key if budget.by_action else "" if key is None else text(budget.by, key)
    return float(listed.get(name, budget.usual_total))


def _life(budget: Any, rows: Rows) -> tuple[float, Floats, Ints]:
    """The share of the budget's life that the rows cover, when its periods start, and each row's period."""
    times, calendar, no_periods = rows.times, budget.calendar, (np.zeros(0), np.zeros(len(rows), np.int64))
    if times is not None:
        for moment, word, outside in (
            (budget.start, f"starts on {budget.start}, after", times < calendar.start),
            (budget.until, f"ends on {budget.until}, before", times >= calendar.until),
        ):
            if moment and outside.any():
                raise ValueError(f"the budget {budget.name!r} {word} {outside.sum():,} of the rows' times")
    if not budget.on_clock:
        # A budget's own horizon is for each key, so the busiest key is the furthest along.
        seen = np.bincount(rows.groups(budget.context_key)[0]).max() if budget.horizon else len(rows)
        return min(1.0, seen / (budget.horizon or rows.horizon or 1)), *no_periods
    if times is None:
        raise ValueError(f"the budget {budget.name!r} runs on the clock, so each row needs a time")
    if not budget.period:  # rounded up, since the last row always comes a little before the end
        return max(1, math.ceil(100 * (times[-1] - times[0]) / (calendar.until - times[0]))) / 100, *no_periods
    numbers = range(calendar.period(times[0]), calendar.period(times[-1]) + 1)
    if len(numbers) > _MOST_PERIODS:
        raise ValueError(f"the rows' times span over {_MOST_PERIODS:,} periods of the budget {budget.name!r}")
    starts = np.array([calendar.bounds(number)[0] for number in numbers])
    return 1.0, starts, np.searchsorted(starts, times, "right") - 1

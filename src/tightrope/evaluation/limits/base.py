"""The one form that every limit has: in each group, a sum, or a ratio of two sums, lies between two bounds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from tightrope.evaluation.limits.quantities import Quantity, Series
from tightrope.evaluation.report.charts import Chart
from tightrope.evaluation.report.page import Estimate, text
from tightrope.evaluation.report.timeline import Timeline
from tightrope.evaluation.trials import Floats

Ints = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Rows:
    """What limits need to know of a table or a log, and of the horizon that it is part of."""

    actions: Sequence[Any]
    contexts: pl.DataFrame
    outcomes: Mapping[str, Floats]
    times: Floats | None
    horizon: int | None

    def __len__(self) -> int:
        return len(next(iter(self.outcomes.values())))

    def groups(self, key: str | None) -> tuple[Ints, list[Any]]:
        """Each row's group by a key of the context, and the groups' values. If any is missing, that is the first."""
        if key is None:
            return np.zeros(len(self), np.int8), [None]
        column = self.contexts[key]
        column = column.fill_nan(None) if column.dtype.is_float() else column
        _, first, groups = np.unique(column.rank("dense").fill_null(0), return_index=True, return_inverse=True)
        return groups, column[first].to_list()


@dataclass(frozen=True)
class Limit:
    """`groups` numbers each round's group from 0. A limit by action has `width` accounts in each group, and others one.

    An account's value is its sum of `of`, over its sum of `per`. The level is the value of the worst account.
    """

    name: str
    kind: str
    of: Quantity
    per: Quantity | None
    groups: Ints
    low: float = -math.inf
    high: float = math.inf
    width: int = 1
    exempt: bool = False  # group 0 holds the rounds that have no key, and is not limited
    label: str = ""  # where the name alone would not read as a limit
    measure: str = "Mean"
    notes: Sequence[str] = ()  # what a reader must know to understand the level
    usual: Sequence[float] = ()  # the values to sweep, where the single actions' levels are no guide
    constraint: int = 0  # its place among the bandit's
    share: float = 1.0  # of the constraint's life that the rounds cover; the bounds are that share of its own

    is_hard: ClassVar[bool] = False  # whether a bandit refuses to decide rather than break it
    is_linear: ClassVar[bool] = True  # whether mixing two policies gives a level between theirs
    pools_per: ClassVar[bool] = False  # whether `per` is summed over all the groups together

    def __str__(self) -> str:
        return self.label or self.name

    @cached_property
    def sizes(self) -> Ints:
        """The rounds in each account's group."""
        return np.bincount(self.groups).repeat(self.width)

    @property
    def bounds(self) -> tuple[float, float]:
        """Where the level must lie."""
        return self.low, self.high

    def describe(self) -> str:
        low, high = self.bounds
        least, most = (f"{bound:,.0f}" if 1e5 < abs(bound) < 1e15 else f"{bound:,.6g}" for bound in self.bounds)
        if math.isfinite(low) and math.isfinite(high):
            return f"{least} to {most}"
        return f"≤ {most}" if math.isfinite(high) else f"≥ {least}"

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "kind": self.kind, "at_least": self.bounds[0], "at_most": self.bounds[1]}

    def entries(self, values: Any) -> tuple[Any, Ints, Floats]:
        """An index of the rounds, their accounts and their values, for one of a `Series`."""
        if not sparse.issparse(values):
            return slice(None), self.groups, values
        values = values.tocoo()
        return values.row, self.groups[values.row].astype(np.int64) * self.width + values.col, values.data

    def sums(self, values: Any) -> Floats:
        """Each account's."""
        _, accounts, values = self.entries(values)
        return np.asarray(np.bincount(accounts, values, len(self.sizes)), float)

    def values(self, sums: Floats, sizes: Ints) -> Floats:
        """What is compared with the bounds, or divided by `per`, from the accounts' sums along the last axis."""
        return sums

    def worst(self, values: Floats, like: Floats | None = None) -> Floats:
        """The level, from the accounts' values along the last axis. `like` settles which of two bounds is nearer."""
        values, like = values[..., int(self.exempt) :], (values if like is None else like)[..., int(self.exempt) :]
        (most, top), (least, bottom) = (
            [end.reduce(each, axis=-1, initial=np.nan) for each in (values, like)] for end in (np.fmax, np.fmin)
        )
        with np.errstate(invalid="ignore"):
            from_below = math.isinf(self.high) | (self.low - bottom > top - self.high)
        return np.asarray(np.where(from_below, least, most))

    def interval(self, mean: Floats, low: Floats, high: Floats) -> Estimate:
        """The level's, from intervals that hold for all the accounts at once."""
        return Estimate(*(float(self.worst(end, mean)) for end in (mean, low, high)))

    def level(self, series: Series) -> float:
        return float(self.course(series, np.zeros(len(self.groups), np.int8))[0])

    def course(self, series: Series, steps: Ints) -> Floats:
        """What `chart` draws of one run: the level so far, after each step. `steps` numbers the rounds' steps."""
        shape = int(steps[-1]) + 1, len(self.sizes)

        def so_far(values: Any) -> Any:
            rounds, accounts, values = self.entries(values)
            places = steps[rounds].astype(np.int64) * shape[1] + accounts
            return np.bincount(places, values, shape[0] * shape[1]).reshape(shape).cumsum(0)

        whole = np.ones((1, 1)) if self.per is None else so_far(series[self.per])
        whole = whole.sum(1, keepdims=True) if self.pools_per else whole
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.worst(self.values(so_far(series[self.of]), so_far(None)) / whole)

    def chart(self, timeline: Timeline, courses: Sequence[Floats]) -> Chart:
        return timeline.level(f"{self.kind.capitalize()}: {self.name}", f"{self.measure} so far", courses, self.bounds)

    def span(self, levels: Floats) -> tuple[float, float]:
        """The range worth sweeping, from the levels of the single actions."""
        return levels.min(), levels.max()

    def excess(self, level: float, rounding: float = 1e-9) -> float:
        """How far the level is above (+) or below (−) its bounds: zero if within rounding of them, or NaN."""
        low, high = self.bounds
        for bound, gap in ((high, level - high), (low, low - level)):
            if gap > rounding * (abs(bound) or 1e-3):
                return level - bound
        return 0.0

    def breach(self, level: float) -> str:
        """Words for a level that is out of bounds."""
        excess = self.excess(level)
        bound = abs(self.bounds[excess > 0])
        if not math.isfinite(excess):
            return f"{self} unbounded"
        if bound and excess > bound:
            return f"{self} at {1 + excess / bound:,.1f} times its {'limit' if self.share == 1 else 'even pace'}"
        amount = f"{float(f'{100 * abs(excess) / bound:.2g}'):g}%" if bound else text(abs(excess))
        side = "under" if excess < 0 else "over" if self.share == 1 else "ahead of its even pace"
        return f"{self} {side} by {amount}"

    def rows(self) -> tuple[Any, Any, Floats]:
        """The limit as: first @ (each account's sum of `of`) + second @ (each account's sum of `per`) ≤ third."""
        sides = [(sign, bound) for sign, bound in ((1, self.high), (-1, self.low)) if math.isfinite(bound)]
        each = sparse.eye_array(len(self.sizes), format="csr")[int(self.exempt) :]
        of = sparse.vstack([sign * each for sign, _ in sides])
        return of, sparse.vstack([-sign * bound * each for sign, bound in sides]), np.zeros(of.shape[0])

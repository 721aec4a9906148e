"""A bandit's constraints, measured afresh from what happened and not taken from its ledger.

Every kind has one form: each group's sum of one quantity, over the whole sum of another, lies between two bounds.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from tightrope.evaluation.report.page import text
from tightrope.evaluation.trials import Floats

Quantity = str | int
"""An outcome's name, an action's position (1 in the rounds where it is chosen), or `DECIDED`."""
DECIDED = -1
Series = Mapping[Quantity, Floats]
"""What a policy got of each quantity in each round."""
Ints = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Limit:
    """An average, a ratio or a share. `groups` numbers each round's group from 0."""

    name: str
    kind: str
    of: Quantity
    per: Quantity | None
    groups: Ints
    low: float = -math.inf
    high: float = math.inf

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.groups)

    @property
    def label(self) -> str:
        """A share is named after its action by default, which alone would not read as a limit."""
        return f"{self.name} share" if self.kind == "share" and "share" not in self.name else self.name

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

    def scales(self, sizes: Ints) -> Floats:
        """What multiplies the sum of each group."""
        return np.ones(sizes.shape)

    def worst(self, values: Floats) -> Floats:
        """The level, from the values of the groups along the last axis."""
        return np.asarray(np.fmax.reduce(values, axis=-1))

    def level(self, series: Series) -> float:
        return float(self.running(series, np.zeros(len(self.groups), np.int8))[0])

    def running(self, series: Series, steps: Ints) -> Floats:
        """The level so far, after each step. `steps` numbers the rounds' steps from 0, in order."""
        shape = int(steps[-1]) + 1, len(self.sizes)
        places = steps.astype(np.int64) * shape[1] + self.groups

        def sums(values: Floats | None) -> Any:
            return np.bincount(places, values, shape[0] * shape[1]).reshape(shape).cumsum(0)

        whole = 1.0 if self.per is None else sums(series[self.per]).sum(1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.worst(sums(series[self.of]) * self.scales(sums(None)) / whole)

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
            return f"{self.label} unbounded"
        if bound and excess > bound:
            return f"{self.label} at {1 + excess / bound:,.1f} times its limit"
        amount = f"{float(f'{100 * abs(excess) / bound:.2g}'):g}%" if bound else text(abs(excess))
        return f"{self.label} {'over' if excess > 0 else 'under'} by {amount}"

    def rows(self) -> tuple[Any, Floats, Floats]:
        """The limit as: own @ (each group's sum of `of`) + shared · (sum of `per`) ≤ room."""
        sides = [(sign, bound) for sign, bound in ((1, self.high), (-1, self.low)) if math.isfinite(bound)]
        own = sparse.vstack([sparse.diags_array(sign * self.scales(self.sizes)) for sign, _ in sides], "csc")
        edges = np.repeat([sign * bound for sign, bound in sides], len(self.sizes))
        return (own, 0 * edges, edges) if self.per is None else (own, -edges, 0 * edges)


@dataclass(frozen=True)
class BudgetLimit(Limit):
    """Groups are periods, and the level is the most that was ever spent in one of them."""

    starts: Floats | None = None  # of the periods, in epoch seconds
    share: float = 1.0  # of the budget's life that the rounds cover; `high` is that share of the total

    def level(self, series: Series) -> float:
        spent = series[self.of]
        if spent.min() >= 0:
            return float(np.bincount(self.groups, spent).max())
        return float(self.so_far(spent).max())  # a later refill does not excuse an overdraft

    def so_far(self, spent: Floats) -> Floats:
        """After each round, the sum since its period began."""
        return np.concatenate([period.cumsum() for period in np.split(spent, self.sizes.cumsum()[:-1])])


@dataclass(frozen=True)
class ParityLimit(Limit):
    """A group's value is its mean over the overall mean, and the level is the widest gap from 1."""

    tolerance: float = 0.0
    sign: float = 1.0  # of the overall mean
    exempt: bool = False  # group 0 holds the rounds of no known group, which count only in the overall mean

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf, self.tolerance

    def scales(self, sizes: Ints) -> Floats:
        return np.asarray(sizes.sum(-1, keepdims=True) / sizes)

    def worst(self, values: Floats) -> Floats:
        return np.asarray(np.fmax.reduce(abs(values[..., int(self.exempt) :] - 1), axis=-1, initial=0.0))

    def rows(self) -> tuple[Any, Floats, Floats]:
        own, shared, room = super().rows()
        signs = np.tile(np.r_[self.sign * (not self.exempt), np.full(len(self.sizes) - 1, self.sign)], 2)
        return (sparse.diags_array(signs) @ own).tocsc(), signs * shared, room

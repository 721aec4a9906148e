"""Intervals for sums and ratios that allow for rare outcomes and heavy weights."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from tightrope.evaluation.limits.base import Limit
from tightrope.evaluation.limits.quantities import Quantity
from tightrope.evaluation.report.page import Estimate
from tightrope.evaluation.trials import Floats

_ERROR = 0.05


@dataclass(frozen=True)
class Terms:
    """One of a `Series`, whose sum estimates a quantity's, and the weights of the logged outcomes in it.

    One more rare outcome would be about `up` above or `down` below what was predicted. The truth is at least `floor`.
    """

    values: Any
    weights: Floats | None = None
    up: float = 0.0
    down: float = 0.0
    floor: float = -math.inf

    def total(self, error: float = _ERROR) -> Estimate:
        variance = len(self.values) * self.values.var()
        return Estimate(*map(float, self._interval(self.values.sum(), variance, error)))

    def sums(self, limit: Limit) -> Estimate:
        """Each account's sum, with intervals that all hold at once."""
        variances = np.maximum(_covariances(limit, self.values, self.values), 0)
        return self._interval(limit.sums(self.values), variances, _ERROR / len(variances))

    def _interval(self, sums: Any, variance: Any, error: float) -> Estimate:
        """A log that happens to miss its rare outcomes has both a low sum and a low variance, so the usual one fails.

        As in Wilson's interval, each end here uses the variance that the sum would have if it lay at that end:
        margin² = z² · (variance + jump · margin).
        """
        weights, square = self.weights, ndtri(error / 2) ** 2
        heft = weights @ weights / abs(weights).sum() if weights is not None and weights.any() else 0.0
        halves = square * heft * self.down / 2, square * heft * self.up / 2
        below, above = (half + np.sqrt(half**2 + square * variance) for half in halves)
        return Estimate(*np.maximum([sums, sums - below, sums + above], self.floor))


def difference(ours: Terms, theirs: Terms) -> Estimate:
    """Where two policies agree, the same outcome is in both, so their difference is surer than either sum."""
    weights = None if ours.weights is None or theirs.weights is None else ours.weights - theirs.weights
    jump = max(ours.up, ours.down, theirs.up, theirs.down)
    return Terms(ours.values - theirs.values, weights, jump, jump).total()


def level(limit: Limit, terms: dict[Quantity, Terms]) -> Estimate:
    """A limit's level. Where that is the worst of several accounts, the interval holds whichever it is."""
    top = terms[limit.of]
    mean, *ends = top.sums(limit)
    values = [limit.values(each, limit.sizes) for each in (mean, *ends)]
    if limit.per is None:
        return limit.interval(*values)
    bottom = terms[limit.per]
    if limit.pools_per:
        wholes = np.tile(bottom.total(_ERROR / len(mean)), (len(mean), 1))
        theirs = len(bottom.values) * bottom.values.var()
    else:
        wholes, theirs = np.transpose(bottom.sums(limit)), _covariances(limit, bottom.values, bottom.values)
    spreads = np.sqrt(np.maximum(_covariances(limit, top.values, top.values) * theirs, 0))
    correlations = np.clip(_covariances(limit, top.values, bottom.values) / np.where(spreads > 0, spreads, 1), -1, 1)
    each = zip(np.transpose(values), wholes, correlations, strict=True)
    return limit.interval(*np.transpose([ratio(Estimate(*a), Estimate(*b), c) for a, b, c in each]))


def _covariances(limit: Limit, first: Any, second: Any) -> Floats:
    """Of the two sums, in each account."""
    return limit.sums(first * second) - limit.sums(first) * limit.sums(second) / limit.sizes


def ratio(top: Estimate, bottom: Estimate, correlation: float) -> Estimate:
    """Fieller's interval, from lopsided ones: every r for which the interval of top − r · bottom holds zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        middle = float(np.divide(top.mean, bottom.mean))
    if bottom.high == 0 == bottom.low == top.mean:  # an account that nothing falls in
        return Estimate(middle, middle, middle)
    if bottom.low <= 0 <= bottom.high:
        if top.low >= 0 and bottom.low == 0 < bottom.high:
            return Estimate(middle, top.low / bottom.high, math.inf)
        return Estimate(middle, -math.inf, math.inf)

    def outside(r: float) -> float:
        gap = top.mean - r * bottom.mean
        ours = top.mean - top.low if gap > 0 else top.high - top.mean
        theirs = r * (bottom.high - bottom.mean if gap * r > 0 else bottom.mean - bottom.low)
        return float(abs(gap) - math.sqrt(max(0, ours**2 + theirs**2 - 2 * correlation * ours * theirs)))

    def end(corner: float) -> float:
        if outside(corner) <= 0 or outside(middle) >= 0:
            return corner
        return float(brentq(outside, middle, corner, xtol=1e-9 * abs(corner - middle)))

    corners = [a / b for a in top[1:] for b in bottom[1:]]
    return Estimate(middle, end(min(corners)), end(max(corners)))

"""Off-policy estimates of sums and ratios, with intervals that allow for rare outcomes and heavy weights."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from tightrope.evaluation.limits import Ints, Limit, Quantity
from tightrope.evaluation.report.page import Estimate
from tightrope.evaluation.trials import Floats


@dataclass(frozen=True)
class Terms:
    """A number for each round, whose sum estimates a quantity's.

    One more rare outcome would move the sum by about `up` or `down`. The truth is known to be at least `floor`.
    """

    values: Floats
    up: float = 0.0
    down: float = 0.0
    floor: float = -math.inf

    def deviations(self, groups: Ints) -> Floats:
        return np.asarray(self.values - (np.bincount(groups, self.values) / np.bincount(groups))[groups])

    def sums(self, groups: Ints, error: float = 0.05) -> Estimate:
        """Each group's sum, with intervals that all hold at once.

        A log that happens to miss its rare outcomes has both a low sum and a low variance, so the usual interval
        fails. As in Wilson's interval, each end here uses the variance that the sum would have if it lay at that end:
        margin² = z² · (variance + jump · margin).
        """
        sums, variance = np.bincount(groups, self.values), np.bincount(groups, self.deviations(groups) ** 2)
        square = ndtri(error / 2 / len(sums)) ** 2
        below, above = (
            square * j / 2 + np.sqrt((square * j / 2) ** 2 + square * variance) for j in (self.down, self.up)
        )
        return Estimate(*np.maximum([sums, sums - below, sums + above], self.floor))

    def total(self, error: float = 0.05) -> Estimate:
        return Estimate(*(float(end[0]) for end in self.sums(np.zeros(len(self.values), np.int8), error)))


def effective_size(weights: Floats) -> float:
    """How many unweighted rows would give a mean as precise (Kish's formula)."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def doubly_robust(seen: Floats, weights: Floats, expected: Floats, predicted: Floats) -> Terms:
    """The model's `expected` outcome of the policy, corrected by its weighted error on the logged action.

    `seen` is NaN, and the weight zero, where the outcome was not observed.
    """
    observed = ~np.isnan(seen)
    errors = np.where(observed, seen - predicted, 0.0)
    heft = float(weights @ weights / weights.sum())
    up, down = _jump(errors[errors > 0]), _jump(-errors[errors < 0])
    if not seen[observed].any():
        up = 1.0  # nothing shows its size, so take it for a count of events
    floor = 0.0 if seen[observed].min() >= 0 else -math.inf
    return Terms(expected + weights * errors, heft * up, heft * down, floor)


def self_normalised(seen: Floats, weights: Floats, decided: Floats) -> Terms:
    """The weighted mean: the same correction, with that mean for a model and with weights that average 1."""
    mean = np.nansum(weights * seen) / weights.sum()
    return doubly_robust(seen, weights * decided.sum() / weights.sum(), mean * decided, np.full(len(seen), mean))


def level(limit: Limit, scores: dict[Quantity, Terms]) -> Estimate:
    """A limit's level. Where that is the worst of several groups, the interval holds whichever group it is."""
    top, groups = scores[limit.of], limit.groups
    values = np.array(top.sums(groups)) * limit.scales(limit.sizes)
    if limit.per is not None:
        bottom = scores[limit.per]
        whole = bottom.total(0.05 / len(limit.sizes))
        ours, theirs = top.deviations(groups), bottom.values - bottom.values.mean()
        spreads = np.sqrt(np.bincount(groups, ours**2) * (theirs @ theirs))
        correlations = np.bincount(groups, ours * theirs) / np.where(spreads > 0, spreads, 1)
        values = np.array([ratio(Estimate(*v), whole, c) for v, c in zip(values.T, correlations, strict=True)]).T
    mean, low, high = values
    if limit.kind == "parity":  # the ends that are nearest to and furthest from the overall mean
        low, high = np.clip(1, low, high), np.where(1 - low > high - 1, low, high)
    return Estimate(*(float(limit.worst(end)) for end in (mean, low, high)))


def ratio(top: Estimate, bottom: Estimate, correlation: float) -> Estimate:
    """Fieller's interval, from lopsided ones: every r for which the interval of top − r · bottom holds zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        middle = float(np.divide(top.mean, bottom.mean))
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


def _jump(errors: Floats) -> float:
    """The size of the errors that make up the variance: about 1 for rare clicks."""
    squares = errors**2
    return float(squares @ errors / squares.sum()) if squares.any() else 0.0

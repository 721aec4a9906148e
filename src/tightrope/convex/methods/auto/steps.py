"""The part of `AutoCOCO` that looks at the loss: the optimistic gradient, and each coordinate's step size."""

import math
from typing import ClassVar

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import inlined, routine, summing
from tightrope._jit.state import Int, Real, Reals
from tightrope._persist.schema import reals, wholes
from tightrope.convex.domains import flatten, pool
from tightrope.convex.methods.base import Method, Round
from tightrope.convex.vectors import Floats, dot, recency

_FIRST_RADIUS = 0.025  # of the room that a coordinate has
_MOST_RADIUS = 0.4  # of its extent, on the evidence of distance alone
_TRENDING_RADIUS = 0.7  # of its room, while its moves keep one direction
_SHARED_RADIUS = 0.5  # every coordinate gets at least this share of the typical one's radius
_SHARED_ERROR = 0.15  # and bears this share of the mean error, so that one without a gradient has a finite step
_CLIP = 4.0  # times the largest recent gradient
_STALLED = 0.002  # a move's length, as a share of the radius
_RESTART = 1000  # rounds' worth of errors, which are all that is kept once the loss has clearly changed
_FORGETTING = 0.95  # a round, meanwhile
_DELAY_DAMPING = 2.0
_SMALL_DEVIATION = 0.1  # of the mean gradient


class Steps(Method):
    """Each array has an entry for each coordinate."""

    gradient: Reals  # this round's, clipped and along the domain
    peak: Real  # the largest recent norm of a clipped gradient
    nonzero: Int  # how many gradients were not zero
    mean: Reals
    deviation: Reals  # of the last gradient from the mean
    predicted: Reals  # h
    autocovariance: Real  # Σ deviation × next deviation
    last_autocovariance: Real
    variance: Real  # Σ deviation²
    optimistic: Reals  # the gradient, plus the change in h

    anchor: Reals  # z
    origin: Reals
    extents: Reals
    last_move: Reals
    drift: Reals  # the recent mean of z − origin
    trend: Reals  # the sum of the latest moves
    trend_variance: Reals  # what its square would be if they were a random walk
    own_radius: Reals  # what this coordinate's own moves call for
    radius: Reals  # r

    errors: Reals  # S: Σ (gradient − h)²
    sizes: Reals  # the largest that the mean squared gradient has been
    delay: Real  # D, the recent mean
    slowdown: Real
    steps: Reals  # η
    work: Reals

    by_coordinate: tuple[str, ...] = (
        *("gradient", "mean", "deviation", "predicted", "optimistic", "last_move", "drift", "trend", "trend_variance"),
        *("radius", "errors", "sizes", "steps", "work"),
    )
    _schema: ClassVar = {
        **dict.fromkeys(("mean", "deviation", "predicted", "anchor", "origin"), reals("coordinates")),
        **dict.fromkeys(("last_move", "drift", "trend"), reals("coordinates")),
        **dict.fromkeys(("trend_variance", "own_radius", "errors", "sizes"), reals("coordinates", at_least=0)),
        **dict.fromkeys(("peak", "variance", "delay"), reals(at_least=0)),
        "autocovariance": reals(),
        "nonzero": wholes(),
    }

    def allocate(self, round: Round) -> None:
        super().allocate(round)
        self.extents = round.domain.extents

    def start(self, round: Round) -> None:
        self.anchor, self.origin, self.own_radius = round.point.copy(), round.point.copy(), _FIRST_RADIUS * round.room

    def steady_point(self, round: Round) -> Floats:
        return self.anchor


@inlined
def adapt_steps(self: Steps, round: Round) -> float:
    """Set η, and return Σ η × gradient²: the loss's size, measured as a row's response is."""
    _clip(self, round)
    _predict(self, round)
    _follow_trends(self, round)
    _measure_radius(self, round)
    return _size_steps(self, round)


@summing
def _clip(self: Steps, round: Round) -> None:
    """Shorten a gradient that is far longer than any lately. If they stay that long, the bound soon catches up."""
    gradient, room, squares = self.gradient, round.room, 0.0
    copy(round.gradient, gradient)
    flatten(round.domain, gradient)
    for j in range(len(gradient)):
        squares += (room[j] * gradient[j]) ** 2
    if squares == 0.0:
        return
    norm = math.sqrt(squares)
    self.nonzero += 1
    if self.nonzero == 2 and self.peak > _CLIP * norm:  # the first had nothing to be compared with
        _rescale(self, _CLIP * norm / self.peak)
    if 0.0 < _CLIP * self.peak < norm:
        for j in range(len(gradient)):
            gradient[j] *= _CLIP * self.peak / norm
        norm = _CLIP * self.peak
    self.peak = max(norm, self.peak * (1 - 1 / self.nonzero))


@routine
def _rescale(self: Steps, factor: float) -> None:
    """As if the gradients so far had been shorter by this factor."""
    self.peak *= factor
    for values in self.mean, self.deviation, self.predicted, self.errors, self.errors, self.sizes, self.sizes:
        for j in range(len(values)):
            values[j] *= factor


@summing
def _predict(self: Steps, round: Round) -> None:
    """The paper's h is the last gradient, which doubles pure noise. This one keeps as much of the last deviation from
    the mean as has lasted so far, by least squares.
    """
    gradient, mean, deviation, predicted, room = self.gradient, self.mean, self.deviation, self.predicted, round.room
    autocovariance, variance, level, share = 0.0, 0.0, 0.0, 1 / round.count
    for j in range(len(gradient)):
        autocovariance += room[j] ** 2 * deviation[j] * (gradient[j] - mean[j])
        variance += (room[j] * deviation[j]) ** 2
        level += (room[j] * mean[j]) ** 2
    self.last_autocovariance = autocovariance
    self.autocovariance += autocovariance
    self.variance += variance
    kept = min(max(self.autocovariance / self.variance, 0.0), 1.0) if self.variance > 0.0 else 1.0
    if round.has_memo:
        self.delay += (round.delay - self.delay) * recency(round.count)
    # Late noise does no harm, but a late signal that persists makes the anchor overshoot.
    steady = round.count * _SMALL_DEVIATION**2 * level
    persistent = kept * self.variance / (self.variance + steady) if self.variance > 0.0 else 0.0
    self.slowdown = 1 + _DELAY_DAMPING * self.delay * persistent
    for j in range(len(gradient)):
        mean[j] += (gradient[j] - mean[j]) * share
        deviation[j] = gradient[j] - mean[j]
    errors, optimistic = self.errors, self.optimistic
    for j in range(len(gradient)):
        error = gradient[j] - predicted[j]
        errors[j] += error**2
        predicted[j] = mean[j] + kept * deviation[j]
        optimistic[j] = error + predicted[j]
    pool(round.domain, errors)


@summing
def _follow_trends(self: Steps, round: Round) -> None:
    """Lengthen the steps where the latest 3√t or so moves went three times as far as a random walk would.

    The radius grows first. If it spans the room and the moves are still tiny, because past errors dwarf today's
    gradient, those errors are forgotten. So are most of a long run's, if the moves went five times as far.
    """
    trend, variance, move, work = self.trend, self.trend_variance, self.last_move, self.work
    radius, room, errors, sizes = self.own_radius, round.room, self.errors, self.sizes
    fading = 1 / (3 * math.sqrt(round.count))
    for j in range(len(trend)):
        moved = (1 - fading) * trend[j] + move[j]
        trend[j] = moved if abs(moved) > 1e-100 else 0.0  # subnormal numbers are slow
        work[j] = trend[j] ** 2
    for j in range(len(trend)):
        variance[j] = (1 - fading) ** 2 * variance[j] + move[j] ** 2 + fading * (1e-4 * radius[j]) ** 2
    pool(round.domain, work)
    pool(round.domain, variance)
    trending, growth = 0, 1 + 10 * fading
    for j in range(len(trend)):
        trending += work[j] > 9 * variance[j]
    if not trending:
        return
    unexplained, outdated = 0.0, 0.0
    for j in range(len(trend)):
        unexplained += room[j] ** 2 * (errors[j] - round.count * self.gradient[j] ** 2)
        outdated += room[j] ** 2 * (errors[j] - _RESTART * sizes[j])
    for j in range(len(trend)):
        if work[j] > 9 * variance[j]:
            if radius[j] < _TRENDING_RADIUS * room[j]:
                radius[j] = min(radius[j] * growth, _TRENDING_RADIUS * room[j])
            elif unexplained > 0.0 and variance[j] * fading < (_STALLED * radius[j]) ** 2:
                errors[j] /= growth
                sizes[j] /= growth
        if work[j] > 25 * variance[j] and outdated > 0.0:
            errors[j] *= _FORGETTING


@summing
def _measure_radius(self: Steps, round: Round) -> None:
    """How far the decisions have had to go. It stands in for the diameter, which may be far too large."""
    anchor, origin, drift, work = self.anchor, self.origin, self.drift, self.work
    own, room, radius, extents = self.own_radius, round.room, self.radius, self.extents
    share, squares, movable = recency(round.count), 0.0, 0
    for j in range(len(anchor)):
        drift[j] += (anchor[j] - origin[j] - drift[j]) * share
        work[j] = drift[j] ** 2
    pool(round.domain, work)
    for j in range(len(anchor)):
        own[j] = max(own[j], min(math.sqrt(work[j]), _MOST_RADIUS * extents[j]))
    for j in range(len(anchor)):
        squares += (own[j] / room[j]) ** 2 if room[j] > 0.0 else 0.0
        movable += 1 if room[j] > 0.0 else 0
    shared = min(_SHARED_RADIUS * math.sqrt(squares / max(movable, 1)), _MOST_RADIUS)
    for j in range(len(anchor)):
        radius[j] = max(own[j], shared * room[j])


@summing
def _size_steps(self: Steps, round: Round) -> float:
    radius, errors, steps, work = self.radius, self.errors, self.steps, self.work
    sizes, mean = self.sizes, self.mean
    summed, movable, share = 0.0, 0, 1 / round.count
    for j in range(len(steps)):
        work[j] = radius[j] * math.sqrt(errors[j])
        summed += work[j]
        movable += 1 if radius[j] > 0.0 else 0
    round.has_no_unit = summed == 0.0
    if round.has_no_unit:  # without a loss, any unit gives the same moves
        for j in range(len(steps)):
            steps[j] = radius[j] ** 2
        return float(movable)
    shared = _SHARED_ERROR * summed / movable
    for j in range(len(steps)):
        steps[j] = radius[j] ** 2 / ((work[j] + shared) * self.slowdown)
    for j in range(len(steps)):
        sizes[j] = max(sizes[j], mean[j] ** 2 + errors[j] * share)
    return dot(steps, sizes)

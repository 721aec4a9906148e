"""The part of `AutoCOCO` that follows what can be foreseen, from recent rounds and from the user's hints.

A round's *target* is where a long step down its Lagrangian's gradient leads, counted from the anchor. Least squares
predicts the next target from a few features, with coefficients that all coordinates share. The decision leaves the
anchor for this *proposal* only as far as doing so has paid.
"""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import inlined, routine, summing
from tightrope._jit.state import Int, Real, Reals, Reals2, Reals3, step
from tightrope._persist.schema import reals, wholes
from tightrope.convex.domains import project
from tightrope.convex.methods.auto.prices import Prices
from tightrope.convex.methods.auto.regression import accumulate, solve
from tightrope.convex.methods.base import Round
from tightrope.convex.vectors import Floats, recency

# The rows of a decision's memo. First come the features: the two parts of the last target, two means of the targets
# before it, and two that only a hint gives.
OFFSET, STEP, EARLIER, EARLIEST, HINTED_STEP, HINTED_OFFSET, ANCHOR, PROPOSAL, HINTED_SLOPE = range(9)
_OWN, _ALL = 4, 6  # features
_FEWEST_HINTS = 2 * _ALL
_MEMORY = 500  # rounds, at most, of the regression and the means
_TRUST_MEMORY = 1000
_LUCK, _SURE = 3.0, 5.0  # standard errors of gain, at which trust starts and is whole
_LONG_STEP = 0.2  # of the radius, for a gradient of the usual error
_MOST_CONSISTENCY = 0.9
_PATIENCE = 200
_SLOWER = 6.0  # the second mean of targets, beside the first


class Forecasts(Prices):
    autocovariances: Real  # of successive gradients, over the last 1,000 or so
    autocovariance_variance: Real
    patience: Int  # rounds left before forecasting stops, unless a reason for it turns up
    watched: Int  # rounds since it began

    long_steps: Reals  # s
    weights: Reals  # 1 / r², which frees the regression of units
    mean_slope: Reals  # of the Lagrangian
    pressure: Reals  # the part of it that the domain's boundary takes up
    hints: Int  # how many were learned from
    mean_hinted_slope: Reals
    moments: Reals3  # of the regression without hints, and of the one with them
    factor: Reals2
    coefficients: Reals

    # A proposal's gain is the loss that going all the way to it would have saved, to first order.
    gains: Real
    gain_variance: Real
    recent_gain: Real
    recent_square: Real
    trust: Real  # w

    by_coordinate = (
        *Prices.by_coordinate,
        *("long_steps", "weights", "mean_slope", "pressure", "mean_hinted_slope"),
    )
    memo_rows = HINTED_SLOPE + 1
    _schema: ClassVar = {
        **dict.fromkeys(("mean_slope", "pressure", "mean_hinted_slope"), reals("coordinates")),
        **dict.fromkeys(("autocovariances", "gains", "recent_gain"), reals()),
        **dict.fromkeys(("autocovariance_variance", "gain_variance", "recent_square"), reals(at_least=0)),
        "trust": reals(at_least=0, below=math.nextafter(1, 2)),
        "long_steps": reals("coordinates", at_least=0),
        **dict.fromkeys(("patience", "watched", "hints"), wholes()),
        "moments": reals(f"2 {_ALL + 1} {_ALL}"),
    }

    def allocate(self, round: Round) -> None:
        super().allocate(round)
        self.factor, self.coefficients = np.zeros((_ALL + 1, _ALL)), np.zeros(_ALL)

    def start(self, round: Round) -> None:
        super().start(round)
        self.moments = np.zeros((2, _ALL + 1, _ALL))
        round.memo[ANCHOR] = round.point

    @step
    def propose(self, round: Round) -> None:
        """A step, so that it is compiled once for rounds and hints."""
        _propose(self, round)


@inlined
def _share(count: float) -> float:
    return max(recency(count), 1 / _MEMORY)


@inlined
def forecast(self: Forecasts, round: Round) -> None:
    """Set the next decision. Forecasting adds half to a round's time, so it rests while nothing could be foreseen."""
    kept, last = 1 - 1 / _TRUST_MEMORY, self.last_autocovariance
    self.autocovariances = kept * self.autocovariances + last
    self.autocovariance_variance = kept**2 * self.autocovariance_variance + last**2
    has_pattern = self.autocovariances**2 > _LUCK**2 * self.autocovariance_variance
    has_reason = has_pattern or self.trust > 0.0 or round.rows.any_varies or round.is_late or round.was_hinted
    self.patience = _PATIENCE if has_reason else max(self.patience - 1, 0)
    if self.patience and not round.has_no_unit:
        self.watched += 1
        _learn_target(self, round)
        self.propose(round)
        return
    if self.watched:
        self.watched, self.gains, self.gain_variance = 0, 0.0, 0.0
        round.memo[:] = 0.0
    copy(self.anchor, round.point)
    copy(self.anchor, round.memo[ANCHOR])


@summing
def _learn_target(self: Forecasts, round: Round) -> None:
    """Score the reported decision's proposal, add its target to the regression, and make the next features."""
    memo, share, mean, long_steps = round.reported_memo, _share(self.watched), self.mean_slope, self.long_steps
    gradient, pulled, proposal, gain = self.gradient, self.pull, memo[PROPOSAL], 0.0
    _size_long_steps(self, round, share)
    stride, target = self.optimistic, self.work  # which are spare by now
    for j in range(len(stride)):
        slope = gradient[j] + pulled[j]
        gain -= slope * proposal[j]
        mean[j] += (slope - mean[j]) * share
        stride[j] = long_steps[j] * (mean[j] - slope)
    point, anchor = round.reported, memo[ANCHOR]
    for j in range(len(stride)):
        target[j] = point[j] - anchor[j] + stride[j]
    if round.has_memo:
        _weigh(self, gain, share)
        accumulate(self.moments[0], memo, _OWN, target, self.weights, share)
        if round.was_hinted:
            _learn_hint(self, memo, target)
    offset, last = round.memo[OFFSET], round.memo[STEP]
    for row, span in (EARLIER, 2 + self.delay), (EARLIEST, _SLOWER * (2 + self.delay)):
        earlier = round.memo[row]
        for j in range(len(stride)):
            moved = earlier[j] + (offset[j] + last[j] - earlier[j]) * (1 / span)
            earlier[j] = moved if abs(moved) > 1e-100 else 0.0
    for j in range(len(stride)):
        offset[j], last[j] = point[j] - anchor[j], stride[j]


@summing
def _size_long_steps(self: Forecasts, round: Round, share: float) -> None:
    """Proposals that gain round after round stop short, as they always do on a linear loss, so their steps lengthen."""
    consistency = (
        self.recent_gain / math.sqrt(self.recent_square) if self.recent_gain > 0.0 < self.recent_square else 0.0
    )
    stretch = _LONG_STEP * self.slowdown * math.sqrt(round.count)
    stretch /= (1 - self.trust * min(consistency, _MOST_CONSISTENCY)) ** 2
    long_steps, steps, weights, radius = self.long_steps, self.steps, self.weights, self.radius
    for j in range(len(steps)):
        weights[j] = 1 / radius[j] ** 2 if radius[j] > 0.0 else 0.0
        long_steps[j] = stretch * steps[j]
    pressure, slope, pulled, move = self.pressure, self.optimistic, self.pull, self.last_move
    for j in range(len(steps)):
        blocked = slope[j] + pulled[j] + move[j] / steps[j] if steps[j] > 0.0 else 0.0
        pressure[j] += (blocked - pressure[j]) * share


@routine
def _weigh(self: Forecasts, gain: float, share: float) -> None:
    """Trust nothing until the gains are too large to be luck, so that pure noise leaves the decision at the anchor."""
    self.recent_gain += (gain - self.recent_gain) * share
    self.recent_square += (gain**2 - self.recent_square) * share
    kept = 1 - 1 / _TRUST_MEMORY
    self.gains, self.gain_variance = kept * self.gains + gain, kept**2 * self.gain_variance + gain**2
    score = self.gains / math.sqrt(self.gain_variance) if self.gain_variance > 0.0 else 0.0
    self.trust = min(max((score - _LUCK) / (_SURE - _LUCK), 0.0), 1.0)


@routine
def _learn_hint(self: Forecasts, memo: Reals2, target: Floats) -> None:
    self.hints += 1
    share = _share(self.hints)
    accumulate(self.moments[1], memo, _ALL, target, self.weights, share)
    for j in range(len(target)):
        self.mean_hinted_slope[j] += (memo[HINTED_SLOPE, j] - self.mean_hinted_slope[j]) * share


@routine
def take_hint(self: Forecasts, round: Round) -> None:
    """Make features of the hinted gradient and of its point. The gradient's mean is no news, so a bias is harmless."""
    memo = round.memo
    copy(round.hinted_slope, memo[HINTED_SLOPE])
    for j in range(len(round.point) if self.hints else 0):
        memo[HINTED_STEP, j] = self.long_steps[j] * (self.mean_hinted_slope[j] - round.hinted_slope[j])
        memo[HINTED_OFFSET, j] = round.hinted_point[j] - self.anchor[j]


@summing
def _propose(self: Forecasts, round: Round) -> None:
    """Set the decision: the anchor, plus the trusted share of the way to the predicted target."""
    is_hinted = round.is_hinted and self.hints > _FEWEST_HINTS
    count = _ALL if is_hinted else _OWN
    solve(self.moments[1 if is_hinted else 0], count, self.factor, self.coefficients)
    anchor, point, proposal = self.anchor, round.point, round.memo[PROPOSAL]
    long_steps, pressure = self.long_steps, self.pressure
    for j in range(len(anchor)):  # a coordinate leaves its bound only if the forecast outweighs what holds it there
        proposal[j] = anchor[j] - long_steps[j] * pressure[j]
    for a in range(count):
        feature, coefficient = round.memo[a], self.coefficients[a]
        for j in range(len(anchor)):
            proposal[j] += coefficient * feature[j]
    project(round.domain, proposal)
    copy(anchor, round.memo[ANCHOR])
    trust, low, high = self.trust, round.domain.low, round.domain.high
    for j in range(len(anchor)):
        proposal[j] -= anchor[j]
    for j in range(len(anchor)):
        point[j] = min(max(anchor[j] + trust * proposal[j], low[j]), high[j])  # against rounding

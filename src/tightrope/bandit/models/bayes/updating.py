"""The quick half of a Bayesian model: take in one value."""

import math
from typing import TYPE_CHECKING

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.moments import never_zero
from tightrope._jit.simd import add_scaled, dot
from tightrope.bandit.models.bayes.drift import watch_drops, watch_errors
from tightrope.bandit.models.corrections.forest import add_error, correction

if TYPE_CHECKING:
    from tightrope.bandit.models.bayes.model import Bayes

_POOL = 11  # rows that each say little are taken in together; a prime, so as not to keep step with a cycle
_SLIGHT = 0.4 / _POOL  # the leverage of such a row


@inlined
def noise(residual: float, count: float, overall: float) -> float:
    """An arm's residual variance. Until it has data of its own, the outcome's overall variance stands in."""
    return (residual + 1.5 * overall) / (count + 0.5)


@inlined
def logistic(z: float) -> float:
    return 1 / (1 + math.exp(-z))


@inlined
def update(model: "Bayes", i: int, arm: int, value: float, t: int) -> None:
    """Learn, after `t` decisions, that this outcome had this value at `model.phi`."""
    overall = model.overall[i]
    overall[0] = min(overall[0] + 1, model.memory)
    rate, gap = 1 / overall[0], value - overall[1]
    overall[1] += rate * gap
    # The third moment goes first, as it needs the old variance.
    overall[4] = (1 - rate) * (overall[4] + rate * gap * ((1 - 2 * rate) * gap * gap - 3 * overall[2]))
    overall[2] = (1 - rate) * (overall[2] + rate * gap * gap)
    overall[3] = never_zero(overall[2], overall[1])
    if math.isnan(model.origin[i, arm]):
        model.origin[i, arm] = value

    phi, top, count = model.phi, model.top[i], model.count[i, arm]
    leverage, z = float(dot(model.squares, model.diagonal[i, arm])), dot(phi, model.weights[i, arm])
    slight = leverage < _SLIGHT and count > 50 * _POOL and model.basis.linear > 8
    if not slight:
        leverage = _find_gain(model, i, arm, phi)
    # Actions are chosen with the trees' help, so the regression's errors alone would lean as if the world had changed.
    lift = correction(model.forest, i, arm, phi) if model.forest.trust[i] > 0 else 0.0
    if top == 0:
        weight, error = 1.0, value - model.origin[i, arm] - z
        move = error / (1 + leverage)
        surprise = (error - lift) / math.sqrt(noise(model.residual[i, arm], count, overall[3]) * (1 + leverage))
        model.residual[i, arm] += error * move
        watch_drops(model.changes, i, arm, value, value - error + lift, model.count[i], model.history.clock, t)
    elif value in (0.0, top):
        before = logistic(z + lift)
        surprise = (value / top - before) / math.sqrt(max(before * (1 - before), 0.02) * (1 + leverage))
        chance = _likeliest_chance(z, leverage, value / top)
        weight, move = chance * (1 - chance), value / top - chance
    else:
        model.next_refit = 0  # the outcome is not two-valued after all
        return
    model.count[i, arm] += 1
    if slight:
        _pool(model, i, arm, move, weight)
    else:
        add_scaled(model.weights[i, arm], move, model.gain)
        _narrow(model, i, arm, weight, leverage)
    add_error(model.forest, i, arm, move, weight)
    watch_errors(model.changes, i, arm, surprise, model.history.clock)
    if model.changes.restarted[i, arm]:
        model.next_refit = 0


@inlined
def _pool(model: "Bayes", i: int, arm: int, move: float, weight: float) -> None:
    """The weights move by every row of a pool. The covariance takes the last row for them all, until the next refit."""
    pull = model.pull[i, arm]
    add_scaled(pull, move, model.phi)
    model.waiting[i, arm] += 1
    if model.waiting[i, arm] == _POOL:
        _find_gain(model, i, arm, pull)
        add_scaled(model.weights[i, arm], 1, model.gain)
        add_scaled(pull, -1, pull)
        model.waiting[i, arm] = 0
        _narrow(model, i, arm, _POOL * weight, _find_gain(model, i, arm, model.phi))


@routine
def _find_gain(model: "Bayes", i: int, arm: int, vector: np.ndarray) -> float:
    """Set `model.gain` to the covariance times a vector, and return the vector's leverage."""
    root, half, gain = model.root[i, arm], model.half, model.gain
    for j in range(len(gain)):
        gain[j] = 0
    for j in range(len(root)):
        half[j] = dot(vector, root[j])
        add_scaled(gain, half[j], root[j])
    return float(dot(half, half))


@routine
def _narrow(model: "Bayes", i: int, arm: int, weight: float, leverage: float) -> None:
    """Potter's update of the covariance's square root, along the gain last found."""
    root, diagonal, half, gain = model.root[i, arm], model.diagonal[i, arm], model.half, model.gain
    shrink = weight / (1 + weight * leverage)
    factor = np.float32(-shrink / (1 + math.sqrt(1 / (1 + weight * leverage))))
    for j in range(len(root)):
        add_scaled(root[j], factor * half[j], gain)
    for j in range(len(gain)):
        diagonal[j] = max(diagonal[j] - np.float32(shrink) * gain[j] * gain[j], np.float32(1e-3) * diagonal[j])


@inlined
def _likeliest_chance(z: float, variance: float, label: float) -> float:
    """The chance after one label: solves z' = z + variance·(label − logistic(z')) by bisection and Newton steps."""
    low, high, point = z + variance * (label - 1), z + variance * label, float(z)
    for _ in range(30):
        chance = logistic(point)
        miss = point - z - variance * (label - chance)
        if abs(miss) < 1e-4:
            break
        low, high = (low, point) if miss > 0 else (point, high)
        point -= miss / (1 + variance * chance * (1 - chance))
        point = point if low < point < high else (low + high) / 2
    return chance

"""The quick half of a Bayesian model: take in one value."""

import math
from typing import Any

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.simd import add_scaled, dot
from tightrope.bandit.models.bayes.drift import watch_drops, watch_errors
from tightrope.bandit.models.bayes.state import BayesState
from tightrope.bandit.models.forest.predict import add_error, correction

_POOL = 11  # rows that each say little are taken in together; a prime, so as not to keep step with a cycle
_SLIGHT = 0.4 / _POOL  # the leverage of such a row
_POOL_FROM, _POOL_TERMS = 550, 8  # with fewer rows the error would show, and with fewer terms nothing is saved
_STAND_IN = 1.5  # the rows that the overall variance is worth to an arm
_TREES_ERR = 0.3  # the standard error of their correction, as a share of it
_LEAST_VARIANCE = 0.02  # of a two-valued outcome, so that one rare event is no change


@inlined
def noise(residual: Any, count: Any, overall: float) -> Any:
    """An arm's residual variance. Until it has data of its own, the outcome's overall variance stands in."""
    return (residual + _STAND_IN * overall) / (count + 0.5)


@inlined
def logistic(z: float) -> float:
    return 1 / (1 + math.exp(-z))


@inlined
def update(model: BayesState, i: int, arm: int, value: float, t: int, is_new: bool) -> None:
    """Learn, after `t` decisions, that this outcome had this value at `model.phi`. Only a new one is a surprise."""
    if math.isnan(model.origin[i, arm]):
        model.origin[i, arm] = value

    phi, positive_value, count = model.phi, model.positive_value[i], model.count[i, arm]
    leverage, z = float(dot(model.squares, model.diagonal[i, arm])), dot(phi, model.weights[i, arm])
    slight = leverage < _SLIGHT and count > _POOL_FROM and model.basis.linear > _POOL_TERMS
    if not slight:
        leverage = _find_gain(model, i, arm, phi)
    # Actions are chosen with the trees' help, so the regression's errors alone would lean as if the world had changed.
    lift = correction(model.forest, i, arm, phi)
    if positive_value == 0:
        weight, error = 1.0, value - model.origin[i, arm] - z
        move = error / (1 + leverage)
        variance = noise(model.residual[i, arm], count, model.overall.scale[i])
        surprise = (error - lift) / math.sqrt(variance * (1 + leverage))
        doubt = leverage + (_TREES_ERR * lift) ** 2 / variance
        model.residual[i, arm] += error * move
        if is_new:
            watch_drops(model.changes, i, arm, value, value - error + lift, model.count[i], model.history.rows - 1, t)
    elif value in (0.0, positive_value):
        before = logistic(z + lift)
        surprise = (value / positive_value - before) / math.sqrt(
            max(before * (1 - before), _LEAST_VARIANCE) * (1 + leverage)
        )
        chance = _likeliest_chance(z, leverage, value / positive_value)
        weight, move = chance * (1 - chance), value / positive_value - chance
        doubt = weight * (leverage + (_TREES_ERR * lift) ** 2)
    else:
        model.next_refit = 0  # the outcome is not two-valued after all
        return
    model.count[i, arm] += 1
    if slight:
        _pool(model, i, arm, move, weight)
    else:
        add_scaled(model.weights[i, arm], move, model.gain)
        _narrow(model, i, arm, weight, leverage)
    if is_new:
        add_error(model.forest, i, arm, move, weight)
        watch_errors(model.changes, i, arm, surprise, doubt, model.history.rows - 1)
    if model.changes.found[i, arm] >= 0:
        model.next_refit = 0


@inlined
def _pool(model: BayesState, i: int, arm: int, move: float, weight: float) -> None:
    """The weights move by every row of a pool. The covariance takes the last row for them all, until the next refit."""
    gradient = model.gradient[i, arm]
    add_scaled(gradient, move, model.phi)
    model.n_pending[i, arm] += 1
    if model.n_pending[i, arm] == _POOL:
        _find_gain(model, i, arm, gradient)
        add_scaled(model.weights[i, arm], 1, model.gain)
        add_scaled(gradient, -1, gradient)
        model.n_pending[i, arm] = 0
        _narrow(model, i, arm, _POOL * weight, _find_gain(model, i, arm, model.phi))


@routine
def _find_gain(model: BayesState, i: int, arm: int, vector: np.ndarray) -> float:
    """Set `model.gain` to the covariance times a vector, and return the vector's leverage."""
    root, half, gain = model.root[i, arm], model.half, model.gain
    for j in range(len(gain)):
        gain[j] = 0
    for j in range(len(root)):
        half[j] = dot(vector, root[j])
        add_scaled(gain, half[j], root[j])
    return float(dot(half, half))


@routine
def _narrow(model: BayesState, i: int, arm: int, weight: float, leverage: float) -> None:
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

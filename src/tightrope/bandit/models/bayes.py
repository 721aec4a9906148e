"""Bayesian regression on a basis that it chooses itself: the engine of Mean, Linear, Kernel and Logistic.

A round updates a single-precision square root of each covariance, which cannot lose its positive sign. From time
to time `refitting.py` rebuilds them from double-precision moments, so rounding errors never add up.
"""

import math
from typing import Any, ClassVar

import numpy as np

from tightrope.bandit.ledger.tallies import spread
from tightrope.bandit.messages import Lesson, Round
from tightrope.bandit.models import refitting
from tightrope.bandit.models.base import Layout, Model
from tightrope.bandit.models.basis import Basis, expand
from tightrope.bandit.models.drift import Changes, watch_drops, watch_errors
from tightrope.bandit.models.evidence import Evidence
from tightrope.bandit.models.history import History, remember
from tightrope.bandit.models.lanes import add_scaled, aligned, dot
from tightrope.basics.compiling import inlined, routine
from tightrope.basics.state import (
    Flag,
    Int,
    Real,
    Reals,
    Reals2,
    Singles,
    Singles3,
    Singles4,
    python_step,
    step,
)


class Bayes(Model):
    """Arrays are by this model's outcome, then by arm."""

    joint = True
    contextual: ClassVar[bool] = True
    curved: ClassVar[bool] = False  # add kernel features
    link: ClassVar[str] = "identity"  # "logistic", or "either": logistic for an outcome that is 0 or one other value

    basis: Basis
    history: History
    changes: Changes
    next_refit: Int
    memory: Real
    pooled: Flag  # one arm serves every action

    weights: Singles3
    diagonal: Singles3  # of the covariance
    root: Singles4
    origin: Reals2  # each arm's first value; the weights predict the difference from it
    count: Reals2
    residual: Reals2
    top: Reals  # a logistic outcome's value besides 0; 0 for the other outcomes
    overall: Reals2  # each outcome's weight, mean, variance and never-zero variance, over all arms

    evidence: list[Evidence]
    labels: np.ndarray
    of_action: np.ndarray
    folded: int  # rows that are in the moments
    solved: int  # rows when the posterior was last rebuilt
    faded: int  # the clock when they were last faded
    chosen: int  # rows when the basis was chosen

    phi: Singles
    squares: Singles
    half: Singles
    gain: Singles

    def resize(self, layout: Layout) -> None:
        refitting.resize(self, layout)

    @python_step
    def refit(self, _: Lesson) -> None:
        refitting.refit(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for name in ("weights", "diagonal", "root", "phi", "squares", "half", "gain"):
            setattr(self, name, aligned(*state[name].shape))
            getattr(self, name)[...] = state[name]

    @step
    def estimate(self, round: Round) -> None:
        if not (round.shared and self.pooled):
            _predict_roughly(self, round, round.x[0], 0, len(round.allowed))
            return
        for a in range(len(round.allowed)):
            if round.allowed[a]:
                _predict_roughly(self, round, round.x[a], a, a + 1)

    @step
    def sharpen(self, round: Round) -> None:
        if self.basis.linear == 1:
            return
        action, phi = round.focus, self.phi
        arm = 0 if self.pooled else action
        if round.shared:
            expand(self.basis, round.x[action], phi)
        for i, outcome in enumerate(self.outcomes):
            if self.residual[i, arm] > 0 or self.top[i] != 0:
                root, leverage = self.root[i, arm], np.float32(0)
                for j in range(len(root)):
                    half = dot(phi, root[j])
                    leverage += half * half
                mean, width = round.mean[outcome, action : action + 1], round.width[outcome, action : action + 1]
                mean[0], width[0] = dot(phi, self.weights[i, arm]), leverage
                _to_outcomes(self, i, arm, mean, width)

    @step
    def absorb(self, lesson: Lesson) -> None:
        arm = 0 if self.pooled else lesson.action
        if remember(self.history, lesson, self.outcomes, arm):
            expand(self.basis, lesson.x, self.phi)
            for i, outcome in enumerate(self.outcomes):
                if not math.isnan(lesson.values[outcome]):
                    _update(self, i, arm, lesson.values[outcome])
            if self.history.rows >= self.next_refit:
                self.refit(lesson)


@inlined
def _noise(residual: float, count: float, overall: float) -> float:
    """An arm's residual variance. Until it has data of its own, the outcome's overall variance stands in."""
    return (residual + 1.5 * overall) / (count + 0.5)


@inlined
def _logistic(z: float) -> float:
    return 1 / (1 + math.exp(-z))


@routine
def _predict_roughly(model: Bayes, round: Round, x: np.ndarray, start: int, stop: int) -> None:
    """Widths from the covariance's diagonal alone, which errs on the wide side where entries are collinear."""
    phi, squares = model.phi, model.squares
    expand(model.basis, x, phi)
    for j in range(len(phi)):
        squares[j] = phi[j] * phi[j]
    for i, outcome in enumerate(model.outcomes):
        mean, width = round.mean[outcome, start:stop], round.width[outcome, start:stop]
        weights, diagonal = model.weights[i], model.diagonal[i]
        for arm in range(len(mean)):
            mean[arm], width[arm] = dot(phi, weights[arm]), dot(squares, diagonal[arm])
        _to_outcomes(model, i, 0, mean, width)


@routine
def _to_outcomes(model: Bayes, i: int, first: int, mean: np.ndarray, width: np.ndarray) -> None:
    """Turn the linear predictions and leverages of the arms from `first` on into means and widths."""
    count, top, (heard, overall, _, variance) = model.count[i, first:], model.top[i], model.overall[i]
    # A few unlucky outcomes can hide an arm's merit for good, so one with far less data than is due gets wider.
    worth = 1.0 if top == 0 else min(2 * math.sqrt(variance) / abs(top), 1.0)  # a trial of a rare event says less
    due = min(1.2 * math.sqrt(heard) / worth, 0.5 * heard / model.count.shape[1]) if model.outcomes[i] == 0 else 0.0
    if due > 0:
        for a in range(len(mean)):
            if count[a] + 1 < due:
                width[a] *= due / (count[a] + 1)
    if top != 0:
        for a in range(len(mean)):
            chance = _logistic(mean[a])
            mean[a], width[a] = (
                top * chance,
                abs(top * (_logistic(mean[a] + math.sqrt(width[a])) - chance)),
            )
        return
    origin, residual, streak = model.origin[i, first:], model.residual[i, first:], model.changes.streak[i, first:]
    for a in range(len(mean)):
        level = overall if math.isnan(origin[a]) else origin[a] + mean[a]
        doubt = 2 * abs(level) if streak[a] > 0 else 0.0
        mean[a], width[a] = level, math.sqrt(_noise(residual[a], count[a], variance) * width[a]) + doubt


@inlined
def _update(model: Bayes, i: int, arm: int, value: float) -> None:
    overall = model.overall[i]
    overall[0] = min(overall[0] + 1, model.memory)
    gap = value - overall[1]
    overall[1] += gap / overall[0]
    overall[2] = (1 - 1 / overall[0]) * (overall[2] + gap * gap / overall[0])
    overall[3] = spread(overall[2], overall[1]) ** 2
    if math.isnan(model.origin[i, arm]):
        model.origin[i, arm] = value

    root, phi, half, gain, top = model.root[i, arm], model.phi, model.half, model.gain, model.top[i]
    for j in range(len(gain)):
        gain[j] = 0
    for j in range(len(root)):
        half[j] = dot(phi, root[j])
        add_scaled(gain, half[j], root[j])
    leverage, z = float(dot(half, half)), dot(phi, model.weights[i, arm])
    if top == 0:
        weight, error = 1.0, value - model.origin[i, arm] - z
        move = error / (1 + leverage)
        surprise = error / math.sqrt(_noise(model.residual[i, arm], model.count[i, arm], overall[3]) * (1 + leverage))
        model.residual[i, arm] += error * move
        watch_drops(model.changes, i, arm, 0 < 4 * value < value - error, model.count[i, arm], model.history.clock)
    elif value in (0.0, top):
        before = _logistic(z)
        surprise = (value / top - before) / math.sqrt(max(before * (1 - before), 0.02) * (1 + leverage))
        chance = _likeliest_chance(z, leverage, value / top)
        weight, move = chance * (1 - chance), value / top - chance
    else:
        model.next_refit = 0  # the outcome is not two-valued after all
        return
    model.count[i, arm] += 1

    # Potter's update of the square root.
    shrink = weight / (1 + weight * leverage)
    factor = shrink / (1 + math.sqrt(1 / (1 + weight * leverage)))
    for j in range(len(root)):
        add_scaled(root[j], -factor * half[j], gain)
    add_scaled(model.weights[i, arm], move, gain)
    diagonal = model.diagonal[i, arm]
    for j in range(len(gain)):
        diagonal[j] = max(diagonal[j] - np.float32(shrink) * gain[j] * gain[j], np.float32(1e-3) * diagonal[j])
    watch_errors(model.changes, i, arm, surprise, model.history.clock)
    if model.changes.restarted[i, arm]:
        model.next_refit = 0


@inlined
def _likeliest_chance(z: float, variance: float, label: float) -> float:
    """The chance after one label: solves z' = z + variance·(label − logistic(z')) by bisection and Newton steps."""
    low, high, point = z + variance * (label - 1), z + variance * label, float(z)
    for _ in range(30):
        chance = _logistic(point)
        miss = point - z - variance * (label - chance)
        if abs(miss) < 1e-4:
            break
        low, high = (low, point) if miss > 0 else (point, high)
        point -= miss / (1 + variance * chance * (1 - chance))
        point = point if low < point < high else (low + high) / 2
    return chance

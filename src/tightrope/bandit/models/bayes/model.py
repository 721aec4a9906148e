"""Bayesian regression on a basis that it chooses itself: the engine of Mean, Linear, Kernel and Logistic.

`update.py` keeps a single-precision square root of each covariance, which cannot lose its positive sign. From time
to time `refit.py` rebuilds them from double-precision moments, so rounding errors never add up.
"""

import math

import numpy as np

from tightrope._jit.arrays import square_root
from tightrope._jit.compiling import routine
from tightrope._jit.simd import dot, square, two_dots
from tightrope._jit.state import python_step, step
from tightrope.bandit.models.base import Layout
from tightrope.bandit.models.basis.expansion import expand
from tightrope.bandit.models.bayes.drift import RETRIALS
from tightrope.bandit.models.bayes.refit import refit, resize, revise
from tightrope.bandit.models.bayes.state import BayesState
from tightrope.bandit.models.bayes.update import logistic, noise, update
from tightrope.bandit.models.forest.predict import correction
from tightrope.bandit.models.history import position_of, remember
from tightrope.bandit.models.overall import admit, limit_unit
from tightrope.bandit.models.rare_gains import least_noise, rarity_of, widening
from tightrope.bandit.round import Observation, Round

_CATCH_UP = 16  # rows that a new posterior takes in at a time, of those that came during its refit


class Bayes(BayesState):
    def resize(self, layout: Layout) -> None:
        resize(self, layout)

    def revise(self, number: int, outcome: int, action: int, old: float, new: float) -> None:
        if outcome in self.outcomes:
            revise(self, number, self.outcomes.tolist().index(outcome), new)

    @python_step
    def refit(self, _: Observation) -> None:
        refit(self)

    @step
    def predict_round(self, round: Round) -> None:
        round.is_rough |= self.basis.linear > 1
        if not (round.shared and self.pooled):
            _predict_roughly(self, round, 0, len(round.allowed))
            return
        for a in range(len(round.allowed)):
            if round.allowed[a]:
                _predict_roughly(self, round, a, a + 1)

    @step
    def exact_width(self, round: Round) -> None:
        if self.basis.linear == 1:
            return
        action, phi = round.focus, self.phi
        arm = 0 if self.pooled else action
        if round.shared:
            _look_at(self, round.x[action])
        for i, outcome in enumerate(self.outcomes):
            if self.residual[i, arm] > 0 or self.positive_value[i] != 0:
                root, leverage = self.root[i, arm], np.float32(0)
                for j in range(len(root)):
                    half = dot(phi, root[j])
                    leverage += half * half
                lift = correction(self.forest, i, arm, phi) if round.shared else self.forest.latest[i, arm]
                round.mean[outcome, action] = dot(phi, self.weights[i, arm]) + lift
                round.width[outcome, action] = leverage
                _to_outcomes(self, round, i, action, action + 1)

    @step
    def update_from(self, observation: Observation) -> None:
        arm = 0 if self.pooled else observation.action
        for i, outcome in enumerate(self.outcomes):
            admit(self.overall, i, observation.values[outcome], self.count[i, arm], self.memory)
        history, is_new = self.history, remember(self.history, observation, self.overall.values, arm)
        first, self.absorbed = self.absorbed, min(history.rows, self.absorbed + _CATCH_UP)
        for row in range(first, self.absorbed):
            at = position_of(history, row)
            _look_at(self, history.x[at])
            for i, value in enumerate(history.y[at]):
                if not math.isnan(value):
                    update(self, i, history.arm[at], value, observation.t, is_new and row == history.rows - 1)
        if self.history.rows >= self.next_refit:
            self.refit(observation)


@routine
def _look_at(model: Bayes, x: np.ndarray) -> None:
    """A decision's context is often the next one to be learned from."""
    last, is_new = model.last_x, model.phi[0] == 0
    for j in range(len(last)):
        is_new |= x[j] != last[j]
        last[j] = x[j]
    if is_new:
        expand(model.basis, x, model.phi)
        square(model.squares, model.phi)


@routine
def _predict_roughly(model: Bayes, round: Round, start: int, stop: int) -> None:
    """Widths from the covariance's diagonal alone, which errs on the wide side where entries are collinear."""
    phi, squares = model.phi, model.squares
    _look_at(model, round.x[start])
    for i, outcome in enumerate(model.outcomes):
        mean, width = round.mean[outcome, start:stop], round.width[outcome, start:stop]
        weights, diagonal = model.weights[i], model.diagonal[i]
        if model.basis.linear == 1:
            for arm in range(len(mean)):
                mean[arm], width[arm] = weights[arm, 0], diagonal[arm, 0]
        else:
            for arm in range(len(mean)):
                mean[arm], width[arm] = two_dots(phi, weights[arm], squares, diagonal[arm])
        if model.forest.trust[i] > 0:
            for arm in range(len(mean)):
                mean[arm] += correction(model.forest, i, arm, phi)
        _to_outcomes(model, round, i, start, stop)


@routine
def _to_outcomes(model: Bayes, round: Round, i: int, start: int, stop: int) -> None:
    """Turn the linear predictions and leverages of these actions into means and widths."""
    outcome, first = model.outcomes[i], 0 if model.pooled else start
    mean, width = round.mean[outcome, start:stop], round.width[outcome, start:stop]
    count, positive_value = model.count[i, first:], model.positive_value[i]
    overall, variance, third = model.overall.mean[i], model.overall.scale[i], model.overall.third[i]
    t, rarity = round.t, 0.0
    if outcome == 0:
        limit_unit(model.overall, i, round)
        rarity = rarity_of(round.direction * third if positive_value == 0 else abs(third), variance)
        for a in range(len(mean)):
            round.trials[start + a] = count[a]
            width[a] *= widening(count[a], rarity)
    if positive_value != 0:
        for a in range(len(mean)):
            chance = logistic(mean[a])
            width[a] = abs(positive_value * (logistic(mean[a] + math.sqrt(width[a])) - chance))
            mean[a] = positive_value * chance
        return
    origin, residual, retrial = model.origin[i, first:], model.residual[i, first:], model.changes.retrial[i, first:]
    for a in range(len(mean)):
        width[a] *= max(noise(residual[a], count[a], variance), least_noise(variance, count[a], rarity))
    square_root(width)
    for a in range(len(mean)):
        level = origin[a] + mean[a]
        level = mean[a] = overall if math.isnan(level) else level
        width[a] += 2 * abs(level) if (t < retrial[a]) & (retrial[a] <= t + RETRIALS) else 0.0

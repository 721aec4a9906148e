"""Bayesian regression on a basis that it chooses itself: the engine of Mean, Linear, Kernel and Logistic.

`updating.py` keeps a single-precision square root of each covariance, which cannot lose its positive sign. From time
to time `refitting.py` rebuilds them from double-precision moments, so rounding errors never add up.
"""

import math
from typing import Any, ClassVar

import numpy as np

from tightrope._jit.arrays import square_root
from tightrope._jit.compiling import inlined, routine
from tightrope._jit.simd import aligned, dot, square, two_dots
from tightrope._jit.state import (
    Flag,
    Int,
    Ints2,
    Real,
    Reals,
    Reals2,
    Singles,
    Singles3,
    Singles4,
    python_step,
    step,
)
from tightrope._utils.arrays import grown
from tightrope.bandit.models.base import Layout, Model
from tightrope.bandit.models.bases.basis import Basis, expand
from tightrope.bandit.models.bayes import refitting
from tightrope.bandit.models.bayes.drift import RETRIALS, Changes
from tightrope.bandit.models.bayes.evidence import Evidence
from tightrope.bandit.models.bayes.updating import logistic, noise, update
from tightrope.bandit.models.bonus import least_noise, rarity_of, starvation, trials_due
from tightrope.bandit.models.corrections.forest import Forest, correction
from tightrope.bandit.models.history import History, remember
from tightrope.bandit.round import Observation, Round


class Bayes(Model):
    """Arrays are by this model's outcome, then by arm."""

    joint = True
    contextual: ClassVar[bool] = True
    curved: ClassVar[bool] = False  # add kernel features and trees
    link: ClassVar[str] = "identity"  # "logistic", or "either": logistic for an outcome that is 0 or one other value

    basis: Basis
    history: History
    changes: Changes
    forest: Forest
    next_refit: Int
    memory: Real
    pooled: Flag  # one arm serves every action

    weights: Singles3
    diagonal: Singles3  # of the covariance
    root: Singles4
    pull: Singles3  # the sum of error × basis over the rows that wait to be taken in
    waiting: Ints2
    origin: Reals2  # each arm's first value; the weights predict the difference from it
    count: Reals2
    residual: Reals2
    top: Reals  # a logistic outcome's value besides 0; 0 for the other outcomes
    overall: Reals2  # each outcome's weight, mean, variance, never-zero variance and third moment, over all arms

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
    def refit(self, _: Observation) -> None:
        refitting.refit(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "forest" not in state:  # format version 1
            shape = state["weights"].shape
            state = state | {"forest": Forest(*shape[:2]), "pull": np.zeros(shape), "waiting": np.zeros(shape[:2])}
            state["overall"] = grown(state["overall"], shape[0], 5)
        super().__setstate__(state)
        for name in ("weights", "diagonal", "root", "pull", "phi", "squares", "half", "gain"):
            setattr(self, name, aligned(*state[name].shape))
            getattr(self, name)[...] = state[name]

    @step
    def predict_round(self, round: Round) -> None:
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
            expand(self.basis, round.x[action], phi)
        for i, outcome in enumerate(self.outcomes):
            if self.residual[i, arm] > 0 or self.top[i] != 0:
                root, leverage = self.root[i, arm], np.float32(0)
                for j in range(len(root)):
                    half = dot(phi, root[j])
                    leverage += half * half
                mean, width = round.mean[outcome, action : action + 1], round.width[outcome, action : action + 1]
                lift = correction(self.forest, i, arm, phi) if round.shared else self.forest.latest[i, arm]
                mean[0], width[0] = dot(phi, self.weights[i, arm]) + lift, leverage
                _to_outcomes(self, round, i, arm, mean, width)

    @step
    def update_from(self, observation: Observation) -> None:
        arm = 0 if self.pooled else observation.action
        if remember(self.history, observation, self.outcomes, arm):
            _look_at(self, observation.x)
            for i, outcome in enumerate(self.outcomes):
                if not math.isnan(observation.values[outcome]):
                    update(self, i, arm, observation.values[outcome], observation.t)
            if self.history.rows >= self.next_refit:
                self.refit(observation)


@inlined
def _look_at(model: Bayes, x: np.ndarray) -> None:
    if model.basis.linear > 1 or model.phi[0] == 0:  # a constant is written once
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
        _to_outcomes(model, round, i, 0, mean, width)


@routine
def _to_outcomes(model: Bayes, round: Round, i: int, first: int, mean: np.ndarray, width: np.ndarray) -> None:
    """Turn the linear predictions and leverages of the arms from `first` on into means and widths."""
    count, top, (heard, overall, _, variance, third) = model.count[i, first:], model.top[i], model.overall[i]
    t, rarity = round.t, 0.0
    if model.outcomes[i] == 0:
        rarity = rarity_of(round.direction * third if top == 0 else abs(third), variance)
        due = trials_due(heard, model.count.shape[1], rarity)
        for a in range(len(mean)):
            width[a] *= starvation(due, count[a])
    if top != 0:
        for a in range(len(mean)):
            chance = logistic(mean[a])
            mean[a], width[a] = (
                top * chance,
                abs(top * (logistic(mean[a] + math.sqrt(width[a])) - chance)),
            )
        return
    origin, residual, retrial = model.origin[i, first:], model.residual[i, first:], model.changes.retrial[i, first:]
    for a in range(len(mean)):
        width[a] *= max(noise(residual[a], count[a], variance), least_noise(variance, count[a], rarity))
    square_root(width)
    for a in range(len(mean)):
        level = origin[a] + mean[a]
        level = mean[a] = overall if math.isnan(level) else level
        width[a] += 2 * abs(level) if (t < retrial[a]) & (retrial[a] <= t + RETRIALS) else 0.0

"""A Bayesian model's slow work. The old posterior serves until the new one is ready, which then catches up.

A refit reviews the basis, adds the pending rows to the sufficient statistics, solves for the posterior and grows trees.
"""

import copy
import math
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from tightrope._jit.simd import aligned, padded
from tightrope._utils.arrays import grown
from tightrope._utils.blas import one_thread
from tightrope.bandit.models.base import Layout
from tightrope.bandit.models.basis.expansion import Basis
from tightrope.bandit.models.bayes import mending, renewal, schedule
from tightrope.bandit.models.bayes.drift import Changes
from tightrope.bandit.models.bayes.job import Job
from tightrope.bandit.models.bayes.regression import Posterior, Regression
from tightrope.bandit.models.bayes.state import BayesState
from tightrope.bandit.models.bayes.sufficient_stats import accumulate, errors, fade
from tightrope.bandit.models.forest.fit import FEWEST_ROWS, Grove, grow_arm, plant
from tightrope.bandit.models.forest.predict import TREES, Forest
from tightrope.bandit.models.history import History, Sample
from tightrope.bandit.models.overall import Overall
from tightrope.bandit.models.saving import all_or_nothing
from tightrope.bandit.models.work import PASS, Work

_FADED = 0.1  # rows that weigh less are left out of the trees


class _Fit(NamedTuple):
    basis: Basis
    regressions: list[Regression]
    posterior: Posterior | None  # by outcome, as the model holds it
    groves: dict[int, dict[int, Grove]]  # by outcome and arm


def resize(model: BayesState, layout: Layout) -> None:
    if not len(model.positive_value):
        _start(model, len(model.outcomes))
    with _all_or_nothing(model):
        model.labels, model.of_action, model.memory = layout.labels, layout.of_action, layout.memory
        model.history.growth, columns = math.exp(1 / layout.memory), len(layout.labels) * model.contextual
        if columns > model.history.x.shape[1]:
            model.next_refit = schedule.after_new_column(model)
        model.history.make_room(max(model.next_refit, model.history.rows + 1), columns)
        # A model that sees no features can tell named actions apart only by giving each an arm.
        arms = layout.arms if model.contextual else max(layout.arms, layout.named)
        if arms != model.count.shape[1]:
            _set_arms(model, arms)


def revise(model: BayesState, number: int, i: int, new: float) -> None:
    """Correct a value, if its row is still stored."""
    history = model.history
    for at in history.find(number):
        if not np.isnan(history.y[at, i]):
            model.job = None
            mending.replace(model, i, at, new)
            refit(model, at_once=True)


def refit(model: BayesState, at_once: bool = False) -> None:
    """Do the next task; or, `at_once`, all that the posterior needs."""
    history = model.history
    history.make_room(history.rows + 1, history.x.shape[1])
    if (job := model.job) is None:
        with _all_or_nothing(model):
            fade(model)
            mending.mend(model)
            job = model.job = Job().begin(history, model.weights, at_once)
    with one_thread():
        fit = job.advance(lambda: _fit(model, job, not at_once), history, at_once)
    with _all_or_nothing(model):
        if fit:
            _install(model, job, fit)
        if at_once and model.forest.trust.any():  # the trees are still to be grown
            model.solved = 0
        next_refit = schedule.next_refit(model) if fit else history.rows + 1
        history.make_room(next_refit, history.x.shape[1])
        model.next_refit = next_refit
        if history.x.shape[1] > job.columns:
            model.next_refit = schedule.after_new_column(model)
    if fit:
        history.pending[job.places(history)] = 0


def _all_or_nothing(model: BayesState) -> AbstractContextManager[None]:
    return all_or_nothing(model, model.history, model.changes, model.forest, *model.regressions)


def _start(model: BayesState, outcomes: int) -> None:
    model.basis, model.forest, model.job = Basis(), Forest(outcomes, 0), None
    model.history, model.overall, model.changes = History(outcomes), Overall(outcomes), Changes()
    model.positive_value = np.full(outcomes, float(model.link == "logistic"))
    model.regressions = [Regression(model.link == "logistic") for _ in range(outcomes)]
    model.reviewed = model.chosen = model.solved = 0


def _set_arms(model: BayesState, arms: int) -> None:
    shape = len(model.outcomes), arms
    model.arms, model.pooled, model.forest, model.solved, model.job = arms, arms == 1, Forest(*shape), 0, None
    model.count, model.residual = grown(model.count, *shape), grown(model.residual, *shape)
    model.origin = grown(model.origin, *shape, fill=np.nan)
    model.weights = grown(model.weights, *shape, model.weights.shape[2])  # the refit starts from them
    model.changes.resize(*shape)
    model.history.pending = model.history.pending.copy()  # it is cleared in place, and the caller may yet fail
    for regression in model.regressions:
        regression.resize(arms)
    refit(model, at_once=True)


def _fit(model: BayesState, job: Job, with_trees: bool) -> Work[_Fit]:
    ring, places, basis = model.history.ring, job.places(model.history), model.basis
    layout = Layout(model.arms, model.labels[: job.columns], model.of_action[: job.columns], model.memory)
    regressions = list(map(copy.copy, model.regressions))
    if is_renewed := renewal.is_due(model, ring, places, job.rows, layout):
        basis = yield from renewal.choose(model, ring, places, layout)
        ring = yield from renewal.carry_over(model, ring, places, job.rows, basis, regressions)
    yield from accumulate(model, ring, places, job.weights, basis, regressions)
    if not (is_renewed or schedule.posterior_is_due(model, job.rows)):
        return _Fit(basis, regressions, None, {})
    posterior = yield from _solve(regressions, basis.kinds)
    due = schedule.trees_are_due(model, job.rows, basis, is_renewed or not model.solved) if with_trees else []
    return _Fit(basis, regressions, posterior, (yield from _grow(model, ring, places, basis, posterior.weights, due)))


def _solve(regressions: list[Regression], kinds: np.ndarray) -> Work[Posterior]:
    size, shape = len(kinds), (len(regressions), len(regressions[0].count))
    vectors = *shape, padded(size)
    whole = Posterior(aligned(*vectors), aligned(*shape, size, padded(size)), aligned(*vectors), np.zeros(shape))
    for i, regression in enumerate(regressions):
        found = yield from regression.solve(kinds)
        whole.weights[i, :, :size], whole.diagonal[i, :, :size] = found.weights, found.diagonal
        whole.root[i, :, :, :size], whole.residual[i] = found.root, found.residual
        yield PASS * found.root.size
    return whole


def _grow(
    model: BayesState, ring: Sample, places: np.ndarray, basis: Basis, weights: np.ndarray, outcomes: list[int]
) -> Work[dict[int, dict[int, Grove]]]:
    groves: dict[int, dict[int, Grove]] = {i: {} for i in outcomes}
    if not outcomes:
        return groves
    places = places[(ring.weight[places][:, outcomes] > _FADED).any(1)]
    arms, trees = ring.arm.take(places), model.forest.trees if basis is model.basis else TREES
    for arm in np.flatnonzero(np.bincount(arms) >= FEWEST_ROWS).tolist():
        own = places[arms == arm][-schedule.TREE_ROWS :]
        design, sample = (yield from basis.matrix_at(ring.x, own)), ring.without_x(own)
        for i in outcomes:
            found, weight = errors(model, i, sample, design @ weights[i, arm, : design.shape[1]]), sample.weight[:, i]
            found = found._replace(error=found.error * weight, hessian=found.hessian * weight)
            groves[i][arm] = yield from grow_arm(design[:, : basis.linear], found, trees)
    return groves


def _install(model: BayesState, job: Job, fit: _Fit) -> None:
    model.job, model.regressions, model.reviewed = None, fit.regressions, job.rows
    if fit.basis is not model.basis:
        model.basis, model.chosen = fit.basis, job.rows
        model.forest.clear()
    if fit.posterior is None:
        return
    if not model.solved:  # the old posterior was known to be wrong, so its alarms meanwhile are no news
        model.changes.found = np.full_like(model.changes.found, -1)
    model.weights, model.root, model.diagonal, model.residual = fit.posterior
    model.count = np.array([regression.count for regression in fit.regressions])
    model.gradient, model.n_pending = aligned(*model.weights.shape), np.zeros(model.count.shape, int)
    model.solved = model.absorbed = job.rows
    model.make_scratch()
    for i, groves in fit.groves.items():
        plant(model.forest, i, groves, job.rows)

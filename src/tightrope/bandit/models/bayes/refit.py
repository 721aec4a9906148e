"""A Bayesian model's slow work: forget, choose the basis anew when due, and rebuild the posterior and the trees."""

import math
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from tightrope._jit.simd import aligned, padded
from tightrope._utils.arrays import grown
from tightrope.bandit.models.base import Layout
from tightrope.bandit.models.basis.expansion import MEDIUM, ROUGH, SMOOTH, Basis
from tightrope.bandit.models.basis.nystroem import add_kernel
from tightrope.bandit.models.basis.selection import is_stale, linear_basis
from tightrope.bandit.models.bayes import schedule
from tightrope.bandit.models.bayes.drift import Changes
from tightrope.bandit.models.bayes.regression import Regression
from tightrope.bandit.models.bayes.state import BayesState
from tightrope.bandit.models.bayes.sufficient_stats import accumulate, errors, fitted, freshness, starting_fit
from tightrope.bandit.models.forest.fit import fit_forest
from tightrope.bandit.models.forest.predict import Forest
from tightrope.bandit.models.history import History, Sample
from tightrope.bandit.models.overall import Overall
from tightrope.bandit.models.saving import all_or_nothing

_ENTRIES = 16e6  # in all the covariances together
_LARGEST = 512


def resize(model: BayesState, layout: Layout) -> None:
    if not len(model.positive_value):
        _start(model, len(model.outcomes))
    with all_or_nothing(model, model.history, model.changes, *model.regressions):
        _resize(model, layout)


def _start(model: BayesState, outcomes: int) -> None:
    model.basis, model.history, model.overall, model.changes = Basis(), History(outcomes), Overall(outcomes), Changes()
    model.positive_value = np.full(outcomes, float(model.link == "logistic"))
    model.regressions = [Regression(model.link == "logistic") for _ in range(outcomes)]
    model.accumulated = model.chosen = model.solved = model.faded = 0
    model.next_refit = schedule.FIRST


def _resize(model: BayesState, layout: Layout) -> None:
    model.labels, model.of_action, model.memory = layout.labels, layout.of_action, layout.memory
    columns = len(layout.labels) * model.contextual
    if columns > model.history.x.shape[1]:
        model.next_refit = schedule.after_new_column(model)
    model.history.make_room(model.next_refit, columns)
    # A model that sees no features can tell named actions apart only by giving each an arm.
    arms = layout.arms if model.contextual else max(layout.arms, layout.named)
    model.arms, model.pooled = arms, arms == 1
    if arms != model.count.shape[1]:
        shape = len(model.outcomes), arms
        model.count, model.residual = grown(model.count, *shape), grown(model.residual, *shape)
        model.origin = grown(model.origin, *shape, fill=np.nan)
        model.weights = grown(model.weights, *shape, model.weights.shape[2])  # the refit starts from them
        model.changes.resize(*shape)
        for regression in model.regressions:
            regression.resize(arms)
        model.solved, model.forest = 0, Forest(*shape)
        refit(model)


def revise(model: BayesState, number: int, i: int, old: float, new: float) -> None:
    """Correct a stored value. The arm's moments are made anew from the stored rows."""
    history = model.history
    if (at := history.revise(number, i, new)) < 0:
        return
    arm, values = history.arm[at], history.kept.y[:, i]
    model.overall.recompute(i, values[~np.isnan(values)])
    if model.origin[i, arm] == old:
        model.origin[i, arm] = new
    model.changes.restarted[i, arm], model.changes.cusum[i, arm] = True, 0
    refit(model)


def refit(model: BayesState) -> None:
    model.history.make_room(model.history.rows + 1, model.history.x.shape[1])
    # BLAS on several threads is slower at these sizes, and its rounding depends on how many there are.
    with all_or_nothing(model, model.changes, *model.regressions), _blas().limit(limits=1, user_api="blas"):
        reshaped = _update_moments(model)
        if reshaped or schedule.posterior_is_due(model):
            _install(model, 2 if reshaped and model.root.size < 200_000 else 1)
            if schedule.is_curved(model) and schedule.trees_are_due(model, reshaped):
                _refit_forest(model)
        model.next_refit = schedule.next_refit(model)
        model.history.make_room(model.next_refit, model.history.x.shape[1])


def _update_moments(model: BayesState) -> bool:
    """Fade them and add the new rows. Returns whether the basis changed, or some moments were made anew."""
    history = model.history
    layout = Layout(model.count.shape[1], model.labels, model.of_action, model.memory)
    fresh, whole = history.since(model.accumulated), history.rows <= len(history.arm)
    due = whole and history.rows >= 2 * model.chosen
    renew = fresh.x.shape[1] > 0 and history.rows >= schedule.FIRST and (due or is_stale(model.basis, fresh.x, layout))
    relinked = _relink(model, fresh)
    anew = model.changes.restarted | relinked[:, None] | (renew and whole)  # (outcomes, arms): from all the rows kept
    kept = history.since(0) if renew or anew.any() else fresh
    is_fresh = np.arange(len(kept.x)) >= len(kept.x) - len(fresh.x)

    before = model.basis.matrix(kept.x)
    fits = [starting_fit(model, i, before, kept, switched) for i, switched in enumerate(relinked)]
    after = _renew_basis(model, kept, before, layout) if renew else before
    change = _change(before, after) if renew and not whole else None
    fading = math.exp((model.faded - history.clock) / model.memory)
    for i, regression in enumerate(model.regressions):
        if anew[i].all():
            regression.clear(after.shape[1])
        elif fading < 1 or anew[i].any():
            regression.fade(fading * ~anew[i])
        if change is not None and not anew[i].all():
            regression.convert(change)
    accumulate(model, after, kept, fits, is_fresh | anew.take(kept.arm, 1))
    model.changes.drops, model.changes.restarted = model.changes.drops * fading, np.zeros_like(anew)
    model.accumulated, model.faded = history.rows, history.clock
    return bool(renew or anew.any())


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def _relink(model: BayesState, fresh: Sample) -> np.ndarray:
    """Switch to or from the logistic link, as the values seen demand. Returns whether each outcome switched."""
    before, history = model.positive_value, model.history
    model.positive_value, model.regressions = before.copy(), list(model.regressions)
    for i, y in enumerate(fresh.y.T if model.link == "either" else ()):
        y = y[~np.isnan(y) & (y != 0)]
        if before[i]:
            model.positive_value[i] *= (y == before[i]).all()
        elif len(y) and (y == y[0]).all() and model.residual[i].any() and history.rows <= len(history.arm):
            every = history.y[: history.rows, i]
            model.positive_value[i] = y[0] * np.isin(every[~np.isnan(every)], (0, y[0])).all()
        if model.positive_value[i] != before[i]:
            model.regressions[i] = Regression(bool(model.positive_value[i]))
            model.regressions[i].resize(model.count.shape[1])
    return np.asarray(model.positive_value != before)


def _renew_basis(model: BayesState, sample: Sample, before: np.ndarray, layout: Layout) -> np.ndarray:
    most = int(np.clip(math.sqrt(_ENTRIES / model.count.size), 8, _LARGEST))
    basis = linear_basis(sample, layout, most)
    if model.curved and basis.linear > 1:
        rows = np.linspace(0, len(before) - 1, min(len(before), 1024)).astype(int)
        add_kernel(
            basis, basis.matrix(sample.x[rows]), _beliefs(model, before[rows]), min(_kernel_size(model), most // 2)
        )
    model.basis, model.chosen = basis, model.history.rows
    return basis.matrix(sample.x)


def _kernel_size(model: BayesState) -> int:
    """Fewer kernel features where none have proved useful."""
    use = np.max(
        [regression.own + regression.common for regression in model.regressions if regression.is_informed], 0, initial=0
    )
    if model.history.rows < 200 or not np.ndim(use):
        return 96
    return 96 if use[[SMOOTH, MEDIUM, ROUGH]].max() > 0.7 else 32


def _beliefs(model: BayesState, basis: np.ndarray) -> np.ndarray:
    """How each arm's outcomes vary over these rows, in units of their noise, weighted by the arm's data."""
    noise = np.where(
        model.positive_value[:, None] != 0, 4, (model.residual + model.overall.scale[:, None]) / (model.count + 1)
    )
    scale = np.sqrt(model.count / np.maximum(model.count.sum(1, keepdims=True), 1) / noise)
    beliefs = basis @ (model.weights[..., : basis.shape[1]] * scale[..., None]).reshape(scale.size, -1).T
    beliefs = beliefs - beliefs.mean(0)
    return np.asarray(beliefs / np.sqrt(1 + np.repeat(beliefs.var(0).reshape(scale.shape).sum(1), scale.shape[1])))


def _change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The linear function of the old basis that is closest to the new one."""
    before = before.astype(float)
    return np.linalg.solve(before.T @ before + 1e-3 * np.eye(before.shape[1]), before.T @ after)


def _install(model: BayesState, passes: int) -> None:
    size = len(model.basis.kinds)
    shape = *model.count.shape, padded(size)
    model.weights, model.diagonal, model.root = aligned(*shape), aligned(*shape), aligned(*shape[:2], size, shape[2])
    model.count, model.residual = np.zeros((2, *shape[:2]))
    model.make_scratch()
    for i, regression in enumerate(model.regressions):
        posterior = regression.solve(model.basis.kinds, passes)
        model.weights[i, :, :size], model.diagonal[i, :, :size] = posterior.weights, posterior.diagonal
        model.root[i, :, :, :size] = posterior.root
        model.count[i], model.residual[i] = regression.count, posterior.residual
    model.gradient, model.n_pending, model.solved = aligned(*shape), np.zeros(shape[:2], int), model.history.rows


def _refit_forest(model: BayesState) -> None:
    if model.basis.linear <= 3:  # for one number and its rank, the kernel is enough
        model.forest = Forest(*model.count.shape)
        return
    kept = model.history.since(int(max(model.history.rows - 2 * model.memory, 0)))
    basis, weight = model.basis.matrix(kept.x), freshness(model, kept)
    outcomes = [errors(model, i, kept, fitted(model, i, basis, kept)) for i in range(len(model.positive_value))]
    outcomes = [each._replace(error=each.error * weight, hessian=each.hessian * weight) for each in outcomes]
    model.forest = fit_forest(model.forest, basis[:, : model.basis.linear], kept.arm, outcomes)
    model.forest.tried = model.history.rows

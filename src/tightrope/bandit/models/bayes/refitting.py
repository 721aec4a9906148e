"""A Bayesian model's slow work: forget, choose the basis anew when due, and rebuild the posterior and the trees."""

import math
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import ThreadpoolController

from tightrope._jit.simd import aligned, padded
from tightrope._utils.arrays import grown
from tightrope.bandit.models.base import Layout
from tightrope.bandit.models.bases.basis import MEDIUM, ROUGH, SMOOTH, Basis
from tightrope.bandit.models.bases.choosing import is_stale, linear_basis
from tightrope.bandit.models.bases.landmarks import add_kernel
from tightrope.bandit.models.bayes import schedule
from tightrope.bandit.models.bayes.drift import Changes
from tightrope.bandit.models.bayes.evidence import Evidence
from tightrope.bandit.models.bayes.folding import errors, fitted, fold, freshness, starting_fit
from tightrope.bandit.models.corrections.forest import Forest
from tightrope.bandit.models.corrections.planting import plant
from tightrope.bandit.models.history import History, Sample

if TYPE_CHECKING:
    from tightrope.bandit.models.bayes.model import Bayes


_ENTRIES = 16e6  # in all the covariances together
_LARGEST = 512


def resize(model: "Bayes", layout: Layout) -> None:
    outcomes = len(model.outcomes)
    if not len(model.top):
        model.basis, model.history, model.changes, model.next_refit = (
            Basis(),
            History(outcomes),
            Changes(),
            schedule.FIRST,
        )
        model.top = np.full(outcomes, float(model.link == "logistic"))
        model.overall = np.tile([0.0, 0, 0, 1, 0], (outcomes, 1))
        model.evidence = [Evidence(bool(top)) for top in model.top]
        model.folded = model.chosen = model.solved = model.faded = 0
    model.labels, model.of_action, model.memory = layout.labels, layout.of_action, layout.memory
    columns = len(layout.labels) * model.contextual
    if columns > model.history.x.shape[1]:
        model.next_refit = schedule.after_new_column(model)
    model.history.make_room(model.next_refit, columns)
    # A model that sees no features can tell named actions apart only by giving each an arm.
    arms = layout.arms if model.contextual else max(layout.arms, layout.named)
    model.pooled = arms == 1
    if arms != model.count.shape[1]:
        shape = outcomes, arms
        model.count, model.residual = grown(model.count, *shape), grown(model.residual, *shape)
        model.origin = grown(model.origin, *shape, fill=np.nan)
        model.weights = grown(model.weights, *shape, model.weights.shape[2])  # the refit starts from them
        model.changes.resize(*shape)
        for evidence in model.evidence:
            evidence.resize(arms)
        model.solved, model.forest = 0, Forest(*shape)
        refit(model)


def refit(model: "Bayes") -> None:
    # BLAS on several threads is slower at these sizes, and its rounding depends on how many there are.
    with _blas().limit(limits=1, user_api="blas"):
        reshaped = _update_moments(model)
        if reshaped or schedule.posterior_is_due(model):
            _install(model, 2 if reshaped and model.root.size < 200_000 else 1)
            if schedule.is_curved(model) and schedule.trees_are_due(model, reshaped):
                _replant(model)
    model.next_refit = schedule.next_refit(model)
    model.history.make_room(model.next_refit, model.history.x.shape[1])


def _update_moments(model: "Bayes") -> bool:
    """Fade them and add the new rows. Returns whether the basis changed, or some moments were made anew."""
    history = model.history
    layout = Layout(model.count.shape[1], model.labels, model.of_action, model.memory)
    fresh, whole = history.since(model.folded), history.rows <= len(history.arm)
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
    for i, evidence in enumerate(model.evidence):
        if anew[i].all():
            evidence.clear(after.shape[1])
        elif fading < 1 or anew[i].any():
            evidence.fade(fading * ~anew[i])
        if change is not None and not anew[i].all():
            evidence.convert(change)
    fold(model, after, kept, fits, is_fresh | anew.take(kept.arm, 1))
    model.changes.drops *= fading
    model.folded, model.faded, model.changes.restarted[:] = history.rows, history.clock, False
    return bool(renew or anew.any())


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def _relink(model: "Bayes", fresh: Sample) -> np.ndarray:
    """Switch to or from the logistic link, as the values seen demand. Returns whether each outcome switched."""
    before, history = model.top.copy(), model.history
    for i, y in enumerate(fresh.y.T if model.link == "either" else ()):
        y = y[~np.isnan(y) & (y != 0)]
        if before[i]:
            model.top[i] *= (y == before[i]).all()
        elif len(y) and (y == y[0]).all() and model.residual[i].any() and history.rows <= len(history.arm):
            every = history.y[: history.rows, i]
            model.top[i] = y[0] * np.isin(every[~np.isnan(every)], (0, y[0])).all()
        if model.top[i] != before[i]:
            model.evidence[i] = Evidence(bool(model.top[i]))
            model.evidence[i].resize(model.count.shape[1])
    return np.asarray(model.top != before)


def _renew_basis(model: "Bayes", sample: Sample, before: np.ndarray, layout: Layout) -> np.ndarray:
    most = int(np.clip(math.sqrt(_ENTRIES / model.count.size), 8, _LARGEST))
    basis = linear_basis(sample, layout, most)
    if model.curved and basis.linear > 1:
        rows = np.linspace(0, len(before) - 1, min(len(before), 1024)).astype(int)
        add_kernel(
            basis, basis.matrix(sample.x[rows]), _beliefs(model, before[rows]), min(_kernel_size(model), most // 2)
        )
    model.basis, model.chosen = basis, model.history.rows
    return basis.matrix(sample.x)


def _kernel_size(model: "Bayes") -> int:
    """Fewer kernel features where none have proved useful."""
    use = np.max([evidence.own + evidence.common for evidence in model.evidence if evidence.is_informed], 0, initial=0)
    if model.history.rows < 200 or not np.ndim(use):
        return 96
    return 96 if use[[SMOOTH, MEDIUM, ROUGH]].max() > 0.7 else 32


def _beliefs(model: "Bayes", basis: np.ndarray) -> np.ndarray:
    """How each arm's outcomes vary over these rows, in units of their noise, weighted by the arm's data."""
    noise = np.where(model.top[:, None] != 0, 4, (model.residual + model.overall[:, 3:4]) / (model.count + 1))
    scale = np.sqrt(model.count / np.maximum(model.count.sum(1, keepdims=True), 1) / noise)
    beliefs = basis @ (model.weights[..., : basis.shape[1]] * scale[..., None]).reshape(scale.size, -1).T
    beliefs = beliefs - beliefs.mean(0)
    return np.asarray(beliefs / np.sqrt(1 + np.repeat(beliefs.var(0).reshape(scale.shape).sum(1), scale.shape[1])))


def _change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The linear function of the old basis that is closest to the new one."""
    before = before.astype(float)
    return np.linalg.solve(before.T @ before + 1e-3 * np.eye(before.shape[1]), before.T @ after)


def _install(model: "Bayes", passes: int) -> None:
    size = len(model.basis.kinds)
    shape = *model.count.shape, padded(size)
    if model.root.shape != (*shape[:2], size, shape[2]):
        model.weights, model.diagonal, model.root = (
            aligned(*shape),
            aligned(*shape),
            aligned(*shape[:2], size, shape[2]),
        )
        model.phi, model.squares, model.half, model.gain = aligned(4, shape[2])
    for i, evidence in enumerate(model.evidence):
        posterior = evidence.solve(model.basis.kinds, passes)
        model.weights[i, :, :size], model.diagonal[i, :, :size] = posterior.weights, posterior.diagonal
        model.root[i, :, :, :size] = posterior.root
        model.count[i], model.residual[i] = evidence.count, posterior.residual
    model.pull, model.waiting, model.solved = aligned(*shape), np.zeros(shape[:2], int), model.history.rows


def _replant(model: "Bayes") -> None:
    if model.basis.linear <= 3:  # for one number and its rank, the kernel is enough
        model.forest = Forest(*model.count.shape)
        return
    kept = model.history.since(int(max(model.history.rows - 2 * model.memory, 0)))
    basis, weight = model.basis.matrix(kept.x), freshness(model, kept)
    outcomes = [errors(model, i, kept, fitted(model, i, basis, kept)) for i in range(len(model.top))]
    outcomes = [each._replace(error=each.error * weight, mass=each.mass * weight) for each in outcomes]
    model.forest = plant(model.forest, basis[:, : model.basis.linear], kept.arm, outcomes)
    model.forest.tried = model.history.rows

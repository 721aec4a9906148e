"""The slow half of a Bayesian model: forget, choose the basis anew when due, and rebuild the posterior."""

import math
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import ThreadpoolController

from tightrope.bandit.messages import grown
from tightrope.bandit.models.base import Layout
from tightrope.bandit.models.basis import Basis
from tightrope.bandit.models.choosing import is_stale, linear_basis
from tightrope.bandit.models.evidence import Evidence
from tightrope.bandit.models.history import History, Sample
from tightrope.bandit.models.knobs import P
from tightrope.bandit.models.landmarks import add_kernel
from tightrope.bandit.models.lanes import aligned, padded

if TYPE_CHECKING:
    from tightrope.bandit.models.bayes import Bayes


_FIRST = 12  # lessons before the first refit
_ENTRIES = 16e6  # in all the covariances together
_LARGEST = 512
_KERNEL = int(P("KF", 96))


def resize(model: "Bayes", layout: Layout) -> None:
    outcomes = len(model.outcomes)
    if not len(model.top):
        model.basis, model.history, model.next_refit = Basis(), History(outcomes), _FIRST
        model.top = np.full(outcomes, float(model.link == "logistic"))
        model.overall = np.tile([0.0, 0, 0, 1], (outcomes, 1))
        model.evidence = [Evidence(bool(top)) for top in model.top]
        model.folded = model.chosen = model.faded = 0
    model.labels, model.of_action, model.memory = layout.labels, layout.of_action, layout.memory
    model.history.make_room(model.next_refit, len(layout.labels) * model.contextual)
    if layout.arms != model.count.shape[1]:
        shape = outcomes, layout.arms
        model.origin, model.restart = grown(model.origin, *shape, fill=np.nan), grown(model.restart, *shape)
        model.lean, model.lean_start = grown(model.lean, *shape, 2), grown(model.lean_start, *shape, 2)
        model.count, model.residual = grown(model.count, *shape), grown(model.residual, *shape)
        for evidence in model.evidence:
            evidence.resize(layout.arms)
        refit(model)


def refit(model: "Bayes") -> None:
    # BLAS on several threads is slower at these sizes, and its rounding depends on how many there are.
    with _blas().limit(limits=1, user_api="blas"):
        history, arms = model.history, model.count.shape[1]
        layout = Layout(arms, model.labels, model.of_action, model.memory)
        fresh, whole = history.since(model.folded), history.rows <= len(history.arm)
        for i, evidence in enumerate(model.evidence):
            evidence.fade(math.exp((model.faded - history.clock) / model.memory) * (model.restart[i] <= model.faded))
        relinked = _relink(model, fresh)
        redone = [i for i in range(len(model.top)) if i in relinked or (model.top[i] and whole and P("RELIN", 0))]
        renew = (
            history.rows >= _FIRST
            and model.contextual
            and ((whole and history.rows >= P("DBL", 2) * model.chosen) or is_stale(model.basis, fresh.x, layout))
        )
        kept = history.since(0) if renew or redone else fresh
        start = [0 if (renew and whole) or i in redone else len(kept.x) - len(fresh.x) for i in range(len(model.top))]
        before = model.basis.matrix(kept.x)
        scores = [_scores(model, i, before, kept, i in relinked) for i in range(len(model.top))]
        after = _renew_basis(model, kept, before, layout) if renew else before
        if renew and any(start):
            change = _change(before, after)
        for i, evidence in enumerate(model.evidence):
            if renew and start[i]:
                evidence.convert(change)
            elif renew or i in redone:
                evidence.clear(after.shape[1])
            _fold(model, i, after[start[i] :], Sample(*(part[start[i] :] for part in kept)), scores[i][start[i] :])
        _install(model, int(P("PASS", 2)) if renew else 1)
    model.folded, model.faded = history.rows, history.clock
    # Refits are a steady fraction of the data apart, and no closer than keeps their cost near that of the rounds.
    cheap = min(arms * len(model.basis.kinds) * P("CHEAP", 0.5), 3 * history.rows, model.memory / 2)
    gap = min(max(min(P("GROW", 0.3) * history.rows, model.memory / 8), cheap, _FIRST), history.capacity)
    model.next_refit = history.rows + int(gap)
    history.make_room(model.next_refit, history.x.shape[1])


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def _relink(model: "Bayes", fresh: Sample) -> list[int]:
    """Switch to or from the logistic link, as the values seen demand. Returns the outcomes that switched."""
    if model.link != "either" or not P("LOGIT", 1):
        return []
    switched = []
    for i, y in enumerate(fresh.y.T):
        y, top = y[~np.isnan(y) & (y != 0)], model.top[i]
        if top and (y != top).any():
            model.top[i] = 0
        elif (
            not top
            and len(y)
            and (y == y[0]).all()
            and model.residual[i].any()
            and model.history.rows <= len(model.history.arm)
        ):
            every = model.history.since(0).y[:, i]
            model.top[i] = y[0] * np.isin(every[~np.isnan(every)], (0, y[0])).all()
        if model.top[i] != top:
            model.evidence[i] = Evidence(bool(model.top[i]))
            model.evidence[i].resize(model.count.shape[1])
            switched.append(i)
    return switched


def _scores(model: "Bayes", i: int, basis: np.ndarray, sample: Sample, relinked: bool) -> np.ndarray:
    """A logistic outcome's log-odds at each row, as the model stands."""
    if not model.top[i] or not len(basis):
        return np.zeros(len(basis))
    if relinked:
        chance = (np.nansum(sample.y[:, i]) / model.top[i] + 0.5) / ((~np.isnan(sample.y[:, i])).sum() + 1)
        return np.full(len(basis), math.log(chance / (1 - chance)))
    return np.asarray(np.einsum("nj,nj->n", basis, model.weights[i, sample.arm, : basis.shape[1]]).astype(float))


def _renew_basis(model: "Bayes", sample: Sample, before: np.ndarray, layout: Layout) -> np.ndarray:
    most = int(np.clip(math.sqrt(_ENTRIES / model.count.size), 8, _LARGEST))
    basis = linear_basis(sample, layout, most)
    if model.curved and basis.linear > 1:
        rows = np.linspace(0, len(before) - 1, min(len(before), 1024)).astype(int)
        add_kernel(basis, basis.matrix(sample.x[rows]), _beliefs(model, before[rows]), min(int(P("KF", 96)), most // 3))
    model.basis, model.chosen = basis, model.history.rows
    return basis.matrix(sample.x)


def _beliefs(model: "Bayes", basis: np.ndarray) -> np.ndarray:
    """How each arm's outcomes vary over these rows, in units of their noise, weighted by the arm's data."""
    noise = np.where(model.top[:, None] != 0, 4, (model.residual + model.overall[:, 3:]) / (model.count + 1))
    scale = np.sqrt(model.count / np.maximum(model.count.sum(1, keepdims=True), 1) / noise)
    beliefs = basis @ (model.weights[..., : basis.shape[1]] * scale[..., None]).reshape(scale.size, -1).T
    beliefs = beliefs - beliefs.mean(0)
    return np.asarray(beliefs / np.sqrt(1 + np.repeat(beliefs.var(0).reshape(scale.shape).sum(1), scale.shape[1])))


def _change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The linear function of the old basis that is closest to the new one."""
    before = before.astype(float)
    return np.linalg.solve(before.T @ before + 1e-3 * np.eye(before.shape[1]), before.T @ after)


def _fold(model: "Bayes", i: int, basis: np.ndarray, sample: Sample, scores: np.ndarray) -> None:
    """Add rows to the moments. A logistic outcome enters as its quadratic approximation at `scores`."""
    age = np.exp((sample.time - model.history.clock) / model.memory)
    if model.top[i]:
        chance = np.clip(1 / (1 + np.exp(-np.clip(scores, -30, 30))), 1e-5, 1 - 1e-5)
        weight = np.maximum(chance * (1 - chance), abs(sample.y[:, i] / model.top[i] - chance) * P("CURV", 0.1))
        y = scores + (sample.y[:, i] / model.top[i] - chance) / weight
    else:
        weight, y = np.ones(len(age)), sample.y[:, i] - model.origin[i, sample.arm]
    rows = np.flatnonzero(~np.isnan(y) & (sample.time >= model.restart[i, sample.arm]))
    rows = rows[np.argsort(sample.arm[rows], kind="stable")]
    for part in np.split(rows, np.flatnonzero(np.diff(sample.arm[rows])) + 1) if len(rows) else ():
        model.evidence[i].add(sample.arm[part[0]], basis[part], y[part], (weight[part] * age[part]), age[part].sum())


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
    model.knob = np.array([P("ALARM", 30), P("LZ", 1), P("MOD", 0), P("DUE", 1), P("FR", 0.5), P("PW", 1), P("PC", 0)])
    model.boost = 1 + P("MOSS", 0) * np.log(np.maximum((model.count + 1).mean(1, keepdims=True) / (model.count + 1), 1))
    model.boost[1:] = 1 + P("MC", 0) * (model.boost[1:] - 1)

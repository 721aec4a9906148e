"""Add a Bayesian model's stored rows to its sufficient statistics."""

import math
from itertools import pairwise

import numpy as np

from tightrope.bandit.models.bayes.state import BayesState
from tightrope.bandit.models.forest.fit import Errors
from tightrope.bandit.models.history import Sample


def fitted(model: BayesState, i: int, basis: np.ndarray, sample: Sample) -> np.ndarray:
    """The regression's prediction at each row, as it stands."""
    weights = model.weights[i, :, : basis.shape[1]].take(sample.arm, 0)
    return np.asarray(np.einsum("nj,nj->n", basis, weights), float)


def starting_fit(model: BayesState, i: int, basis: np.ndarray, sample: Sample, relinked: bool) -> np.ndarray:
    """Where a logistic outcome is approximated by a quadratic. The others need no approximation."""
    if not model.positive_value[i] or not len(basis):
        return np.zeros(len(basis))
    if relinked:
        chance = (np.nansum(sample.y[:, i]) / model.positive_value[i] + 0.5) / ((~np.isnan(sample.y[:, i])).sum() + 1)
        return np.full(len(basis), math.log(chance / (1 - chance)))
    return fitted(model, i, basis, sample)


def errors(model: BayesState, i: int, sample: Sample, fit: np.ndarray) -> Errors:
    y = sample.y[:, i]
    if model.changes.restart[i].any():
        y = np.where(sample.time >= model.changes.restart[i].take(sample.arm), y, np.nan)
    if not model.positive_value[i]:
        return Errors(fit, y - model.origin[i].take(sample.arm) - fit, np.ones(len(y)), False)
    chance = np.clip(1 / (1 + np.exp(-np.clip(fit, -30, 30))), 1e-5, 1 - 1e-5)
    return Errors(fit, y / model.positive_value[i] - chance, chance * (1 - chance), True)


def freshness(model: BayesState, sample: Sample) -> np.ndarray:
    """The weight that each row has left."""
    if model.memory == math.inf:
        return np.ones(len(sample.time))
    return np.asarray(np.exp((sample.time - model.history.clock) / model.memory))


def accumulate(
    model: BayesState, basis: np.ndarray, sample: Sample, fits: list[np.ndarray], wanted: np.ndarray
) -> None:
    """Add the rows that each outcome wants. Outcomes that weigh the same rows alike share the work."""
    order = np.argsort(sample.arm.astype(np.min_scalar_type(model.count.shape[1])), kind="stable")
    ages = freshness(model, sample)
    groups: list[tuple[np.ndarray, dict[int, np.ndarray]]] = []
    for i, start in enumerate(fits):
        fit, error, hessian, logistic = errors(model, i, sample, start)
        if logistic:
            hessian = np.maximum(hessian, 0.1 * abs(error))  # bounds the pull of a confident miss
            error = fit + error / hessian
        weights = np.where(wanted[i] & ~np.isnan(error), ages * hessian, 0)
        if not (groups and np.array_equal(weights, groups[-1][0])):
            groups.append((weights, {}))
        groups[-1][1][i] = error
    for weights, targets in groups:
        rows, size = order if weights.all() else order[weights[order] > 0], basis.shape[1]
        arm, arms = sample.arm.take(rows), model.count.shape[1]
        stretches = [rows[a:b] for a, b in pairwise(np.searchsorted(arm, np.arange(arms + 1)).tolist())]
        moments = _moments(basis, np.array(list(targets.values())), weights, stretches)
        counts = np.bincount(arm, ages.take(rows), arms)
        for j, i in enumerate(targets, size):
            model.regressions[i].add(moments[:, :size, :size], moments[:, j, :size], moments[:, j, j], counts)


def _moments(basis: np.ndarray, targets: np.ndarray, weights: np.ndarray, stretches: list[np.ndarray]) -> np.ndarray:
    """The weighted sums of products of the basis and the targets, over each stretch of rows."""
    size, weighted = basis.shape[1] + len(targets), ((weights != 0) & (weights != 1)).any()
    moments = np.zeros((len(stretches), size, size))
    for rows, out in zip(stretches, moments, strict=True):
        if len(rows):
            table = np.concatenate([basis[rows], targets.take(rows, 1).T], axis=1)
            if weighted:
                table *= np.sqrt(weights.take(rows))[:, None]
            np.matmul(table.T, table, out=out)
    return moments

"""Keep a Bayesian model's sufficient statistics in step with the weights of its stored rows."""

from itertools import pairwise

import numpy as np

from tightrope.bandit.models.bayes.state import BayesState
from tightrope.bandit.models.forest.fit import Errors
from tightrope.bandit.models.history import Sample

_LEAST_HESSIAN = 0.1  # as a share of the error, which bounds the pull of a confident miss


def fitted(model: BayesState, i: int, design: np.ndarray, sample: Sample) -> np.ndarray:
    """The regression's prediction at each row, as it stands."""
    weights = model.weights[i, :, : design.shape[1]].take(sample.arm, 0)
    return np.asarray((design[:, None] @ weights[..., None]).ravel(), float)


def errors(model: BayesState, i: int, sample: Sample, fit: np.ndarray) -> Errors:
    y = np.where(sample.weight[:, i] > 0, sample.y[:, i], np.nan)
    if not model.positive_value[i]:
        return Errors(fit, y - model.origin[i].take(sample.arm) - fit, np.ones(len(y)), False)
    chance = np.clip(1 / (1 + np.exp(-np.clip(fit, -30, 30))), 1e-5, 1 - 1e-5)
    return Errors(fit, y / model.positive_value[i] - chance, chance * (1 - chance), True)


def fade(model: BayesState) -> None:
    """Bring the weight of each outcome's last value back to 1."""
    history, factors = model.history, 1 / model.history.unit
    if (factors < 1).any():
        for regression, factor in zip(model.regressions, factors, strict=True):
            regression.fade(factor)
        history.weight, history.pending = history.weight * factors, history.pending * factors
        model.changes.alarms = model.changes.alarms * factors
        history.unit, model.changes.drops = np.ones(len(factors)), model.changes.drops * factors[:, None]


def discount(model: BayesState, i: int, factors: np.ndarray, row: int) -> None:
    """Multiply the weight of each arm's values from before a row. With 0 and 0, the sums start again."""
    history = model.history
    weight, pending, factor = history.weight.copy(), history.pending.copy(), factors.take(history.arm)
    later = history.places(row)
    weight[:, i] *= factor
    pending[:, i] *= factor
    pending[later, i] += history.weight[later, i] - weight[later, i]
    weight[later, i] = history.weight[later, i]
    model.regressions[i].fade(factors)
    history.weight, history.pending = weight, pending


def pending_places(model: BayesState) -> np.ndarray:
    """In order of arm, so that a task touches the moments of few."""
    history = model.history
    places = np.flatnonzero(history.pending[: history.rows] @ np.ones(len(model.outcomes)))
    return places[np.argsort(history.arm.take(places).astype(np.min_scalar_type(model.arms)), kind="stable")]


def accumulate(model: BayesState, places: np.ndarray) -> None:
    """Add these rows' pending weight. Outcomes that weigh the same rows alike share the work.

    Copying the moments would cost more than adding to them, so they change in place, once nothing can fail.
    """
    sample = model.history.at(places)
    design = current = model.next_basis.matrix(sample.x)
    if model.next_basis is not model.basis and model.positive_value.any():
        current = model.basis.matrix(sample.x)
    groups: list[tuple[np.ndarray, dict[int, np.ndarray]]] = []
    for i, logistic in enumerate(model.positive_value):
        if logistic:  # approximated by a quadratic around the present fit
            fit, error, hessian, _ = errors(model, i, sample, fitted(model, i, current, sample))
            hessian = np.maximum(hessian, _LEAST_HESSIAN * abs(error))
            target, weights = fit + error / hessian, sample.pending[:, i] * np.nan_to_num(hessian)
        else:
            target, weights = sample.y[:, i] - model.origin[i].take(sample.arm), sample.pending[:, i]
        if not (groups and np.array_equal(weights, groups[-1][0])):
            groups.append((weights, {}))
        groups[-1][1][i] = target
    tables = [_weighted(design, list(targets.values()), weights, sample.arm) for weights, targets in groups]
    counts = [np.bincount(sample.arm, pending, model.arms) for pending in sample.pending.T]
    for (table, arm, sums), (_, targets) in zip(tables, groups, strict=True):
        _add_products(table, arm, sums, [model.regressions[i].moments for i in targets])
    for regression, count in zip(model.regressions, counts, strict=True):
        regression.count += count
    model.history.pending[places] = 0


def _weighted(
    design: np.ndarray, targets: list[np.ndarray], weights: np.ndarray, arm: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that count, with the targets as further columns; their arms; and room for the sums of products."""
    table = np.concatenate([design, np.transpose(targets)], axis=1)
    if (weights != 1).any():
        table, arm = table[weights > 0] * np.sqrt(weights[weights > 0])[:, None], arm[weights > 0]
    return table, arm, np.empty((table.shape[1], table.shape[1]))


def _add_products(table: np.ndarray, arm: np.ndarray, sums: np.ndarray, outcomes: list[np.ndarray]) -> None:
    size = len(sums) - len(outcomes)
    for start, stop in pairwise([*np.flatnonzero(np.diff(arm, prepend=-1)).tolist(), len(arm)]):
        np.matmul(table[start:stop].T, table[start:stop], out=sums)
        for j, moments in enumerate(outcomes, size):
            if j > size:
                sums[size] = sums[j]
                sums[:, size] = sums[:, j]
            moments[arm[start]] += sums[: size + 1, : size + 1]

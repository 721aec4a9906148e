"""Keep a Bayesian model's sufficient statistics in step with the weights of its stored rows."""

from itertools import pairwise

import numpy as np

from tightrope.bandit.models.basis.expansion import Basis
from tightrope.bandit.models.bayes.regression import Regression
from tightrope.bandit.models.bayes.state import BayesState
from tightrope.bandit.models.forest.fit import Errors
from tightrope.bandit.models.history import Sample
from tightrope.bandit.models.work import PASS, Work, blocks

_LEAST_HESSIAN = 0.1  # as a share of the error, which bounds the pull of a confident miss


def fitted(weights: np.ndarray, design: np.ndarray, sample: Sample) -> np.ndarray:
    """A regression's prediction at each row, from each arm's weights."""
    return np.ravel(design[:, None] @ weights[:, : design.shape[1]].take(sample.arm, 0)[..., None])


def errors(model: BayesState, i: int, sample: Sample, fit: np.ndarray) -> Errors:
    fit, y = fit.astype(float), np.where(sample.weight[:, i] > 0, sample.y[:, i], np.nan)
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


def accumulate(
    model: BayesState, ring: Sample, places: np.ndarray, around: np.ndarray, basis: Basis, regressions: list[Regression]
) -> Work[None]:
    """Give these copies of the model's regressions the rows' pending weight. `around` are weights on its own basis."""
    pending, arms = ring.pending.take(places, 0), ring.arm.take(places)
    for regression, weights in zip(regressions, pending.T, strict=True):
        regression.moments = regression.moments.copy()
        regression.count = regression.count + np.bincount(arms, weights, model.arms)
        yield 2 * PASS * regression.moments.size
    is_pending = pending @ np.ones(len(regressions)) > 0
    places = places[is_pending][np.argsort(arms[is_pending].astype(np.min_scalar_type(model.arms)), kind="stable")]
    for block in blocks(len(places), len(basis.kinds)):  # in order of arm, so each touches few
        design = current = yield from basis.matrix_at(ring.x, places[block])
        if basis is not model.basis and model.positive_value.any():
            current = yield from model.basis.matrix_at(ring.x, places[block])
        sample = ring.without_x(places[block])
        for weights, targets in _groups(model, sample, current, around):
            table, arm = _weighted(design, list(targets.values()), weights, sample.arm)
            yield from _add_products(table, arm, [regressions[i].moments for i in targets])


def _groups(
    model: BayesState, sample: Sample, design: np.ndarray, around: np.ndarray
) -> list[tuple[np.ndarray, dict[int, np.ndarray]]]:
    """The rows' weights, and the targets of the outcomes that weigh them so and can share the work."""
    groups: list[tuple[np.ndarray, dict[int, np.ndarray]]] = []
    for i, logistic in enumerate(model.positive_value):
        if logistic:  # approximated by a quadratic around the present fit
            fit, error, hessian, _ = errors(model, i, sample, fitted(around[i], design, sample))
            hessian = np.maximum(hessian, _LEAST_HESSIAN * abs(error))
            target, weights = fit + error / hessian, sample.pending[:, i] * np.nan_to_num(hessian)
        else:
            target, weights = sample.y[:, i] - model.origin[i].take(sample.arm), sample.pending[:, i]
        if not (groups and np.array_equal(weights, groups[-1][0])):
            groups.append((weights, {}))
        groups[-1][1][i] = target
    return groups


def _weighted(
    design: np.ndarray, targets: list[np.ndarray], weights: np.ndarray, arm: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that count, with the targets as further columns, and their arms."""
    table = np.concatenate([design, np.transpose(targets)], axis=1)
    if (weights != 1).any():
        table, arm = table[weights > 0] * np.sqrt(weights[weights > 0])[:, None], arm[weights > 0]
    return table, arm


def _add_products(table: np.ndarray, arm: np.ndarray, outcomes: list[np.ndarray]) -> Work[None]:
    sums, size = np.empty((table.shape[1], table.shape[1])), table.shape[1] - len(outcomes)
    for start, stop in pairwise([*np.flatnonzero(np.diff(arm, prepend=-1)).tolist(), len(arm)]):
        np.matmul(table[start:stop].T, table[start:stop], out=sums)
        for j, moments in enumerate(outcomes, size):
            if j > size:
                sums[size] = sums[j]
                sums[:, size] = sums[:, j]
            moments[arm[start]] += sums[: size + 1, : size + 1]
        yield sums.size * ((stop - start) / 2 + PASS * len(outcomes))

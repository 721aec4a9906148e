"""Choose a Bayesian model's basis anew. The old one goes on serving until the posterior on the new one is ready."""

import math

import numpy as np

from tightrope.bandit.models.base import Layout
from tightrope.bandit.models.basis.nystroem import add_kernel
from tightrope.bandit.models.basis.selection import is_stale, linear_basis
from tightrope.bandit.models.bayes import schedule
from tightrope.bandit.models.bayes.state import BayesState
from tightrope.bandit.models.bayes.sufficient_stats import discount

_ENTRIES = 16e6  # in all the covariances together
_SMALLEST, _LARGEST = 8, 512
_KERNEL_ROWS, _CONVERSION_ROWS = 768, 2048
_KERNEL_FEATURES = 32
_ENOUGH_TO_SCALE = 512  # rows, where there are only numbers to standardise


def is_due(model: BayesState) -> bool:
    history = model.history
    if not history.x.shape[1] or history.rows < schedule.FIRST:
        return False
    is_settled = schedule.is_plain(model) and model.chosen >= _ENOUGH_TO_SCALE
    if history.is_whole and history.rows >= 2 * model.chosen and not is_settled:
        return True
    return is_stale(model.basis, history.x, history.places(model.reviewed), _layout(model))


def renew(model: BayesState) -> None:
    history = model.history
    most = int(np.clip(math.sqrt(_ENTRIES / model.count.size), _SMALLEST, _LARGEST))
    basis = linear_basis(history.kept, _layout(model), most)
    if model.curved and basis.linear > 1:
        add_kernel(basis, basis.matrix(history.spread_out(_KERNEL_ROWS).x), min(_KERNEL_FEATURES, most // 2))
    if history.is_whole:
        for i, regression in enumerate(model.regressions):
            discount(model, i, np.zeros(model.arms), 0)
            regression.clear(len(basis.kinds))
    else:
        x = history.spread_out(_CONVERSION_ROWS).x
        change = _change(model.basis.matrix(x), basis.matrix(x))
        for regression in model.regressions:
            regression.convert(change)
    model.next_basis, model.chosen = basis, history.rows


def _layout(model: BayesState) -> Layout:
    return Layout(model.arms, model.labels, model.of_action, model.memory)


def _change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The linear function of the old basis that is closest to the new one."""
    before = before.astype(float)
    return np.linalg.solve(before.T @ before + 1e-3 * np.eye(before.shape[1]), before.T @ after)

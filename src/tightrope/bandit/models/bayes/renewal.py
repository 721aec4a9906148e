"""Choose a Bayesian model's basis anew, from the stored rows at some places, which are the last of so many in all."""

import math

import numpy as np

from tightrope.bandit.models.base import Layout
from tightrope.bandit.models.basis.expansion import Basis
from tightrope.bandit.models.basis.nystroem import add_kernel
from tightrope.bandit.models.basis.selection import is_stale, linear_basis
from tightrope.bandit.models.bayes import schedule
from tightrope.bandit.models.bayes.regression import Regression
from tightrope.bandit.models.bayes.state import BayesState
from tightrope.bandit.models.history import Sample
from tightrope.bandit.models.work import Work, blocks

_ENTRIES = 16e6  # in all the covariances together
_SMALLEST, _LARGEST = 8, 512
_KERNEL_ROWS, _CONVERSION_ROWS = 768, 2048
_KERNEL_FEATURES = 32
_ENOUGH_TO_SCALE = 512  # rows, where there are only numbers to standardise


def is_due(model: BayesState, ring: Sample, places: np.ndarray, rows: int, layout: Layout) -> bool:
    if not len(layout.labels) or rows < schedule.FIRST:
        return False
    is_settled = schedule.is_plain(model, len(layout.labels)) and model.chosen >= _ENOUGH_TO_SCALE
    if len(places) == rows >= 2 * model.chosen and not is_settled:
        return True
    return is_stale(model.basis, ring.x, places[max(len(places) - rows + model.reviewed, 0) :], layout)


def choose(model: BayesState, ring: Sample, places: np.ndarray, layout: Layout) -> Work[Basis]:
    most = int(np.clip(math.sqrt(_ENTRIES / model.count.size), _SMALLEST, _LARGEST))
    basis = yield from linear_basis(ring, places, layout, most)
    if model.curved and basis.linear > 1:
        linear = yield from basis.matrix_at(ring.x, _spread_out(places, _KERNEL_ROWS))
        yield from add_kernel(basis, linear, min(_KERNEL_FEATURES, most // 2))
    return basis


def carry_over(
    model: BayesState, ring: Sample, places: np.ndarray, rows: int, basis: Basis, regressions: list[Regression]
) -> Work[Sample]:
    """Put these copies of the model's regressions on a new basis. Returns the ring, with the weight left to add."""
    if len(places) == rows:
        for regression in regressions:
            regression.clear(len(basis.kinds))
        return ring._replace(pending=ring.weight)
    # The linear function of the old basis that is closest to the new one.
    places = _spread_out(places, _CONVERSION_ROWS)
    gram, products = 1e-3 * np.eye(len(model.basis.kinds)), np.zeros((len(model.basis.kinds), len(basis.kinds)))
    for block in blocks(len(places), len(gram)):
        before = (yield from model.basis.matrix_at(ring.x, places[block])).astype(float)
        gram += before.T @ before
        products += before.T @ (yield from basis.matrix_at(ring.x, places[block]))
        yield len(before) * (gram.size + products.size)
    change = np.linalg.solve(gram, products)
    yield len(gram) * products.size
    for regression in regressions:
        yield from regression.convert(change)
    return ring


def _spread_out(places: np.ndarray, most: int) -> np.ndarray:
    return np.asarray(places[np.linspace(0, len(places) - 1, min(len(places), most)).astype(int)])

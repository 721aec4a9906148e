"""Make a `Forest` from a regression's errors, with trees only where they predict rows that they have not seen."""

from typing import NamedTuple

import numpy as np

from tightrope._jit.simd import aligned, padded
from tightrope.bandit.models.forest.grow import grow
from tightrope.bandit.models.forest.predict import ERROR, JUMP, Forest, firsts

FEWEST_ROWS = 16  # for an arm to have trees
_EXACT = 0.03  # errors this small beside the fit's own spread need none
_PRIOR, _PRIOR_LOG_ODDS = 1.0, 0.25  # one row's hessian, which shrinks each leaf
# Trees with a weak slope lower the squared error, but their noise costs more in wrong choices.
_LEAST_SLOPE, _LEAST_SCORE = 0.5, 1.0  # the second in standard errors
_MOST_TRUST = 2.0


class Errors(NamedTuple):
    """How one outcome differs from a fit at each row. A step of Newton's method moves the fit by error / hessian."""

    fit: np.ndarray  # in log-odds, if the outcome is logistic
    error: np.ndarray  # NaN where the row does not count
    hessian: np.ndarray
    logistic: bool


def grow_arm(forest: Forest, i: int, arm: int, terms: np.ndarray, errors: Errors) -> None:
    """Replace the trees of one outcome and arm, and note how they do on rows that they have not seen."""
    rows = np.flatnonzero(~np.isnan(errors.error))
    error, hessian, nodes, unseen = errors.error[rows], errors.hessian[rows], forest.nodes[:0], np.zeros(len(rows))
    if len(rows) >= FEWEST_ROWS and error.min() < 0 < error.max():
        unit = 1.0 if errors.logistic else error.std()
        if errors.logistic or unit > _EXACT * errors.fit[rows].std():
            x, error = aligned(len(rows), padded(terms.shape[1])), error / unit
            x[:, : terms.shape[1]] = terms[rows]
            prior, random = _PRIOR_LOG_ODDS if errors.logistic else _PRIOR, np.random.default_rng(len(rows))
            nodes, unseen = grow(x, error, hessian, prior, forest.trees, random)
            nodes[nodes[:, JUMP] == 0, ERROR] *= unit
    _replace(forest, i, arm, nodes)
    forest.products[i, arm], forest.squares[i, arm] = unseen @ error, unseen**2 @ hessian
    forest.variance[i, arm] = unseen**2 @ error**2


def judge(forest: Forest, rows: int) -> None:
    """Weigh the trees just grown by the slope of the errors on their predictions, or drop them."""
    products = forest.products.sum(1)
    slope = products / np.maximum(forest.squares.sum(1), 1e-300)
    useful = (slope > _LEAST_SLOPE) & (products > _LEAST_SCORE * np.sqrt(abs(forest.variance.sum(1))))
    forest.trust = np.where(forest.growing, np.where(useful, np.minimum(slope, _MOST_TRUST), 0), forest.trust)
    forest.tried = np.where(forest.growing, rows, forest.tried)
    is_kept = forest.trust != 0
    nodes, size = forest.nodes[np.repeat(is_kept, forest.size.sum(1))], forest.size * is_kept[:, None]
    forest.nodes, forest.size, forest.first = nodes, size, firsts(size)


def _replace(forest: Forest, i: int, arm: int, nodes: np.ndarray) -> None:
    size = forest.size.copy()
    first = size[:i].sum() + size[i, :arm].sum()
    before, after = forest.nodes[:first], forest.nodes[first + size[i, arm] :]
    size[i, arm] = len(nodes)
    forest.nodes, forest.size, forest.first = np.concatenate([before, nodes, after]), size, firsts(size)

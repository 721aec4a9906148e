"""Make a `Forest` from a regression's errors, with trees only where they predict rows that they have not seen."""

from typing import NamedTuple

import numpy as np

from tightrope._jit.simd import aligned, padded
from tightrope.bandit.models.forest.grow import grow
from tightrope.bandit.models.forest.predict import ERROR, JUMP, Forest, firsts
from tightrope.bandit.models.work import Work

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


class Grove(NamedTuple):
    """One arm's trees, with sums over its rows of the error and its prediction by the trees that had not seen it."""

    nodes: np.ndarray = np.zeros((0, 4), np.float32)
    products: float = 0.0
    squares: float = 0.0  # of the prediction, times the hessian
    variance: float = 0.0  # of the products


def grow_arm(terms: np.ndarray, errors: Errors, trees: int) -> Work[Grove]:
    rows = np.flatnonzero(~np.isnan(errors.error))
    error, hessian = errors.error[rows], errors.hessian[rows]
    if len(rows) < FEWEST_ROWS or not error.min() < 0 < error.max():
        return Grove()
    unit = 1.0 if errors.logistic else error.std()
    if not errors.logistic and unit <= _EXACT * errors.fit[rows].std():
        return Grove()
    x, error = aligned(len(rows), padded(terms.shape[1])), error / unit
    x[:, : terms.shape[1]] = terms[rows]
    prior, random = _PRIOR_LOG_ODDS if errors.logistic else _PRIOR, np.random.default_rng(len(rows))
    nodes, unseen = yield from grow(x, error, hessian, prior, trees, random)
    nodes[nodes[:, JUMP] == 0, ERROR] *= unit
    return Grove(nodes.copy(), unseen @ error, unseen**2 @ hessian, unseen**2 @ error**2)


def plant(forest: Forest, i: int, groves: dict[int, Grove], rows: int) -> None:
    """Replace an outcome's trees with these, by arm, weighed by the slope of the errors on their predictions."""
    products, squares, variance = np.reshape([grove[1:] for grove in groves.values()], (-1, 3)).sum(0)
    slope = products / max(squares, 1e-300)
    is_useful = slope > _LEAST_SLOPE and products > _LEAST_SCORE * np.sqrt(variance)
    groves, size, trust, tried = (
        groves if is_useful else {},
        forest.size.copy(),
        forest.trust.copy(),
        forest.tried.copy(),
    )
    before, after = forest.nodes[: size[:i].sum()], forest.nodes[size[: i + 1].sum() :]
    size[i], trust[i], tried[i] = 0, is_useful * min(slope, _MOST_TRUST), rows
    size[i, list(groves)] = [len(grove.nodes) for grove in groves.values()]
    forest.nodes = np.concatenate([before, *(grove.nodes for grove in groves.values()), after])
    forest.size, forest.first, forest.trust, forest.tried = size, firsts(size), trust, tried
    forest.latest = np.zeros(size.shape)  # an arm that is left without trees would keep its last correction

"""Make a `Forest` from a regression's errors, with trees only where they predict rows that they have not seen."""

import math
from typing import NamedTuple

import numpy as np

from tightrope._jit.simd import aligned, padded
from tightrope.bandit.models.forest.grow import grow
from tightrope.bandit.models.forest.predict import ERROR, JUMP, TREES, Forest

_FEWEST = 16  # rows, for an arm to have trees
_PROBE = 6  # trees that decide whether the rest are worth growing


class Errors(NamedTuple):
    """How one outcome differs from a fit at each row. A step of Newton's method moves the fit by error / hessian."""

    fit: np.ndarray  # in log-odds, if the outcome is logistic
    error: np.ndarray  # NaN where the row does not count
    hessian: np.ndarray
    logistic: bool


class _Growth(NamedTuple):
    nodes: dict[int, np.ndarray]  # by arm
    slope: float  # of the errors on their predictions by the trees that have not seen them
    score: float  # the slope in standard errors


def fit_forest(before: Forest, terms: np.ndarray, arm: np.ndarray, outcomes: list[Errors]) -> Forest:
    forest, blocks, used = Forest(*before.first.shape), [before.nodes[:0]], 0
    x = aligned(len(terms), padded(terms.shape[1]))
    x[:, : terms.shape[1]] = terms
    for i, errors in enumerate(outcomes):
        if not before.trust[i] and _grow_all(x, arm, errors, _PROBE).score < 0.5:
            continue
        growth = _grow_all(x, arm, errors, TREES)
        # Trees with a weak slope lower the squared error, but their noise costs more in wrong choices.
        if growth.slope > 0.5 and growth.score > 1:
            forest.trust[i] = min(1.5 * growth.slope, 2)  # the regression has seen these rows, which lowers the slope
            for a, nodes in growth.nodes.items():
                forest.first[i, a], used = used, used + len(nodes)
                blocks.append(nodes)
    forest.nodes = np.concatenate(blocks)
    return forest


def _grow_all(x: np.ndarray, arm: np.ndarray, errors: Errors, trees: int) -> _Growth:
    random, counts = np.random.default_rng(len(x)), ~np.isnan(errors.error)
    grown, products, squares, variance = {}, 0.0, 0.0, 0.0
    for a in np.flatnonzero(np.bincount(arm[counts]) >= _FEWEST).tolist():
        rows = np.flatnonzero(counts & (arm == a))
        error, hessian = errors.error[rows], errors.hessian[rows]
        unit = 1.0 if errors.logistic else error.std()
        if not error.min() < 0 < error.max() or unit <= 0.03 * errors.fit[rows].std() * (not errors.logistic):
            continue  # the outcome has not varied, or the fit is all but exact
        error = error / unit
        nodes, unseen = grow(x[rows], error, hessian, 0.25 if errors.logistic else 1.0, trees, random)
        nodes[nodes[:, JUMP] == 0, ERROR] *= unit
        grown[a], products, squares = nodes, products + unseen @ error, squares + unseen**2 @ hessian
        variance += unseen**2 @ error**2
    return _Growth(grown, products / squares, products / math.sqrt(variance)) if variance else _Growth({}, 0, 0)

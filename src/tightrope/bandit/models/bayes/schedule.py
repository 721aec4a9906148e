"""When a Bayesian model does its slow work. Each interval keeps that work's cost near the cost of the rounds."""

import math

import numpy as np

from tightrope.bandit.models.basis.expansion import Basis
from tightrope.bandit.models.bayes.state import BayesState

FIRST = 12  # observations before the first refit
TREE_ROWS = 1536  # an arm's latest, on which its trees are grown

_GROWTH, _PLAIN_GROWTH = 0.3, 2.0  # the share by which the data grow between refits
_FIXED_COST = 500  # of a refit, in a plain model's rounds
_REFITS_A_MEMORY = 8
_FULLEST = 0.9  # the share of the stored rows that may be pending, so that none is dropped before it is added
_NEW_KEY_SHARE, _NEW_KEY_MOST = 0.05, 256  # the wait for a new key's first refit: of the rows so far; at most
_YOUNG = 2048  # rows up to which trees are grown at each refit
_TREE_GROWTH, _IDLE_TREE_GROWTH = 1.0, 2.0  # after that: for trees in use, and for those that have been of none


def next_refit(model: BayesState) -> int:
    history, arms = model.history, model.arms
    if (model.changes.found >= 0).any() or (not model.solved and model.forest.trust.any()):
        return history.rows + 1
    cost = arms * len(model.basis.kinds) * max(arms / 40, 0.5)  # of a refit, in rounds
    if not history.x.shape[1]:  # no features, no prior to improve
        cost = math.inf
    elif model.curved:
        cost *= 0.3
    rows = model.reviewed
    cheap = min(cost + _FIXED_COST, 7 * rows) if is_plain(model, history.x.shape[1]) else min(cost, 3 * rows)
    gap = max(min(_growth(model) * rows, model.memory / _REFITS_A_MEMORY), min(cheap, model.memory / 2), FIRST)
    return max(rows + math.ceil(min(gap, _FULLEST * history.capacity)), history.rows + FIRST)


def after_new_column(model: BayesState) -> int:
    """A new key counts from the next refit, so that comes as soon as the key has some rows."""
    rows = model.history.rows
    return min(model.next_refit, rows + int(np.clip(_NEW_KEY_SHARE * rows, FIRST, _NEW_KEY_MOST)))


def posterior_is_due(model: BayesState, rows: int) -> bool:
    return model.memory < math.inf or rows >= (1 + _growth(model)) * model.solved


def trees_are_due(model: BayesState, rows: int, basis: Basis, outdated: bool) -> list[int]:
    """The outcomes whose trees are."""
    capacity, tried = model.history.capacity, model.forest.tried
    if not model.curved or basis.linear <= 3:  # for one number and its rank, the kernel is enough
        return []
    in_use = outdated | (rows - tried >= np.minimum(_TREE_GROWTH * tried, min(capacity, model.memory / 2)))
    idle = rows - tried >= np.minimum(_IDLE_TREE_GROWTH * tried, 4 * capacity)
    young = (rows < _YOUNG) & (model.outcomes == 0)
    return list(np.flatnonzero(young | np.where(model.forest.trust > 0, in_use, idle)))


def _growth(model: BayesState) -> float:
    return _PLAIN_GROWTH if is_plain(model, model.history.x.shape[1]) else _GROWTH


def is_plain(model: BayesState, columns: int) -> bool:
    """Means, or a linear fit to numbers alone. It needs refits only to improve its prior."""
    is_linear = len(model.basis.number_column) == columns and not (model.curved and columns)
    return is_linear and not model.positive_value.any()

"""When a Bayesian model does its slow work. Each interval keeps that work's cost near the cost of the rounds."""

import math

import numpy as np

from tightrope.bandit.models.bayes.state import BayesState

FIRST = 12  # observations before the first refit
TREE_ROWS = 1536  # an arm's latest, on which its trees are grown

_GROWTH, _PLAIN_GROWTH = 0.3, 2.0  # the share by which the data grow between refits
_FIXED_COST = 500  # of a refit, in a plain model's rounds
_REFITS_A_MEMORY = 8
_FULLEST = 0.9  # the share of the stored rows that may be pending, so that none is dropped before it is added
_NEW_KEY_SHARE, _NEW_KEY_MOST = 0.05, 256  # the wait for a new key's first refit: of the rows so far; at most
_TASK_CELLS, _SMALL_ROOTS = 2**17, 20_000  # the numbers that one task expands; those of a posterior that is quick
_YOUNG = 2048  # rows up to which trees are grown at each refit
_TREE_GROWTH, _IDLE_TREE_GROWTH = 1.0, 2.0  # after that: for trees in use, and for those that have been of none


def next_refit(model: BayesState) -> int:
    history, arms = model.history, model.arms
    cost = arms * len(model.basis.kinds) * max(arms / 40, 0.5)  # of a refit, in rounds
    if not history.x.shape[1]:  # no features, no prior to improve
        cost = 0 if len(model.ranks) else math.inf
    elif model.curved:
        cost *= 0.3
    cheap = min(cost + _FIXED_COST, 7 * history.rows) if is_plain(model) else min(cost, 3 * history.rows)
    gap = max(min(_growth(model) * history.rows, model.memory / _REFITS_A_MEMORY), min(cheap, model.memory / 2), FIRST)
    return min(history.rows + math.ceil(gap), model.reviewed + math.ceil(_FULLEST * history.capacity))


def after_new_column(model: BayesState) -> int:
    """A new key counts from the next refit, so that comes as soon as the key has some rows."""
    rows = model.history.rows
    return min(model.next_refit, rows + int(np.clip(_NEW_KEY_SHARE * rows, FIRST, _NEW_KEY_MOST)))


def posterior_is_due(model: BayesState) -> bool:
    return model.memory < math.inf or model.history.rows >= (1 + _growth(model)) * model.solved


def is_small(model: BayesState) -> bool:
    """Whether the posterior can be rebuilt in one task."""
    return min(model.history.rows, model.history.capacity) <= rows_at_once(model) and model.root.size < _SMALL_ROOTS


def rows_at_once(model: BayesState) -> int:
    return _TASK_CELLS // (len(model.next_basis.kinds) + 16)


def trees_are_due(model: BayesState, outdated: bool) -> np.ndarray:
    """For each outcome."""
    rows, capacity, tried = model.history.rows, model.history.capacity, model.forest.tried
    if not model.curved or model.basis.linear <= 3:  # for one number and its rank, the kernel is enough
        return np.zeros(len(tried), bool)
    in_use = outdated | (rows - tried >= np.minimum(_TREE_GROWTH * tried, min(capacity, model.memory / 2)))
    idle = rows - tried >= np.minimum(_IDLE_TREE_GROWTH * tried, 4 * capacity)
    young = (rows < _YOUNG) & (model.outcomes == 0)
    return np.asarray(young | np.where(model.forest.trust > 0, in_use, idle))


def _growth(model: BayesState) -> float:
    return _PLAIN_GROWTH if is_plain(model) else _GROWTH


def is_plain(model: BayesState) -> bool:
    """A linear fit to numbers alone, or means that borrow nothing. It needs refits only to improve its prior."""
    columns = model.history.x.shape[1]
    is_linear = len(model.basis.number_column) == columns and not model.curved if columns else not len(model.ranks)
    return is_linear and not model.positive_value.any()

"""When a Bayesian model does its slow work. Each interval keeps that work's cost near the cost of the rounds."""

import math

from tightrope.bandit.models.bayes.state import BayesState

FIRST = 12  # observations before the first refit


def is_curved(model: BayesState) -> bool:
    return model.curved and model.history.x.shape[1] > 0


def next_refit(model: BayesState) -> int:
    history, arms = model.history, model.count.shape[1]
    cost = arms * len(model.basis.kinds) * max(arms / 40, 0.5)  # of a refit, in rounds
    if not history.x.shape[1]:  # no features, no prior to improve
        cost = math.inf
    elif is_curved(model):
        cost *= 0.3
    # A plain model's rounds are so quick that a refit's fixed cost counts.
    cheap = min(cost + 500, 7 * history.rows) if _is_plain(model) else min(cost, 3 * history.rows)
    gap = max(min(_growth(model) * history.rows, model.memory / 8), min(cheap, model.memory / 2), FIRST)
    return history.rows + math.ceil(min(gap, history.capacity))


def after_new_column(model: BayesState) -> int:
    """A new key counts from the next refit, so that comes as soon as the key has some rows."""
    return min(model.next_refit, model.history.rows + min(max(model.history.rows // 20, FIRST), 256))


def posterior_is_due(model: BayesState) -> bool:
    return model.memory < math.inf or model.history.rows >= (1 + _growth(model)) * model.solved


def trees_are_due(model: BayesState, reshaped: bool) -> bool:
    """Trees that have been of no use are tried less and less often."""
    history, tried = model.history, model.forest.tried
    if model.forest.trust.any() or history.rows < 2048:
        return reshaped or history.rows - tried >= min(tried / 4, history.capacity / 2, model.memory / 2)
    return history.rows - tried >= min(tried, 4 * history.capacity)


def _growth(model: BayesState) -> float:
    """The share by which the data grow between refits."""
    return 2.0 if _is_plain(model) else 0.3


def _is_plain(model: BayesState) -> bool:
    """A linear fit to numbers alone, or to nothing, which needs refits only to improve its prior."""
    numbers = len(model.basis.number_column) == model.history.x.shape[1]
    return numbers and not is_curved(model) and not model.positive_value.any()

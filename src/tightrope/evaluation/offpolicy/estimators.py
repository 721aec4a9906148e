"""The doubly robust and self-normalised estimators."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from tightrope.evaluation.limits.quantities import DECIDED, Beyond, ByAction, Quantity
from tightrope.evaluation.offpolicy.intervals import Terms
from tightrope.evaluation.offpolicy.replay import Target
from tightrope.evaluation.offpolicy.support import observation_weights
from tightrope.evaluation.trials import Floats
from tightrope.files.logs import Log


def terms(log: Log, target: Target, quantities: Sequence[Quantity]) -> dict[Quantity, Terms]:
    """Doubly robust for the outcomes that the policy has a model of, and self-normalised for the others."""
    weights = {name: target.weights * observation_weights(name, log, target.weights) for name in log.outcomes}
    expected, decided = target.expected, target.expected[DECIDED]

    def estimate(quantity: Quantity) -> Terms:
        match quantity:
            case str(name) if name in target.predicted:
                return doubly_robust(log.outcomes[name], weights[name], expected[name], target.predicted[name])
            case str(name):
                return self_normalised(log.outcomes[name], weights[name], decided)
            case Beyond(name):
                return self_normalised(quantity.of(log.outcomes[name]), weights[name], decided)
            case ByAction(str(name)):
                return _by_action(name, log, target, weights[name])
        return Terms(expected[quantity], floor=0)  # a policy's own choices are known exactly

    return {quantity: estimate(quantity) for quantity in quantities}


def doubly_robust(seen: Floats, weights: Floats, expected: Any, predicted: Floats) -> Terms:
    """The model's `expected` outcome of the policy, corrected by its weighted error on the logged action.

    `seen` is NaN, and the weight zero, where the outcome was not observed.
    """
    observed = ~np.isnan(seen)
    errors = np.where(observed, seen - predicted, 0.0)
    up, down = _jump(errors[errors > 0]), _jump(-errors[errors < 0])
    if not seen[observed].any():
        up = 1.0  # nothing shows its size, so take it for a count of events
    floor = 0.0 if seen[observed].min() >= 0 else -math.inf
    return Terms(expected + weights * errors, weights, up, down, floor)


def self_normalised(seen: Floats, weights: Floats, decided: Floats) -> Terms:
    """The weighted mean: the same correction, with that mean for a model and with weights that average 1."""
    mean = np.nansum(weights * seen) / weights.sum()
    return doubly_robust(seen, weights * decided.sum() / weights.sum(), mean * decided, np.full(len(seen), mean))


def _by_action(name: str, log: Log, target: Target, weights: Floats) -> Terms:
    """Each correction goes to the logged action. Without a model, each action's weighted mean serves as one."""
    seen, actions, policy = log.outcomes[name], np.maximum(log.actions, 0), target.expected[ByAction(DECIDED)]
    weights = weights * (log.actions >= 0)
    if name in target.predicted:
        expected, predicted = target.expected[ByAction(name)], target.predicted[name]
    else:
        sums, counts = (np.bincount(actions, weights * each, policy.shape[1]) for each in (np.nan_to_num(seen), 1))
        means = sums / np.where(counts > 0, counts, 1)
        expected, predicted = policy @ sparse.diags_array(means), means[actions]
    errors = doubly_robust(seen, weights, 0.0, predicted)
    corrections = sparse.csr_array((errors.values, (np.arange(len(log)), actions)), policy.shape)
    return replace(errors, values=expected + corrections)


def _jump(errors: Floats) -> float:
    """The size of the errors that make up the variance: about 1 for rare clicks."""
    squares = errors**2
    return float(squares @ errors / squares.sum()) if squares.any() else 0.0

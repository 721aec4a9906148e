"""One pass of a bandit over a log, and what simpler policies would have chosen there."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from tightrope.bandit.bandit import Bandit
from tightrope.evaluation.comparison import parts_of
from tightrope.evaluation.limits.base import Ints
from tightrope.evaluation.limits.quantities import DECIDED, ByAction, Quantity
from tightrope.evaluation.report.timeline import steps_of
from tightrope.evaluation.trials import Floats
from tightrope.files.logs import Log


@dataclass(frozen=True)
class Target:
    """A policy to be judged, as it stood at each row of a log."""

    weights: Floats  # its probability of the logged action, over the log's
    counts: Floats  # how often it would choose each action
    expected: dict[Quantity, Any]  # a `Series`: exact for its choices, and as its models predict for outcomes
    predicted: dict[str, Floats] = field(default_factory=dict)  # its models' outcomes for the logged action


def rehearse(
    bandit: Bandit, log: Log, seed: int, quantities: Sequence[Quantity], frozen: bool
) -> tuple[Target, Floats]:
    """Run a copy of the bandit, with what it has learned but nothing spent, over the log.

    Also return how often it would choose each action, and then none, in each step.
    """
    twin, count, width = bandit.copy(seed, ledger=False), len(log), len(log.names)
    steps = steps_of(count)
    weights, choices = np.empty(count), np.zeros((steps[-1] + 1, width + 1))
    expected: dict[Quantity, list[Any]] = {each: [] for each in (DECIDED, *log.outcomes, *quantities)}
    predicted = {name: np.empty(count) for name in log.outcomes}
    for part in parts_of(count, log.offers.numbers_a_row if log.offers else width):
        actions = log.actions[part]
        rehearsal = twin.rehearse(
            log.contexts[part] if log.contexts.width else None,
            actions,
            {name: values[part] for name, values in log.outcomes.items()},
            times=None if log.times is None else log.times[part],
            offers=log.offers and log.offers.take(np.arange(part.start, part.start + len(actions))),
            failed=None if log.failed is None else log.failed[part],
            frozen=frozen,
        )
        policy = rehearsal.probabilities
        predictions = {name: np.nan_to_num(each) for name, each in rehearsal.predictions.items()}
        taken = np.arange(len(actions)), actions
        weights[part] = policy[taken] * (actions >= 0) / log.probabilities[part]
        for quantity, parts in expected.items():
            parts.append(_expected(quantity, policy, predictions))
        for name, values in predicted.items():
            values[part] = predictions[name][taken]
        reached, firsts = np.unique(steps[part], return_index=True)
        choices[reached] += np.add.reduceat(np.c_[policy, ~policy.any(1)], firsts)
    joined = {q: (sparse.vstack if isinstance(q, ByAction) else np.concatenate)(each) for q, each in expected.items()}
    # An outcome that is only tracked has no model.
    predicted = {name: values for name, values in predicted.items() if values.any()}
    return Target(weights, choices.sum(0)[:-1], joined, predicted), choices


def following(rule: Ints, log: Log, available: Any, quantities: Sequence[Quantity]) -> Target:
    """The policy that takes each row's action from `rule`, or one at random where that is not available.

    `available` is a sparse array with each row's uniform probabilities, or None if all always are.
    """
    rows, shape = np.arange(len(log)), (len(log), len(log.names))
    offered = np.ones(len(log)) if available is None else 1.0 * (available[rows, rule] > 0)
    policy = sparse.csr_array((offered, (rows, rule)), shape)
    if not offered.all():
        policy = policy + sparse.diags_array(1 - offered) @ available
    return _without_models(policy, policy[rows, log.actions] * (log.actions >= 0) / log.probabilities, quantities)


def as_logged(log: Log, quantities: Sequence[Quantity]) -> Target:
    places = np.arange(len(log)), np.maximum(log.actions, 0)
    policy = sparse.csr_array((1.0 * (log.actions >= 0), places), (len(log), len(log.names)))
    return _without_models(policy, np.ones(len(log)), quantities)


def _without_models(policy: Any, weights: Floats, quantities: Sequence[Quantity]) -> Target:
    expected: dict[Quantity, Any] = {DECIDED: np.ones(len(weights)), ByAction(DECIDED): policy}
    for action in quantities:
        if isinstance(action, int) and action != DECIDED:
            expected[action] = policy @ (np.arange(policy.shape[1]) == action)
    return Target(weights, policy.sum(0), expected)


def _expected(quantity: Quantity, policy: Floats, predictions: dict[str, Floats]) -> Any:
    match quantity:
        case ByAction(str(name)):
            return sparse.csr_array(policy * predictions[name])
        case ByAction():
            return sparse.csr_array(policy)
        case str():
            return np.einsum("tk,tk->t", policy, predictions[quantity])
        case int():
            return 1.0 * policy.any(1) if quantity == DECIDED else policy[:, quantity].copy()
    return np.zeros(len(policy))

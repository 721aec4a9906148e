"""One pass of a bandit over a log, boiled down to what the estimators need."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tightrope.bandit.bandit import Bandit
from tightrope.evaluation.backtest.replay import parts_of, steps_of
from tightrope.evaluation.limits import DECIDED
from tightrope.evaluation.trials import Floats
from tightrope.files.logs import Log


@dataclass(frozen=True)
class Opinions:
    """What the bandit thought of each row, before it learned from that row."""

    weights: Floats  # its probability of the logged action, over the log's
    chances: dict[int, Floats]  # its probability of some of the actions, and under DECIDED of any
    expected: dict[str, Floats]  # the outcomes that it predicted for its own choice
    predicted: dict[str, Floats]  # and for the logged action
    choices: Floats  # (steps, actions + 1): how often it would choose each, and then none


def rehearse(bandit: Bandit, log: Log, seed: int, watched: Sequence[int]) -> Opinions:
    """Run a copy of the bandit, with what it has learned but nothing spent, over the log."""
    twin, count, width = bandit.copy(seed, ledger=False), len(log), len(bandit.actions or ())
    steps = steps_of(count)
    result = Opinions(
        np.empty(count),
        {action: np.empty(count) for action in (DECIDED, *watched)},
        {name: np.empty(count) for name in log.outcomes},
        {name: np.empty(count) for name in log.outcomes},
        np.zeros((steps[-1] + 1, width + 1)),
    )
    for part in parts_of(count, width):
        actions = log.actions[part]
        rehearsal = twin.rehearse(
            log.contexts[part] if log.contexts.width else None,
            actions,
            {name: values[part] for name, values in log.outcomes.items()},
            times=None if log.times is None else log.times[part],
        )
        policy, taken = rehearsal.probabilities, (np.arange(len(actions)), actions)
        result.weights[part] = policy[taken] / log.probabilities[part]
        for action, chance in result.chances.items():
            chance[part] = policy.any(1) if action == DECIDED else policy[:, action]
        for name, predictions in rehearsal.predictions.items():
            result.expected[name][part] = np.einsum("tk,tk->t", policy, predictions)
            result.predicted[name][part] = predictions[taken]
        reached, firsts = np.unique(steps[part], return_index=True)
        result.choices[reached] += np.add.reduceat(np.c_[policy, 1 - result.chances[DECIDED][part]], firsts)
    return result

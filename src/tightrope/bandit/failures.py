"""How often each action fails.

Failures are always reported and scores seldom, so a model that learned from both would think failure far too common.
The models learn only from what did not fail, and each prediction is then mixed with the outcome of a failure.
"""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Flag, Flags, Reals, Reals2, State
from tightrope._persist.schema import flags, reals
from tightrope._utils.arrays import grown
from tightrope.bandit.round import Round

_WINDOW = 300.0  # decisions over which a failure fades, so that an action that has recovered is soon tried again
_PRIOR = 1.0  # successes that each action is credited with


class Failures(State):
    any: Flag
    tried: Reals  # (actions,): fading counts
    failed: Reals
    value: Reals  # (outcomes,): the mean at a failure, or NaN
    count: Reals
    counts_against: Flags  # (outcomes,): false for costs, since an action is no better for failing cheaply
    mean: Reals2  # (outcomes, actions): this round's predictions as the models gave them
    width: Reals2

    _schema: ClassVar = {
        "any": flags(),
        **dict.fromkeys(("tried", "failed"), reals("actions", at_least=0)),
        "value": reals("outcomes", missing=True),
        "count": reals("outcomes", at_least=0),
    }

    def resize(self, actions: int, counts_against: np.ndarray) -> None:
        self.counts_against, outcomes = counts_against, len(counts_against)
        self.mean, self.width = np.zeros((2, outcomes, actions))
        self.tried, self.failed = grown(self.tried, actions), grown(self.failed, actions)
        self.value, self.count = grown(self.value, outcomes, fill=np.nan), grown(self.count, outcomes)

    def add(self, action: int, age: int, values: np.ndarray, chosen: np.ndarray) -> None:
        """A decision made `age` decisions ago has failed. `chosen` counts each action's decisions so far."""
        if not self.any:  # nothing is counted until it is needed
            self.any, self.tried = True, chosen * min(_WINDOW / chosen.sum(), 1)
        self.failed[action] += math.exp(-age / _WINDOW)
        given = ~np.isnan(values)
        self.count[given] = np.minimum(self.count[given] + 1, _WINDOW)
        mean = np.nan_to_num(self.value[given])
        self.value[given] = mean + (values[given] - mean) / self.count[given]


@inlined
def note_try(failures: Failures, action: int) -> None:
    tried, failed = failures.tried, failures.failed
    for a in range(len(tried)):
        tried[a] *= 1 - 1 / _WINDOW
        failed[a] *= 1 - 1 / _WINDOW
    tried[action] += 1


@routine
def mix_in(failures: Failures, round: Round, start: int, stop: int) -> None:
    for outcome, value in enumerate(failures.value):
        for a in range(start, stop):
            mean = failures.mean[outcome, a] = round.mean[outcome, a]
            failures.width[outcome, a] = round.width[outcome, a]
            is_worse = round.direction * (mean - value) > 0 if outcome == 0 else failures.counts_against[outcome]
            chance = round.allowed[a] * min(failures.failed[a] / (failures.tried[a] + _PRIOR), 1.0)
            if is_worse and not math.isnan(value):
                round.mean[outcome, a] = mean + chance * (value - mean)
            if outcome == 0 or (is_worse and not math.isnan(value)):  # no hope lies in what fails, whatever it earns
                round.width[outcome, a] *= 1 - chance


@inlined
def take_out(failures: Failures, round: Round, a: int) -> None:
    for outcome in range(len(failures.value)):
        round.mean[outcome, a], round.width[outcome, a] = failures.mean[outcome, a], failures.width[outcome, a]

"""Further trials of an action that the models may have written off wrongly.

An action that is never taken cannot be seen to improve, nor a mistake in its first cost be found. So it is owed a trial
now and then, and each result decides whether it gets another.
"""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.arrays import add_up
from tightrope._jit.compiling import inlined, routine
from tightrope._jit.moments import Moments, spread
from tightrope._jit.state import Flag, Flags, Int, Ints, Real, Reals, State
from tightrope._persist.schema import flags, reals, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.round import Observation, Round

_SHARE = 0.25  # of the decisions, at most, go to retrials
# An action is neglected after this many values of the objective for each action, or fewer while it has had few trials.
_WAIT, _WELL_TRIED = 200.0, 20.0
_LEAD = 0.25  # by which an action that has improved is taken to beat the best, in spreads of the objective
_FIRST_EVIDENCE, _MOST_EVIDENCE = 0.01, 4.0  # nats; the cap ends a test soon after the model has caught up
_LONE = 20.0  # a value stands alone if it is this many times the size of every other
_FEWEST = 50  # decisions, before any does
_RISK = 0.1  # the share of an outcome's sum to come that may go on seeing whether such a value repeats


class Retrials(State):
    moments: Moments  # of each outcome
    direction: Real
    any: Flag  # whether any action is owed a trial
    values: Int  # of the objective, so far

    # By action.
    owed: Reals  # decisions
    seen: Ints  # `values` at its last one, or when its last test began
    evidence: Reals  # the log-likelihood ratio that it has improved; above 0 while it is being tested
    expected: Reals  # the objective at its last trial
    behind: Reals  # how far it then lagged the best action, net of priced costs

    # By outcome.
    largest: Reals  # in size
    second: Reals
    holder: Ints  # the action that had the largest
    in_doubt: Flags  # the holder's prediction may rest on that value, and no retrial is under way

    _schema: ClassVar = {
        "any": flags(),
        "values": wholes(),
        "seen": wholes("actions"),
        "expected": reals("actions"),
        **dict.fromkeys(("owed", "evidence", "behind"), reals("actions", at_least=0)),
        **dict.fromkeys(("largest", "second"), reals("outcomes", at_least=0)),
        "holder": wholes("outcomes", below="actions"),
        "in_doubt": flags("outcomes"),
    }

    def resize(self, actions: int, outcomes: int) -> None:
        for name in ("owed", "seen", "evidence", "expected", "behind"):
            setattr(self, name, grown(getattr(self, name), actions))
        for name in ("largest", "second", "holder", "in_doubt"):
            setattr(self, name, grown(getattr(self, name), outcomes))


@routine
def raise_floors(retrials: Retrials, round: Round, floors: np.ndarray) -> None:
    """Share some of what the floors leave among the allowed actions that are owed a trial."""
    owed, allowed, count = retrials.owed, round.allowed, 0
    for a in range(len(owed)):
        count += allowed[a] & (owed[a] > 0)
    retrials.any, each = add_up(owed) > 0, _SHARE * (1 - add_up(floors)) / max(count, 1)
    for a in range(len(owed)):
        floors[a] += each * (allowed[a] & (owed[a] > 0))


@inlined
def note_choice(retrials: Retrials, round: Round, hope: float) -> None:
    """Also looks at one action in turn. The wait is longer for a dear one, and with less time left to use it."""
    action, a = round.action, np.uint32(round.t) % np.uint32(len(round.allowed))
    retrials.owed[action] = max(retrials.owed[action] - 1, 0.0)
    if retrials.evidence[action] > 0:
        retrials.expected[action], retrials.behind[action] = round.mean[0, action], _lag(round, action)
    wait = _WAIT if math.isnan(round.trials[a]) else _WAIT * (round.trials[a] + 1) / (round.trials[a] + _WELL_TRIED)
    if round.offered[a] and (retrials.values - retrials.seen[a]) * hope * round.explore[a] > wait * len(round.allowed):
        retrials.seen[a], retrials.evidence[a] = retrials.values, _FIRST_EVIDENCE
        retrials.owed[a], retrials.any = 0.5 * _decisions_a_value(retrials, round.t), True


@inlined
def _decisions_a_value(retrials: Retrials, decisions: int) -> float:
    return max(decisions / retrials.values, 1.0)


@inlined
def _lag(round: Round, action: int) -> float:
    most = 0.0
    for a in range(len(round.allowed)):
        lead = round.direction * (round.mean[0, a] - round.mean[0, action]) - round.charge[a] + round.charge[action]
        for r in range(len(round.price)):
            lead -= round.price[r] * (round.cost[r, a] - round.cost[r, action])
        most = max(most, lead if round.allowed[a] else 0.0)
    return most


@inlined
def note_values(retrials: Retrials, observation: Observation, horizon: float) -> None:
    """See whether an observation calls for another trial."""
    if not math.isnan(observation.values[0]):
        retrials.seen[observation.action] = retrials.values = retrials.values + 1
        if retrials.evidence[observation.action] > 0 and observation.number >= 0:
            _test_for_gain(retrials, observation)
    for i in range(1, len(observation.values)):
        if not math.isnan(observation.values[i]):
            _check_lone_value(retrials, observation, i, horizon)


@inlined
def _test_for_gain(retrials: Retrials, observation: Observation) -> None:
    """Wald's sequential test of the prediction, against a rise that would make the action the best."""
    action, unit = observation.action, spread(retrials.moments.variance[0], retrials.moments.mean[0])
    predicted = observation.predicted[0]  # it is not kept for an outcome that has waited for its default
    predicted = retrials.expected[action] if math.isnan(predicted) else predicted
    error = retrials.direction * (observation.values[0] - predicted) / unit
    rise = retrials.behind[action] / unit + _LEAD
    evidence = min(max(retrials.evidence[action] + rise * (error - rise / 2), 0.0), _MOST_EVIDENCE)
    retrials.evidence[action], retrials.any = evidence, True
    retrials.owed[action] = (evidence > 0) * (0.5 + evidence) * _decisions_a_value(retrials, observation.t)


@inlined
def _check_lone_value(retrials: Retrials, observation: Observation, i: int, horizon: float) -> None:
    """A cost or the like that dwarfs all others may be a mistake, or a cold start."""
    size, largest, t = abs(observation.values[i]), retrials.largest[i], observation.t
    retrials.largest[i], retrials.second[i] = max(largest, size), max(retrials.second[i], min(largest, size))
    if size > largest:
        retrials.holder[i], retrials.in_doubt[i] = observation.action, True
    elif observation.action == retrials.holder[i]:
        retrials.in_doubt[i] = abs(observation.predicted[i]) > retrials.second[i]
    if retrials.in_doubt[i] and t >= _FEWEST and retrials.largest[i] > _LONE * retrials.second[i] > 0:
        usual = abs(retrials.moments.mean[i]) - retrials.largest[i] / retrials.moments.count[i]
        if retrials.largest[i] < _RISK * usual * (horizon - t if t < horizon < math.inf else t):
            retrials.owed[retrials.holder[i]], retrials.in_doubt[i], retrials.any = 1, False, True

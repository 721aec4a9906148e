"""What each action has cost so far, and so what a decision must reserve."""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.moments import Moments, add_value, running
from tightrope._jit.state import Int, Ints, Real, Reals, State
from tightrope._persist.schema import Part, reals, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.ledger.accounts import BOUND, ESTIMATE, TRIAL
from tightrope.bandit.round import Round

_MEMORY = 2000.0  # costs of one action
_ZEROS = 3  # fewer may only be failed calls
SETTLED = 30  # costs, after which an action whose cost has never varied is believed
_SELDOM = 200  # with fewer costs an action has not shown its tail, and may have one like the others'
_MOST_SKEW = 20.0
_FLOOR_DOUBT = 3.0  # costs, after which the floor is half of the lowest
_SURPRISE = 2.0  # times its largest recent error by which a prediction may be low
_CAUTION = 0.02  # the share of a total that may be kept free for a cost like none of the recent ones
FADE_EVERY, _FADE = 64, 0.96  # requests, and what is then left of a peak's height: half after about a thousand


class Costs(State):
    """Arrays are by arm: named actions each have their own history, and unnamed rows of action features share one."""

    outcome: Int
    bound: Reals  # max_cost, or NaN
    moments: Moments
    bias: Reals  # the mean of cost less prediction
    residual: Reals  # its variance
    highest: Reals
    second: Reals
    peak: Reals  # the highest cost, fading toward the mean
    surprise: Reals  # the most that a cost has been above its prediction, fading
    floor: Reals  # a cost that the arm seldom goes under: its lowest, and less while there are few to go by
    open: Ints  # decisions whose cost is awaited

    # These follow from the above.
    tail: Reals  # a cost that a long run might bring
    worst: Real  # of all the arms' peaks
    skew: Real  # the most times that an arm's highest cost has been its mean
    ordinary: Real  # the highest cost that is no outlier

    _ARRAYS: ClassVar = {
        **dict.fromkeys(("bias", "highest", "second", "peak", "surprise", "floor"), reals("arms")),
        "residual": reals("arms", at_least=0),
        "open": wholes("arms", at_least=-(2**62)),
    }
    _schema: ClassVar = {
        **_ARRAYS,
        "moments": Part(calls=("series", "arms")),
        "tail": reals("arms"),
        **dict.fromkeys(("worst", "skew", "ordinary"), reals()),
    }

    def __init__(self, memory: float) -> None:
        self.moments = Moments(min(memory, _MEMORY))

    def resize(self, outcome: int, bound: np.ndarray) -> None:
        """A new bound replaces the highest cost seen, which may be from before a cut in price."""
        changed = bound != grown(self.bound, len(bound), fill=np.nan) if len(self.bound) else np.zeros(len(bound), bool)
        self.outcome, self.bound = outcome, bound
        self.moments.resize(len(bound))
        for name in (*self._ARRAYS, "tail"):
            setattr(self, name, grown(getattr(self, name), len(bound)))
        self.peak[changed] = np.fmin(self.peak, bound)[changed]

    def renew(self) -> None:
        """An outlier does not outlast its period."""
        self.peak = np.minimum(self.peak, np.maximum(self.second, self.moments.mean))
        self.peak = np.minimum(self.peak, self.moments.mean + 3 * np.sqrt(self.moments.variance))
        self.worst = self.peak.max()

    def replace(self, arm: int, old: float, new: float) -> None:
        self.moments.replace(arm, old, new)
        if old >= self.highest[arm]:
            self.highest[arm] = self.second[arm]
        self.peak[arm] = max(min(self.peak[arm], self.highest[arm]), new)
        self.surprise[arm] = min(self.surprise[arm], self.peak[arm])
        self.highest[arm], self.floor[arm] = max(self.highest[arm], new), min(self.floor[arm], max(new, 0))
        self.worst = self.skew = self.ordinary = 0
        for each in np.flatnonzero(self.moments.count).tolist():
            _summarise(self, each)


@inlined
def arm_of(costs: Costs, action: int) -> int:
    return action if len(costs.bound) > 1 else 0


@inlined
def is_unknown(costs: Costs, arm: int) -> bool:
    return bool(costs.moments.count[arm] < _ZEROS and costs.highest[arm] == 0 == costs.moments.mean[arm])


@inlined
def is_free(costs: Costs, round: Round, a: int) -> bool:
    arm, known = arm_of(costs, a), round.known[costs.outcome, a]
    if not math.isnan(known):
        return bool(known <= 0)
    never = costs.highest[arm] <= 0 and costs.moments.count[arm] >= _ZEROS
    never &= len(round.offered) > 1  # a lone action, such as a bid, may cost nothing only because of its price
    return bool(never or costs.bound[arm] == 0 or round.max_cost[costs.outcome, a] == 0)


@routine
def observe(costs: Costs, arm: int, cost: float, predicted: float) -> None:
    moments = costs.moments
    count, was_unknown = moments.count[arm], is_unknown(costs, arm)
    lowest = min(cost, costs.floor[arm] * (1 + _FLOOR_DOUBT / count)) if count else cost
    counted = add_value(moments, arm, cost)
    count = moments.count[arm]
    miss = counted - (moments.mean[arm] if was_unknown or math.isnan(predicted) else predicted)
    costs.bias[arm], costs.residual[arm] = running(costs.bias[arm], costs.residual[arm], miss, 1 / count)
    costs.surprise[arm] = max(costs.surprise[arm], cost - (0.0 if math.isnan(predicted) else predicted))
    costs.floor[arm] = max(lowest, 0.0) / (1 + _FLOOR_DOUBT / count)
    costs.second[arm] = max(costs.second[arm], min(cost, costs.highest[arm]))
    costs.highest[arm], costs.peak[arm] = max(costs.highest[arm], cost), max(costs.peak[arm], cost)
    _summarise(costs, arm)


@inlined
def _summarise(costs: Costs, arm: int) -> None:
    highest, mean, count = costs.highest[arm], costs.moments.mean[arm], costs.moments.count[arm]
    costs.tail[arm] = highest + (highest - mean) * (0.25 + 4 / math.sqrt(count)) + highest * (count < _ZEROS)
    costs.worst, costs.ordinary = max(costs.worst, costs.peak[arm]), max(costs.ordinary, costs.second[arm])
    if mean > 0:
        costs.skew = min(max(costs.skew, highest / mean), _MOST_SKEW)


@routine
def fade(costs: Costs) -> None:
    costs.worst = 0.0
    for arm, mean in enumerate(costs.moments.mean):
        costs.peak[arm] = min(costs.peak[arm], mean + _FADE * (costs.peak[arm] - mean))
        costs.surprise[arm] *= _FADE
        costs.worst = max(costs.worst, costs.peak[arm])


@inlined
def expected_cost(costs: Costs, arm: int, predicted: float) -> float:
    """A model that ignores outliers, or a choice that favours its errors, makes predictions too low."""
    return float(max(predicted, 0.0) + min(max(costs.bias[arm], 0.0), max(costs.moments.mean[arm], 0.0)))


@inlined
def errors(costs: Costs, arm: int) -> tuple[float, float]:
    """The variance of an estimate's own error, and the standard error that all the arm's estimates share."""
    count = max(costs.moments.count[arm], 1.0)
    variance = min(costs.residual[arm], costs.moments.variance[arm])
    variance += costs.moments.mean[arm] ** 2 * max(1 / count - 1 / SETTLED, 0.0)
    return variance, math.sqrt(variance / count)


@inlined
def high_cost(costs: Costs, arm: int, predicted: float, total: float) -> float:
    """What one decision might cost, by the record."""
    borrowed = costs.skew * costs.moments.mean[arm] if costs.moments.count[arm] < _SELDOM else 0.0
    recent = min(costs.peak[arm], predicted + _SURPRISE * max(costs.surprise[arm], math.sqrt(costs.residual[arm])))
    return float(max(recent, min(max(costs.tail[arm], borrowed), _CAUTION * total)))


@inlined
def most_needed(costs: Costs, round: Round, total: float) -> float:
    """No less than any action of a plain request needs. It is infinite where that takes working out."""
    count, highest, waiting, bounds = costs.moments.count, costs.highest, costs.open, costs.bound
    most, in_doubt = max(2 * costs.worst, _CAUTION * total), False
    for arm in range(len(count)):
        in_doubt |= (highest[arm] <= 0) & (count[arm] < (SETTLED if waiting[arm] else _ZEROS))
        in_doubt |= bounds[arm] > most
    means, highest_mean = round.mean[costs.outcome], most - costs.worst
    for a in range(len(means)):
        in_doubt |= means[a] > highest_mean
    return math.inf if in_doubt else most


@inlined
def reservation(costs: Costs, round: Round, a: int, total: float, trial: float) -> tuple[int, float, float]:
    """What a decision's reservation would rest on, what it would hold, and what must be free for it."""
    arm, outcome = arm_of(costs, a), costs.outcome
    if not math.isnan(round.known[outcome, a]):
        return BOUND, max(round.known[outcome, a], 0.0), round.known[outcome, a]
    if not math.isnan(round.max_cost[outcome, a]):
        return BOUND, round.max_cost[outcome, a], round.max_cost[outcome, a]
    if not math.isnan(costs.bound[arm]):
        bound = max(costs.bound[arm], costs.peak[arm])
        return BOUND, bound, bound
    if is_unknown(costs, arm):
        held = max(trial, costs.worst, 1e-300)  # unknown is never free
        return TRIAL, held, held
    held = expected_cost(costs, arm, round.mean[outcome, a]) if costs.highest[arm] > 0 else 0.0
    return ESTIMATE, held, max(held, high_cost(costs, arm, held, total))

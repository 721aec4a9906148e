"""The default policy: Optimistic³'s three ideas, free of units and closed on what was really spent."""

import math
from typing import ClassVar

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Reals, step
from tightrope._persist.schema import reals
from tightrope._utils.arrays import grown
from tightrope.bandit.policies.base import Policy
from tightrope.bandit.round import Round, lagrangian

_FLOOR, _FLOOR_WITH_CHANGE = 0.001, 0.02
_TEMPERATURE = 2.0  # in spreads of the objective, over the decisions so far
_NEGLIGIBLE = -36.0  # a log-weight that rounds to nothing

# A price's step is the sum of these three parts, over the root of the summed squared errors.
_STEP_OF_PRICE, _LEAST_STEP, _EARLY_STEP = 0.1, 0.02, 0.5
_EARLY_ROUNDS = 25.0
_RECENCY = 3.0  # the squared errors are in effect averaged over the last 1 / this of the rounds
_BIAS_ROUNDS, _BIAS_GAIN, _LONGEST_STEP = 30.0, 10.0, 8.0  # for errors that keep one sign
_FRESH_AGE = 10.0
_MOST_PUSH = 1.0  # of the arrears on the logarithm of the price


class AutoOptimistic3(Policy):
    """Optimistic estimates, an entropy-regularised choice and an optimistic dual step, with nothing to tune."""

    tapers = True
    screens = True

    queue: Reals  # each row's price, in spreads of the reward for one unit of cost
    last_error: Reals
    squares: Reals  # the errors' recent mean square
    bias: Reals  # their mean over the last few dozen rounds
    age: Reals  # rounds that count toward the step size

    _schema: ClassVar = {
        **dict.fromkeys(("queue", "last_error", "bias"), reals("rows")),
        **dict.fromkeys(("squares", "age"), reals("rows", at_least=0)),
    }

    def floor(self, memory: float) -> float:
        # A bandit that forgets expects change, and sees it only in actions that it still tries.
        return _FLOOR if memory == math.inf else _FLOOR_WITH_CHANGE

    def resize(self, round: Round) -> None:
        for name in ("queue", "last_error", "squares", "bias", "age"):
            setattr(self, name, grown(getattr(self, name), len(round.price)))

    @step
    def choose(self, round: Round) -> None:
        for r in range(len(round.price)):
            _move_price(self, round, r)
        lagrangian(round, round.probabilities)
        softmax(round, min(round.t + 1.0, round.memory) / (_TEMPERATURE * round.reward_unit))


@inlined
def _move_price(policy: AutoOptimistic3, round: Round, r: int) -> None:
    unit = round.unit[r]
    scale = round.reward_unit / unit
    error = (round.incurred[r] + round.arrears[r]) / unit if round.t else 0.0
    if round.ceiling[r] == 0:  # such as the row of a constraint that was removed
        round.price[r] = 0.0
    if error == 0 and (policy.squares[r] == 0 or round.arrears[r] == 0):  # the request does not concern the row
        return
    age = policy.age[r] = min(policy.age[r] + 1, round.memory)
    # Early trials of dear actions would shorten every later step, so recent errors count for more.
    policy.squares[r] += (error * error - policy.squares[r]) * _RECENCY / (age + _RECENCY - 1)
    # Steps grow with the price, so that any height is reached, and left, in a short time.
    rate = _STEP_OF_PRICE * policy.queue[r] + _LEAST_STEP + _EARLY_STEP / math.sqrt(age + _EARLY_ROUNDS)
    rate /= math.sqrt(age * policy.squares[r] + 1)
    # Errors that keep one sign are not noise, and call for longer steps.
    policy.bias[r] += (error - policy.bias[r]) / _BIAS_ROUNDS
    lengthening = _BIAS_GAIN * policy.bias[r] ** 2 / (policy.squares[r] + 1e-4)
    rate *= min(max(lengthening, 1.0), _LONGEST_STEP, 1 + age / _BIAS_ROUNDS)
    queue = max(policy.queue[r] + rate * (2 * error - policy.last_error[r]), 0.0)
    if queue * scale >= round.ceiling[r]:
        queue, policy.age[r] = round.ceiling[r] / scale, min(age, _FRESH_AGE)  # start afresh once it can be met
    policy.queue[r], policy.last_error[r] = queue, error
    # Arrears also act at once, which damps the swings of the queue.
    push = math.exp(min(max(round.arrears[r] / unit, -_MOST_PUSH), _MOST_PUSH))
    round.price[r] = min(queue * scale * push, round.ceiling[r])


@inlined
def softmax(round: Round, sharpness: float) -> None:
    """Turn the scores in `round.probabilities` into weights over the allowed actions, the largest being 1."""
    p, allowed, best = round.probabilities, round.allowed, -math.inf
    for a in range(len(p)):
        best = max(best, p[a] if allowed[a] else -math.inf)
    close = 0
    for a in range(len(p)):
        gap = sharpness * (p[a] - best)
        p[a] = 1.0 if allowed[a] & (gap == 0) else gap if allowed[a] & (gap > _NEGLIGIBLE) else 0.0
        close += p[a] < 0
    for a in range(len(p)):  # most rounds have a clear winner, and need no exponential
        if not close:
            break
        if p[a] < 0:
            p[a], close = math.exp(p[a]), close - 1

"""The default policy: Optimistic³'s three ideas, free of units and closed on what was really spent."""

import math
from typing import ClassVar

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Reals, step
from tightrope._persist.schema import reals
from tightrope._utils.arrays import grown
from tightrope.bandit.policies.base import Policy
from tightrope.bandit.round import Round, lagrangian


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
        return 0.001 if memory == math.inf else 0.02

    def resize(self, round: Round) -> None:
        for name in ("queue", "last_error", "squares", "bias", "age"):
            setattr(self, name, grown(getattr(self, name), len(round.price)))

    @step
    def choose(self, round: Round) -> None:
        for r in range(len(round.price)):
            _move_price(self, round, r)
        lagrangian(round, round.probabilities)
        softmax(round, min(round.t + 1.0, round.memory) / (2 * round.reward_unit))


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
    policy.squares[r] += (error * error - policy.squares[r]) * 3 / (age + 2)
    # Steps grow with the price, so that any height is reached, and left, in a short time.
    rate = (0.1 * policy.queue[r] + 0.02 + 0.5 / math.sqrt(age + 25)) / math.sqrt(age * policy.squares[r] + 1)
    # Errors that keep one sign are not noise, and call for longer steps.
    policy.bias[r] += (error - policy.bias[r]) / 30
    rate *= min(max(10 * policy.bias[r] ** 2 / (policy.squares[r] + 1e-4), 1.0), 8.0, 1 + age / 30)
    queue = max(policy.queue[r] + rate * (2 * error - policy.last_error[r]), 0.0)
    if queue * scale >= round.ceiling[r]:
        queue, policy.age[r] = round.ceiling[r] / scale, min(age, 10.0)  # start afresh once it can be met
    policy.queue[r], policy.last_error[r] = queue, error
    # Arrears also act at once, which damps the swings of the queue.
    push = math.exp(min(max(round.arrears[r] / unit, -1.0), 1.0))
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
        p[a] = 1.0 if allowed[a] & (gap == 0) else gap if allowed[a] & (gap > -36) else 0.0
        close += p[a] < 0
    for a in range(len(p)):  # most rounds have a clear winner, and need no exponential
        if not close:
            break
        if p[a] < 0:
            p[a], close = math.exp(p[a]), close - 1

"""What the published policies share: a queue for each row, its cap, and ways to turn scores into weights."""

import math
from typing import Any, ClassVar

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Flag, Reals
from tightrope._persist.schema import reals
from tightrope._utils.arrays import grown
from tightrope._utils.validation import number
from tightrope.bandit.policies.base import Policy
from tightrope.bandit.round import Round


class Priced(Policy):
    """A policy with a dual variable for each row. No paper caps these, so `capped=False` is the paper's form."""

    capped: Flag
    queue: Reals

    _schema: ClassVar = {"queue": reals("rows")}

    def __init__(self, capped: bool, **arguments: Any) -> None:
        if not isinstance(capped, bool):
            raise TypeError(f"capped must be True or False, not {capped!r}")
        self.capped, self._arguments = capped, arguments | {"capped": capped}

    def resize(self, round: Round) -> None:
        self.queue = grown(self.queue, len(round.price))


def horizon(policy: Policy, round: Round) -> float:
    """T, for a policy whose constants depend on it. It is at least 3, so that log T is above 1."""
    if round.horizon == math.inf:
        raise ValueError(f"{type(policy).__name__} needs a horizon, because its constants depend on it")
    return max(round.horizon, 3)


def optional(name: str, value: float | None) -> float | None:
    """A positive setting that has a formula to fall back on."""
    return None if value is None else number(name, value, above=0)


def regression_error(round: Round, rounds: float) -> float:
    """U, the summed squared error of the predictions, as it is for a linear model."""
    return float(round.x.shape[1] + 1) * math.log(rounds)


@inlined
def bounded(policy: Priced, queue: float, cap: float) -> float:
    return max(min(queue, cap) if policy.capped else queue, 0.0)


@inlined
def best_score(round: Round) -> float:
    best = -math.inf
    for a, score in enumerate(round.probabilities):
        best = max(best, score if round.allowed[a] else -math.inf)
    return best


@inlined
def expected(round: Round, r: int) -> float:
    """A row's mean cost under the weights in `round.probabilities`."""
    total = cost = 0.0
    for a, weight in enumerate(round.probabilities):
        total += weight
        cost += weight * round.cost[r, a]
    return cost / total


@routine
def inverse_gaps(round: Round, sharpness: float) -> None:
    """Turn the scores in `round.probabilities` into 1 / (ν + sharpness·gap), with the ν at which they sum to 1."""
    p, best = round.probabilities, best_score(round)
    for a in range(len(p)):
        p[a] = sharpness * (best - p[a]) if round.allowed[a] else math.inf
    nu = 1.0
    for _ in range(50):  # Newton's method on 1 / sum, which is concave in ν, so that it never overshoots
        total = slope = 0.0
        for gap in p:
            weight = 1 / (nu + gap)
            total += weight
            slope += weight * weight
        if total < 1 + 1e-12:
            break
        nu += total * (total - 1) / slope
    for a in range(len(p)):
        p[a] = 1 / (nu + p[a])

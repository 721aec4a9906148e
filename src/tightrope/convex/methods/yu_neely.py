"""Algorithm 1 of Yu and Neely (2020), "A low complexity algorithm with O(√T) regret and O(1) constraint violations"."""

import math
from typing import ClassVar

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import routine
from tightrope._jit.state import Real, Reals, step
from tightrope._persist.schema import reals
from tightrope._utils.validation import whole
from tightrope.convex.methods.base import Method, Round, descend
from tightrope.convex.methods.constants import fixed_sides, optional, spectral_norm
from tightrope.convex.rows import pull
from tightrope.convex.vectors import Floats


class YuNeely(Method):
    """Regret O(T^1/2) and violation O(1), given the horizon.

    `beta` is the constraints' Lipschitz constant, worked out if they are fixed and linear. A nonlinear one is replaced
    by its tangent, where the paper solves a convex problem in each round.
    """

    gamma: Real
    alpha: Real
    queues: Reals
    slope: Reals

    by_coordinate = ("slope",)
    by_side = ("queues",)
    _schema: ClassVar = {"alpha": reals(at_least=0), "queues": reals("sides", at_least=0)}

    def __init__(self, horizon: int, beta: float | None = None) -> None:
        self.horizon, self.beta = whole("horizon", horizon), optional("beta", beta)
        self.gamma = self.horizon**0.25
        self._arguments = {"horizon": self.horizon, "beta": self.beta}

    def prepare(self, round: Round) -> None:
        beta = spectral_norm(fixed_sides(round, self, "beta")[0]) if self.beta is None else self.beta
        self.alpha = (beta**2 + 1) * math.sqrt(self.horizon) / 2

    @step
    def move(self, round: Round) -> None:
        price(round, self.queues, self.gamma)
        copy(round.gradient, self.slope)
        pull(round.rows, round.prices, self.slope)
        descend(round.domain, round.point, 1 / (2 * self.alpha), self.slope)


@routine
def price(round: Round, queues: Floats, gamma: float) -> None:
    """The queues' update and the prices that follow from it."""
    for side in range(len(queues)):
        scaled = gamma * round.excess[side]
        queues[side] = max(-scaled, queues[side] + scaled)
        round.prices[side] = gamma * (queues[side] + scaled)

"""Drift plus penalty, after Yu, Neely and Wei (2017), "Online convex optimization with stochastic constraints"."""

import math

from tightrope._jit.arrays import copy
from tightrope._jit.state import Real, Reals, step
from tightrope._utils.validation import number, whole
from tightrope.convex.methods.base import Method, Round, descend
from tightrope.convex.rows import measure, pull


class YuNeelyWei(Method):
    """For constraints that may be redrawn in each round: regret and violation O(T^1/2).

    `V` weighs the loss and `alpha` the length of a move. The defaults, sqrt(horizon) and horizon, are our choice.
    """

    V: Real
    alpha: Real
    slope: Reals
    ahead: Reals  # the rows' tangents at the next point

    by_coordinate = ("slope",)
    by_side = ("ahead",)

    def __init__(self, horizon: int, V: float | None = None, alpha: float | None = None) -> None:
        horizon = whole("horizon", horizon)
        self.V = math.sqrt(horizon) if V is None else number("V", V, above=0)
        self.alpha = horizon if alpha is None else number("alpha", alpha, above=0)
        self._arguments = {"horizon": horizon, "V": self.V, "alpha": self.alpha}

    @step
    def move(self, round: Round) -> None:
        prices = round.prices  # Q / V
        copy(round.gradient, self.slope)
        pull(round.rows, prices, self.slope)
        descend(round.domain, round.point, self.V / (2 * self.alpha), self.slope)
        measure(round.rows, round.point, self.ahead)
        for side in range(len(prices)):
            prices[side] = max(prices[side] + self.ahead[side] / self.V, 0.0)

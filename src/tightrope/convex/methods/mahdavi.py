"""Algorithm 1 of Mahdavi, Jin and Yang (2012), "Trading regret for efficiency"."""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.arrays import copy
from tightrope._jit.state import Real, Reals, step
from tightrope._persist.schema import reals
from tightrope._utils.validation import number, whole
from tightrope.convex.methods.base import Method, Round, descend
from tightrope.convex.methods.constants import fixed_sides, optional
from tightrope.convex.rows import pull
from tightrope.convex.vectors import LARGEST


class Mahdavi(Method):
    """Gradient descent and ascent on a regularised Lagrangian: regret O(T^1/2) and violation O(T^3/4).

    `F` bounds the norm of a loss's gradient, `G` that of a row's, and `D` a row's distance from its limit. `G` and
    `D` are worked out for fixed linear constraints. It projects onto the domain, where the paper uses a ball.
    """

    rate: Real  # η
    decay: Real  # δη
    slope: Reals

    by_coordinate = ("slope",)
    _schema: ClassVar = {"rate": reals(at_least=0), "decay": reals(at_least=0)}

    def __init__(self, horizon: int, F: float = 1.0, G: float | None = None, D: float | None = None) -> None:
        self.horizon, self.F = whole("horizon", horizon), number("F", F, above=0, at_most=LARGEST)
        self.G, self.D = optional("G", G), optional("D", D)
        self._arguments = {"horizon": self.horizon, "F": self.F, "G": self.G, "D": self.D}

    def prepare(self, round: Round) -> None:
        G = max(self.F, fixed_sides(round, self, "G")[1].max(initial=0) if self.G is None else self.G)
        D = fixed_sides(round, self, "D")[2].max(initial=0) if self.D is None else self.D
        m = np.isfinite(round.rows.limits).sum()
        self.rate = round.domain.farthest / math.sqrt(self.horizon * ((m + 1) * G**2 + 2 * m * D**2))
        self.decay = 2 * (m + 1) * G**2 * self.rate

    @step
    def move(self, round: Round) -> None:
        prices = round.prices
        copy(round.gradient, self.slope)
        pull(round.rows, prices, self.slope)
        descend(round.domain, round.point, self.rate, self.slope)
        for side in range(len(prices)):
            prices[side] = max(prices[side] + self.rate * (round.excess[side] - self.decay * prices[side]), 0.0)

"""Algorithm 1 of Zhang, Guo and Liu, "On the Power of Optimism in Constrained Online Convex Optimization"."""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.arrays import copy
from tightrope._jit.state import Real, Reals, step
from tightrope._persist.schema import reals
from tightrope._utils.validation import number
from tightrope.convex.methods.base import Method, Round, descend
from tightrope.convex.methods.constants import fixed_sides, optional, spectral_norm
from tightrope.convex.rows import pull
from tightrope.convex.vectors import LARGEST, dot


class OptimisticCOCO(Method):
    """Optimistic-COCO as published, with the parameters of its Theorem 1.

    `F` bounds the norm of a loss's gradient and its smoothness, `G` does the same for the constraints, and `R` bounds
    the norm of their values. `G` and `R` are worked out for fixed linear constraints. The paper leaves `M` undefined,
    so it is `G` unless given. With all four right, regret is O(sqrt(V_t)) and violation O(1).
    """

    F: Real
    G: Real
    R: Real
    M: Real
    phi: Real
    stiffness: Real  # 1 / 2η
    queues: Reals
    slope: Reals  # of this round's Lagrangian
    previous: Reals  # and of the last one's

    by_coordinate = ("slope", "previous")
    by_side = ("queues",)
    _schema: ClassVar = {
        **dict.fromkeys(("G", "R", "M", "phi", "stiffness"), reals(at_least=0)),
        "queues": reals("sides", at_least=0),
        "previous": reals("coordinates"),
    }

    def __init__(self, F: float = 1.0, G: float | None = None, R: float | None = None, M: float | None = None) -> None:
        self.F = number("F", F, above=0, at_most=LARGEST)
        self._arguments = {"F": self.F, "G": optional("G", G), "R": optional("R", R), "M": optional("M", M)}

    def prepare(self, round: Round) -> None:
        G, R, M = (self._arguments[name] for name in "GRM")
        self.G = spectral_norm(fixed_sides(round, self, "G")[0]) if G is None else G
        self.R = float(np.linalg.norm(fixed_sides(round, self, "R")[2])) if R is None else R
        # Without a constraint G would be zero, and the step would never shrink as the theorem needs.
        self.M = (self.G or 1.0) if M is None else M
        self.phi = max(self.phi, 2 * self.F + self.R)

    @step
    def move(self, round: Round) -> None:
        queues, slope, previous = self.queues, self.slope, self.previous
        for side in range(len(queues)):
            queues[side] = max(queues[side] + round.excess[side], 0.0)
            round.prices[side] = self.phi * queues[side]  # L_t uses φ_{t−1}
        copy(round.gradient, slope)
        pull(round.rows, round.prices, slope)
        backlog = math.sqrt(dot(queues, queues))
        self.phi = max(self.phi, math.sqrt(round.variation) + backlog + 2 * self.F + self.R)
        self.stiffness = max(self.stiffness, 4 * (self.G * self.phi * backlog + self.M**2 * self.phi + self.F))
        for j in range(len(slope)):
            previous[j], slope[j] = slope[j], 2 * slope[j] - previous[j]
        descend(round.domain, round.point, 1 / (2 * self.stiffness), slope)

"""Mirror prox, after Qiu, Wei and Kolar (2023), "Gradient-variation bound for online convex optimization"."""

from typing import ClassVar

from tightrope._jit.arrays import copy
from tightrope._jit.state import Real, Reals, step
from tightrope._persist.schema import reals
from tightrope._utils.validation import number
from tightrope.convex.methods.base import Method, Round, descend
from tightrope.convex.methods.constants import fixed_sides, optional
from tightrope.convex.methods.yu_neely import price
from tightrope.convex.rows import pull
from tightrope.convex.vectors import LARGEST, total


class Qiu(Method):
    """Regret O(sqrt(variation)) and violation O(1), given the whole run's gradient variation beforehand.

    `Lf` and `Lg` are the smoothness of the losses and of the rows. `C` bounds Σ|g|, and `H` is the sum of the rows'
    Lipschitz constants; both are worked out for fixed linear constraints. The constants in the step are our choice.
    """

    gamma: Real
    Lg: Real
    least: Real  # α with empty queues
    alpha: Real
    queues: Reals
    anchor: Reals
    pulled: Reals
    slope: Reals

    by_coordinate = ("pulled", "slope")
    by_side = ("queues",)
    _schema: ClassVar = {
        "least": reals(at_least=0),
        "alpha": reals(at_least=0),
        "queues": reals("sides", at_least=0),
        "anchor": reals("coordinates"),
        "pulled": reals("coordinates"),
    }

    def __init__(
        self, variation: float, Lf: float = 0.0, Lg: float = 0.0, C: float | None = None, H: float | None = None
    ) -> None:
        self.Lf, self.Lg = number("Lf", Lf, at_least=0, at_most=LARGEST), number("Lg", Lg, at_least=0, at_most=LARGEST)
        variation = number("variation", variation, at_least=0)
        self.gamma = max(variation, self.Lf**2, 1.0) ** 0.25
        self.C, self.H = optional("C", C), optional("H", H)
        self._arguments = {"variation": variation, "Lf": self.Lf, "Lg": self.Lg, "C": self.C, "H": self.H}

    def start(self, round: Round) -> None:
        self.anchor = round.point.copy()

    def prepare(self, round: Round) -> None:
        H = fixed_sides(round, self, "H")[1].sum() if self.H is None else self.H
        C = fixed_sides(round, self, "C")[2].sum() if self.C is None and self.Lg else self.C or 0.0
        root = self.gamma**2
        self.least = 2 * (root * (2 * self.Lg * C + H**2 + 1) + self.Lf**2 / root)
        self.alpha = max(self.alpha, self.least)

    @step
    def move(self, round: Round) -> None:
        gradient, pulled, slope = round.gradient, self.pulled, self.slope
        for j in range(len(slope)):
            slope[j] = gradient[j] + pulled[j]
        descend(round.domain, self.anchor, 1 / self.alpha, slope)
        price(round, self.queues, self.gamma)
        self.alpha = max(self.alpha, self.least + 2 * self.gamma * self.Lg * total(self.queues))
        pulled[:] = 0.0
        pull(round.rows, round.prices, pulled)
        for j in range(len(slope)):
            slope[j] = gradient[j] + pulled[j]
        copy(self.anchor, round.point)
        descend(round.domain, round.point, 1 / self.alpha, slope)

"""LOE2D (Guo and Liu, 2024): inverse-gap weighting, with a queue of the observed costs."""

import math

from tightrope._jit.state import Real, step
from tightrope.bandit.policies import pricing
from tightrope.bandit.policies.pricing import Priced, bounded, inverse_gaps, optional
from tightrope.bandit.round import Round, lagrangian


class LOE2D(Priced):
    """Prices each row at Q / V, where Q is its overspend, and explores more as Q grows. It needs a horizon T.

    The paper has one constraint. With several, each has a queue, and their sum sets the exploration.

    Args:
        error: U, the predictions' summed squared error. The default is (features + 1)·log T.
        v: V. The default is sqrt(T·U·log T).
        gamma: γ, how sharply the best action is preferred. The default is K·sqrt(T / U).
        capped: Whether prices stop at the ledger's ceiling.
    """

    optimism = cost_optimism = 0.0

    v: Real
    gamma: Real

    def __init__(
        self, error: float | None = None, *, v: float | None = None, gamma: float | None = None, capped: bool = True
    ) -> None:
        super().__init__(capped, error=error, v=v, gamma=gamma)
        self.given = optional("error", error), optional("v", v), optional("gamma", gamma)

    def resize(self, round: Round) -> None:
        super().resize(round)
        rounds, (error, v, gamma) = pricing.horizon(self, round), self.given
        error = error or pricing.regression_error(round, rounds)
        self.v = v or math.sqrt(rounds * error * math.log(rounds))
        self.gamma = gamma or len(round.allowed) * math.sqrt(rounds / error)

    @step
    def choose(self, round: Round) -> None:
        total = 0.0
        for r in range(len(self.queue)):
            self.queue[r] = bounded(self, self.queue[r] + round.incurred[r], self.v * round.ceiling[r])
            round.price[r] = self.queue[r] / self.v
            total += self.queue[r]
        lagrangian(round, round.probabilities)
        inverse_gaps(round, 2 * self.gamma * self.v / (self.v + total))

"""LagrangeCBwLC (Slivkins, Zhou, Sankararaman and Foster): inverse-gap weighting against Hedge over the rows."""

import math

from tightrope._jit.state import Real, step
from tightrope.bandit.policies import pricing
from tightrope.bandit.policies.pricing import Priced, inverse_gaps, optional
from tightrope.bandit.round import Round, lagrangian

_FAILURE = 0.05
_HEAVIEST = math.log(100)  # here a lone row has 99% of η, and more weight would only delay recovery


class LagrangeCBwLC(Priced):
    """Splits a total price η between the rows and an idle resource, "time". It needs a horizon T.

    Below, d is the number of rows plus 1. Costs are taken to lie in [−1, 1], which makes the paper's B / T a half.

    Args:
        error: U, the predictions' summed squared error. The default is (features + 1)·log T.
        eta: η. The paper takes 2 / margin if the Slater margin is known; the default is its form for none.
        gamma: γ, how sharply the best action is preferred. The default is sqrt(K·T / ((d + 1)·U)) / 2.
        rate: Hedge's rate, which the paper leaves open. The default is sqrt(8·log d / T) / 2η.
        capped: Whether prices stop at the ledger's ceiling, and a row's weight at 100 times that of time.
    """

    optimism = cost_optimism = 0.0

    eta: Real
    gamma: Real
    rate: Real

    def __init__(
        self,
        error: float | None = None,
        *,
        eta: float | None = None,
        gamma: float | None = None,
        rate: float | None = None,
        capped: bool = True,
    ) -> None:
        super().__init__(capped, error=error, eta=eta, gamma=gamma, rate=rate)
        self.given = optional("error", error), optional("eta", eta), optional("gamma", gamma), optional("rate", rate)

    def resize(self, round: Round) -> None:
        super().resize(round)
        rounds, d, (error, eta, gamma, rate) = pricing.horizon(self, round), len(round.price) + 1, self.given
        error = error or pricing.regression_error(round, rounds)
        regret = math.sqrt(d * rounds * error * math.log(d * rounds / _FAILURE))
        self.eta = eta or max(math.sqrt(rounds / regret) / 2, 1)
        self.gamma = gamma or math.sqrt(len(round.allowed) * rounds / ((d + 1) * error)) / 2
        self.rate = rate or math.sqrt(8 * math.log(d) / rounds) / (2 * self.eta)

    @step
    def choose(self, round: Round) -> None:
        logs, top = self.queue, 0.0  # of each row's weight; time's is always 0
        for r in range(len(logs)):
            logs[r] = min(logs[r] + self.rate * self.eta * round.incurred[r], _HEAVIEST if self.capped else math.inf)
            top = max(top, logs[r])
        total = math.exp(-top)
        for r in range(len(logs)):
            round.price[r] = math.exp(logs[r] - top)
            total += round.price[r]
        for r in range(len(logs)):
            round.price[r] = min(self.eta * round.price[r] / total, round.ceiling[r] if self.capped else math.inf)
        lagrangian(round, round.probabilities)
        inverse_gaps(round, self.gamma)

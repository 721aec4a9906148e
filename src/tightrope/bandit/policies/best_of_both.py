"""Appendix D of the Optimistic³ paper: no contexts, and outcomes that are stochastic or adversarial."""

import math
from typing import ClassVar

from tightrope._jit.state import Real, Reals, step
from tightrope._persist.schema import reals
from tightrope._utils.arrays import grown
from tightrope._utils.validation import number, unknown
from tightrope.bandit.policies import pricing
from tightrope.bandit.policies.pricing import bounded, expected
from tightrope.bandit.policies.tracking import Tracking, bound_costs, recentre, track, weigh
from tightrope.bandit.round import Feedback, Round

_SHIFTS = {"loss": 1.0, "reward": 0.0}


class BestOfBoth(Tracking):
    """Exp3 on the reward less priced costs, with the optimistic dual step. It needs a horizon T.

    It ignores contexts and models, and expects rewards in [0, 1] and costs in [−1, 1].

    Args:
        alpha: α, the weight of the last policy. The default is sqrt(T·K / log K).
        gamma: γ. A cost's lower bound is its mean less sqrt(γ·log T / count).
        nu: ν_max, which the paper leaves open. Estimates of cost speed up once the violation passes ν·sqrt(K·T).
        estimator: "loss" for (r − 1) / π, or "reward" for the paper's r / π, whose regret can grow linearly.
        capped: Whether prices stop at the ledger's ceiling, where no weight falls below 1 / T of the largest.
    """

    alpha: Real
    shift: Real
    allowance: Real
    last_cost: Reals

    _schema: ClassVar = {"last_cost": reals("rows")}

    def __init__(
        self,
        alpha: float | None = None,
        *,
        gamma: float = 9.0,
        nu: float = 1.0,
        estimator: str = "loss",
        capped: bool = True,
    ) -> None:
        super().__init__(capped, alpha=alpha, gamma=gamma, nu=nu, estimator=estimator)
        self.given = pricing.optional("alpha", alpha), number("gamma", gamma, at_least=0), number("nu", nu, at_least=0)
        if estimator not in list(_SHIFTS):
            raise unknown("estimator", estimator, _SHIFTS)
        self.shift = _SHIFTS[estimator]

    def resize(self, round: Round) -> None:
        rounds, actions, (alpha, gamma, nu) = pricing.horizon(self, round), max(len(round.allowed), 2), self.given
        super().resize(round)
        self.alpha = alpha or math.sqrt(rounds * actions / math.log(actions))
        self.spread, self.allowance = gamma * math.log(rounds), nu * math.sqrt(actions * rounds)
        self.last_cost = grown(self.last_cost, len(round.price))

    @step
    def choose(self, round: Round) -> None:
        bound_costs(self, round)
        for r, queue in enumerate(self.queue):
            round.price[r] = queue
            for a in range(len(round.allowed)):
                self.log_weights[a] -= queue * round.cost[r, a] / self.alpha * round.allowed[a]
        weigh(self, round)
        stuck = False
        for r, queue in enumerate(self.queue):
            cost = expected(round, r)
            self.drift -= queue * cost / self.alpha
            self.queue[r] = bounded(self, queue + 2 * cost - self.last_cost[r], round.ceiling[r])
            self.last_cost[r] = cost
            stuck |= self.queue[r] >= round.ceiling[r]
        recentre(self, round, stuck)

    @step
    def hear(self, feedback: Feedback) -> None:
        gain = (feedback.reward - self.shift) / self.alpha
        self.log_weights[feedback.action] += gain / feedback.probability
        self.drift += gain
        for r, cost in enumerate(feedback.cost):
            self.violation[r] += cost
            track(self, feedback, r, self.allowance)

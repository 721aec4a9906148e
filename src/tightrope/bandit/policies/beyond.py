"""Beyond Primal-Dual (Bernasconi, Castiglioni, Celli and Fusco, 2024): Exp3-IX, projected onto what looks feasible."""

import math
from typing import ClassVar

from tightrope._jit.compiling import routine
from tightrope._jit.state import Int, Real, step
from tightrope._persist.schema import wholes
from tightrope._utils.validation import number
from tightrope.bandit.policies import pricing
from tightrope.bandit.policies.pricing import expected
from tightrope.bandit.policies.tracking import Tracking, bound_costs, recentre, track, weigh
from tightrope.bandit.round import Feedback, Round

_SWEEPS = 200
_STEEPEST = 1000.0  # the largest multiplier, for a cost of typical size; a row that needs more cannot be met
_TOLERANCE = 1e-9


class BeyondPrimalDual(Tracking):
    """Keeps to the mixtures of actions whose lower bounds meet every row. It needs a horizon T.

    It ignores contexts and models, and expects rewards in [0, 1] and costs in [−1, 1]. The constants are our own
    choices, not checked against the paper. Below, δ = failure / (rows·K·T²).

    Args:
        rate: β, the rate of Exp3-IX. The default is sqrt(log(K / failure) / (K·T)).
        bonus: A cost's lower bound is its mean less bonus / sqrt(count). The default is sqrt(2·log(2 / δ)).
        patience: Estimates of cost speed up once the violation passes patience·sqrt(K·t·log(1 / δ)).
        failure: The chance that the bounds may fail.
        capped: Whether, while a row cannot be met, no weight falls below 1 / T of the largest.
    """

    rate: Real
    allowance: Real  # for t = 1
    n_observed: Int

    _schema: ClassVar = {"n_observed": wholes()}

    def __init__(
        self,
        rate: float | None = None,
        *,
        bonus: float | None = None,
        patience: float = 21.0,
        failure: float = 0.05,
        capped: bool = True,
    ) -> None:
        super().__init__(capped, rate=rate, bonus=bonus, patience=patience, failure=failure)
        self.given = pricing.optional("rate", rate), pricing.optional("bonus", bonus)
        self.patience = number("patience", patience, at_least=0)
        self.failure = number("failure", failure, above=0, at_most=0.5)

    def resize(self, round: Round) -> None:
        rounds, (rows, actions), (rate, bonus) = pricing.horizon(self, round), round.cost.shape, self.given
        super().resize(round)
        surprise = math.log(max(rows, 1) * actions * rounds**2 / self.failure)
        self.rate = rate or math.sqrt(math.log(actions / self.failure) / (actions * rounds))
        self.spread = bonus**2 if bonus else 2 * (math.log(2) + surprise)
        self.allowance = self.patience * math.sqrt(actions * surprise)

    @step
    def choose(self, round: Round) -> None:
        # The KL projection is exp(−Σ μ·cost) times the weights. Each sweep solves for each row's μ in turn.
        bound_costs(self, round)
        weigh(self, round)
        multipliers, stuck = self.queue, False
        for r in range(len(multipliers)):
            multipliers[r] = 0.0
        for _ in range(_SWEEPS):
            moved = 0
            for r in range(len(multipliers)):
                moved += _project(self, round, r)
                stuck |= multipliers[r] >= _STEEPEST / round.unit[r]
            if not moved or stuck or len(multipliers) == 1:
                break
        for r, multiplier in enumerate(multipliers):
            self.drift -= multiplier * expected(round, r)
            # There is no price. What the projections take back of the rewards' steps amounts to one.
            price = round.price[r] + 0.01 * (multiplier / self.rate - round.price[r])
            round.price[r] = min(price, round.ceiling[r]) if price > 1e-6 * round.ceiling[r] else 0.0
        recentre(self, round, stuck)

    @step
    def hear(self, feedback: Feedback) -> None:
        gain = self.rate * (feedback.reward - 1)
        self.log_weights[feedback.action] += gain / (feedback.probability + self.rate / 2)
        self.drift += gain
        self.n_observed += 1
        for r, cost in enumerate(feedback.cost):
            track(self, feedback, r, self.allowance * math.sqrt(self.n_observed))
            self.violation[r] += cost


@routine
def _project(policy: BeyondPrimalDual, round: Round, r: int) -> bool:
    """Tilt the weights until a row's mean cost is 0, by Newton's method within a bracket. Returns whether it had to."""
    multipliers, steepest = policy.queue, _STEEPEST / round.unit[r]
    low, high = -math.inf, math.inf
    for attempt in range(100):
        now, miss = multipliers[r], expected(round, r)
        if abs(miss) < _TOLERANCE * round.unit[r] or (miss < 0 and now <= 0) or (miss > 0 and now >= steepest):
            return attempt > 0
        low, high = (now, high) if miss > 0 else (low, now)
        total = variance = 0.0
        for a, weight in enumerate(round.probabilities):
            total += weight
            variance += weight * (round.cost[r, a] - miss) ** 2
        after = min(max(now + miss * total / variance, 0.0), steepest)
        multipliers[r] = after if low < after < high else (low + high) / 2
        for a in range(len(round.allowed)):
            policy.log_weights[a] -= (multipliers[r] - now) * round.cost[r, a] * round.allowed[a]
        weigh(policy, round)
    return True

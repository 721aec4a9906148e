"""Greedy optimism with dual-descent pacing: what a practitioner would build first."""

import math

from tightrope._jit import state
from tightrope._utils.validation import number
from tightrope.bandit.policies.pricing import Priced, best_score, bounded
from tightrope.bandit.round import Round, lagrangian


class DualDescent(Priced):
    """Takes the best optimistic reward less priced costs, and moves each price by step / sqrt(T) times the overspend.

    This is the additive pacing of Balseiro, Lu and Mirrokni, fed with estimates. Rewards and costs are divided by
    their typical sizes, so the settings have no units. Without a horizon, T is the bandit's `memory`.

    Args:
        width: Standard errors added to each reward.
        step: The size of the prices' steps.
        cost_width: Standard errors taken off each cost. The default is `width`.
        capped: Whether prices stop at the ledger's ceiling.
    """

    step: state.Real

    def __init__(
        self, width: float = 1.0, step: float = 1.0, *, cost_width: float | None = None, capped: bool = True
    ) -> None:
        super().__init__(capped, width=width, step=step, cost_width=cost_width)
        self.optimism, self.step = number("width", width, at_least=0), number("step", step, at_least=0)
        self.cost_optimism = number("cost_width", width if cost_width is None else cost_width, at_least=0)

    @state.step
    def choose(self, round: Round) -> None:
        rate = self.step / math.sqrt(round.horizon if round.horizon < math.inf else round.memory)
        for r in range(len(self.queue)):
            scale = round.reward_unit / round.unit[r]
            queue = self.queue[r] + rate * round.incurred[r] / round.unit[r]
            self.queue[r] = bounded(self, queue, round.ceiling[r] / scale)
            round.price[r] = self.queue[r] * scale
        lagrangian(round, round.probabilities)
        p, best = round.probabilities, best_score(round)
        for a in range(len(p)):
            p[a] = p[a] == best

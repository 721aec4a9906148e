"""What the two policies for adversarial problems share: weights over the actions, and their own estimates of cost."""

import math
from typing import ClassVar

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Real, Reals, Reals2
from tightrope._persist.schema import reals
from tightrope._utils.arrays import grown
from tightrope.bandit.policies.auto import softmax
from tightrope.bandit.policies.pricing import Priced
from tightrope.bandit.round import Feedback, Round


class Tracking(Priced):
    """Ignores the context and the models. Its estimate of a cost forgets faster as the row's violation grows."""

    hears = True

    log_weights: Reals
    drift: Real  # what the mean log-weight has gained since the last round
    lightest: Real  # the floor of a log-weight, below the largest, while a limit cannot be met
    spread: Real  # a cost's bonus is sqrt(spread / count)
    means: Reals2  # (rows, actions)
    counts: Reals2
    violation: Reals

    _schema: ClassVar = {
        "log_weights": reals("actions"),
        "drift": reals(),
        **dict.fromkeys(("means", "counts"), reals("rows actions")),
        "violation": reals("rows"),
    }

    def resize(self, round: Round) -> None:
        super().resize(round)
        shape = rows, actions = round.cost.shape
        self.log_weights, self.violation = grown(self.log_weights, actions), grown(self.violation, rows)
        self.means, self.counts = grown(self.means, *shape), grown(self.counts, *shape)
        self.lightest = -math.log(round.horizon)


@inlined
def track(policy: Tracking, feedback: Feedback, r: int, allowance: float) -> None:
    """Move an action's mean cost by (1 + Γ) / n, where Γ is the violation beyond an allowance, up to as much again."""
    a = feedback.action
    policy.counts[r, a] += 1
    excess = min(max(policy.violation[r] - allowance, 0.0), allowance)
    policy.means[r, a] += min((1 + excess) / policy.counts[r, a], 1.0) * (feedback.cost[r] - policy.means[r, a])


@inlined
def bound_costs(policy: Tracking, round: Round) -> None:
    """Put the policy's own lower bounds in `round.cost`. An untried action counts as tried once, at no cost."""
    for r in range(len(round.price)):
        for a in range(len(round.allowed)):
            round.cost[r, a] = policy.means[r, a] - math.sqrt(policy.spread / max(policy.counts[r, a], 1.0))


@inlined
def weigh(policy: Tracking, round: Round) -> None:
    for a in range(len(round.allowed)):
        round.probabilities[a] = policy.log_weights[a]
    softmax(round, 1.0)


@inlined
def recentre(policy: Tracking, round: Round, stuck: bool) -> None:
    """Make the largest log-weight 0. An action that is left out keeps pace with the rest, so absence earns nothing."""
    logs, top = policy.log_weights, -math.inf
    for a in range(len(logs)):
        logs[a] += 0.0 if round.allowed[a] else policy.drift
        top = max(top, logs[a])
    for a in range(len(logs)):
        logs[a] = max(logs[a] - top, policy.lightest if stuck and policy.capped else -math.inf)
    policy.drift = 0.0

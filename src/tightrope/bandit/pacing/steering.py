"""What a limit on a mean asks of the coming decisions."""

import math

from tightrope._jit.compiling import inlined
from tightrope.bandit.round import Round

CEILING = 30.0  # the highest price, in spreads of the objective for one unit of cost
_CREDIT = 3.0  # deviations of the sum's own noise: no more credit is kept
_REPAID_IN = 1 / 3  # of the decisions so far
_SHORTEST, _FEWEST_OWN = 50.0, 5.0  # decisions to repay in: of all, and of those that concern the row
_BEARABLE = 3.0  # the charge, in spreads of the objective, above which an action's floor shrinks


@inlined
def owed(excess: float, noise: float, is_stuck: bool) -> float:
    """Credit is kept only up to the sum's own noise, and so is debt run up while the limit could not be met."""
    debt = max(excess, -_CREDIT * noise)
    return min(debt, noise) if is_stuck else debt


@inlined
def arrears(debt: float, noise: float, band: float, age: float, left: float, share: float) -> float:
    """What each decision must save. It aims a little inside the limit, so that noise seldom ends outside it.

    `band` is the room between two limits, and `share` the fraction of decisions that concern the row.
    """
    window = min(age * _REPAID_IN, left) if left > 0 else age * _REPAID_IN
    cushion = min(noise * max(math.sqrt(window / (age * _REPAID_IN)), 0.5), 0.3 * band)
    return (debt + cushion) / max(window, _SHORTEST, _FEWEST_OWN / max(share, 1e-9))


@inlined
def spare_exploring(round: Round, r: int, best: float) -> None:
    """Where a limit can only just be met, exploring is what would break it. Where it cannot, exploring is the cure."""
    if round.price[r] > 0 and best < 0.2 * round.unit[r]:
        bearable = _BEARABLE * round.reward_unit / round.price[r]
        for a in range(len(round.explore)):
            if round.cost[r, a] > bearable:
                round.explore[a] = min(round.explore[a], bearable / round.cost[r, a])

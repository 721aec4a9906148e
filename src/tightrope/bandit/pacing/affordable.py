"""Which actions a budget allows: those that it can pay for, and still take the cheapest to the end."""

import math

from tightrope._jit.compiling import inlined, routine
from tightrope.bandit.ledger.accounts import TRIAL
from tightrope.bandit.pacing.outlook import Outlook, closing_reserve
from tightrope.bandit.pacing.reservations import (
    SETTLED,
    Costs,
    arm_of,
    expected_cost,
    high_cost,
    is_unknown,
    most_needed,
    reservation,
)
from tightrope.bandit.round import ON_TRIAL, TOO_DEAR, UNAFFORDABLE, Round, narrow

_TRIAL_EVERY = 200  # decisions, for each further open trial of an action
_DEVIATIONS = 3.0
_EXPLORING = 2.0  # times its even share of a budget that exploring may take


@routine
def afford(costs: Costs, outlook: Outlook, round: Round, start: int, stop: int) -> None:
    """Leave out those of these actions that the account cannot pay for, and find the cheapest."""
    room, total, trial = outlook.room, outlook.total, outlook.trial
    needed, dearest, cheap, lowest = math.inf, 0.0, -1, math.inf
    most = most_needed(costs, round, total) if round.plain and stop - start > 1 else math.inf
    if most <= room:
        means, offered = round.mean[costs.outcome], round.offered  # all are affordable, which is the usual case
        for a in range(len(means)):
            if offered[a] and means[a] < lowest:
                cheap, lowest = a, means[a]
        needed, dearest, stop = 0.0, most, start
    for a in range(start, stop):
        if not round.offered[a]:
            continue
        arm, (basis, _, needs) = arm_of(costs, a), reservation(costs, round, a, total, trial)
        if needs == 0 and basis > 0 and costs.moments.count[arm] < SETTLED and _zeros_run_out(costs, arm):
            needs = math.inf
        if needs > room:
            round.left_out[a] = UNAFFORDABLE
        needed, dearest = min(needed, needs), max(dearest, needs)
        cost = needs if _is_untried(costs, round, a) else round.mean[costs.outcome, a]
        if basis != TRIAL and cost < lowest:
            cheap, lowest = a, cost
    outlook.needed, outlook.dearest, outlook.cheap = needed, dearest, cheap
    outlook.cheap_cost = outlook.cheap_held = outlook.cheap_needs = 0.0
    if cheap >= 0:
        _, outlook.cheap_held, outlook.cheap_needs = reservation(costs, round, cheap, total, trial)
        expected = lowest if _is_untried(costs, round, cheap) else _expected(costs, round, cheap)
        outlook.cheap_cost = min(expected, outlook.cheap_held)


@inlined
def _zeros_run_out(costs: Costs, arm: int) -> bool:
    """A run of zeros may be a run of failed calls, so it vouches for only so many open decisions."""
    return bool(costs.open[arm] >= costs.moments.count[arm] ** 2)


@inlined
def _is_untried(costs: Costs, round: Round, a: int) -> bool:
    outcome, arm = costs.outcome, arm_of(costs, a)
    is_told = costs.bound[arm] == 0 or round.max_cost[outcome, a] == 0 or not math.isnan(round.known[outcome, a])
    return is_unknown(costs, arm) and not is_told


@inlined
def _expected(costs: Costs, round: Round, a: int) -> float:
    mean = round.mean[costs.outcome, a]
    return float(expected_cost(costs, arm_of(costs, a), mean) if math.isnan(round.known[costs.outcome, a]) else mean)


@inlined
def narrow_widths(costs: Costs, round: Round) -> None:
    """Trials under way will narrow the widths, so they need not be repeated."""
    count, waiting = costs.moments.count, costs.open
    for a in range(len(waiting) if len(waiting) > 1 else 0):
        if 10 * waiting[a] > count[a] > 0:
            round.narrowing[a] = min(round.narrowing[a], math.sqrt(count[a] / (count[a] + waiting[a])))


@routine
def ration(costs: Costs, round: Round) -> None:
    """Once some cost is known, hold back an action whose cost is not while it is on trial.

    That is for nothing if each of the others would reserve more.
    """
    held, waiting, most = False, costs.open, round.t // _TRIAL_EVERY
    for a in range(len(waiting) if len(waiting) > 1 and costs.worst > 0 else 0):
        if waiting[a] > most and round.allowed[a] and _is_untried(costs, round, a) and not _is_safest(costs, round, a):
            round.left_out[a], held = ON_TRIAL, True
    if held:
        narrow(round)


@routine
def _is_safest(costs: Costs, round: Round, a: int) -> bool:
    own = reservation(costs, round, a, 0.0, math.inf)[1]
    for other in range(len(round.allowed) if own < math.inf else 0):
        is_tried = round.allowed[other] and not _is_untried(costs, round, other)
        if is_tried and reservation(costs, round, other, 0.0, math.inf)[1] <= own:
            return False
    return own < math.inf


@routine
def hold_back(costs: Costs, outlook: Outlook, round: Round) -> None:
    """Leave out the actions after which the cheapest could not be taken in every round left."""
    if outlook.cheap < 0 or outlook.cheap_needs <= 0:
        return
    later, outcome, cheapest = outlook.upper - 1, costs.outcome, outlook.cheapest
    noise = math.sqrt(later * costs.moments.variance[arm_of(costs, outlook.cheap)])
    closing = closing_reserve(outlook, max(outlook.more_open, round.to_come))
    spare = outlook.remaining - later * cheapest - _DEVIATIONS * noise - closing
    if spare >= outlook.dearest:
        return
    is_hopeless = outlook.remaining < (outlook.left - 1) * cheapest  # then a cheaper action is worth looking for
    for a in range(len(round.allowed)):
        if not round.allowed[a] or a == outlook.cheap:
            continue
        arm, (basis, held, needs) = arm_of(costs, a), reservation(costs, round, a, outlook.total, outlook.trial)
        if _is_untried(costs, round, a):  # it may be the cheapest, unless it is bounded higher than that
            may_be_cheaper = basis == TRIAL or held <= outlook.cheap_held or (is_hopeless and round.to_come == 0)
        else:
            hoped = max(round.mean[outcome, a] - round.width[outcome, a] * is_hopeless, costs.floor[arm] * is_hopeless)
            may_be_cheaper = hoped <= min(round.mean[outcome, outlook.cheap], outlook.cheap_cost)
            if math.isnan(round.known[outcome, a]):
                expected = _expected(costs, round, a)
                needs = min(needs, max(high_cost(costs, arm, expected, outlook.total), expected))
        if max(needs, held - outlook.cheap_held) > spare and not may_be_cheaper:
            round.left_out[a] = TOO_DEAR
    narrow(round)


@inlined
def limit_exploring(costs: Costs, pace: float, round: Round, start: int, stop: int) -> None:
    means, explore, most = round.mean[costs.outcome, start:stop], round.explore[start:stop], _EXPLORING * pace
    for a in range(len(means)):
        explore[a] = min(explore[a], most / means[a]) if means[a] > most else explore[a]

"""How one of a budget's accounts stands for one request: what is left, for how many decisions, and at what pace."""

import math

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Flag, Int, Real, State
from tightrope.bandit.ledger.accounts import Accounts, remaining
from tightrope.bandit.pacing.pace import Pace, share_of_traffic
from tightrope.bandit.round import Round

_DEAREST = 50.0  # times the even pace: what an action of unknown cost is taken to cost
_USUAL_HORIZON = 1600.0  # for rationing trials while the traffic is only guessed at
_DEVIATIONS = 3.0  # by which a period's traffic may pass its horizon
_RECENT = 200  # requests over which costs are averaged
_POOLED = 5.0  # requests of its own that all keys' lowest cost is worth to one key
_OPEN_FADES = 1e-4  # at each request, off the most decisions that have been open at once
_GUESSED_MARGIN = 1.1  # a mere guess at the traffic leaves this many times the cheapest action's cost for each request
_GUESSED_FREE = 0.1  # and holds nothing back until this share of the total is gone


class Outlook(State):
    total: Real
    room: Real  # what a decision may take
    remaining: Real  # what there is to pace
    left: Real  # decisions still expected, this one included
    upper: Real
    is_guess: Flag  # nothing but the rate so far tells of the traffic
    cheapest: Real  # the mean of the lowest cost on offer
    pace: Real  # the even spend for each decision
    overhang: Real  # recent reservations beyond the cost and the cheapest action's excess, as a share of the cost
    trial: Real  # what a decision of unknown cost holds
    more_open: Real  # how many more decisions may be open at once than are now

    # Of the actions on offer.
    needed: Real  # the least room with which one could be taken
    cheap: Int  # the one with the lowest expected cost, of those whose cost is known; or -1
    cheap_cost: Real
    cheap_held: Real
    cheap_needs: Real
    dearest: Real  # the most that any needs


@inlined
def trial_cost(total: float, horizon: float, is_guess: bool) -> float:
    """A fiftieth of a long horizon may be open on trial at once, and a few decisions of a short one."""
    horizon = _USUAL_HORIZON if is_guess else horizon
    return total / max(horizon / _DEAREST, math.sqrt(horizon) / 2, 1.0)


@routine
def expect_traffic(
    accounts: Accounts, pace: Pace, outlook: Outlook, k: int, keyed: bool, on_clock: bool, to_come: int
) -> None:
    now, free = accounts.current, remaining(accounts, k)
    outlook.total, outlook.room = max(accounts.total[k] + accounts.carry[k], 0.0), max(free, 0.0)
    outlook.remaining, promised = free + now.on_trials[k], pace.horizon[k] - now.decisions[k]
    outlook.is_guess = False
    if 1 <= promised < math.inf and (keyed or not on_clock):
        left, upper = promised, promised + on_clock * _DEVIATIONS * math.sqrt(pace.horizon[k])
    elif on_clock and not keyed:
        left, upper, outlook.is_guess = pace.left + 1, pace.upper + 1, not pace.learned
    elif on_clock or (pace.left >= 1 and promised == math.inf):
        left, upper = share_of_traffic(pace, k, pace.left + on_clock, pace.upper + on_clock)
        outlook.is_guess = not pace.learned
    else:  # past the horizon, what is left goes at the same pace
        left, upper = outlook.remaining * now.decisions[k] / outlook.total if outlook.total > 0 else 1.0, 1.0
    is_all_its_own = not keyed and pace.count[k] == pace.requests - pace.period_began
    least = 1.0 + to_come * is_all_its_own
    outlook.left, outlook.upper = max(left, least), max(upper, least)
    outlook.trial = trial_cost(outlook.total, now.decisions[k] + max(left, 1.0), outlook.is_guess)
    pace.most_open[k] = max(pace.most_open[k] * (1 - _OPEN_FADES), now.open[k])
    outlook.overhang = pace.recent_overhang / max(pace.recent_cost, 1e-300)
    outlook.more_open = pace.most_open[k] - now.open[k]


@routine
def note_cheapest(pace: Pace, outlook: Outlook, k: int, round: Round) -> None:
    seen = pace.count[k] + pace.former_count[k]
    if outlook.cheap >= 0:
        pace.cheapest[k] += (outlook.cheap_cost - pace.cheapest[k]) * max(3 / (seen + 2), 1 / _RECENT)
        if k > 0:
            pace.cheapest[0] += (outlook.cheap_cost - pace.cheapest[0]) * max(3 / (pace.requests + 2), 1 / _RECENT)
    outlook.cheapest = (seen * pace.cheapest[k] + _POOLED * pace.cheapest[0]) / (seen + _POOLED)
    if outlook.is_guess and len(round.offered) > 1 and outlook.cheapest > 0:
        most = max(outlook.remaining / (_GUESSED_MARGIN * outlook.cheapest), 1.0 + round.to_come)
        outlook.left = min(outlook.left, most)
        if outlook.remaining > (1 - _GUESSED_FREE) * outlook.total:
            outlook.upper = min(outlook.upper, most)


@inlined
def note_bound(pace: Pace, outlook: Outlook, held: float, cost: float) -> None:
    pace.recent_cost += cost - pace.recent_cost / _RECENT
    pace.recent_overhang += held - cost - (outlook.cheap_held - outlook.cheap_cost) - pace.recent_overhang / _RECENT


@inlined
def closing_reserve(outlook: Outlook, more_open: float) -> float:
    """What the last decisions need to have free beyond their cost, if that many more stay open."""
    later, excess = outlook.upper - 1, outlook.cheap_held - outlook.cheap_cost
    return (outlook.cheap_needs - outlook.cheap_cost) * min(later, 1.0) + min(more_open, later) * excess


@inlined
def allowance(outlook: Outlook) -> float:
    """What each remaining decision may spend. One that stays open takes up its reservation, and not just its cost."""
    unsettled = min(outlook.more_open / outlook.left, 1.0) * max(outlook.overhang, 0.0)
    return (outlook.remaining - closing_reserve(outlook, outlook.more_open)) / (outlook.left * (1 + unsettled))

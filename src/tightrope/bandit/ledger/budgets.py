"""What is spent and reserved of each budget, and which actions it can still pay for."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from tightrope._jit.compiling import inlined, routine, summing
from tightrope._jit.state import Flags, Int, Ints, Ints2, Message, Real, Reals, Reals2, State, python_step
from tightrope._utils.arrays import grown
from tightrope.bandit.constraints import Budget
from tightrope.bandit.ledger.calendar import Calendar
from tightrope.bandit.ledger.records import BLIND, KNOWN, PREDICTED, REPORTED
from tightrope.bandit.round import Round
from tightrope.bandit.settings import Settings

MOST_SKEW = 20.0
_ROUNDING = 1e-12  # a hundred costs of 0.01 fit in a total of 1


class Budgets(State):
    """Arrays are by budget, or by budget and arm. Sums cover the current period."""

    outcome: Ints
    total: Reals
    max_cost: Reals2  # NaN if there is none
    spent: Reals
    reserved: Reals
    open: Ints
    guaranteed: Flags  # every decision so far had a bound on its cost, and kept to it
    first: Ints  # the number of the period's first decision

    # Reported costs, for reserving where there is no bound.
    memory: Real
    heard: Reals2
    mean: Reals2
    variance: Reals2
    peak: Reals2
    floor: Reals2  # a cost that the arm seldom goes under: its lowest, and less while there are few to go by
    worst: Reals  # the highest peak, or NaN while no cost has been heard
    estimated: Ints2  # open decisions that reserve a prediction
    blind: Ints2  # open decisions made before any cost of their arm was heard

    # Pacing.
    horizon: Real
    pace: Reals  # the even spend per decision
    left: Reals  # decisions still expected, this one included
    margin: Reals  # held back for open decisions that cost more than predicted
    on_clock: Flags
    until: Reals
    now: Real
    arrivals: Int  # requests, refused ones too
    next_time: Real  # the calendars are consulted again at this time, or at this many arrivals
    next_arrivals: Real
    rate: Reals  # decisions a second until next_time
    later: Reals  # decisions expected after next_time
    made: Int

    def __init__(self, settings: Settings) -> None:
        budgets = settings.all(Budget)
        self.calendars = {b: Calendar(budget) for b, budget in enumerate(budgets) if budget.on_clock}
        self.outcome = np.array([settings.outcomes.index(budget.outcome) for budget in budgets])
        self.total = np.array([budget.total for budget in budgets])
        self.on_clock = np.array([budget.on_clock for budget in budgets])
        self.until = np.array(
            [self.calendars[b].until if b in self.calendars else math.inf for b in range(len(budgets))]
        )
        self.memory, self.horizon = settings.span, settings.horizon or math.inf
        self.pace = self.total / self.horizon
        self.spent, self.reserved, self.left, self.margin, self.rate, self.later = np.zeros((6, len(budgets)))
        self.open, self.first = np.zeros((2, len(budgets)), int)
        self.guaranteed = np.ones(len(budgets), bool)
        self.worst = np.full(len(budgets), np.nan)
        self.next_time = self.next_arrivals = 0 if self.calendars else math.inf

    def resize(self, settings: Settings, names: list[Hashable]) -> None:
        shape = len(self.total), len(names)
        for name in ("heard", "mean", "variance", "peak", "floor", "estimated", "blind"):
            setattr(self, name, grown(getattr(self, name), *shape))
        self.max_cost = np.empty(shape)
        for b, budget in enumerate(settings.all(Budget)):
            costs = budget.max_cost
            self.max_cost[b] = [costs.get(name) for name in names] if isinstance(costs, Mapping) else costs

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"floor": np.full_like(state["peak"], np.nan)} | state)  # format version 1 had none

    def set_total(self, b: int, total: float, decisions: int) -> None:
        self.total[b] = total
        if self.on_clock[b]:
            self.next_arrivals = 0
        else:
            self.pace[b] = max(total - self.spent[b] - self.reserved[b], 0) / max(self.horizon - decisions, 1)

    @python_step
    def consult_calendars(self, _: Message) -> None:
        for b, calendar in self.calendars.items():
            if calendar.advance(self.now, self.arrivals):
                self.spent[b] = self.reserved[b] = self.open[b] = 0
                self.estimated[b] = self.blind[b] = 0
                self.first[b], self.guaranteed[b] = self.made, True
        self.next_time = min(calendar.next_time for calendar in self.calendars.values())
        for b, calendar in self.calendars.items():
            self.rate[b], self.later[b] = calendar.forecast(self.next_time)
            expected = self.rate[b] * (self.next_time - self.now)
            self.pace[b] = self.total[b] / max(self.made - self.first[b] + expected + self.later[b], 1)
        expected = self.rate.max() * (self.next_time - self.now)
        self.next_arrivals = self.arrivals + max(min(self.arrivals, 2 * expected), 8)


@inlined
def arm_of(budgets: Budgets, action: int) -> int:
    """Named actions each have their own history of costs; unnamed rows of action features share one."""
    return action if budgets.heard.shape[1] > 1 else 0


@routine
def book(budgets: Budgets, b: int, arm: int, source: int, value: float, held: float, sign: int) -> None:
    """Add (sign 1) or take back (sign -1) one decision's entry in the current period."""
    if source == REPORTED:
        budgets.spent[b] += sign * value
        return
    budgets.open[b] += sign
    if source == KNOWN or math.isnan(held):
        if source == BLIND:
            budgets.blind[b, arm] += sign
            return
        budgets.estimated[b, arm] += sign * (source == PREDICTED)
        held = max(value, 0.0)  # a refund counts once it has come
    budgets.reserved[b] += sign * held
    if budgets.open[b] == 0:  # drop the rounding error
        budgets.reserved[b] = 0.0


@inlined
def hear(budgets: Budgets, b: int, arm: int, cost: float) -> None:
    first = budgets.heard[b, arm] == 0
    known = not (first or math.isnan(budgets.floor[b, arm]))
    lowest = min(cost, budgets.floor[b, arm] * (1 + 3 / budgets.heard[b, arm])) if known else cost
    budgets.heard[b, arm] = min(budgets.heard[b, arm] + 1, budgets.memory)
    rate, gap = 1 / budgets.heard[b, arm], cost - budgets.mean[b, arm]
    budgets.mean[b, arm] += rate * gap
    budgets.variance[b, arm] = (1 - rate) * (budgets.variance[b, arm] + rate * gap * gap)
    faded = budgets.peak[b, arm] + (cost - budgets.peak[b, arm]) / budgets.memory
    budgets.peak[b, arm] = cost if first else max(cost, faded)
    budgets.floor[b, arm] = max(lowest, 0.0) / (1 + 3 / budgets.heard[b, arm])
    if not budgets.worst[b] >= cost:
        budgets.worst[b] = cost


@inlined
def guess(budgets: Budgets, b: int, arm: int) -> float:
    """The cost of a blind decision, by what is known now."""
    if budgets.heard[b, arm] > 0:
        return max(budgets.mean[b, arm], 0.0)
    return float(budgets.worst[b] if budgets.worst[b] > budgets.pace[b] else budgets.pace[b])


@inlined
def skew(budgets: Budgets, b: int) -> float:
    """The most times, up to a limit, that any arm's cost has been its mean."""
    ratio = 1.0
    for arm in range(budgets.heard.shape[1]):
        if budgets.mean[b, arm] > 0:
            ratio = max(ratio, budgets.peak[b, arm] / budgets.mean[b, arm])
    return min(ratio, MOST_SKEW)


@inlined
def upper_cost(budgets: Budgets, b: int, arm: int, predicted: float, skew: float) -> float:
    """What must be free before an action of unknown cost is taken."""
    heard, peak = budgets.heard[b, arm], budgets.peak[b, arm]
    if not math.isnan(budgets.max_cost[b, arm]):
        return float(max(budgets.max_cost[b, arm], peak))
    if heard == 0:
        return max(guess(budgets, b, arm), 1e-300)  # unknown is never free
    # An arm that is seldom tried has not shown its tail yet, and may have one like the others'.
    borrowed = skew * budgets.mean[b, arm] if heard < 200 else -math.inf
    if budgets.variance[b, arm] == 0:
        return float(max(peak + abs(peak) / heard, borrowed) if heard < 3 else peak)
    # The highest cost so far, and more while there are few to go by, or few that came near it.
    height = peak - budgets.mean[b, arm]
    peak += height * (0.25 + min(4 + height * height / budgets.variance[b, arm], 4 + 1.5 * heard) / heard)
    return float(max(peak, borrowed, 1.5 * predicted if predicted > budgets.peak[b, arm] else peak))


@inlined
def is_ample(budgets: Budgets, b: int, room: float, known: np.ndarray, predicted: np.ndarray) -> bool:
    """Whether `room` is so large that no action's `upper_cost` need be worked out."""
    peak, mean, max_cost = budgets.peak[b], budgets.mean[b], budgets.max_cost[b]
    near = not room > max(budgets.worst[b], budgets.pace[b], 1e-300)
    for arm in range(len(peak)):
        near |= (MOST_SKEW * (abs(peak[arm]) + abs(mean[arm])) > room) | (max_cost[arm] > room)
    for a in range(len(known)):
        near |= (known[a] > room) | (1.5 * predicted[a] > room)
    return not near


@summing
def margin(budgets: Budgets, b: int) -> float:
    """What open decisions reserve beyond their predictions. Their errors are pooled, as they partly cancel."""
    if budgets.open[b] <= 0:
        return 0.0
    estimated, blind, heard, variances = budgets.estimated[b], budgets.blind[b], budgets.heard[b], budgets.variance[b]
    unpredicted, variance, blinds = 0.0, 0.0, 0
    for arm in range(len(heard)):
        count = estimated[arm] + blind[arm]
        variance += variances[arm] * count * (1 + count / max(heard[arm], 1.0))
        blinds += blind[arm]
    for arm in range(len(heard) if blinds else 0):
        unpredicted += blind[arm] * guess(budgets, b, arm)
    return unpredicted + 3 * math.sqrt(variance)


@inlined
def free(budgets: Budgets, b: int, margin: float) -> float:
    """What a new decision may cost. An action that costs nothing is always affordable."""
    room = budgets.total[b] * (1 + _ROUNDING) - budgets.spent[b] - budgets.reserved[b] - margin
    return max(room, 0.0) if budgets.now < budgets.until[b] else 0.0


@inlined
def remaining(budgets: Budgets, b: int) -> float:
    """What there is to pace. Reservations count in full: some never settle, and the last rounds have their own."""
    return float(budgets.total[b] - budgets.spent[b] - budgets.reserved[b] - budgets.margin[b])


@inlined
def open_round(budgets: Budgets, round: Round, now: float, made: int) -> None:
    budgets.arrivals += 1
    if now >= budgets.next_time or budgets.arrivals >= budgets.next_arrivals:
        budgets.now, budgets.made = max(now, budgets.now), made
        budgets.consult_calendars(round)
    for b in range(len(budgets.total)):
        if budgets.on_clock[b]:
            left = budgets.later[b] + budgets.rate[b] * (budgets.next_time - max(now, budgets.now))
        else:
            left = budgets.horizon - round.t
        budgets.left[b] = max(left, 1.0)
        budgets.margin[b] = margin(budgets, b)

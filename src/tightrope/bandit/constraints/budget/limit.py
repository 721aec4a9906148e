"""What every running budget does: joins its accounts in the ledger to its costs and its pace."""

import copy
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Flag, Flags, Ints, Real, Reals, python_step, step
from tightrope._persist.schema import Part, Sizes, expect, flags, reals, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.constraints.base import Layout, Limit
from tightrope.bandit.ledger import accounts as ledger
from tightrope.bandit.ledger.accounts import BOUND, ESTIMATE, FREE, RING, TRIAL, Accounts, reserve
from tightrope.bandit.ledger.clock import SLIP, Present
from tightrope.bandit.ledger.records import CANCELLED, PREDICTED, Records, double, position
from tightrope.bandit.pacing import reservations
from tightrope.bandit.pacing.affordable import afford
from tightrope.bandit.pacing.outlook import Outlook, expect_traffic, note_bound, note_cheapest
from tightrope.bandit.pacing.pace import Pace, count_request
from tightrope.bandit.pacing.reservations import FADE_EVERY, Costs, arm_of, errors, is_free, is_unknown, reservation
from tightrope.bandit.round import Entry, Observation, Round

_OUTLIER = 4.0  # times the highest ordinary cost: the rest of a cost moves the price only through what remains
_ALIKE = 7 * 86400.0  # seconds: longer periods differ in their weekdays
_LAST_STRETCH = 0.05  # of the horizon: a top-up within it buys further decisions, and not dearer ones


class BudgetLimit(Limit):
    accounts: Accounts
    costs: Costs
    pace: Pace
    outlook: Outlook

    keyed: Flag
    timed: Flag  # it reads the clock
    on_clock: Flag  # and forecasts the traffic by it
    now: Real
    start: Real
    period_end: Real
    length: Real  # of a period
    until: Reals
    draws: Flag  # whether this request can draw on it
    first_trial: Ints  # (arms,): no earlier decision is an open trial

    # For the status, as of each account's latest request.
    expected: Reals  # decisions in all
    needed: Reals
    was_plain: Flags

    missing_key = ""  # or a request with no key would escape the budget
    _schema: ClassVar = {
        **dict.fromkeys(("accounts", "costs", "pace", "present"), Part()),
        **dict.fromkeys(("now", "period_end"), reals(infinite=True)),
        **dict.fromkeys(("until", "expected", "needed"), reals("accounts", infinite=True)),
        "was_plain": flags("accounts"),
        "first_trial": wholes("arms"),
    }

    def __init__(self, constraint: Any, records: Records, memory: float) -> None:
        super().__init__(constraint, records)
        self.accounts, self.costs = Accounts(constraint.rollover, len(records.action)), Costs(memory)
        self.pace, self.outlook, self.present = Pace(), Outlook(), Present()
        self.keyed, self.now, self.period_end = constraint.by is not None, -math.inf, math.inf
        if constraint.period is None:
            self.accounts.resize(1, constraint.usual_total)
            self.accounts.renew(0)

    def resize(self, layout: Layout) -> None:
        super().resize(layout)
        budget, size, costs = self.constraint, self.size, self.constraint.max_cost
        self.on_clock, self.start = budget.on_clock, budget.calendar.start
        self.length = budget.calendar.seconds
        self.timed = budget.on_clock or budget.start is not None
        self.accounts.resize(size, budget.usual_total)
        self.accounts.in_use[0] = not self.keyed
        self.pace.resize(size, budget.horizon or math.inf, self.keyed and self.length <= _ALIKE)
        self.until, self.expected = grown(self.until, size, fill=budget.calendar.until), grown(self.expected, size)
        self.needed, self.was_plain = grown(self.needed, size), grown(self.was_plain, size, fill=True)
        bounds = [costs.get(action) if isinstance(costs, Mapping) else costs for action in layout.slots or [None]]
        self.costs.resize(layout.outcomes.index(budget.outcome), np.array(bounds, float))
        self.first_trial = grown(self.first_trial, len(bounds))

    def _restored(self, sizes: Sizes) -> None:
        super()._restored(sizes)
        expect(sizes["arms"] == len(self.costs.bound), "costs for each action")

    def fill_rows(self, prior: np.ndarray) -> None:
        prior[self.costs.outcome] = self.costs.bound  # until any cost is heard, this is all there is to pace by

    def double_ring(self, length: int) -> None:
        double(self.accounts, RING, length)

    @property
    def needs_clock(self) -> bool:
        return self.timed

    def carry_over(self, former: Any) -> None:
        self.costs = former.costs
        self.costs.open[:] = 0

    def correct(self, outcome: int, action: int, old: float, new: float) -> None:
        if outcome == self.costs.outcome:
            self.costs.replace(arm_of(self.costs, action), old, new)

    def adjust(self, key: Any, amount: float, now: float) -> None:
        if self.keyed and key is None:
            raise ValueError(f"{self.constraint.name!r} goes by {self.constraint.by!r}, so adjust needs a key")
        account = self.opened(key) if self.keyed else 0
        self.move_to(now, self.pace.requests)
        self.accounts.in_use[account] = True
        self.accounts.current.spent[account] += amount

    def set_accounts(self, which: Any, budget: Any, total: Any, limits: dict[str, Any], now: float) -> None:
        """Give some accounts a new total, and this budget's horizon and end where `limits` names them."""
        self.move_to(now, self.pace.requests)  # so that periods gone by keep the total that they had
        accounts, made = self.accounts, self.accounts.current.decisions[which]
        if "horizon" in limits:
            self.pace.horizon[which], self.pace.horizon_miss = budget.horizon or math.inf, 0
            self.expected[which] = np.maximum(budget.horizon or 0, made)
        elif not self.on_clock:
            expected, before = np.maximum(self.expected[which], made), accounts.total[which]
            is_late = (made > (1 - _LAST_STRETCH) * expected) & (total > before) & (before > 0)
            longer = expected * total / np.where(is_late, before, 1)
            self.pace.horizon[which] = np.where(is_late, longer, self.pace.horizon[which])
        if "until" in limits:
            self.until[which] = budget.calendar.until
        accounts.total[which], self.pace.next_time = total, -math.inf

    def as_of(self, reading: float) -> tuple[float, Accounts]:
        """The time and the accounts, if the clock reads so. Nothing is changed."""
        if not self.timed:
            return self.now, self.accounts
        present, calendar = copy.copy(self.present), self.constraint.calendar
        present.now = self.now
        now = present.given(reading, calendar)
        return now, self.accounts.in_period(calendar.period(now))

    def move_to(self, reading: float, requests: int) -> None:
        """Follow the clock, if it was read, after this many requests."""
        if not self.timed or reading == -math.inf:
            return
        calendar, self.present.now = self.constraint.calendar, self.now
        if (now := self.present.read(reading, calendar)) < self.now:
            self.pace.traffic.rewind(now)
        period, ended = calendar.period(now), self.accounts.current.period
        self.now, self.period_end = now, calendar.bounds(period)[1]
        if period != ended:
            self.accounts.renew(period)
            self.pace.renew(requests)
            self.costs.renew()
            self.pace.unpriced[:] = 0
            self.was_plain[:], self.needed[:], self.pace.next_time = True, 0, -math.inf

    @python_step
    def consult_clock(self, round: Round) -> None:
        """The request in the round has not yet been counted."""
        pace, calendar = self.pace, self.constraint.calendar
        self.move_to(round.now, pace.requests)
        if self.on_clock and is_counted(self, self.now):
            horizon = math.inf if self.keyed else pace.horizon.item(0)
            pace.forecast(
                self.now, round.to_come, calendar.bounds(self.accounts.current.period), calendar.seconds, horizon
            )
        else:  # the forecast is made with the next request that counts
            boundaries = (time for time in (self.start, self.period_end) if time > self.now)
            pace.next_time, pace.next_request = min(boundaries, default=math.inf), 0
        if self.present.behind > -math.inf:  # see whether the next reading is right again
            pace.next_time = -math.inf

    @step
    def book(self, entry: Entry) -> None:
        records, outcome = self.records, self.costs.outcome
        if entry.number < self.first or (entry.outcome >= 0 and entry.outcome != outcome):
            return
        at = position(records, entry.number)
        k, source, value = records.accounts[at, self.id], records.source[at, outcome], records.value[at, outcome]
        self.costs.open[arm_of(self.costs, records.action[at])] += entry.sign * (source == PREDICTED)
        if entry.expires:
            ledger.make_final(self.accounts, k, at, source, value)
            return
        ledger.book(self.accounts, k, at, source, value, entry.sign)
        if self.accounts.booked_in[at] == self.accounts.current.period:  # only this period's spending moves its price
            most = _OUTLIER * max(self.costs.ordinary, self.pace.even) if self.costs.ordinary > 0 else math.inf
            is_paced = entry.outcome < 0 and self.accounts.basis[at] != FREE
            self.pace.unpriced[k] += entry.sign * (min(max(value, -most), most) - is_paced * self.pace.even)

    @step
    def observe(self, observation: Observation) -> None:
        costs, arm = self.costs, arm_of(self.costs, observation.action)
        if not math.isnan(observation.values[costs.outcome]):
            was_unknown = is_unknown(costs, arm)
            reservations.observe(costs, arm, observation.values[costs.outcome], observation.predicted[costs.outcome])
            if was_unknown and not is_unknown(costs, arm) and costs.open[arm] > 0:
                _end_trials(self, arm)


@routine
def _end_trials(limit: BudgetLimit, arm: int) -> None:
    """An action's cost has become known, so its open trials reserve an estimate instead."""
    records, accounts, costs = limit.records, limit.accounts, limit.costs
    for number in range(max(limit.first_trial[arm], limit.first, records.oldest), records.made):
        at = position(records, number)
        if accounts.basis[at] == TRIAL and arm_of(costs, records.action[at]) == arm and records.state[at] != CANCELLED:
            k, source = records.accounts[at, limit.id], records.source[at, costs.outcome]
            ledger.book(accounts, k, at, source, records.value[at, costs.outcome], -1)
            variance, error = errors(costs, arm)
            reserve(accounts, at, ESTIMATE, max(costs.moments.mean[arm], 0.0), variance, error)
            ledger.book(accounts, k, at, source, records.value[at, costs.outcome], 1)


@inlined
def is_counted(limit: Any, now: float) -> bool:
    """Whether a request is part of the traffic that is forecast. Keys take their shares of all of it."""
    return bool((limit.draws or limit.keyed or not limit.on_clock) and limit.start <= now < limit.until[0])


@inlined
def arrive(limit: Any, round: Round) -> None:
    """Count a request, and bring the period and the forecast up to date."""
    pace, limit.draws = limit.pace, False
    for a in range(len(round.offered)):
        if round.offered[a] and not is_free(limit.costs, round, a):
            limit.draws = True
            break
    if limit.timed:
        is_stale = pace.requests >= pace.next_request or (round.to_come > 0 and pace.requests >= pace.announced)
        is_stale &= limit.on_clock and is_counted(limit, round.now)
        if is_stale or not limit.now - SLIP <= round.now < pace.next_time:
            limit.consult_clock(round)
        else:
            limit.now = max(limit.now, round.now)
    if is_counted(limit, limit.now):
        pace.requests, pace.last_time = pace.requests + 1, limit.now
        pace.left, pace.upper = pace.left - 1, pace.upper - 1
        if pace.requests % FADE_EVERY == 0:
            reservations.fade(limit.costs)
    if not limit.on_clock:
        pace.left = pace.upper = round.horizon - round.t if round.horizon < math.inf else 0.0
        pace.learned = True


@inlined
def look_ahead(limit: Any, k: int, round: Round, start: int, stop: int) -> bool:
    """Fill in the outlook of an account for these actions, and leave out those that it cannot pay for.

    Returns whether the request can draw on it.
    """
    is_live = limit.start <= limit.now < limit.until[k]
    limit.accounts.in_use[k] = True
    if is_live and limit.draws:
        count_request(limit.pace, k, (limit.period_end - limit.now) / limit.length)
    expect_traffic(limit.accounts, limit.pace, limit.outlook, k, limit.keyed, limit.on_clock, round.to_come)
    outlook = limit.outlook
    outlook.room *= is_live
    if limit.keyed and limit.until[k] < limit.period_end:
        share = max(limit.until[k] - limit.now, 0.0) / (limit.period_end - limit.now)
        outlook.left, outlook.upper = 1 + share * (outlook.left - 1), 1 + share * (outlook.upper - 1)
    afford(limit.costs, outlook, round, start, stop)
    limit.needed[k], limit.was_plain[k] = outlook.needed, round.plain and outlook.needed <= outlook.room
    if is_live and limit.draws and not limit.by_action:
        note_cheapest(limit.pace, outlook, k, round)
    limit.expected[k] = limit.accounts.current.decisions[k] + outlook.left
    outlook.pace = outlook.total / limit.expected[k]
    return bool(is_live and limit.draws)


@inlined
def hold_for(limit: Any, k: int, round: Round) -> None:
    """Reserve for the decision in the round, by the account's outlook."""
    costs, accounts, at = limit.costs, limit.accounts, position(limit.records, round.number)
    arm, (basis, held, _) = (
        arm_of(costs, round.action),
        reservation(costs, round, round.action, 0.0, limit.outlook.trial),
    )
    variance, error = errors(costs, arm) if basis == ESTIMATE else (0.0, 0.0)
    is_unpaced = basis == BOUND and held == 0 and not limit.draws
    reserve(
        accounts, at, FREE if is_unpaced or (basis == ESTIMATE and not limit.draws) else basis, held, variance, error
    )
    limit.records.accounts[at, limit.id], accounts.booked_in[at] = k, accounts.current.period
    if basis == BOUND:
        note_bound(limit.pace, limit.outlook, held, max(round.mean[costs.outcome, round.action], 0.0))
    if basis == TRIAL and costs.open[arm] == 0:
        limit.first_trial[arm] = round.number

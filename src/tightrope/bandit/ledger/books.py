"""The entries of a decision's life: charged when it is made, then settled, presumed, expired or cancelled.

Every change takes the old entry back and books the new one, so the sums always equal the records.
"""

import math
from collections.abc import Hashable
from datetime import timedelta

import numpy as np

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Flag, Ints, Real, Reals, State
from tightrope._utils.arrays import grown
from tightrope.bandit.constraints import Average, Budget, Parity
from tightrope.bandit.ledger import budgets as budgeting
from tightrope.bandit.ledger.budgets import Budgets, arm_of
from tightrope.bandit.ledger.records import BLIND, CANCELLED, KNOWN, PREDICTED, REPORTED, Records, position, release
from tightrope.bandit.ledger.rows import Rows
from tightrope.bandit.ledger.tallies import Tallies, observe
from tightrope.bandit.round import Round
from tightrope.bandit.settings import Settings


class Books(State):
    records: Records
    tallies: Tallies
    budgets: Budgets
    rows: Rows

    defaults: Reals  # (outcomes,): NaN if there is none
    expiry_count: Real
    expiry_seconds: Real
    explore: Real
    share_base: Reals  # (rows,): a share's sum when its limit was last set
    reasons: Ints  # (actions,): why each was left out of this round
    floors: Reals
    least: Reals  # (budgets,): the lowest known cost on offer at the last decision, or NaN
    neutral: Reals  # (outcomes,): booked while nothing is known of an outcome, so as to run up no debt and no credit
    refusals_age: Flag  # refused requests count towards expiry, or a budget that is all reserved would stay so

    def __init__(self, settings: Settings, explore: float) -> None:
        outcomes = len(settings.outcomes)
        self.records = Records(outcomes, len(settings.all(Budget)), len(settings.all(Parity)))
        self.tallies, self.budgets, self.rows = Tallies(outcomes, settings.span), Budgets(settings), Rows()
        self.defaults = np.array([settings.defaults.get(name, math.nan) for name in settings.outcomes])
        expiry = settings.expiry
        self.expiry_count, self.expiry_seconds = (
            (math.inf, expiry.total_seconds()) if isinstance(expiry, timedelta) else (expiry, math.inf)
        )
        self.explore, self.least = explore, np.full(len(self.budgets.total), np.nan)
        self.refusals_age = any(budget.outcome in settings.defaults for budget in settings.all(Budget))

    def resize(
        self, settings: Settings, slots: dict[Hashable, int], actions: int, columns: int, groups: list[dict[str, int]]
    ) -> None:
        self.records.resize(columns)
        self.tallies.resize(actions, sum(map(len, groups)))
        self.budgets.resize(settings, list(slots) or [None])
        self.rows.arrange(settings, slots, groups)
        self.share_base = grown(self.share_base, len(self.rows.kind))
        limits = {a.outcome: a.at_least if a.at_most is None else a.at_most for a in settings.all(Average) if not a.per}
        spent = [budget.outcome for budget in settings.all(Budget)]
        self.neutral = np.array([math.nan if name in spent else limits.get(name) for name in settings.outcomes], float)
        self.reasons, self.floors = np.zeros(actions, int), np.zeros(actions)


@inlined
def is_overdue(books: Books) -> bool:
    """Whether the oldest decision expires, by count, with the request that is arriving."""
    records = books.records
    if books.refusals_age and records.oldest < records.made:
        return bool(
            books.budgets.arrivals + 1 - records.arrival[position(records, records.oldest)] >= books.expiry_count
        )
    return records.made - records.oldest >= books.expiry_count


@inlined
def book(books: Books, number: int, outcome: int, sign: int) -> None:
    """Add (sign 1) or take back (sign -1) what a decision's record says of one outcome."""
    records, tallies, budgets = books.records, books.tallies, books.budgets
    at = position(records, number)
    source, value = records.source[at, outcome], records.value[at, outcome]
    for parity in range(-1, records.groups.shape[1]):
        cell = 0 if parity < 0 else records.groups[at, parity] + 1
        if parity < 0 or cell > 0:
            tallies.sums[cell, outcome, source] += sign * value
            tallies.counts[cell, outcome, source] += sign
    for b in range(len(budgets.total)):
        if budgets.outcome[b] == outcome and number >= budgets.first[b]:
            budgeting.book(budgets, b, arm_of(budgets, records.action[at]), source, value, records.held[at, b], sign)


@routine
def count(books: Books, number: int, sign: int) -> None:
    """Add or take back a whole decision."""
    records, tallies = books.records, books.tallies
    at = position(records, number)
    tallies.decisions[0] += sign
    tallies.chosen[records.action[at]] += sign
    records.open += sign * (records.awaited[at] > 0)
    for parity in range(records.groups.shape[1]):
        if records.groups[at, parity] >= 0:
            tallies.decisions[records.groups[at, parity] + 1] += sign
    for outcome in range(len(books.defaults)):
        book(books, number, outcome, sign)


@inlined
def charge(books: Books, round: Round, action: int, probability: float, state: int, now: float) -> int:
    """Record a decision and book its predicted outcomes. Returns its number."""
    records, budgets = books.records, books.budgets
    number = records.made
    at = position(records, number)
    records.made += 1
    records.action[at], records.probability[at], records.state[at], records.time[at] = action, probability, state, now
    records.arrival[at] = budgets.arrivals
    for parity in range(len(round.groups)):
        records.groups[at, parity] = round.groups[parity]
    awaited = uses = 0
    for outcome in range(len(books.defaults)):
        known = not math.isnan(round.known[outcome, action])
        records.source[at, outcome] = KNOWN if known else PREDICTED
        records.value[at, outcome] = round.mean[outcome, action]
        if known:  # it may never be reported, and the rows take their units from these moments
            observe(books.tallies, outcome, round.known[outcome, action])
        elif books.tallies.weight[outcome] == 0 and not math.isnan(books.neutral[outcome]):
            records.value[at, outcome] = books.neutral[outcome]
        awaited += not known
        uses += (not known) + (not math.isnan(books.defaults[outcome]))
    arm = arm_of(budgets, action)
    for b in range(len(budgets.total)):
        outcome, bound = budgets.outcome[b], budgets.max_cost[b, arm]
        records.held[at, b] = bound if math.isnan(bound) else max(bound, budgets.peak[b, arm])
        books.least[b] = round.known[outcome, action]
        if records.source[at, outcome] == KNOWN:
            for cost in round.known[outcome]:
                if cost < books.least[b]:
                    books.least[b] = cost
        else:
            budgets.guaranteed[b] &= not math.isnan(bound)
            if budgets.heard[b, arm] == 0:
                records.source[at, outcome] = BLIND
    records.awaited[at], records.uses[at] = awaited, uses
    if uses:
        records.unused -= 1
        records.shelf[at] = shelf = records.free[records.unused]
        copy(round.x[action if round.shared else 0], records.shelves[shelf])
    count(books, number, 1)
    return number


@routine
def rebook(books: Books, number: int, outcome: int, source: int, value: float) -> None:
    records, budgets = books.records, books.budgets
    at = position(records, number)
    before = records.source[at, outcome]
    if source == REPORTED:
        for b in range(len(budgets.total)):
            if budgets.outcome[b] == outcome:
                bound = records.value[at, outcome] if before == KNOWN else records.held[at, b]
                budgets.guaranteed[b] &= not (value > bound and number >= budgets.first[b])
        if before < KNOWN:
            records.awaited[at] -= 1
            records.open -= records.awaited[at] == 0
    book(books, number, outcome, -1)
    records.source[at, outcome], records.value[at, outcome] = source, value
    book(books, number, outcome, 1)


@routine
def close(books: Books, number: int) -> None:
    """Expire a decision: an unreported outcome takes its default, and a reservation becomes spend."""
    records, budgets = books.records, books.budgets
    at = position(records, number)
    if records.state[at] == CANCELLED:
        return
    for outcome in range(len(books.defaults)):
        if records.source[at, outcome] < KNOWN and not math.isnan(books.defaults[outcome]):
            rebook(books, number, outcome, REPORTED, books.defaults[outcome])
    arm = arm_of(budgets, records.action[at])
    for b in range(len(budgets.total)):
        source, value = records.source[at, budgets.outcome[b]], records.value[at, budgets.outcome[b]]
        if source != REPORTED and number >= budgets.first[b]:
            budgeting.book(budgets, b, arm, source, value, records.held[at, b], -1)
            if source != KNOWN and not math.isnan(records.held[at, b]):
                value = records.held[at, b]  # the guarantee must cover the worst that it may have cost
            elif source == BLIND:
                value = budgeting.guess(budgets, b, arm)
            budgets.spent[b] += value if source == KNOWN else max(value, 0.0)
    records.open -= records.awaited[at] > 0
    release(records, at, records.uses[at])


@routine
def strike(books: Books, number: int) -> None:
    """Cancel a decision that has no reported outcome."""
    records, rows = books.records, books.rows
    at = position(records, number)
    count(books, number, -1)
    records.state[at] = CANCELLED
    release(records, at, records.uses[at])
    for r in range(len(rows.kind)):
        if rows.allowance[r] != 0:
            rows.allowance[r] -= books.budgets.pace[rows.subject[r]]

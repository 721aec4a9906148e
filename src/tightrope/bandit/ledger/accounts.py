"""A budget's money: what each of its accounts may spend, has spent and has reserved.

Every change takes a decision's old entry back and books the new one, so the balances always equal the records.
"""

import copy
import math
from typing import ClassVar, Self

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Bytes, Flag, Flags, Int, Ints, Reals, State
from tightrope._persist.schema import Part, flags, reals, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.ledger.records import KNOWN, PRESUMED, REPORTED

# What a reservation rests on.
BOUND = 0  # a known cost, or a max_cost
ESTIMATE = 1
TRIAL = 2  # nothing: the action's cost was unknown
FREE = 3  # no action on offer costs anything, so the decision does not count toward the budget's horizon

NO_PERIOD = -(2**60)
RING = ["held", "variance", "error", "basis", "booked_in"]
_DEVIATIONS = 3.0  # of the open estimates' summed error, held on top of them
_ROUNDING = 1e-12  # a hundred costs of 0.01 fit in a total of 1


class Balances(State):
    """One period's, by account."""

    period: Int
    decisions: Ints
    open: Ints
    unbounded: Ints  # decisions that had no bound on their cost, or passed it
    spent: Reals
    reserved: Reals
    on_trials: Reals  # the part of `reserved`
    variance: Reals  # the open estimates' errors: those that are independent,
    error: Reals  # and the standard error of those that all lean the same way

    _ARRAYS: ClassVar = {
        **dict.fromkeys(("decisions", "open", "unbounded"), wholes("accounts", at_least=-(2**62))),
        **dict.fromkeys(("spent", "reserved", "on_trials", "variance", "error"), reals("accounts")),
    }
    _schema: ClassVar = {"period": wholes(at_least=NO_PERIOD - 1), **_ARRAYS}

    def __init__(self, period: int, accounts: int = 0) -> None:
        self.period = period
        self.resize(accounts)

    def resize(self, accounts: int) -> None:
        for name in self._ARRAYS:
            setattr(self, name, grown(getattr(self, name), accounts))

    def margin(self) -> np.ndarray:
        return np.asarray(_DEVIATIONS * np.sqrt(np.maximum(self.variance, 0) + self.error**2))


class Accounts(State):
    rollover: Flag
    current: Balances
    former: Balances  # kept whole, in case the clock that ended its period was wrong

    total: Reals
    carry: Reals  # what other periods add to this one's total
    in_use: Flags
    open: Ints  # in any period

    # Each decision's reservation, along the ring.
    held: Reals
    variance: Reals
    error: Reals
    basis: Bytes
    booked_in: Ints

    _schema: ClassVar = {
        "total": reals("accounts", at_least=0),
        "carry": reals("accounts"),
        "in_use": flags("accounts"),
        "open": wholes("accounts", at_least=-(2**62)),
        "current": Part(),
        "former": Part(),
        **dict.fromkeys(("held", "variance", "error"), reals("ring", at_least=0)),
        "basis": wholes("ring", below=FREE + 1),
        "booked_in": wholes("ring", at_least=NO_PERIOD - 1),
    }

    def __init__(self, rollover: bool, ring: int) -> None:
        self.rollover, self.current, self.former = rollover, Balances(NO_PERIOD), Balances(NO_PERIOD - 1)
        for name in RING:
            setattr(self, name, np.zeros(ring))

    def resize(self, accounts: int, total: float) -> None:
        self.total, self.carry = grown(self.total, accounts, fill=total), grown(self.carry, accounts)
        self.in_use, self.open = grown(self.in_use, accounts), grown(self.open, accounts)
        self.current.resize(accounts)
        self.former.resize(accounts)

    def in_period(self, period: int) -> Self:
        """These accounts as they stand once the clock is in that period. Nothing is changed."""
        if period == self.current.period:
            return self
        twin, ended = copy.copy(self), self.current
        twin.current = self.former if period == self.former.period else Balances(period, len(self.total))
        twin.former, used = ended, ended.spent + ended.reserved
        if self.rollover and min(period, ended.period) > NO_PERIOD:
            gained = self.total * (period - ended.period) + twin.current.spent + twin.current.reserved
            twin.carry = (self.carry + gained - used) * self.in_use
        else:  # what was spent while the clock was ahead was really spent now
            twin.carry = -used * (ended.period > period)
        return twin

    def renew(self, period: int) -> None:
        renewed = self.in_period(period)
        self.current, self.former, self.carry = renewed.current, renewed.former, renewed.carry


@inlined
def margin(balances: Balances, k: int) -> float:
    """What open estimates reserve beyond their means. Their errors are pooled, as they partly cancel."""
    return _DEVIATIONS * math.sqrt(max(balances.variance[k], 0.0) + balances.error[k] ** 2)


@inlined
def remaining(accounts: Accounts, k: int) -> float:
    now, total = accounts.current, accounts.total[k] + accounts.carry[k]
    return float(total + abs(total) * _ROUNDING - now.spent[k] - now.reserved[k] - margin(now, k))


@inlined
def reserve(accounts: Accounts, at: int, basis: int, held: float, variance: float, error: float) -> None:
    """Set the reservation that `book` will enter for a decision."""
    accounts.basis[at], accounts.held[at], accounts.variance[at], accounts.error[at] = basis, held, variance, error


@routine
def book(accounts: Accounts, k: int, at: int, source: int, value: float, sign: int) -> None:
    """Add (sign 1) or take back (sign -1) a decision's cost, or its reservation."""
    basis, is_open = accounts.basis[at], source != REPORTED
    estimated = is_open and basis != BOUND and source != PRESUMED
    # A refund counts once it has come.
    amount = value if not is_open else accounts.held[at] if estimated or basis == BOUND else max(value, 0.0)
    accounts.open[k] += sign * is_open
    if accounts.booked_in[at] != accounts.current.period:
        if accounts.rollover or accounts.booked_in[at] == accounts.former.period > accounts.current.period:
            accounts.carry[k] -= sign * amount
        if accounts.booked_in[at] != accounts.former.period:
            return
    balances = accounts.current if accounts.booked_in[at] == accounts.current.period else accounts.former
    balances.decisions[k] += sign * (basis != FREE)
    balances.unbounded[k] += sign * (ESTIMATE <= basis <= TRIAL or (not is_open and value > accounts.held[at]))
    if not is_open:
        balances.spent[k] += sign * amount
        return
    balances.open[k] += sign
    balances.reserved[k] += sign * amount
    if estimated:
        balances.on_trials[k] += sign * amount * (basis == TRIAL)
        balances.variance[k] += sign * accounts.variance[at]
        balances.error[k] += sign * accounts.error[at]
    if balances.open[k] == 0:  # drop the rounding errors
        balances.reserved[k] = balances.on_trials[k] = balances.variance[k] = balances.error[k] = 0.0


@inlined
def make_final(accounts: Accounts, k: int, at: int, source: int, value: float) -> None:
    """No report will come, so a reservation becomes spending. A guarantee must cover the worst case."""
    if source != REPORTED:
        book(accounts, k, at, source, value, -1)
        book(accounts, k, at, REPORTED, value if source == KNOWN else accounts.held[at], 1)

"""What the limits on a mean share: a row for each bound, steered by the sum so far."""

import math
from typing import Any, ClassVar

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.moments import Moments, spread
from tightrope._jit.state import Int, Ints, Real, Reals, step
from tightrope._persist.schema import Part, Sizes, expect, reals
from tightrope._utils.arrays import grown
from tightrope.bandit.constraints.base import Layout, Limit
from tightrope.bandit.ledger.records import Records, position
from tightrope.bandit.ledger.totals import Sums, book_sums
from tightrope.bandit.pacing.steering import CEILING, arrears, owed, spare_exploring
from tightrope.bandit.round import Entry, Round
from tightrope.bandit.rows import is_capped, note_decision
from tightrope.bandit.status import ConstraintStatus


class MeanLimit(Limit):
    """Each row holds sign·(the sum of a term − bound·the decisions, or the sum of the term `per`) at or below zero."""

    sums: Sums
    per: Int  # a term, or -1
    gap: Real  # between two bounds

    # By its own rows.
    term: Ints
    sign: Reals  # 1 for an upper bound, -1 for a lower
    bound: Reals
    seen: Reals  # the row's sum as of the last decision
    forgiven: Reals  # the part of the sum that will not be made up for

    _schema: ClassVar = {"sums": Part(), **dict.fromkeys(("seen", "forgiven"), reals("own_rows"))}

    def __init__(self, constraint: Any, records: Records) -> None:
        super().__init__(constraint, records)
        self.sums, self.per = Sums(), -1

    def terms(self) -> list[Any]:
        """The names of the outcomes that it sums."""
        return list(self.constraint.outcomes)

    def bounds(self) -> list[tuple[int, int, float]]:
        """Each row's term, sign and bound."""
        sides = (1, self.constraint.at_most), (-1, self.constraint.at_least)
        return [(0, sign, bound) for sign, bound in sides if bound is not None]

    def row_count(self) -> int:
        return len(self.bounds())

    def resize(self, layout: Layout) -> None:
        super().resize(layout)
        self.sums.outcomes = np.array([layout.outcomes.index(name) for name in self.terms()], int)
        self.sums.resize(self.size)
        self.term, self.sign, self.bound = np.array(self.bounds()).reshape(-1, 3).T
        self.gap = self.bound[0] - self.bound[1] if self.sign.tolist() == [1, -1] else math.inf
        self.seen, self.forgiven = grown(self.seen, len(self.sign)), grown(self.forgiven, len(self.sign))

    def fill_rows(self, prior: np.ndarray) -> None:
        outcomes, own = self.sums.outcomes, self.own_rows
        self.rows.outcome[own], self.rows.weight[own] = outcomes[self.term], self.sign
        if self.per >= 0:
            self.rows.per[own], self.rows.per_weight[own] = outcomes[self.per], -self.sign * self.bound
            return
        self.rows.offset[own] = -self.sign * self.bound
        for outcome, bound in zip(outcomes[self.term], self.bound, strict=True):  # so as to run up no debt or credit
            prior[outcome] = np.where(np.isnan(prior[outcome]), bound, prior[outcome])

    def change(self, limits: dict[str, Any], now: float) -> None:
        for i in range(len(self.sign)):  # the new limit holds from now on
            self.seen[i] = self.forgiven[i] = self.row_sum(i)

    def row_sum(self, i: int) -> float:
        return excess(self.sums, 0, self.term[i], self.per, self.sign[i], self.bound[i])

    def _restored(self, sizes: Sizes) -> None:
        super()._restored(sizes)
        expect(sizes["own_rows"] == self.row_count(), "sums for each row")
        expect(sizes["terms"] == max(len(self.sums.outcomes), 1), "sums for each outcome")

    @step
    def open(self, round: Round) -> None:
        for i, r in enumerate(self.own_rows):
            term, bound = self.term[i], self.bound[i]
            total, count = excess(self.sums, 0, term, self.per, self.sign[i], bound), max(self.sums.decisions[0], 1)
            band = self.gap * (count if self.per < 0 or self.gap == math.inf else abs(self.sums.booked[0, self.per]))
            unit = unit_of(self.sums, self.moments, term, self.per, bound)
            round.incurred[r] = total - self.seen[i]
            self.forgiven[i] = total - steer(round, r, total - self.forgiven[i], unit, count, band, 1.0)

    @step
    def restrict(self, round: Round) -> None:
        for r in self.own_rows:
            spare_exploring(round, r, self.rows.best[r])

    @step
    def charge(self, round: Round) -> None:
        for i, r in enumerate(self.own_rows):
            self.seen[i] += round.incurred[r]
            best, costs = math.inf, round.cost[r]
            for a in range(len(costs)):
                best = min(best, costs[a] if round.offered[a] else math.inf)
            note_decision(self.rows, r, round, best)

    @step
    def book(self, entry: Entry) -> None:
        if entry.number >= self.first and not entry.expires:
            book_means(self.sums, self.records, self.id, entry)

    def _judged(self, prices: np.ndarray, violated: bool, **fields: Any) -> ConstraintStatus:
        rows, own = self.rows, self.own_rows.tolist()
        # Impossible alone (even the best action on offer is over), or together with others (no price is enough).
        stuck = any(
            rows.is_unmet(r) and (rows.is_out_of_reach(r) or is_capped(prices[r], rows.ceiling[r])) for r in own
        )
        price = max((float(prices[r]) for r in own if stuck or violated or rows.binds(r, prices[r])), default=0.0)
        state = "infeasible" if stuck else "violated" if violated else "binding" if price else "ok"
        return self._entry(shadow_price=price, state=state, **fields)


def within(level: float, low: float | None, high: float | None, slack: float) -> tuple[bool, dict[str, Any]]:
    """Whether a level is outside its bounds, and the fields of its status."""
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    nearer = low if high == math.inf or abs(level - low) < abs(level - high) else high
    fields = {"limit": float(nearer), "level": None if math.isnan(level) else float(level)}
    return level < low - slack or level > high + slack, fields


@routine
def book_means(sums: Sums, records: Records, constraint: int, entry: Entry) -> None:
    at = position(records, entry.number)
    book_sums(sums, 0, records, at, entry.outcome, entry.sign)
    if records.accounts[at, constraint] > 0:
        book_sums(sums, records.accounts[at, constraint], records, at, entry.outcome, entry.sign)


@inlined
def excess(sums: Sums, account: int, term: int, per: int, sign: float, bound: float) -> float:
    """A row's sum. Derived from the ledger, it follows late reports and cancellations by itself."""
    weight = sums.decisions[account] if per < 0 else sums.booked[account, per]
    return float(sign * (sums.booked[account, term] - bound * weight))


@inlined
def unit_of(sums: Sums, moments: Moments, term: int, per: int, bound: float) -> float:
    """The size of a row's typical cost."""
    mean, variance = moments.mean[sums.outcomes[term]], moments.variance[sums.outcomes[term]]
    if per < 0:
        return spread(variance + (mean - bound) ** 2, bound)
    miss = mean - bound * moments.mean[sums.outcomes[per]]
    return spread(variance + bound * bound * moments.variance[sums.outcomes[per]] + miss * miss, mean)


@routine
def steer(round: Round, r: int, excess: float, unit: float, count: int, band: float, share: float) -> float:
    """Tell the policy how a row stands after `count` decisions, of which `share` concerned it. Returns its debt."""
    round.unit[r], round.ceiling[r] = unit, CEILING * round.reward_unit / unit
    age = min(count, round.memory)
    noise = unit * math.sqrt(age * share)
    debt = owed(excess, noise, is_capped(round.price[r], round.ceiling[r]))
    round.arrears[r] = arrears(debt, noise, band, age, round.horizon - round.t, share)
    return debt

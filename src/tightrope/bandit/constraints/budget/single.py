"""A budget for all requests: one account, and one row for the policy to price."""

import math
from typing import Any, ClassVar

import numpy as np

from tightrope._jit.arrays import copy
from tightrope._jit.moments import spread
from tightrope._jit.state import Real, step
from tightrope._persist.schema import reals
from tightrope.bandit.constraints.budget.limit import BudgetLimit, arrive, hold_for, look_ahead
from tightrope.bandit.constraints.budget.status import account_status, refusal
from tightrope.bandit.pacing.affordable import hold_back, limit_exploring, narrow_widths, ration
from tightrope.bandit.pacing.outlook import allowance
from tightrope.bandit.round import Round
from tightrope.bandit.rows import is_capped, note_decision
from tightrope.bandit.status import ConstraintStatus

_CEILING = 1000.0  # the highest price, in spreads of the objective for one even spend: budgets outbid all else
_MOST_ALLOWED = 4.0  # even spends that one decision is ever asked to use
_AT_ONCE = 4.0  # times the highest ordinary cost: a lump of reports reaches the price in steps no larger
_SHORT = 0.1  # of the even spend: a budget is infeasible if the cheapest action is over by more


class SingleBudgetLimit(BudgetLimit):
    # A new total is paced from the point that even spending had reached.
    paced_total: Real
    paced_decisions: Real

    _schema: ClassVar = dict.fromkeys(("paced_total", "paced_decisions"), reals())

    def row_count(self) -> int:
        return 1

    def fill_rows(self, prior: np.ndarray) -> None:
        super().fill_rows(prior)
        (r,) = self.own_rows
        self.rows.outcome[r], self.rows.weight[r], self.rows.floored[r] = (
            self.costs.outcome,
            1,
            len(self.costs.bound) > 1,
        )

    def change(self, limits: dict[str, Any], now: float) -> None:
        constraint, made = self.constraint, self.accounts.current.decisions.item(0)
        if made and not self.on_clock:
            done = (made - self.paced_decisions) / max(self.expected[0] - self.paced_decisions, 1)
            self.paced_total += min(done, 1) * (self.accounts.total[0] - self.paced_total)
            self.paced_decisions = made
        self.set_accounts(0, constraint, constraint.total, limits, now)
        if self.on_clock or self.paced_total >= constraint.total:
            self.paced_total = self.paced_decisions = 0

    def status(self, prices: np.ndarray, now: float, key: Any) -> ConstraintStatus:
        rows, r = self.rows, self.own_rows.item()
        is_short = rows.is_out_of_reach(r, rows.arrears[r] - _SHORT * rows.unit[r]) and len(self.layout.active) > 1
        is_stuck = self.pace.learned and rows.is_unmet(r) and (is_short or is_capped(prices[r], rows.ceiling[r]))
        price = float(prices[r]) if is_stuck or rows.binds(r, prices[r]) else 0.0
        return account_status(self, 0, *self.as_of(now), price, is_stuck)

    def refusal(self, round: Round) -> str | None:
        return refusal(self, 0, round)

    @step
    def open(self, round: Round) -> None:
        arrive(self, round)
        self.draws = look_ahead(self, 0, round, 0, len(round.offered))
        outlook, costs, r = self.outlook, self.costs, self.own_rows[0]
        pace = outlook.pace = (outlook.total - self.paced_total) / max(self.expected[0] - self.paced_decisions, 1.0)
        self.rows.offset[r] = round.incurred[r] = round.arrears[r] = 0.0
        if not self.draws:
            return
        outcome = costs.outcome
        unit = round.unit[r] = pace if pace > 0 else spread(self.moments.variance[outcome], self.moments.mean[outcome])
        self.rows.offset[r], round.ceiling[r] = -pace, _CEILING * round.reward_unit / unit
        most = _AT_ONCE * max(costs.ordinary, unit) if costs.ordinary > 0 else math.inf
        round.incurred[r] = min(max(self.pace.unpriced[0], -most), most)
        round.arrears[r] = pace - min(max(allowance(outlook), -unit), _MOST_ALLOWED * unit)
        if self.rows.floored[r]:
            copy(costs.floor, self.rows.floor[r])
        narrow_widths(self.costs, round)

    @step
    def restrict(self, round: Round) -> None:
        ration(self.costs, round)
        if self.draws:
            hold_back(self.costs, self.outlook, round)
            limit_exploring(self.costs, self.outlook.pace, round, 0, len(round.allowed))

    @step
    def charge(self, round: Round) -> None:
        hold_for(self, 0, round)
        if self.draws:
            self.pace.unpriced[0] -= round.incurred[self.own_rows[0]]
            self.pace.even = self.outlook.pace
            note_decision(self.rows, self.own_rows[0], round, self.outlook.cheap_cost - self.outlook.pace)

"""A budget for each key or action: an account for each, whose price comes off the reward."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, ClassVar

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Flags, Reals, step
from tightrope._persist.schema import Part, flags
from tightrope._utils import signals
from tightrope._utils.arrays import grown
from tightrope.bandit.constraints.base import Layout
from tightrope.bandit.constraints.budget.limit import BudgetLimit, arrive, hold_for, look_ahead
from tightrope.bandit.constraints.budget.status import account_status, keys_status, refusal
from tightrope.bandit.ledger.accounts import NO_PERIOD
from tightrope.bandit.ledger.records import Records
from tightrope.bandit.pacing.affordable import hold_back, limit_exploring, narrow_widths, ration
from tightrope.bandit.pacing.outlook import allowance
from tightrope.bandit.pacing.prices import KeyPrices, levy, note_trade_offs, price_for
from tightrope.bandit.pacing.reservations import arm_of, expected_cost
from tightrope.bandit.round import UNAFFORDABLE, Round
from tightrope.bandit.status import ConstraintStatus


class KeyedBudgetLimit(BudgetLimit):
    prices: KeyPrices
    own: Flags  # whether the account's limits were set for it alone; if so it is never dropped
    trials: Reals  # (actions,): what a trial of each would hold

    _schema: ClassVar = {"prices": Part(), "own": flags("accounts")}

    def __init__(self, constraint: Any, records: Records, memory: float) -> None:
        super().__init__(constraint, records, memory)
        self.prices, self.unlisted = KeyPrices(), constraint.total if isinstance(constraint.total, Mapping) else {}

    def resize(self, layout: Layout) -> None:
        super().resize(layout)
        self.prices.resize(self.size, len(layout.active))
        self.own, self.trials = grown(self.own, self.size), np.zeros(len(layout.active))
        totals, self.unlisted = self.unlisted, {}
        if totals:
            self._list(totals, -math.inf)

    def change(self, limits: dict[str, Any], now: float) -> None:
        totals = limits["total"] if isinstance(limits.get("total"), Mapping) else {}
        constraint = self.constraint
        self.set_accounts(np.flatnonzero(~self.own), constraint, constraint.usual_total, limits, now)
        shared = np.flatnonzero(self.own)
        self.set_accounts(shared, constraint, self.accounts.total[shared], limits, now)
        self._list({key: float(total) for key, total in totals.items()}, now)

    def change_key(self, key: Any, limits: dict[str, Any], now: float) -> None:
        for field in limits.keys() - {"total", "horizon", "until"}:
            raise ValueError(f"{field} is the same for every key, so it cannot be set with key=")
        if "until" in limits and not self.on_clock:
            raise ValueError(
                f"one key of {self.constraint.name!r} can have an end only if the budget has a period or until"
            )
        stated = replace(self.constraint, **{"total": self.accounts.total[self.find(key)], "default": None} | limits)
        account = self.opened(key)
        self.set_accounts(account, stated, stated.total, limits, now)
        self.until[account] = min(self.until[account], self.until[0])
        self.own[account] = self.accounts.in_use[account] = True

    def _list(self, totals: Mapping[Any, float], now: float) -> None:
        accounts = np.array([self.opened(key) for key in totals], int)
        self.set_accounts(accounts, self.constraint, np.array(list(totals.values())), {}, now)
        self.own[accounts] = self.accounts.in_use[accounts] = True

    def current(self) -> Any:
        accounts, budget = np.flatnonzero(self.own).tolist(), self.constraint
        if not accounts:
            return budget
        names = [None, *self.layout.slots] if self.by_action else self.keys.names
        totals = {
            names[k]: self.accounts.total.item(k) for k in accounts if not self.by_action or self.layout.active[k - 1]
        }
        return replace(
            budget, total=totals, default=budget.default if isinstance(budget.total, Mapping) else budget.total
        )

    def own_limits(self) -> dict[Hashable, dict[str, Any]]:
        found: dict[Hashable, dict[str, Any]] = {}
        for k in np.flatnonzero(self.pace.horizon != self.pace.horizon[0]).tolist():
            if self.own[k] and self.pace.horizon[k] < math.inf:
                found[self._key_of(k)] = {"horizon": round(self.pace.horizon[k])}
        for k in np.flatnonzero(self.until < self.until[0]).tolist():
            found.setdefault(self._key_of(k), {})["until"] = datetime.fromtimestamp(self.until[k], UTC)
        return found

    def prepare(self, now: float) -> None:
        if now >= self.period_end:
            signals.hold(self._end_period, now)

    def _end_period(self, now: float) -> None:
        """Drop the keys that were quiet all through it. Under rollover even those hold money."""
        accounts, ended = self.accounts, self.accounts.current
        if not accounts.rollover and self.as_of(now)[1].current.period > ended.period > NO_PERIOD:
            self._drop_quiet_keys()
        self.move_to(now, self.pace.requests)

    def _drop_quiet_keys(self) -> None:
        accounts, ended = self.accounts, self.accounts.current
        keyed = self._keyed()
        holds = self.own | (self.pace.count > 0) | (accounts.open > 0) | (ended.spent != 0) | (ended.decisions > 0)
        quiet = keyed[~holds[keyed]]
        self.keys.drop(quiet.tolist())
        accounts.in_use[quiet] = False
        self.pace.forget(quiet)
        self.prices.forget(quiet)

    def charges(self) -> Any:
        return self.prices.charges

    def status(self, prices: np.ndarray, now: float, key: Any) -> ConstraintStatus:
        now, accounts = self.as_of(now)
        if key is None:
            return keys_status(self, now, accounts, self.prices.latest)
        k = self.find(key)
        return account_status(self, k, now, accounts, self.prices.latest.item(k), key=key)

    def refusal(self, round: Round) -> str | None:
        if self.by_action:
            return f"{self.constraint.name!r} has too little left for {(round.left_out == UNAFFORDABLE).sum()} actions"
        return refusal(self, round.accounts[self.id], round)

    @step
    def open(self, round: Round) -> None:
        arrive(self, round)
        count, draws = len(round.offered), self.draws
        for a in range(count):
            self.prices.charges[a] = self.prices.cost[a] = 0.0
        for a in range(count if self.by_action else 1):
            if round.offered[a] or not self.by_action:
                k, stop = (a + 1, a + 1) if self.by_action else (round.accounts[self.id], count)
                draws = look_ahead(self, k, round, a, stop)
                self.trials[a] = self.outlook.trial
                if draws and self.outlook.needed <= self.outlook.room:
                    _price(self, k, round, a, stop)
        self.draws = self.draws if self.by_action else draws
        narrow_widths(self.costs, round)

    @step
    def restrict(self, round: Round) -> None:
        ration(self.costs, round)
        if self.draws and not self.by_action:
            hold_back(self.costs, self.outlook, round)

    @step
    def charge(self, round: Round) -> None:
        k = round.action + 1 if self.by_action else round.accounts[self.id]
        self.outlook.trial, self.price = self.trials[round.action if self.by_action else 0], self.prices.latest[k]
        hold_for(self, k, round)
        if self.draws:
            note_trade_offs(self.prices, round, self.by_action)


@inlined
def _price(limit: KeyedBudgetLimit, k: int, round: Round, start: int, stop: int) -> None:
    outlook, costs = limit.outlook, limit.costs
    allowed = max(allowance(outlook), 0.0)
    room = allowed if limit.by_action else allowed - outlook.cheapest
    lone = max(outlook.pace, costs.moments.mean[0]) if len(round.offered) == 1 else 0.0
    price = price_for(limit.prices, k, limit.pace.unpriced[k], room, lone, round.reward_unit)
    limit.pace.unpriced[k] = -allowed
    for a in range(start, stop):
        mean = round.mean[costs.outcome, a]
        is_known = not math.isnan(round.known[costs.outcome, a])
        levy(limit.prices, round, a, price, mean if is_known else expected_cost(costs, arm_of(costs, a), mean))
    limit_exploring(costs, outlook.pace, round, start, stop)

"""`Average`: limits on a mean or a ratio, in all or for each key."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from tightrope._jit.compiling import routine
from tightrope._jit.state import Flags, Ints, Reals2, step
from tightrope._persist.schema import Part, flags, reals, wholes
from tightrope._utils.arrays import LARGEST, grown
from tightrope.bandit.constraints.base import Constraint, Layout, Limit, nearest, tally_states
from tightrope.bandit.constraints.means import MeanLimit, excess, unit_of, within
from tightrope.bandit.ledger.records import Records, position
from tightrope.bandit.pacing.prices import KeyPrices, levy, note_trade_offs, price_for
from tightrope.bandit.pacing.steering import arrears, owed
from tightrope.bandit.round import Round
from tightrope.bandit.status import STATES, ConstraintStatus

_RECENT = 200  # requests of a key over which its lowest cost on offer is averaged


@dataclass(frozen=True)
class Average(Constraint):
    """Limits on an outcome's mean per decision or, with `per`, on the ratio of two outcomes' sums.

    With `by`, they hold for each value of that key of the context or, for "action", for each action.
    """

    outcome: str
    at_most: float | None = None
    at_least: float | None = None
    per: str | None = None
    name: str | None = None
    by: str | None = None

    def __post_init__(self) -> None:
        self._check_names("outcome", optional=("per", "name", "by"))
        self._check_bounds(at_least=-LARGEST, at_most=LARGEST)
        if self.per == self.outcome:
            raise ValueError(f"the average of {self.outcome!r} cannot be taken per itself")

    def default_names(self) -> list[str]:
        return super().default_names() if self.by is None else [f"{self.outcome} by {self.by}"]

    def mean_range(self, horizon: int | None) -> tuple[Hashable, float | None, float | None] | None:
        return (self.outcome, self.per), self.at_least, self.at_most

    def start_limit(self, records: Records, memory: float) -> Limit:
        return (AverageLimit if self.by is None else KeyedAverageLimit)(self, records)


class AverageLimit(MeanLimit):
    def resize(self, layout: Layout) -> None:
        self.per = 1 if self.constraint.per else -1
        super().resize(layout)

    def status(self, prices: np.ndarray, now: float, key: Any) -> ConstraintStatus:
        levels, slacks = self._levels(self.constraint.at_least, self.constraint.at_most)
        violated, fields = within(levels[0], self.constraint.at_least, self.constraint.at_most, slacks[0])
        return self._judged(prices, violated, **fields)

    def _levels(self, low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each account's level, and by how much it may be off: no mean can keep to a band narrower than its noise."""
        per = self.sums.means(1) if self.per >= 0 else np.ones(self.size)
        per = np.where(per == 0, np.nan, per)
        levels = self.sums.means() / per
        if low is None or high is None:
            return levels, 1e-9 * abs(levels)
        unit = unit_of(self.sums, self.moments, 0, self.per, self.constraint.at_most)
        noise = unit / np.sqrt(np.maximum(self.sums.decisions, 1)) / abs(per)
        return levels, np.maximum(1e-9 * abs(levels), noise - (high - low) / 2)


class KeyedAverageLimit(AverageLimit):
    """It has no rows: each key's price comes off the reward. Arrays are by account, then upper and lower side."""

    upper: KeyPrices
    lower: KeyPrices
    limits: Reals2  # infinite if there is none
    own: Flags  # whether the account's limits were set for it alone
    offers: Ints
    cheapest: Reals2  # the recent mean of the lowest cost on offer
    answered: Reals2  # the sum at which the last price aimed
    excused: Reals2  # the part of the sum that will not be made up for

    _schema: ClassVar = {
        **dict.fromkeys(("upper", "lower"), Part(own=("points",))),
        "limits": reals("accounts 2", infinite=True),
        "own": flags("accounts"),
        "offers": wholes("accounts"),
        **dict.fromkeys(("cheapest", "answered", "excused"), reals("accounts 2")),
    }

    def __init__(self, constraint: Average, records: Records) -> None:
        super().__init__(constraint, records)
        self.upper, self.lower = KeyPrices(), KeyPrices()

    def bounds(self) -> list[tuple[int, int, float]]:
        return []

    def resize(self, layout: Layout) -> None:
        super().resize(layout)
        self.own, self.offers = grown(self.own, self.size), grown(self.offers, self.size)
        for name in ("limits", "cheapest", "answered", "excused"):
            setattr(self, name, grown(getattr(self, name), self.size, 2))
        self.limits[~self.own] = _as_pair(self.constraint)
        for prices in (self.upper, self.lower):
            prices.resize(self.size, len(layout.active))

    def change(self, limits: dict[str, Any], now: float) -> None:
        self._start_afresh(np.flatnonzero(~self.own))

    def change_key(self, key: Any, limits: dict[str, Any], now: float) -> None:
        given = zip(("at_most", "at_least"), self.limits[self.find(key)].tolist(), strict=True)
        pair = _as_pair(replace(self.constraint, **{side: x for side, x in given if math.isfinite(x)} | limits))
        account = self.opened(key)
        self.limits[account], self.own[account] = pair, True
        self._start_afresh(np.array([account]))

    def own_limits(self) -> dict[Hashable, dict[str, Any]]:
        sides = {side: i for i, side in enumerate(("at_most", "at_least")) if side in self.constraint.bounds}
        accounts = np.flatnonzero(self.own).tolist()
        return {self._key_of(k): {side: self.limits.item(k, i) for side, i in sides.items()} for k in accounts}

    def _start_afresh(self, accounts: np.ndarray) -> None:
        """A new limit holds from now on."""
        weights = self.sums.decisions[accounts] if self.per < 0 else self.sums.booked[accounts, 1]
        limits = np.where(np.isfinite(self.limits[accounts]), self.limits[accounts], 0)
        sums = (self.sums.booked[accounts, :1] - limits * weights[:, None]) * [1, -1]
        self.answered[accounts] = self.excused[accounts] = sums

    def charges(self) -> Any:
        return self.upper.charges + self.lower.charges

    def status(self, prices: np.ndarray, now: float, key: Any) -> ConstraintStatus:
        high, low = self.limits.T
        two_sided = None not in (self.constraint.at_least, self.constraint.at_most)
        levels, slacks = self._levels(low if two_sided else None, high)
        over, price = np.maximum(levels - high, low - levels), np.maximum(self.upper.latest, self.lower.latest)
        is_stuck = (self.cheapest.max(1) > 0) & (self.offers >= 30)
        states = np.select([(over > slacks) & is_stuck, over > slacks, price > 0], [3, 2, 1])

        def entry(account: int, **more: Any) -> ConstraintStatus:
            bounds = [float(x) if math.isfinite(x) else None for x in (low[account], high[account])]
            fields = within(levels[account], bounds[0], bounds[1], 0)[1] | {"at_least": bounds[0], "at_most": bounds[1]}
            fields |= {"shadow_price": float(price[account]), "state": STATES[states[account]]}
            return self._entry(**fields | more)

        if key is not None:
            return entry(account, key=key) if (account := self.find(key)) else entry(0, key=key, level=None, state="ok")
        accounts = self._keyed()
        counts, worst = tally_states(states[accounts])
        listed = [entry(k, key=self._key_of(k)) for k in nearest(accounts, np.nan_to_num(over[accounts], nan=-np.inf))]
        return entry(0, state=worst, keys=counts, nearest=listed, shadow_price=float(price.max()))

    @step
    def open(self, round: Round) -> None:
        for side, prices in enumerate((self.upper, self.lower)):
            for a in range(len(round.offered)):
                prices.charges[a] = 0.0
            if abs(self.limits[0, side]) == math.inf:
                continue
            if not self.by_action and round.accounts[self.id] > 0:
                _price(self, prices, side, round.accounts[self.id], round, 0, len(round.offered))
            for a in range(len(round.offered) if self.by_action else 0):
                if round.offered[a]:
                    _price(self, prices, side, a + 1, round, a, a + 1)

    @step
    def charge(self, round: Round) -> None:
        k = round.action + 1 if self.by_action else round.accounts[self.id]
        self.records.accounts[position(self.records, round.number), self.id] = k
        self.price = max(self.upper.latest[k], self.lower.latest[k])
        for side, prices in enumerate((self.upper, self.lower)):
            if k > 0 and abs(self.limits[0, side]) < math.inf:
                note_trade_offs(prices, round, self.by_action)


@routine
def _price(limit: KeyedAverageLimit, prices: KeyPrices, side: int, k: int, round: Round, start: int, stop: int) -> None:
    """Price one side of an account's limits, for these actions."""
    sums, sign, bound, per = limit.sums, 1.0 - 2 * side, limit.limits[k, side], limit.per
    lowest = 0.0 if limit.by_action else math.inf  # an action's own account can always go unchosen
    for a in range(start, stop):
        weight = 1.0 if per < 0 else round.mean[sums.outcomes[per], a]
        prices.cost[a] = sign * (round.mean[sums.outcomes[0], a] - bound * weight)
        lowest = min(lowest, prices.cost[a] if round.offered[a] else math.inf)
    limit.offers[k] += side == 0 or limit.limits[0, 0] == math.inf
    limit.cheapest[k, side] += (lowest - limit.cheapest[k, side]) * max(3 / (limit.offers[k] + 2), 1 / _RECENT)

    total, count = excess(sums, k, 0, per, sign, bound), sums.decisions[k] + 1
    unit, age = unit_of(sums, limit.moments, 0, per, bound), min(count, round.memory)
    noise, band = unit * math.sqrt(age), limit.limits[k, 0] - limit.limits[k, 1]
    band *= count if per < 0 or band == math.inf else abs(sums.booked[k, per])
    debt = owed(total - limit.excused[k, side], noise, limit.cheapest[k, side] > 0)
    target = -arrears(debt, noise, band, age, 0.0, 1.0) * (
        min(count / limit.offers[k], 1.0) if limit.by_action else 1.0
    )
    lone = unit if len(round.offered) == 1 else 0.0
    price = price_for(
        prices, k, total - limit.answered[k, side], target - limit.cheapest[k, side], lone, round.reward_unit
    )
    limit.excused[k, side], limit.answered[k, side] = total - debt, total + target
    for a in range(start, stop):
        levy(prices, round, a, price, prices.cost[a])


def _as_pair(average: Average) -> tuple[float, float]:
    low, high = average.at_least, average.at_most
    return math.inf if high is None else high, -math.inf if low is None else low

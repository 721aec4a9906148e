"""A price for each key of a constraint.

A small key is seen too seldom to find its price by steps from zero. So all the keys pool their recent trade-offs, and
each starts from the price at which that traffic would spend what the key has left. Its own errors then correct this.
"""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Int, Ints, Real, Reals, State, python_step
from tightrope._persist.schema import Sizes, expect, reals, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.round import Round

_KEPT = 4096  # trade-offs
_GROWTH, _LONGEST_GAP = 8, 1024  # the curve is redrawn when an eighth of the requests are new, or this many
_STEP, _FIRST_SQUARES, _MOST_SQUARES = 0.5, 10.0, 400.0  # AdaGrad on the logarithm of a key's correction
_LOWEST, _HIGHEST, _UNAIDED = -2.0, 4.0, 12.0  # that logarithm's range, and its range where there is no curve


class KeyPrices(State):
    # Recent trade-offs, in a ring: above this price a request would have saved this much.
    threshold: Reals
    saving: Reals
    sample: Ints  # the count of samples at each
    noted: Int
    samples: Int
    requests: Int
    next_drawing: Int

    # The demand curve: at each of these falling prices, the mean spend beyond the cheapest choice.
    prices: Reals
    spend: Reals
    typical: Real  # saving

    # By account.
    correction: Reals
    squares: Reals
    latest: Reals

    # This request's.
    value: Reals  # (actions,)
    cost: Reals
    charges: Reals

    _ARRAYS: ClassVar = dict.fromkeys(("correction", "squares", "latest"), reals("accounts"))
    _schema: ClassVar = {
        **dict.fromkeys(("threshold", "saving"), reals(str(_KEPT), infinite=True)),
        "sample": wholes(str(_KEPT)),
        **dict.fromkeys(("noted", "samples", "requests", "next_drawing"), wholes()),
        **dict.fromkeys(("prices", "spend"), reals("points", infinite=True)),
        "typical": reals(),
        **_ARRAYS,
    }

    def __init__(self) -> None:
        self.threshold, self.saving, self.sample = np.zeros(_KEPT), np.zeros(_KEPT), np.zeros(_KEPT, int)

    def resize(self, accounts: int, actions: int) -> None:
        self.value, self.cost, self.charges = np.zeros((3, actions))
        for name in self._ARRAYS:
            setattr(self, name, grown(getattr(self, name), accounts))

    def forget(self, accounts: np.ndarray) -> None:
        self.correction[accounts] = self.squares[accounts] = self.latest[accounts] = 0

    def _restored(self, sizes: Sizes) -> None:
        expect(not len(self.prices) or self.typical > 0, "a typical saving")

    @python_step
    def draw_curve(self, _: Round) -> None:
        self.next_drawing = self.requests + min(self.requests // _GROWTH + 1, _LONGEST_GAP)
        # Early trade-offs come from poor models, so at most the later half counts.
        kept = np.flatnonzero(self.sample > self.samples // 2)
        order = kept[np.argsort(-self.threshold[kept])]
        first = self.sample[kept].min() - 1 if len(kept) == _KEPT else self.samples // 2
        prices, spend = self.threshold[order], np.cumsum(self.saving[order]) / max(self.samples - first, 1)
        self.prices, self.spend, self.typical = prices, spend, self.saving[kept].mean() if len(kept) else 0


@routine
def price_for(prices: KeyPrices, k: int, error: float, room: float, unit: float, reward_unit: float) -> float:
    """An account's price, when it may spend `room` beyond the cheapest choice, and was lately `error` over.

    `unit` is the size of a cost if the request offers no choice, so that the price serves the caller alone; else 0.
    """
    count = len(prices.spend)
    error /= prices.typical if count else unit if unit > 0 else math.inf
    if error > 0 or prices.latest[k] > 0:
        prices.squares[k] = min(prices.squares[k] + error * error, _MOST_SQUARES)
        moved = prices.correction[k] + _STEP * min(error / math.sqrt(prices.squares[k] + _FIRST_SQUARES), 1.0)
        prices.correction[k] = min(max(moved, _LOWEST), _HIGHEST) if count else min(max(moved, -_UNAIDED), _UNAIDED)
    factor = math.exp(prices.correction[k])
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if prices.spend[middle] * factor <= room else (low, middle)
    price = prices.prices[low] if low < count else reward_unit / unit if count == 0 and unit > 0 else 0.0
    prices.latest[k] = price * factor
    return float(price * factor)


@inlined
def levy(prices: KeyPrices, round: Round, a: int, price: float, cost: float) -> None:
    """Take an action's cost, at this price, off its reward."""
    prices.cost[a], prices.charges[a] = cost, price * cost
    round.charge[a] += price * cost
    round.reward[a] -= price * cost


@routine
def note_trade_offs(prices: KeyPrices, round: Round, by_action: bool) -> None:
    """Pool the prices at which this request's choice would change."""
    value, cost, best, second, least = prices.value, prices.cost, -1, -math.inf, math.inf
    for a in range(len(value)):
        if round.offered[a]:
            value[a] = round.reward[a] + prices.charges[a] * (not by_action)
            for r in range(len(round.price)):
                value[a] -= round.price[r] * round.cost[r, a]
            least = min(least, value[a] + prices.charges[a])
            if best < 0 or value[a] > value[best]:
                best, second = a, value[best] if best >= 0 else second
            else:
                second = max(second, value[a])
    if by_action:  # each account chooses between its own action and the best of the others
        for a in range(len(value)):
            if round.offered[a]:
                prices.samples += 1
                # A rival is worth at least the poorest action uncharged, or the prices would chase each other up.
                gain = value[a] + prices.charges[a] - max(second if a == best else value[best], least)
                if 0 < gain * cost[a] < math.inf:
                    _note(prices, gain / cost[a], abs(cost[a]))
    else:  # walk down the convex hull, from the best action to the cheapest
        prices.samples += 1
        while best >= 0:
            after, threshold = -1, math.inf
            for a in range(len(value)):
                if (
                    round.offered[a]
                    and cost[a] < cost[best]
                    and value[best] - value[a] < threshold * (cost[best] - cost[a])
                ):
                    after, threshold = a, (value[best] - value[a]) / (cost[best] - cost[a])
            if after >= 0:
                _note(prices, threshold, cost[best] - cost[after])
            best = after
    prices.requests += 1
    if prices.requests >= prices.next_drawing:
        prices.draw_curve(round)


@inlined
def _note(prices: KeyPrices, threshold: float, saving: float) -> None:
    at = prices.noted % _KEPT
    prices.threshold[at], prices.saving[at], prices.sample[at] = threshold, saving, prices.samples
    prices.noted += 1

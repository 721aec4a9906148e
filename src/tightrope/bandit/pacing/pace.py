"""How many decisions each of a budget's accounts has still to pay for."""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Flag, Int, Ints, Real, Reals, State
from tightrope._persist.schema import Part, flags, reals, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.pacing.forecast import Traffic

_STEP = 0.05  # of the requests or the time left, after which the forecast is made again
_LONGEST_STEP = 1800.0  # seconds
_DEVIATIONS = 3.0
_INHERITED = 20.0  # requests that a key's share of the last period is worth in this one
_PART_TIME = 0.8  # a key that came in less of the last period than this is expected to stop early again


class Pace(State):
    # All the traffic.
    requests: Int
    period_began: Int  # requests before this period
    left: Real  # requests still expected
    upper: Real
    even: Real  # a single budget's even spend for each decision
    learned: Flag
    recent_cost: Real  # fading sums over the decisions
    recent_overhang: Real
    horizon_miss: Real  # the recent squared relative error of the horizon, as a forecast of a period
    last_time: Real
    next_time: Real  # the forecast is made again at this time, or after this many requests
    next_request: Real
    announced: Int  # requests up to the end of the latest batch

    # By account: its requests in this period, and where in all the traffic the first and the last came.
    count: Ints
    first: Ints
    last: Ints
    former_share: Reals
    former_count: Reals
    former_span: Reals  # infinite unless it came for only part of the period
    horizon: Reals  # infinite if there is none
    cheapest: Reals  # the recent mean of the lowest cost on offer
    unpriced: Reals  # cost beyond the pace that no price has answered yet
    most_open: Reals  # open decisions at once, lately

    _ARRAYS: ClassVar = {
        **dict.fromkeys(("count", "first", "last"), wholes("accounts")),
        **dict.fromkeys(("former_share", "former_count", "cheapest", "unpriced", "most_open"), reals("accounts")),
        **dict.fromkeys(("former_span", "horizon"), reals("accounts", at_least=0, infinite=True)),
    }
    _schema: ClassVar = {
        **dict.fromkeys(("requests", "period_began", "announced"), wholes()),
        **dict.fromkeys(("left", "upper", "even", "horizon_miss", "recent_cost", "recent_overhang"), reals()),
        **dict.fromkeys(("last_time", "next_time", "next_request"), reals(infinite=True)),
        "learned": flags(),
        "traffic": Part(),
        **_ARRAYS,
    }

    def __init__(self) -> None:
        self.traffic, self.next_time = Traffic(), -math.inf

    def resize(self, accounts: int, horizon: float) -> None:
        for name in self._ARRAYS:
            fill = {"horizon": horizon, "former_span": math.inf}.get(name, 0)
            setattr(self, name, grown(getattr(self, name), accounts, fill=fill))

    def renew(self, before: int) -> None:
        """Begin a period after this many requests in all."""
        whole, span = max(before - self.period_began, 1), self.last - self.first + 1.0
        if before > self.period_began and self.horizon[0] < math.inf:
            self.horizon_miss += ((whole / self.horizon[0] - 1) ** 2 - self.horizon_miss) / 2
        part_time = (self.count >= _INHERITED) & (span < _PART_TIME * whole)
        self.former_span = np.where(part_time, span, math.inf)
        self.former_share, self.former_count = self.count / np.where(part_time, span, whole), self.count.astype(float)
        self.count, self.period_began = np.zeros_like(self.count), before

    def forget(self, accounts: np.ndarray) -> None:
        self.cheapest[accounts] = self.unpriced[accounts] = self.most_open[accounts] = 0

    def forecast(self, now: float, to_come: int, bounds: tuple[float, float], length: float, horizon: float) -> None:
        """Look ahead from a request that is yet to be counted, which `to_come` more follow at once."""
        self.traffic.record(min(self.last_time, now), self.requests, now, 1 + to_come)
        self.announced = self.requests + 1 + to_come
        forecast, so_far = (
            self.traffic.forecast(*bounds, length, horizon, self.horizon_miss),
            self.announced - self.period_began,
        )
        self.left, self.upper = forecast.expected + to_come + 1, forecast.upper + to_come + 1
        self.learned = forecast.learned
        self.next_request = self.announced + max(min(_STEP * forecast.expected, so_far / 4), 2)
        self.next_time = min(now + min(max(_STEP * (bounds[1] - now), 1), _LONGEST_STEP), bounds[1])


@inlined
def count_request(pace: Pace, k: int) -> None:
    if pace.count[k] == 0:
        pace.first[k] = pace.requests
    pace.count[k] += 1
    pace.last[k] = pace.requests


@routine
def share_of_traffic(pace: Pace, k: int, left: float, upper: float) -> tuple[float, float]:
    """An account's part of the requests to come, the latest included: the expected number and an upper one."""
    count, elapsed = max(pace.count[k], 1), pace.requests - pace.first[k]
    inherited = min(pace.former_count[k], _INHERITED)
    evidence = count - 1 + inherited
    if evidence == 0:
        share = 1 / max(pace.requests - pace.period_began, 1)
    else:
        share = min(evidence / max(elapsed + (inherited / pace.former_share[k] if inherited else 0.0), 1.0), 1.0)
    later, upper = max(left - 1, 0.0), share * max(upper - 1, 0.0)
    if elapsed < pace.former_span[k] < math.inf:
        later = min(later, pace.former_span[k] - elapsed - 1)
        upper = min(upper, 2 * share * later + 0.1 * count)
    noise = math.sqrt(upper * (1 - share) * (1 + upper / (evidence + 1)))
    return 1 + share * later, 1 + upper + _DEVIATIONS * noise

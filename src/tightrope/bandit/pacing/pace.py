"""How many decisions each of a budget's accounts has still to pay for."""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Flag, Int, Ints, Real, Reals, Singles2, State
from tightrope._persist.schema import Part, Sizes, expect, flags, reals, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.pacing.forecast import Traffic

_STEP = 0.05  # of the requests or the time left, after which the forecast is made again
_LONGEST_STEP = 1800.0  # seconds
_DEVIATIONS = 3.0
_INHERITED = 20.0  # requests that a key's share of the last period is worth in this one
_PARTS = 12  # of a period, in each of which a key's requests are counted
_SHAPELY = 100  # requests in a period, from which a key's own shape is a better guide than that of all the traffic
_JOB = 2  # parts: a key that comes in no more is a job, which may start early or late
_SPARE = 0.1  # on top of a key's upper forecast by its own shape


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
    part: Int  # of the period, at the latest request
    announced: Int  # requests up to the end of the latest batch

    # By account: its requests in this period, and where in all the traffic the first came.
    count: Ints
    first: Ints
    former_share: Reals
    former_count: Reals
    by_part: Singles2  # (accounts, parts): empty unless it goes by key and its periods are alike
    usual_by_part: Singles2
    horizon: Reals  # infinite if there is none
    cheapest: Reals  # the recent mean of the lowest cost on offer
    unpriced: Reals  # cost beyond the pace that no price has answered yet
    most_open: Reals  # open decisions at once, lately

    _ARRAYS: ClassVar = {
        **dict.fromkeys(("count", "first"), wholes("accounts")),
        **dict.fromkeys(("former_share", "former_count", "cheapest", "unpriced", "most_open"), reals("accounts")),
        "horizon": reals("accounts", at_least=0, infinite=True),
    }
    _schema: ClassVar = {
        **dict.fromkeys(("requests", "period_began", "announced"), wholes()),
        **dict.fromkeys(("left", "upper", "even", "horizon_miss", "recent_cost", "recent_overhang"), reals()),
        **dict.fromkeys(("last_time", "next_time", "next_request"), reals(infinite=True)),
        "learned": flags(),
        "traffic": Part(),
        **_ARRAYS,
        **dict.fromkeys(("by_part", "usual_by_part"), reals(f"shaped {_PARTS}", at_least=0)),
    }

    def __init__(self) -> None:
        self.traffic, self.next_time = Traffic(), -math.inf

    def resize(self, accounts: int, horizon: float, has_shapes: bool) -> None:
        for name in self._ARRAYS:
            setattr(self, name, grown(getattr(self, name), accounts, fill=horizon if name == "horizon" else 0))
        self.by_part = grown(self.by_part, accounts * has_shapes, _PARTS)
        self.usual_by_part = grown(self.usual_by_part, *self.by_part.shape)

    def _restored(self, sizes: Sizes) -> None:
        expect(sizes["shaped"] in (0, sizes["accounts"]), "a shape for every account or for none")

    def renew(self, before: int) -> None:
        """Begin a period after this many requests in all."""
        whole = max(before - self.period_began, 1)
        if before > self.period_began and self.horizon[0] < math.inf:
            self.horizon_miss += ((whole / self.horizon[0] - 1) ** 2 - self.horizon_miss) / 2
        self.former_share, self.former_count = self.count / whole, self.count.astype(float)
        self.count, self.period_began = np.zeros_like(self.count), before
        came, is_known = self.by_part.any(1, keepdims=True), self.usual_by_part.any(1, keepdims=True)
        self.usual_by_part += (self.by_part - self.usual_by_part) * came / (1 + is_known)
        self.by_part[:] = 0

    def forget(self, accounts: np.ndarray) -> None:
        self.cheapest[accounts] = self.unpriced[accounts] = self.most_open[accounts] = 0
        self.usual_by_part[accounts[: len(self.usual_by_part)]] = 0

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
def count_request(pace: Pace, k: int, to_go: float) -> None:
    """`to_go` is the share of the period's time that remains."""
    if pace.count[k] == 0:
        pace.first[k] = pace.requests
    pace.count[k] += 1
    if len(pace.by_part):
        pace.part = min(int(_PARTS * (1 - to_go)), _PARTS - 1) if 0 <= to_go <= 1 else 0
        pace.by_part[k, pace.part] += 1


@inlined
def by_own_shape(pace: Pace, k: int) -> tuple[float, float]:
    """A key's requests after the latest, by its earlier periods, and an upper number; or -1 if those say too little."""
    usual, counts = pace.usual_by_part[k], pace.by_part[k]
    before = seen = after = busy = 0.0
    for part in range(_PARTS):
        before, seen = before + usual[part] * (part < pace.part), seen + counts[part] * (part < pace.part)
        after, busy = after + usual[part] * (part > pace.part), busy + (usual[part] >= 1)
    total = before + usual[pace.part] + after
    if total < _SHAPELY:
        return -1.0, -1.0
    level = (seen + _INHERITED) / (before + _INHERITED)
    here, later = level * usual[pace.part] - counts[pace.part], level * after
    if busy <= _JOB:
        level, here, later = 1.0, total - pace.count[k], 0.0
    noise = _DEVIATIONS * math.sqrt(2 * (later + level * (total if busy <= _JOB else usual[pace.part])))
    if here < -noise:  # it has outgrown its past
        return -1.0, -1.0
    return max(here, 0.0) + later, (1 + _SPARE) * (max(here, 0.0) + later) + noise


@routine
def share_of_traffic(pace: Pace, k: int, left: float, upper: float) -> tuple[float, float]:
    """An account's part of the requests to come, the latest included: the expected number and an upper one."""
    later, most = by_own_shape(pace, k) if len(pace.by_part) else (-1.0, -1.0)
    if later >= 0:
        return 1 + later, 1 + most
    count, elapsed = max(pace.count[k], 1), pace.requests - pace.first[k]
    inherited = min(pace.former_count[k], _INHERITED)
    evidence = count - 1 + inherited
    if evidence == 0:
        share = 1 / max(pace.requests - pace.period_began, 1)
    else:
        share = min(evidence / max(elapsed + (inherited / pace.former_share[k] if inherited else 0.0), 1.0), 1.0)
    later, upper = max(left - 1, 0.0), share * max(upper - 1, 0.0)
    noise = math.sqrt(upper * (1 - share) * (1 + upper / (evidence + 1)))
    return 1 + share * later, 1 + upper + _DEVIATIONS * noise

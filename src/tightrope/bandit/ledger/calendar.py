"""A budget's periods in its time zone, and a forecast of the decisions still to come in one."""

import math
import time as wall
from collections.abc import Callable
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from tightrope._persist.legacy import Saved
from tightrope._utils.validation import number
from tightrope.bandit.constraints import Budget

LATEST = 1e11  # a later time is surely in milliseconds
_HOUR, _DAY = 3600.0, 86400.0
_SHAPE_DAYS = 5  # how many days' traffic the daily shape remembers
_LEVEL_HOURS = 4  # how long "busier than usual" is remembered


class Calendar(Saved):
    def __init__(self, budget: Budget) -> None:
        self.period, self.timezone = budget.period, budget.timezone
        self.until = math.inf
        if budget.until is not None:
            until = budget.until
            if not isinstance(until, datetime):
                until = datetime.combine(until, time.max)  # type: ignore[arg-type]
            self.until = until.replace(tzinfo=until.tzinfo or ZoneInfo(self.timezone)).timestamp()
        self.start = self.end = self.now = self.next_time = -math.inf
        self.arrivals = 0
        self.counts, self.seconds = np.zeros((2, 24))  # by local hour
        self.recent = np.zeros(2)  # requests seen lately, and what the shape had expected

    def ended(self, now: float) -> bool:
        return now >= self.until

    def renews(self, now: float) -> bool:
        return self.end <= now < self.until

    def advance(self, now: float, arrivals: int) -> bool:
        """Move on to the request that has just arrived. Returns whether it begins a period."""
        if now - self.now < 1.5 * _DAY:  # a longer silence is an outage, and says nothing about the shape
            stop = min(self.next_time, now)
            self._count(self.now, stop, arrivals - self.arrivals)
            while stop < now:
                start, stop = stop, min(self._next_hour(stop), now)
                self._count(start, stop, 0)
        self.now, self.arrivals = now, arrivals
        if renews := self.renews(now):
            self.start, self.end = now, min(period_end(now, self.period, self.timezone), self.until)
        self.next_time = min(self._next_hour(now), now + (60 if self.period == "hour" else 600))
        if now < self.end:
            self.next_time = min(self.next_time, self.end)
        return renews

    def forecast(self, moment: float) -> tuple[float, float]:
        """Requests a second now, and how many are expected from `moment` to the period's end."""
        if self.ended(self.now):
            return 0.0, 0.0
        rates = self._rates() * (self.recent[0] + 20) / (self.recent[1] + 20)
        clock = self._local(moment)
        days, hours = np.divmod(np.array([clock, clock + self.end - moment]) / _HOUR, 24)
        so_far = days * rates.sum() + np.interp(hours, np.arange(25), np.append(0, rates.cumsum()))
        return float(rates[self._hour(self.now)]), float(so_far[1] - so_far[0]) * _HOUR

    def _rates(self) -> np.ndarray:
        # Until there is evidence, expect a thousand requests a period; an hour not yet seen is an average one.
        first_guess = min(self.end - self.start, _DAY) / 1000
        overall = (self.counts.sum() + 1) / (self.seconds.sum() + first_guess)
        return np.asarray((self.counts + 60 * overall) / (self.seconds + 60))

    def _count(self, start: float, stop: float, requests: int) -> None:
        hour, seconds = self._hour(start), stop - start
        if self.seconds[hour] >= _HOUR:
            self.recent *= math.exp(-seconds / (_LEVEL_HOURS * _HOUR))
            self.recent += requests, self._rates()[hour] * seconds
        keep = math.exp(-seconds / (_SHAPE_DAYS * _HOUR))
        self.counts[hour] = keep * self.counts[hour] + requests
        self.seconds[hour] = keep * self.seconds[hour] + seconds

    def _local(self, moment: float) -> float:
        offset = datetime.fromtimestamp(moment, ZoneInfo(self.timezone)).utcoffset()
        return moment + (offset.total_seconds() if offset else 0)

    def _hour(self, moment: float) -> int:
        return int(self._local(moment) // _HOUR % 24)

    def _next_hour(self, moment: float) -> float:
        return period_end(moment, "hour", self.timezone)


def period_end(now: float, period: str | None, timezone: str) -> float:
    """When the period that holds `now` ends, in epoch seconds. Weeks begin on Monday."""
    zone, whole = ZoneInfo(timezone), math.floor(now)
    local = datetime.fromtimestamp(whole, zone)
    if period is None:
        return math.inf
    if period == "hour":
        return whole + _HOUR - 60 * local.minute - local.second
    day = local.date()
    if period == "month":
        day = (day.replace(day=1) + timedelta(31)).replace(day=1)
    else:
        day += timedelta(7 - day.weekday() if period == "week" else 1)
    return datetime.combine(day, time(), zone).timestamp()


def read_clock(clock: Callable[[], float] | None) -> float:
    now = (clock or wall.time)()
    if type(now) is float and 0 <= now < LATEST:
        return now
    return number("the clock, in epoch seconds,", now, at_least=0, at_most=LATEST)

"""Periods in a time zone."""

import math
from calendar import monthrange
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_LENGTHS = {"hour": timedelta(hours=1), "day": timedelta(1), "week": timedelta(7)}
PERIODS = (*_LENGTHS, *_MONTHS)
_ORIGIN = datetime(2001, 1, 1)  # a Monday, and the first day of a year


class Calendar:
    """Periods are numbered from the start. Whole days and months follow the wall clock; other lengths do not."""

    def __init__(self, period: str | timedelta | None, timezone: str, start: date | None, until: date | None) -> None:
        self.zone = ZoneInfo(timezone)
        self.start = -math.inf if start is None else self._moment(start, time.min)
        self.until = math.inf if until is None else self._moment(until, time.max)
        self.origin = datetime.fromtimestamp(self._moment(start or _ORIGIN, time.min), self.zone)
        self.months = _MONTHS.get(period, 0) if isinstance(period, str) else 0
        self.length = _LENGTHS.get(period) if isinstance(period, str) else period
        self.seconds = self.length.total_seconds() if self.length else self.months * 30.436875 * 86400 or math.inf

    def period(self, now: float) -> int:
        """The number of the period that holds a time, or of the nearest one."""
        if self.seconds == math.inf:
            return 0
        now = max(min(now, self.until - 1e-3), self.start)
        guess = math.floor((now - self.origin.timestamp()) / self.seconds)
        while self._boundary(guess) > now:
            guess -= 1
        while self._boundary(guess + 1) <= now:
            guess += 1
        return guess

    def bounds(self, period: int) -> tuple[float, float]:
        """When it begins and ends, in epoch seconds."""
        if self.seconds == math.inf:
            return self.start, self.until
        return self._boundary(period), min(self._boundary(period + 1), self.until)

    def _boundary(self, period: int) -> float:
        if self.length is None:
            year, month = divmod(12 * self.origin.year + self.origin.month - 1 + period * self.months, 12)
            day = min(self.origin.day, monthrange(year, month + 1)[1])
            return self.origin.replace(year, month + 1, day).timestamp()
        if self.length % timedelta(1):
            return self.origin.timestamp() + period * self.seconds
        return (self.origin + period * self.length).timestamp()

    def _moment(self, when: date, of_day: time) -> float:
        when = when if isinstance(when, datetime) else datetime.combine(when, of_day)
        return when.replace(tzinfo=when.tzinfo or self.zone).timestamp()

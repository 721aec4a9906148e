"""Reading the clock, and the time that a budget takes to be the present."""

import math
import time
from collections.abc import Callable
from typing import ClassVar

from tightrope._persist.schema import Stored, reals
from tightrope._utils.calendar import Calendar
from tightrope._utils.validation import number

LATEST = 1e11  # a later time is surely in milliseconds
SLIP = 300.0  # seconds by which a clock may step back and only be waited for
_STANDS = 3600.0  # seconds after which a clock that has leapt is believed


class Present(Stored):
    """Follows a clock forwards at once, and backwards only to undo a leap or once the clock has stayed there."""

    _schema: ClassVar = dict.fromkeys(("now", "leapt_from", "leapt_to", "behind"), reals(below=LATEST, infinite=True))

    def __init__(self) -> None:
        self.now = self.leapt_from = self.leapt_to = self.behind = -math.inf

    def given(self, reading: float, calendar: Calendar) -> float:
        """The present, if the clock reads so. Nothing is changed."""
        if reading >= self.now - SLIP:
            return max(reading, self.now)
        undone = reading >= self.leapt_from - SLIP > -math.inf and self.now - self.leapt_to < _STANDS
        stayed = reading > self.behind > -math.inf and (
            reading - self.behind >= _STANDS or calendar.period(reading) > calendar.period(self.behind)
        )
        return max(reading, self.leapt_from) if undone else reading if stayed else self.now

    def read(self, reading: float, calendar: Calendar) -> float:
        now = self.given(reading, calendar)
        if now > self.now + SLIP:
            self.leapt_from, self.leapt_to = self.now, now
        ignored = reading < now - SLIP
        self.behind = -math.inf if not ignored else self.behind if reading > self.behind > -math.inf else reading
        self.now = now
        return now


def read_clock(clock: Callable[[], float] | None) -> float:
    now = (clock or time.time)()
    if type(now) is float and 0 <= now < LATEST:
        return now
    return number("the clock, in epoch seconds,", now, at_least=0, at_most=LATEST - 1)

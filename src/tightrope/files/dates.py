"""Dates and times as people write them. A column is read only if all of it can mean just one thing."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

_MOMENT = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<day>\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d{4}[-/.]\d\d?[-/.]\d"
    r"|(?:\d\d?(?:st|nd|rd|th|\.)?[- ][a-z]{3,9}\.?|[a-z]{3,9}\.? \d\d?(?:st|nd|rd|th)?),?[- ]\d{2,4})"
    r"(?:(?:T|,? +| at )(?<hour>\d\d?):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d(?:\.\d+)?))?\s?(?<half>[ap]m)?"
    r" ?(?<zone>Z|UTC|GMT|(?<sign>[-+])(?<hours>\d\d):?(?<minutes>\d\d)?)?)?$"
)
_ORDERS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%d %b %y", "%d %m %y", "%m %d %y", "%y %m %d")
_EPOCH = datetime(1970, 1, 1)
_MINUTE = 60 * 10**6  # in microseconds
_ZONE_STEP = 15 * _MINUTE  # clocks change only on a quarter of an hour


def are_dates(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Date, pl.Datetime)
    sample = cells.drop_nulls().head(100)
    days = sample.str.extract(_MOMENT)
    return len(days) > 0 and not days.has_nulls() and any(None not in reading for reading in _readings(days))


def seconds(cells: pl.Series, timezone: str) -> NDArray[np.float64]:
    """Epoch seconds, or NaN where a cell cannot be read in only one way. A time that names no zone is in `timezone`."""
    if cells.dtype == pl.String:
        clock, offset = _from_text(cells)
    else:
        aware = getattr(cells.dtype, "time_zone", None) is not None
        clock, offset = cells.dt.epoch("us"), pl.repeat(0 if aware else None, len(cells), dtype=pl.Int64, eager=True)
    if offset.has_nulls():
        steps = (clock // _ZONE_STEP).set(offset.is_not_null(), None)
        distinct = steps.drop_nulls().unique()
        offsets = [_offset(step, timezone) for step in distinct]
        offset = offset.fill_null(steps.replace_strict(distinct, offsets, default=None, return_dtype=pl.Int64))
    return np.asarray((clock - offset).to_numpy() / 1e6)


def _from_text(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """In microseconds: what the clock showed, and how far it was ahead of UTC if the text says."""
    parts = cells.str.extract_groups(_MOMENT).struct.unnest()
    days = parts["day"].drop_nulls().unique()
    day = pl.col("day").replace_strict(days, _midnights(days), default=None, return_dtype=pl.Int64)
    hour, minute, hours, minutes = (
        pl.col(name).cast(pl.Int64, strict=False).fill_null(0) for name in ("hour", "minute", "hours", "minutes")
    )
    half = pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null() & (hour < 24)).then(hour).when(hour <= 12).then(hour % 12 + 12 * (half == "pm"))
    second = (1e6 * pl.col("second").cast(pl.Float64, strict=False).fill_null(0)).round().cast(pl.Int64)
    ahead = (60 * hours + minutes) * pl.when(pl.col("sign") == "-").then(-_MINUTE).otherwise(_MINUTE).cast(pl.Int64)
    both = parts.select(
        clock=day + (60 * hour + minute) * _MINUTE + second, offset=pl.when(pl.col("zone").is_not_null()).then(ahead)
    )
    return both["clock"], both["offset"]


def _midnights(days: pl.Series) -> list[int | None]:
    """A 31st anywhere in a column tells days from months in all of it. Where two orders fit, they must agree."""
    readings = _readings(days)
    fewest = min(reading.count(None) for reading in readings)
    meanings = zip(*(reading for reading in readings if reading.count(None) == fewest), strict=True)
    return [each[0] if len(set(each)) == 1 else None for each in meanings]


def _readings(days: pl.Series) -> list[list[int | None]]:
    """The days in microseconds since 1970, for each order in which day, month and year may be written."""
    fields = days.str.replace(r"(?i)(\d)(st|nd|rd|th)", "${1}").str.replace(r"([A-Za-z]{3})[A-Za-z]*", "${1}")
    words = fields.str.extract_all(r"\w+").list.join(" ").to_list()
    dotted = days.str.contains(r"^\d+\.\d+\.").all()  # nobody who writes dots puts the month first
    return [_parsed(words, order) for order in _ORDERS if not (dotted and order.startswith(("%m", "%y")))]


def _parsed(days: Sequence[str], order: str) -> list[int | None]:
    result: list[int | None] = [None] * len(days)
    for place, day in enumerate(days):
        with suppress(ValueError):
            result[place] = (datetime.strptime(day, order) - _EPOCH) // timedelta(microseconds=1)
    return result


def _offset(step: int, timezone: str) -> int | None:
    """From zoneinfo, as a budget's periods are: Polars has zone data of its own, which may be older."""
    with suppress(OverflowError):
        local = (_EPOCH + timedelta(microseconds=step * _ZONE_STEP)).replace(tzinfo=ZoneInfo(timezone))
        if local.astimezone(UTC).astimezone(local.tzinfo) == local:  # or the clocks skipped this time
            return (local.utcoffset() or timedelta()) // timedelta(microseconds=1)
    return None

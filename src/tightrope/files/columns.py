"""Finds a table's columns by name and reads them. A bad cell is reported by row and column."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from reprlib import repr as brief
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tightrope._utils.validation import unknown
from tightrope.bandit.log_columns import OFFER_COLUMNS
from tightrope.files import amounts, cells, dates
from tightrope.files.cells import folded
from tightrope.files.formats.content import Grid

_AS_LABELS = "; if the column holds labels, list it under categorical"


class Table:
    """`rows` numbers the rows as a spreadsheet would. In a `textual` format, text may stand for numbers."""

    def __init__(self, frame: pl.DataFrame, name: str, rows: NDArray[Any], grid: Grid, textual: bool) -> None:
        self.frame, self.name, self.rows, self.outcomes = frame, name, rows, grid.outcomes
        self._header_row, self._textual, self._notation = grid.header_row, textual, grid.notation
        self._read_as: dict[str, str] = {}
        self._spellings, self._last_keys = defaultdict(list), defaultdict(list)
        for title in frame.columns:
            self._spellings[folded(title)].append(title)
            self._last_keys[folded(title.partition(".")[2])].append(title)

    def matches(self, name: str) -> list[str]:
        """The columns that a name could mean. A path may leave out its first key, as `topic` for `context.topic`."""
        return self._spellings.get(folded(name)) or (name and self._last_keys.get(folded(name))) or []

    def find(self, name: str) -> str | None:
        """The column with exactly this name or, failing that, the one spelt nearly so."""
        titles = self.matches(name)
        if name in titles:
            return name
        if len(titles) > 1:
            raise ValueError(f"{self.name}: column {name!r} could be {titles[0]!r} or {titles[1]!r}; spell one exactly")
        return titles[0] if titles else None

    def place(self, row: int) -> str:
        """How a message names a row."""
        return f"{self.name}: row {self.rows[row]}"

    def lacks(self, name: str, advice: str = "") -> ValueError:
        """The error for a column that is not there."""
        titles = self.frame.columns
        found = ", ".join(repr(title[:60]) for title in titles[:12]) + ", ..." * (len(titles) > 12)
        place = f"the header (row {self._header_row})" if self._header_row else "it"
        return ValueError(f"{self.name}: column {name!r} is missing; {place} has {found}{advice}")

    def column(self, name: str) -> pl.Series:
        title = self.find(name)
        if title is None:
            close = get_close_matches(name, set(self.frame.columns) - set(self._read_as), 1, 0.85)
            raise self.lacks(name, f". Did you mean {close[0]!r}?" if close else "")
        if (other := self._read_as.setdefault(title, name)) != name:
            raise ValueError(f"{self.name}: {other!r} and {name!r} need a column each, and there is only {title!r}")
        return self.frame[title]

    def refuse(self, name: str, bad: pl.Series | NDArray[np.bool_], cause: str) -> None:
        """Raise for the first of the bad cells, if there are any."""
        places = np.flatnonzero(bad.fill_null(False).to_numpy() if isinstance(bad, pl.Series) else bad)
        if len(places):
            column = self.column(name)
            value = column.slice(int(places[0]), 1).to_list()[0]
            value = int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value
            shown = "an empty cell" if value is None else brief(value)
            more = f" ({len(places):,} such cells)" if len(places) > 1 else ""
            raise ValueError(f"{self.place(places[0])}, column {column.name!r}: {shown} {cause}{more}")

    def numbers(self, name: str, empty: float | None = None, advice: str = "") -> NDArray[np.float64]:
        """Finite numbers. A missing one is an error unless there is a value for `empty`."""
        column = self.column(name)
        values = amounts.numbers(column, self._notation)
        if column.dtype == pl.String and values.null_count() > column.null_count():
            values = values.zip_with(values.is_not_null(), cells.truths(column))
        result = values.to_numpy()
        if not (finite := np.isfinite(result)).all():
            absent = cells.missing(column).to_numpy()
            bad = ~finite & ~absent
            if bad.any():
                self.refuse(name, bad, self._why_unread(column[int(bad.argmax())]) + advice)
            if empty is None:
                self.refuse(name, absent, "is not a number")
            result = np.where(absent, empty or 0.0, result)
        return result

    def _why_unread(self, cell: object) -> str:
        if isinstance(cell, str) and amounts.has_unit(cell):
            return "could be misread: give the whole column in one unit, and with one decimal mark"
        if not (isinstance(cell, str) and re.fullmatch(r"[-+]?[0-9]+([.,'\s][0-9]+)+", cell)):
            return "is not a finite number"
        mark = {".": "a decimal point", ",": "a decimal comma", None: "a fourth decimal"}[self._notation.decimal]
        return f"could be misread: write numbers with no thousands separator, and fractions with {mark}"

    def typed(self, name: str, *, strict: bool = True) -> pl.Series:
        """A column as numbers, booleans, labels or arrays. If `strict`, a stray word among numbers is an error."""
        column = self.column(name)
        if self._textual and column.dtype == pl.String and column.name not in OFFER_COLUMNS:
            try:
                column = self._from_text(name, column)
            except ValueError:
                if strict:
                    raise
        if column.dtype.is_float() or column.dtype.is_decimal():
            column = column.cast(pl.Float64).fill_nan(None)
            if strict:
                self.refuse(name, column.is_infinite(), "is not a finite number")
            if self._textual and ((column == column.floor()) & (column.abs() < 2**53)).all():
                return column.cast(pl.Int64)
        return column

    def _from_text(self, name: str, column: pl.Series) -> pl.Series:
        sample = column.drop_nulls().head(100)
        if sample.str.contains("(?i)^(true|false)$").any():
            truths = cells.truths(column)
            return column if truths.filter(~cells.missing(column)).has_nulls() else truths.cast(pl.Boolean)
        if 2 * sample.str.contains(r"^\[\s*[-\d][-+\d.,e\s]*(\]$|nan|None|null)").sum() > len(sample):
            arrays = cells.arrays(column)
            self.refuse(name, arrays.is_null() & column.is_not_null(), "is not a whole array of numbers" + _AS_LABELS)
            return arrays
        if cells.mostly_amounts(column) and not dates.are_dates(column):
            return pl.Series(column.name, self.numbers(name, np.nan, _AS_LABELS), nan_to_null=True)
        return column

    def labels(self, name: str) -> pl.Series:
        """A column whose text stays text, so that "007" is not 7."""
        column = self.column(name)
        if column.dtype != pl.String:
            return self.typed(name)
        whole = self._textual and column.str.contains(r"^-?\d+(\.0)?$").all()  # pandas writes 3.0 where there are gaps
        return column.str.strip_suffix(".0") if whole else column

    def warn_of_slips(self, column: pl.Series) -> None:
        """Mention an empty feature, or a retyped label: a live bandit compares labels exactly, and so does this."""
        if column.null_count() == len(column):
            warnings.warn(f"{self.name}: column {column.name!r} is empty", stacklevel=2)
        if column.dtype == pl.String and column.head(10_000).n_unique() <= 1000:
            seen: dict[str, str] = {}
            for label in column.drop_nulls().unique(maintain_order=True).head(1000):
                if (other := seen.setdefault(folded(label).rstrip("."), label)) != label:
                    pair = f"{brief(other)} and {brief(label)}"
                    warnings.warn(
                        f"{self.name}: column {column.name!r} has {pair}, which count as two labels", stacklevel=2
                    )
                    return

    def positions(self, name: str, actions: Sequence[Any], others: bool = False) -> NDArray[np.int64]:
        """Each cell's position among the actions. With `others`, any other name is allowed, and is -1."""
        column = self.column(name)
        self.refuse(name, cells.missing(column) if column.dtype.is_float() else column.is_null(), "is not an action")
        self.refuse(name, np.full(len(column), column.dtype.is_nested()), "is not an action")
        values = column.unique(maintain_order=True)
        exact = {str(action): position for position, action in enumerate(actions)}
        near = defaultdict(list)
        for position, action in enumerate(actions):
            near[_loosely(action)].append(position)
        found = []
        for value in values:
            matches = near[_loosely(value)]
            if str(value) in exact:
                matches = [exact[str(value)]]
            if len(matches) > 1 or not (matches or others):
                hint = str(unknown("action", value, actions)).removeprefix(f"unknown action {brief(value)}")
                self.refuse(name, column == value, f"is not one of the actions{hint}")
            found.append(matches[0] if matches else -1)
        return column.replace_strict(values, found, return_dtype=pl.Int64).to_numpy(writable=True)

    def times(self, name: str, timezone: str) -> NDArray[np.float64]:
        """Epoch seconds. A time that names no zone is in `timezone`."""
        column = self.column(name)
        advice = "; write times as 2026-03-31T14:05:00Z or as seconds since 1970"
        in_words = column.dtype == pl.String and amounts.numbers(column.head(1), self._notation).has_nulls()
        if in_words or column.dtype in (pl.Date, pl.Datetime):
            times = dates.seconds(column, timezone)
        else:
            times = self.numbers(name, advice=advice)
            for per_second in 1e3, 1e6, 1e9:  # from 2001 to 2286, these cannot be taken for one another
                if 1e9 * per_second <= times.min() and times.max() <= 1e10 * per_second:
                    times = times / per_second
            self.refuse(name, np.abs(times) > 1e10, "is not in seconds, or not in the unit of the others" + advice)
            for low, high in (30_000, 60_000), (19_700_101, 21_000_101):  # a spreadsheet's day numbers, and 20260331
                if low <= times.min() and times.max() <= high:
                    self.refuse(name, times >= low, "may be a date written as a number" + advice)
        self.refuse(name, np.isnan(times), f"is not a time in {timezone} that can be read in only one way" + advice)
        return times


def _loosely(action: object) -> object:
    """3, 3.0 and "3" are one action, and so are "Small" and "small" unless the bandit has both."""
    try:
        return float(str(action).replace(",", ".")) if any(map(str.isdigit, str(action))) else folded(action)
    except ValueError:
        return folded(action)

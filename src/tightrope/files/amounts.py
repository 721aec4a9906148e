"""Numbers as people write them: with a decimal comma, thousands separators, a currency sign or a percent sign."""

from typing import NamedTuple

import polars as pl

_UNIT = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CAD|AUD|CNY|INR)"
_MARKED = rf"^(?<before>[-+]?)(?<unit>{_UNIT}?) ?(?<after>-?)(?<digits>\d[\d.,' ]*?|[.,]\d+) ?(?<last>{_UNIT}|%)?$"
_PLAINER = dict(zip("−’\xa0\u202f\u2009０１２３４５６７８９．，－％", "-'   0123456789.,-%", strict=True))
_EITHER = r"^[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 is a little over one in Germany and over a thousand in Britain


class Notation(NamedTuple):
    """The `decimal` mark that a file's numbers show, if they show one. If not, 1.234 may be `doubtful` too."""

    decimal: str | None = None
    doubtful: bool = False

    @property
    def has_points(self) -> bool:
        """Whether 1.234 is a little over one."""
        return self.decimal == "." or (self.decimal is None and not self.doubtful)


def decimal_mark(cells: pl.Series) -> str | None:
    """The commoner mark among the numbers that can be read in only one way."""
    digits = _parts(cells)["digits"].drop_nulls()
    digits = digits.filter(~digits.str.contains(_EITHER) & digits.str.contains("[.,]"))
    points, commas = (digits.str.contains(_pattern(mark)).sum() for mark in ".,")
    return None if points == commas else "." if points > commas else ","


def numbers(cells: pl.Series, notation: Notation) -> pl.Series:
    """Null where a cell is no number, or could be two."""
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return cells.cast(pl.Float64)
    if cells.dtype != pl.String:
        return pl.Series(cells.name, [], pl.Float64).extend_constant(None, len(cells))
    plain = cells.cast(pl.Float64, strict=False)
    if not notation.has_points:
        plain = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        plain = plain.set(cells.str.strip_chars_start("+-").str.contains(_EITHER).fill_null(False), None)
    if plain.null_count() == cells.null_count():
        return plain
    return plain.zip_with(plain.is_not_null(), _marked(cells, notation))


def has_unit(cell: str) -> bool:
    """Whether a cell is a number with a currency or a percent sign."""
    parts = _parts(pl.Series([cell]))
    return bool(parts["unit"][0] or parts["last"][0])


def _marked(cells: pl.Series, notation: Notation) -> pl.Series:
    parts = _parts(cells)
    digits, unit = parts["digits"], parts["unit"] + parts["last"].fill_null("")
    decimal = notation.decimal or decimal_mark(cells)
    if decimal is None and (parts["unit"].is_in(["$", "£"]) & digits.str.contains(",")).any():
        decimal = "."
    readable = digits.str.contains(_pattern(decimal or "."))
    if decimal is None:
        readable &= ~digits.str.contains("[.,]" if notation.doubtful else ",")
    # Sums in two currencies cannot be added up, and a bare 5 among percentages could be 5% or 500%.
    units = unit.filter(unit != "")
    readable &= (unit == "") | (unit == (units[0] if len(units) else ""))
    if (unit == "%").any():
        readable &= (unit == "%").all()
    text = digits.str.replace_all(rf"[^\d{decimal or '.'}]", "").str.replace(",", ".", literal=True)
    text = parts["before"] + parts["after"] + text + unit.replace_strict({"%": "e-2"}, default="")
    return text.set(~readable.fill_null(False), None).cast(pl.Float64, strict=False).alias(cells.name)


def _parts(cells: pl.Series) -> pl.DataFrame:
    text = cells.str.replace_many(_PLAINER)
    text = text.str.replace(rf"^({_UNIT}?) ?\((.*)\)$", "-${1}${2}")  # as accountants write a negative
    text = text.str.replace(rf"^({_UNIT}) *-$|^- *({_UNIT})$", "0${1}${2}")  # and a zero
    return text.str.extract_groups(_MARKED).struct.unnest()


def _pattern(decimal: str) -> str:
    """Digits with this decimal mark, in groups of three or, as in India, of two and then three."""
    if decimal == ",":
        return r"^(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d+)?$"
    return r"^(\d*|[1-9]\d{0,2}([,' ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d+)?$"

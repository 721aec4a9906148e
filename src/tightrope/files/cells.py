"""What a cell's text means. Each parser returns null where a cell cannot be read."""

import re
import unicodedata

import polars as pl

from tightrope.files.amounts import Notation, numbers

_MISSING = ["", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"]
_STRAIGHT = str.maketrans("‘’“”–—", "''\"\"--")
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_AMOUNT = r"^[-+−(]?(\p{Sc} ?-?[\d.,\s]+|\d[\d.,\s]*( ?[%\p{Sc}]| \p{L}{1,5})|\d+([.,\s]\d+)*)\)?$"


def folded(name: object) -> str:
    """A name without the differences that retyping brings: letter case, spaces, dashes and curly quotes."""
    parts = unicodedata.normalize("NFKC", str(name)).casefold().translate(_STRAIGHT).split(":")
    return ":".join(re.sub(r"[\s_-]+", "_", part.strip()) for part in parts)


def missing(cells: pl.Series) -> pl.Series:
    """Which cells stand for no number."""
    if cells.dtype == pl.String:
        return cells.str.to_lowercase().is_in(_MISSING).fill_null(True)
    return cells.is_nan().fill_null(True) if cells.dtype.is_float() else cells.is_null()


def truths(cells: pl.Series) -> pl.Series:
    return cells.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=pl.Float64)


def arrays(cells: pl.Series) -> pl.Series:
    """Arrays that were saved as text, as Python prints a list, "[1, 2]", or NumPy an array, "[1. 2.]"."""
    entry = pl.element().replace({"None": "nan", "null": "nan"}).cast(pl.Float64, strict=False)
    lists = cells.str.extract(r"(?s)^\[(.*)\]$").str.extract_all(r"[^\s,]+").list.eval(entry)
    whole = pl.first().list.drop_nulls().list.len() == pl.first().list.len()
    return lists.to_frame().select(pl.when(whole).then(pl.first())).to_series()


def mostly_amounts(cells: pl.Series) -> bool:
    """Whether text was meant as numbers, even if they carry units or separators that no parser reads."""
    sample = cells.drop_nulls()
    sample = sample.gather_every(1 + len(sample) // 1000)
    sample = sample.filter(~missing(sample))
    return bool(2 * (sample.str.contains(_AMOUNT) | numbers(sample, Notation(".")).is_not_null()).sum() > len(sample))


def are_records(cells: pl.Series) -> bool:
    """Whether the cells are lists of anything but numbers, which cannot be a feature."""
    if isinstance(cells.dtype, pl.List | pl.Array):
        return not (cells.dtype.inner.is_numeric() or cells.dtype.inner in (pl.Boolean, pl.Null))
    sample = cells.drop_nulls().head(100)
    return cells.dtype == pl.String and len(sample) > 0 and sample.str.contains(r"""(?s)^\[(\s*[\[{"'].*)?\]$""").all()


def are_codes(cells: pl.Series) -> bool:
    """Whether text has digits that a number would lose: a postal code's leading zeros, or the last of a long id."""
    return cells.dtype == pl.String and cells.str.contains(r"^(0\d+|\d{16,})$").any()

"""What a cell's text means. Each parser returns null where a cell cannot be read."""

import re
import unicodedata

import polars as pl

GROUPED = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 is a little over one in Germany and over a thousand in Britain
_MISSING = ["", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"]
_STRAIGHT = str.maketrans("‘’“”–—", "''\"\"--")
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_AMOUNT = r"^[-+−(]?(\p{Sc} ?-?[\d.,\s]+|\d[\d.,\s]*( ?[%\p{Sc}]| \p{L}{1,5})|\d+([.,\s]\d+)*)\)?$"
_DATE = r"^\d{4}[-/]\d\d[-/]\d\d([T ]\d\d:\d\d|$)"
_ZONE = r"(:\d\d[.\d]*) ?(Z|UTC|[-+]\d\d(:?\d\d)?)$"


def folded(name: object) -> str:
    """A name without the differences that retyping brings: letter case, spaces, dashes and curly quotes."""
    parts = unicodedata.normalize("NFKC", str(name)).casefold().translate(_STRAIGHT).split(":")
    return ":".join(re.sub(r"[\s_-]+", "_", part.strip()) for part in parts)


def missing(cells: pl.Series) -> pl.Series:
    """Which cells stand for no number."""
    if cells.dtype == pl.String:
        return cells.str.to_lowercase().is_in(_MISSING).fill_null(True)
    return cells.is_nan().fill_null(True) if cells.dtype.is_float() else cells.is_null()


def numbers(cells: pl.Series, decimal: str | None) -> pl.Series:
    """`decimal` is the file's decimal mark, or None where it could be either."""
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return cells.cast(pl.Float64)
    if cells.dtype != pl.String:
        return pl.Series(cells.name, [], pl.Float64).extend_constant(None, len(cells))
    if decimal != ".":
        unclear = cells.str.contains(GROUPED) & (cells.str.contains(".", literal=True) | (decimal is None))
        cells = cells.set(unclear.fill_null(False), None).str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False)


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
    return bool(2 * (sample.str.contains(_AMOUNT) | numbers(sample, ".").is_not_null()).sum() > len(sample))


def are_codes(cells: pl.Series) -> bool:
    """Whether text has digits padded with zeros, as postal codes do, which reading it as numbers would lose."""
    return cells.dtype == pl.String and cells.str.contains(r"^0\d+$").any()


def are_dates(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Date, pl.Datetime)
    sample = cells.drop_nulls().head(100)
    return len(sample) > 0 and sample.str.contains(_DATE).all()


def seconds(cells: pl.Series, timezone: str) -> pl.Series:
    """Epoch seconds of dates and ISO 8601 text. A time that names no zone is in `timezone`."""
    if cells.dtype == pl.String:
        text = cells.str.replace_all("/", "-").str.replace(r"(\d)T(\d)", "${1} ${2}")
        text = text.str.replace(r"^(.{10})$", "${1} 00:00").str.replace(r"^(.{10} \d\d:\d\d)($|[^:])", "${1}:00${2}")
        text = text.set(~text.str.contains(_DATE).fill_null(False), None)  # %Y alone would read 01-02-03
        zoned = text.str.replace(_ZONE, "${1}${2}").str.replace("UTC$", "Z")
        aware = zoned.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%#z", time_unit="us", strict=False, cache=False)
        naive = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False, cache=False)
        return seconds(aware, timezone).zip_with(aware.is_not_null(), seconds(naive, timezone))
    if getattr(cells.dtype, "time_zone", None) is None:
        cells = cells.cast(pl.Datetime("us")).dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
    return cells.dt.epoch("us") / 1e6

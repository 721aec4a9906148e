"""Opens a table: a file in any of the supported formats, a data frame, or plain Python."""

import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tightrope.files.cells import are_codes, folded
from tightrope.files.columns import Table
from tightrope.files.formats.content import Grid, as_utf8, gunzipped
from tightrope.files.formats.delimited import read_delimited
from tightrope.files.formats.dsjson import is_dsjson, read_dsjson
from tightrope.files.formats.frames import from_memory, refuse_repeats
from tightrope.files.formats.json_rows import is_json, read_json
from tightrope.files.formats.vowpal import is_vowpal, read_vowpal
from tightrope.files.formats.workbook import read_workbook


def read_table(source: Any) -> pl.DataFrame:
    """Read a path, a pandas or Polars frame, a mapping of columns or a list of rows, with each column's type."""
    table = open_table(source, verbatim=None)
    return pl.DataFrame([each if are_codes(each) else table.typed(each.name, strict=False) for each in table.frame])


def open_table(source: Any, verbatim: Sequence[str] | None = ()) -> Table:
    """`verbatim` names columns whose text must not be taken for numbers, as "1.10" would be for 1.1. None is all."""
    if isinstance(source, Table):
        return source
    if not isinstance(source, str | os.PathLike):
        frame = from_memory(source)
        return _tidy(Grid(frame.columns, frame), "the table", textual=False)
    name = os.fspath(source)
    content = Path(name).read_bytes()
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gunzipped(content)
        # The content tells the format, whatever the name. In all but Parquet, text may stand for numbers.
        if content.startswith(b"PAR1"):
            frame = pl.read_parquet(content)
            grid = Grid(frame.columns, frame)
        elif content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            grid = read_workbook(content)
        else:
            content = as_utf8(content)
            grid = _from_text(content, verbatim)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name}: {error}") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{name}: it is damaged or cut short ({str(error).splitlines()[0]})") from None
    return _tidy(grid, name, textual=not content.startswith(b"PAR1"))


def _from_text(content: bytes, verbatim: Sequence[str] | None) -> Grid:
    for fits, read in (is_dsjson, read_dsjson), (is_json, read_json), (is_vowpal, read_vowpal):
        if fits(content):
            return read(content)
    if content.rstrip(b"\0").count(b"\0", 0, 100) > 2:
        raise ValueError("it is not text, Parquet or xlsx, nor one of those in gzip")
    return read_delimited(content, lambda name: verbatim is None or folded(name) in map(folded, verbatim))


def _tidy(grid: Grid, name: str, textual: bool) -> Table:
    """Name the columns, and drop the unnamed ones and the empty rows."""
    if grid.body.is_empty():
        raise ValueError(f"{name} has no rows")
    header = pl.Series(values=grid.header, dtype=pl.String).fill_null("")
    columns: list[pl.Series] = []
    for title, cells in zip(_trimmed(header, textual), grid.body, strict=True):
        if title and not title.startswith(("Unnamed: ", "__index_level_")):  # what pandas calls its index
            columns += _leaves(cells.alias(title))
    refuse_repeats(name, [column.name for column in columns])
    frame = pl.DataFrame([_plain(column, textual) for column in columns])
    if not frame.width or not (used := frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()).any():
        raise ValueError(f"{name} has no rows")
    rows = np.flatnonzero(used.to_numpy())
    rows = rows + grid.header_row + 1 if grid.lines is None else np.array(grid.lines)[rows]
    return Table(frame if used.all() else frame.filter(used), name, rows, grid, textual)


def _leaves(cells: pl.Series) -> Iterator[pl.Series]:
    """A nested key is named by its path."""
    if cells.dtype != pl.Struct:
        yield cells
        return
    for field in cells.struct.unnest() if cells.struct.fields else ():
        yield from _leaves(field.alias(f"{cells.name}.{field.name}"))


def _plain(cells: pl.Series, textual: bool) -> pl.Series:
    if cells.dtype in (pl.Categorical, pl.Enum):
        return cells.cast(pl.String)
    if cells.dtype in (pl.Object, pl.Binary):  # UUIDs and the like
        return pl.Series(cells.name, [None if cell is None else str(cell) for cell in cells], pl.String)
    if cells.dtype == pl.Duration:
        return cells.dt.total_microseconds() / 1e6
    return _trimmed(cells, textual).replace("", None) if textual and cells.dtype == pl.String else cells


def _trimmed(cells: pl.Series, textual: bool) -> pl.Series:
    cells = cells.str.strip_chars(" \t\n\r\xa0\0\ufeff")
    if not cells.str.contains(r"^'|[^\x00-\x7f]").any():
        return cells
    # Exports put an apostrophe before text that a spreadsheet would run as a formula.
    return (cells.str.replace(r"^'('*[=+\-@\t\r])", "${1}") if textual else cells).str.normalize("NFC")

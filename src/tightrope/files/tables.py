"""Opens a table: a file in any of the supported formats, a data frame, or plain Python."""

import gzip
import io
import json
import logging
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, BinaryIO, cast

import numpy as np
import polars as pl

from tightrope.files.cells import are_codes, folded
from tightrope.files.columns import Table
from tightrope.files.formats.delimited import SAMPLE_ROWS, Grid, header_position, read_delimited

_ERROR_CELL = re.compile(rb' t="e"(?=[^<>]*>(<f[^<>]*/>|<f[^<>]*>[^<]*</f>)?<v>#(?!N/A))')


def read_table(source: Any) -> pl.DataFrame:
    """Read a path, a pandas or Polars frame, a mapping of columns or a list of rows, with each column's type."""
    table = open_table(source, verbatim=None)
    return pl.DataFrame([each if are_codes(each) else table.typed(each.name, strict=False) for each in table.frame])


def open_table(source: Any, verbatim: Sequence[str] | None = ()) -> Table:
    """`verbatim` names columns whose text must not be taken for numbers, as "1.10" would be for 1.1. None is all."""
    if not isinstance(source, str | os.PathLike):
        frame = _from_memory(source)
        return _tidy(Grid(frame.columns, frame, 0), "the table", textual=False)
    name = os.fspath(source)
    with open(name, "rb") as file:
        try:
            grid, textual = _from_file(file if file.seekable() else io.BytesIO(file.read()), verbatim)
        except UnicodeError:
            raise ValueError(f"{name}: it is not UTF-8 text, Parquet or xlsx; save it as 'CSV UTF-8'") from None
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{name}: it is damaged or cut short ({str(error).splitlines()[0]})") from None
    return _tidy(grid, name, textual)


def _from_file(file: BinaryIO, verbatim: Sequence[str] | None) -> tuple[Grid, bool]:
    """Also return whether the format may hold numbers as text. The first bytes tell the format, whatever the name."""
    start = file.read(4)
    file.seek(0)
    if start.startswith(b"\x1f\x8b"):
        return _from_file(cast(BinaryIO, gzip.GzipFile(fileobj=file)), verbatim)
    if start == b"PAR1":
        frame = pl.read_parquet(file.read() if isinstance(file, gzip.GzipFile) else file)
        return Grid(frame.columns, frame, 0), False
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return _from_workbook(file.read()), True
    with io.TextIOWrapper(file, json.detect_encoding(start)) as text:
        first = text.read(1000)
        text.seek(0)
        if re.search(r'^[\s\[]*\{\s*"[^"]', first, re.MULTILINE):
            return _from_json(text.read().encode()), True
        return read_delimited(text, lambda name: verbatim is None or folded(name) in map(folded, verbatim)), True


def _from_workbook(content: bytes) -> Grid:
    """The first visible sheet that is more than a cover note."""
    import fastexcel

    logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it remarks on every empty column
    try:
        book = fastexcel.read_excel(_errors_as_text(content))
        load = partial(book.load_sheet, header_row=None)
        tops = [load(name, skip_rows=0, n_rows=SAMPLE_ROWS, dtypes="string") for name in book.sheet_names]
        top, *others = [top for top in tops if top.visible == "visible" and min(top.width, top.height) > 1] or tops[:1]
        rows = pl.DataFrame(top).rows()
        row = header_position(rows) + 1
        body = pl.DataFrame(load(top.name, skip_rows=row, schema_sample_rows=None))
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise ValueError(f"it cannot be read as a workbook ({str(error).splitlines()[0]})") from None
    if others:
        warnings.warn(f"the workbook has several tables, and only the sheet {top.name!r} is read", stacklevel=2)
    return Grid(rows[row - 1], body, row)


def _errors_as_text(content: bytes) -> bytes:
    """fastexcel reads a failed formula as empty, which a default would hide. As text it is refused, as in CSV."""
    if not content.startswith(b"PK"):
        return content
    with zipfile.ZipFile(io.BytesIO(content)) as book, zipfile.ZipFile(out := io.BytesIO(), "w") as copy:
        for name in book.namelist():
            copy.writestr(name, _ERROR_CELL.sub(b' t="str"', book.read(name)))
    return out.getvalue()


def _from_json(content: bytes) -> Grid:
    is_array = re.match(rb"\s*\[", content)
    try:
        frame = (pl.read_json if is_array else pl.read_ndjson)(content, infer_schema_length=None)
    except pl.exceptions.PolarsError:
        # Python's parser is slower, but it reads the NaN that Python writes, and it can say where a fault is.
        rows = json.loads(content) if is_array else [_json_row(*each) for each in enumerate(content.splitlines(), 1)]
        if not all(isinstance(row, dict) for row in rows):
            raise ValueError("each row must be a JSON object") from None
        frame = _from_memory(rows)
    return Grid(frame.columns, frame, 0)


def _json_row(number: int, line: bytes) -> Any:
    try:
        return json.loads(line.strip() or "{}")
    except json.JSONDecodeError as error:
        raise ValueError(f"line {number} is not JSON: {error.msg}") from None


def _from_memory(source: Any) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect()
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        source = {key: [row.get(key) for row in source] for key in {key: None for row in source for key in row}}
    if not hasattr(source, "items"):
        kind = type(source).__name__
        raise TypeError(f"a table must be a path, a data frame, a mapping of columns or a list of rows, not {kind}")
    columns = [_series(str(name), values) for name, values in source.items()]
    _refuse_repeats("the table", [column.name for column in columns])
    for column in columns:
        if len(column) != len(first := columns[0]):
            raise ValueError(f"column {column.name!r} has {len(column)} rows, and {first.name!r} has {len(first)}")
    return pl.DataFrame(columns)


def _series(name: str, values: Any) -> pl.Series:
    # Polars converts pandas' text columns only through pyarrow, which is a large install.
    if hasattr(values, "notna"):
        simple = isinstance(values.dtype, np.dtype) and values.dtype != object
        values = values.to_numpy() if simple else values.astype(object).where(values.notna(), None)
    if isinstance(values, pl.Series) or (isinstance(values, np.ndarray) and values.dtype.kind in "biuf"):
        return pl.Series(name, values)
    if isinstance(values, np.ndarray) and values.dtype.kind in "Mm":
        return pl.Series(name, values.astype(f"{values.dtype.kind}8[us]"))
    try:
        cells = [cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell for cell in values]
        return pl.Series(name, cells, strict=False)
    except (TypeError, OverflowError, pl.exceptions.PolarsError):
        raise TypeError(f"column {name!r} must be a sequence of numbers, texts, times or arrays") from None


def _tidy(grid: Grid, name: str, textual: bool) -> Table:
    """Name the columns, and drop the unnamed ones and the empty rows."""
    if grid.body.is_empty():
        raise ValueError(f"{name} has no rows")
    header = pl.Series(values=grid.header, dtype=pl.String).fill_null("")
    columns = []
    for title, cells in zip(_trimmed(header, textual), grid.body, strict=True):
        if title and not title.startswith(("Unnamed: ", "__index_level_")):  # what pandas calls its index
            columns += cells.struct.unnest().get_columns() if cells.dtype == pl.Struct else [cells.alias(title)]
    _refuse_repeats(name, [column.name for column in columns])
    frame = pl.DataFrame([_plain(column, textual) for column in columns])
    if not frame.width or not (used := frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()).any():
        raise ValueError(f"{name} has no rows")
    rows = np.flatnonzero(used.to_numpy()) + grid.header_row + 1
    return Table(frame if used.all() else frame.filter(used), name, rows, grid.header_row, textual, grid.decimal)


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


def _refuse_repeats(name: str, titles: list[str]) -> None:
    if len(set(titles)) < len(titles):
        raise ValueError(f"{name} has more than one column named {max(titles, key=titles.count)!r}")

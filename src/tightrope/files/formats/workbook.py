"""Reads Excel's workbooks, through fastexcel."""

import io
import logging
import re
import warnings
import zipfile
from functools import partial, reduce

import polars as pl

from tightrope.files.formats.content import SAMPLE_ROWS, Grid, check_unpacked, header_position, is_too_sparse

_ERROR_CELL = re.compile(rb' t="e"(?=[^<>]*>(<f[^<>]*/>|<f[^<>]*>[^<]*</f>)?<v>#(?!N/A))')
_FILLED_CELL = r"<(\w+:)?c [^<>]*[^/<>]>"


def read_workbook(content: bytes) -> Grid:
    """The first visible sheet that is more than a cover note."""
    import fastexcel

    logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it remarks on every empty column
    try:
        book = fastexcel.read_excel(_prepared(content) if content.startswith(b"PK") else content)
        load = partial(book.load_sheet, header_row=None)
        tops = [load(name, skip_rows=0, n_rows=SAMPLE_ROWS, dtypes="string") for name in book.sheet_names]
        if not tops:
            raise ValueError("it is empty")
        top, *others = [top for top in tops if top.visible == "visible" and min(top.width, top.height) > 1] or tops[:1]
        rows = pl.DataFrame(top).rows()
        row = header_position(rows) + 1
        body = pl.DataFrame(load(top.name, skip_rows=row, schema_sample_rows=None))
        exact = pl.DataFrame(load(top.name, skip_rows=row, dtypes="float"))
    except (fastexcel.FastExcelError, zipfile.BadZipFile, RuntimeError) as error:
        raise ValueError(f"it cannot be read as a workbook ({str(error).splitlines()[0]})") from None
    if others:
        warnings.warn(f"the workbook has several tables, and only the sheet {top.name!r} is read", stacklevel=2)
    return Grid(rows[row - 1], pl.DataFrame([_unrounded(*pair) for pair in zip(body, exact, strict=True)]), row)


def _unrounded(cells: pl.Series, numbers: pl.Series) -> pl.Series:
    """One word in a column makes all of it text, for which fastexcel keeps only nine decimals."""
    if cells.dtype != pl.String:
        return cells
    rounded = (cells.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return cells.zip_with(~rounded, numbers.cast(pl.String))


def _prepared(content: bytes) -> bytes:
    """fastexcel reads a failed formula as empty, which a default would hide. As text it is refused, as in CSV."""
    with zipfile.ZipFile(io.BytesIO(content)) as book, zipfile.ZipFile(out := io.BytesIO(), "w") as copy:
        check_unpacked(sum(member.file_size for member in book.infolist()), len(content))
        for name in dict.fromkeys(book.namelist()):
            member = book.read(name)
            if b"sheetData" in member:
                _refuse_stray_cells(member.decode(errors="replace"))
            copy.writestr(name, _ERROR_CELL.sub(b' t="str"', member))
    return out.getvalue()


def _refuse_stray_cells(sheet: str) -> None:
    """fastexcel makes room for the whole rectangle around the cells, and ends the process if it cannot."""
    tags = pl.Series([sheet]).str.extract_all(_FILLED_CELL)[0]
    cells = tags.str.extract_groups(r""" r=["'](?<column>[A-Za-z]+)(?<row>\d+)""").struct.unnest().drop_nulls()
    if cells.is_empty():
        return
    height = cells["row"].cast(pl.Float64).to_numpy().max()
    last = max(cells["column"].unique(), key=_column_number)
    if is_too_sparse(height * _column_number(last), len(cells)):
        raise ValueError(
            f"a sheet reaches to row {height:.0f} and column {last}, and nearly all of that is empty; "
            "delete the stray cells outside the table"
        )


def _column_number(letters: str) -> int:
    return reduce(lambda number, letter: 26 * number + ord(letter) - ord("A") + 1, letters[:9].upper(), 0)

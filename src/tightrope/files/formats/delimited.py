"""Reads CSV, TSV and their kin. CleverCSV finds the separator, and Polars parses."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TextIO

import clevercsv
import polars as pl

from tightrope.files.amounts import Notation, decimal_mark
from tightrope.files.formats.content import SAMPLE_ROWS, Grid, header_position

_SAMPLE_CHARACTERS = 1 << 15
_BLOCK_CHARACTERS = 1 << 23  # an irregular row slows only its own block
_PLAIN_NUMBER = re.compile(r"(-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?)?")


def read_delimited(content: bytes, verbatim: Callable[[str], bool]) -> Grid:
    """Columns of plain numbers are parsed at once, to save memory. The rest, and the `verbatim` ones, stay text."""
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 30))  # a cell may hold a whole prompt
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8")
    start = text.read(_SAMPLE_CHARACTERS) + text.readline(_SAMPLE_CHARACTERS)
    # Only the separator is in question, so the sniffer is not shown quoted text or other candidates for a quote.
    dialect = clevercsv.Sniffer().sniff(re.sub(r"""("[^"]*")+|['~\\\0]""", "x", start), delimiters=[*",;\t|"])
    separator = (dialect and dialect.delimiter) or ","

    def from_top(count: int) -> list[list[str]]:
        text.seek(0)
        return list(islice(csv.reader(text, delimiter=separator, skipinitialspace=True), count))

    sample = from_top(SAMPLE_ROWS)
    header_row = header_position(sample) + 1
    header, rows = sample[header_row - 1], sample[header_row:]
    # Whoever separates with semicolons may well write a thousand as 1.000.
    notation = Notation(decimal_mark(pl.Series([*chain(*rows)], dtype=pl.String).str.strip_chars()), separator == ";")
    numeric = [notation.has_points and not verbatim(name) and _all_numbers(rows, at) for at, name in enumerate(header)]

    def body(numeric: list[bool]) -> pl.DataFrame:
        from_top(header_row)
        schema = pl.Schema({str(at): pl.Float64() if flag else pl.String() for at, flag in enumerate(numeric)})
        return pl.concat([schema.to_frame(), *_blocks(text, separator, schema, header_row + 1)], rechunk=False)

    try:
        return Grid(header, body(numeric), header_row, notation)
    except pl.exceptions.PolarsError:  # further down, a column holds something other than numbers
        return Grid(header, body([False] * len(header)), header_row, notation)


def _all_numbers(rows: list[list[str]], column: int) -> bool:
    cells = [row[column] for row in rows if column < len(row)]
    return any(cells) and all(map(_PLAIN_NUMBER.fullmatch, cells))


def _blocks(text: TextIO, separator: str, schema: pl.Schema, row: int) -> Iterator[pl.DataFrame]:
    while lines := [*filter(None, [text.read(_BLOCK_CHARACTERS) + text.readline()])]:
        quotes = lines[0].count('"')
        while quotes % 2 and (line := text.readline()):  # finish a cell that spans lines
            lines.append(line)
            quotes += line.count('"')
        block = "".join(lines)
        frame = _regular(block, separator, schema)
        if frame is None:
            frame = pl.read_csv(_tidied(block, separator, len(schema), row), has_header=False, schema=schema)
        row += frame.height
        yield frame


def _regular(block: str, separator: str, schema: pl.Schema) -> pl.DataFrame | None:
    """Parse a block, unless it has something that Polars refuses or would pass over."""
    if block[0] != "\n" and ('"' not in block or f'{separator} "' not in block):
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_csv(block.encode(), has_header=False, separator=separator, schema=schema)
            # Polars fills a short row with nulls, which would hide cells that have slipped to the left.
            full = frame.height * (frame.width - 1)
            if not frame[:, -1].has_nulls() or "".join(block.split('"')[::2]).count(separator) == full:
                return frame
    return None


def _tidied(block: str, separator: str, width: int, first_row: int) -> bytes:
    """Write a block again as regular CSV, or name the row that prevents it."""
    rows: list[list[str]] = []
    try:
        for cells in csv.reader(io.StringIO(block), delimiter=separator, skipinitialspace=True, strict=True):
            cells = [cell.strip() for cell in cells]
            if any(cells[width:]) or (len(cells) < width and any(cells)):
                raise csv.Error(f"it has {len(cells)} cell{'s' * (len(cells) > 1)}, and the header has {width}")
            rows.append((cells + [""] * (width - len(cells)))[:width])
    except csv.Error as error:
        cause = error if "header" in str(error) else f"a quotation mark is not closed, or text follows it ({error})"
        raise ValueError(f"row {first_row + len(rows)}: {cause}") from None
    tidy = io.StringIO()
    csv.writer(tidy, lineterminator="\n").writerows(rows)
    return tidy.getvalue().encode()

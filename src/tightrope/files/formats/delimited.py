"""Reads CSV, TSV and their kin. CleverCSV finds the separator, and Polars parses."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from statistics import median_high
from typing import NamedTuple, TextIO

import clevercsv
import polars as pl

from tightrope.files.cells import GROUPED

SAMPLE_ROWS = 100
_SAMPLE_CHARACTERS = 1 << 15
_BLOCK_CHARACTERS = 1 << 23  # the file's text is never all in memory
_PLAIN_NUMBER = re.compile(r"(-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?)?")


class Grid(NamedTuple):
    header: Sequence[str | None]
    body: pl.DataFrame
    header_row: int  # as a spreadsheet counts
    decimal: str | None = "."


def header_position(rows: Sequence[Sequence[str | None]]) -> int:
    """The first row that is about as full as the others. Titles and notes above it have fewer cells."""
    # The first column is left out of the count, because pandas gives its index no name.
    filled = [sum(bool(cell and cell.strip()) for cell in row[1:]) for row in rows]
    usual = median_high([count for count in filled if count] or [0])
    for position, row in enumerate(rows):
        if filled[position] >= 0.8 * usual and any(row):
            return position
    raise ValueError("it is empty")


def read_delimited(text: TextIO, verbatim: Callable[[str], bool]) -> Grid:
    """Columns of plain numbers are parsed at once, to save memory. The rest, and the `verbatim` ones, stay text."""
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 30))  # a cell may hold a whole prompt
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
    decimal = _decimal_mark([cell.strip() for cell in chain(*rows)], separator)
    numeric = [decimal == "." and not verbatim(name) and _all_numbers(rows, at) for at, name in enumerate(header)]

    def body(numeric: list[bool]) -> pl.DataFrame:
        from_top(header_row)
        schema = pl.Schema({str(at): pl.Float64() if flag else pl.String() for at, flag in enumerate(numeric)})
        return pl.concat([schema.to_frame(), *_blocks(text, separator, schema, header_row + 1)], rechunk=False)

    try:
        return Grid(header, body(numeric), header_row, decimal)
    except pl.exceptions.PolarsError:  # further down, a column holds something other than numbers
        return Grid(header, body([False] * len(header)), header_row, decimal)


def _all_numbers(rows: list[list[str]], column: int) -> bool:
    cells = [row[column] for row in rows if column < len(row)]
    return any(cells) and all(map(_PLAIN_NUMBER.fullmatch, cells))


def _decimal_mark(cells: list[str], separator: str) -> str | None:
    """The commoner mark among the numbers that can be read in only one way, or None if it could be either."""
    clear = [cell for cell in cells if re.fullmatch(r"[-+]?\d+[.,]\d+([eE].*)?", cell) and not re.match(GROUPED, cell)]
    commas = sum("," in cell for cell in clear)
    if not clear and separator == ";":
        return None
    return "," if commas > len(clear) / 2 else "."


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

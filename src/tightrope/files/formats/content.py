"""What the readers share: a file's bytes unpacked and decoded, and the grid of cells that each reader makes of them."""

import gzip
import io
import json
from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

import polars as pl
from bs4 import UnicodeDammit

from tightrope.files.amounts import Notation

SAMPLE_ROWS = 100
MOST_NESTING = 32
_MOST_EMPTY_CELLS = 10**7
_MOST_UNPACKED, _ALWAYS_UNPACKED, _MOST_COMPRESSION = 2 * 10**9, 10**8, 200


class Grid(NamedTuple):
    header: Sequence[str | None]
    body: pl.DataFrame
    header_row: int = 0  # as a spreadsheet counts
    notation: Notation = Notation()
    lines: Sequence[int] | None = None  # each row's line, where rows do not simply follow the header
    outcomes: Sequence[str] = ()  # the columns that the format itself says are outcomes


def as_utf8(content: bytes) -> bytes:
    """Text that was saved as UTF-8, UTF-16 or Windows-1252."""
    if not content:
        return content
    decoded = UnicodeDammit(content, user_encodings=[json.detect_encoding(content), "windows-1252"])
    return (decoded.unicode_markup or "").encode()


def gunzipped(content: bytes) -> bytes:
    with gzip.GzipFile(fileobj=io.BytesIO(content)) as file:
        check_unpacked(file.seek(_most_unpacked(len(content)) + 1), len(content))  # seeking holds nothing in memory
        file.rewind()
        return file.read()


def check_unpacked(size: int, packed: int) -> None:
    if size > (most := _most_unpacked(packed)):
        raise ValueError(
            f"it unpacks to over {most / 1e6:,.0f} MB, the limit for a compressed file of its size; "
            "give it unpacked, or as Parquet"
        )


def _most_unpacked(packed: int) -> int:
    return min(max(_MOST_COMPRESSION * packed, _ALWAYS_UNPACKED), _MOST_UNPACKED)


def is_too_sparse(cells: float, filled: int) -> bool:
    """Whether a grid would take far more memory than what is in it."""
    return cells > _MOST_EMPTY_CELLS + 4 * filled


def header_position(rows: Sequence[Sequence[str | None]]) -> int:
    """The first row that is about as full as the others. Titles and notes above it have fewer cells."""
    # The first column is left out of the count, because pandas gives its index no name.
    filled = [sum(bool(cell and cell.strip()) for cell in row[1:]) for row in rows]
    usual = median_high([count for count in filled if count] or [0])
    for position, row in enumerate(rows):
        if filled[position] >= 0.8 * usual and any(row):
            return position
    raise ValueError("it is empty")

"""Reads JSON Lines, or a JSON array of objects."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from tightrope.files.formats.content import MOST_NESTING, Grid, is_too_sparse
from tightrope.files.formats.frames import from_rows

_KEY, _WINDOW = re.compile(rb'"[^"]*+"\s*:'), 1 << 16
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}\n'))


def is_json(content: bytes) -> bool:
    return bool(re.search(rb'^[ \t\r\[]*\{\s*"[^"]', content[:1000], re.MULTILINE) or content.startswith(b"[[["))


def read_json(content: bytes) -> Grid:
    is_array = re.match(rb"\s*\[", content)
    if _is_plain(content):
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
            frame = (pl.read_json if is_array else pl.read_ndjson)(content, infer_schema_length=None)
            return Grid(frame.columns, frame)
    # Python's parser is slower, but it reads the NaN that Python writes, and it can say where a fault is.
    rows = _parsed(content, 1) if is_array else [row for _, row in json_lines(content, empty={})]
    if not all(isinstance(row, dict) for row in rows):
        raise ValueError("each row must be a JSON object")
    frame = from_rows(rows)
    return Grid(frame.columns, frame)


def json_lines(content: bytes, empty: Any = None) -> Iterator[tuple[int, Any]]:
    """Each line's number and value."""
    for number, line in enumerate(content.splitlines(), 1):
        yield number, _parsed(line, number) if line.strip() else empty


def _parsed(text: bytes, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {first_line + error.lineno - 1} is not JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError(f"line {first_line} is nested deeper than the limit of {MOST_NESTING} levels") from None


def _is_plain(content: bytes) -> bool:
    """Whether it is safe to give to Polars, which ends the process if nesting or a column for each key is too much."""
    marks = np.frombuffer(content.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE), np.uint8)
    quoted = np.logical_xor.accumulate(marks == ord('"'))
    brackets = marks[~quoted & (marks > ord('"'))]
    depth = np.cumsum(np.where((brackets == ord("[")) | (brackets == ord("{")), 1, -1))
    if (quoted & (marks == ord("\n"))).any() or not ((depth >= 0) & (depth <= MOST_NESTING)).all():
        return False
    objects = depth[brackets == ord("{")]
    rows = np.sum(objects == objects.min(initial=MOST_NESTING))
    step = _WINDOW * min(1 + len(content) // (100 * _WINDOW), 10)  # of a long file, a tenth shows enough
    keys = [key for start in range(0, len(content), step) for key in _KEY.findall(content, start, start + _WINDOW)]
    return not is_too_sparse(rows * len(set(keys)), len(keys) * step // _WINDOW)

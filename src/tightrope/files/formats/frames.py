"""Takes a table that is already in Python: a pandas or Polars frame, a mapping of columns or a list of rows."""

import json
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

from tightrope.files.formats.content import MOST_NESTING, is_too_sparse


def from_memory(source: Any) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect()
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        return from_rows(source)
    if not hasattr(source, "items"):
        kind = type(source).__name__
        raise TypeError(f"a table must be a path, a data frame, a mapping of columns or a list of rows, not {kind}")
    columns = [series(str(name), values) for name, values in source.items()]
    refuse_repeats("the table", [column.name for column in columns])
    for column in columns:
        if len(column) != len(first := columns[0]):
            raise ValueError(f"column {column.name!r} has {len(column)} rows, and {first.name!r} has {len(first)}")
    return pl.DataFrame(columns)


def from_rows(rows: Sequence[Mapping[Any, Any]]) -> pl.DataFrame:
    flat = [dict(_leaves(row, "", 1)) for row in rows]
    counts = Counter(key for row in flat for key in row)
    if is_too_sparse(len(counts) * len(flat), counts.total()):  # as where an object is keyed by ids
        warnings.warn(f"the rows have {len(counts):,} keys; those in under 1% of them are left out", stacklevel=2)
        counts = Counter({key: count for key, count in counts.items() if 100 * count >= len(flat)})
    return pl.DataFrame([series(key, [row.get(key) for row in flat]) for key in counts])


def _leaves(row: Mapping[Any, Any], path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > MOST_NESTING:
        raise ValueError(f"{path[:40]!r}... is nested deeper than the limit of {MOST_NESTING} levels")
    for key, value in row.items():
        if type(value) is dict:
            yield from _leaves(value, f"{path}{key}.", depth + 1)
        else:
            yield f"{path}{key}", value


def series(name: str, values: Any) -> pl.Series:
    # Polars converts pandas' text columns only through pyarrow, which is a large install.
    if hasattr(values, "notna"):
        simple = isinstance(values.dtype, np.dtype) and values.dtype != object
        values = values.to_numpy() if simple else values.astype(object).where(values.notna(), None)
    if isinstance(values, pl.Series) or (isinstance(values, np.ndarray) and values.dtype.kind in "biuf"):
        return pl.Series(name, values)
    if isinstance(values, np.ndarray) and values.dtype.kind in "Mm":
        return pl.Series(name, values.astype(f"{values.dtype.kind}8[us]"))
    try:
        return _from_cells(name, list(values))
    except (TypeError, OverflowError, RecursionError, pl.exceptions.PolarsError):
        raise TypeError(f"column {name!r} must be a sequence of numbers, texts, times or arrays") from None


def _from_cells(name: str, cells: list[Any]) -> pl.Series:
    kinds = set(map(type, cells))
    if any(issubclass(kind, np.ndarray | np.generic) for kind in kinds):
        cells = [cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell for cell in cells]
        kinds = set(map(type, cells))
    if any(issubclass(kind, datetime) for kind in kinds):  # by the zone data that they came with, and not Polars' own
        cells = [cell.astimezone(UTC) if getattr(cell, "tzinfo", None) else cell for cell in cells]
    if kinds & {list, tuple}:
        entries = {type(entry) for cell in cells if isinstance(cell, list | tuple) for entry in cell}
        numeric = all(issubclass(kind, int | float | np.number | None) for kind in entries)
        if numeric and kinds <= {list, tuple, type(None)}:
            return pl.Series(name, cells, pl.List(pl.Float64), strict=False)
        # Polars would drop whatever does not fit the type of the first cell.
        cells = [json.dumps(cell, default=str) if isinstance(cell, list | tuple) else cell for cell in cells]
    return pl.Series(name, cells, strict=False)


def refuse_repeats(name: str, titles: list[str]) -> None:
    if len(set(titles)) < len(titles):
        raise ValueError(f"{name} has more than one column named {Counter(titles).most_common(1)[0][0]!r}")

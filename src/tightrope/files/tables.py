"""Opens a table in any of the supported formats."""

import os
from typing import Any

import polars as pl

from tightrope.files.columns import Table


def read_table(source: Any) -> pl.DataFrame:
    """Read a path, a pandas or Polars frame, or a mapping of columns."""
    return open_table(source).frame


def open_table(source: Any) -> Table:
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        return Table(pl.read_parquet(name) if name.endswith(".parquet") else pl.read_csv(name), name)
    if not isinstance(source, pl.DataFrame):
        source = pl.DataFrame({str(name): list(source[name]) for name in source})
    return Table(source, "the table")

"""What tables and logs share: the columns that a bandit sees before it decides, and the clock."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tightrope.bandit.log_columns import CONTEXT_PREFIX, PREFIX, RESERVED
from tightrope.files.cells import are_records, folded
from tightrope.files.columns import Table
from tightrope.files.dates import are_dates

_ON_THE_CLOCK = ("period", "start", "until")


class BanditLike(Protocol):
    """A `Bandit` or a `Spec`."""

    @property
    def actions(self) -> Sequence[Any] | None: ...
    @property
    def outcomes(self) -> Sequence[str]: ...
    @property
    def constraints(self) -> Sequence[Any]: ...
    @property
    def settings(self) -> dict[str, Any]: ...


def groups_of(bandit: BanditLike) -> list[Any]:
    """The keys of the context that constraints go by."""
    keys = (getattr(constraint, "by", None) for constraint in bandit.constraints)
    return [key for key in dict.fromkeys(keys) if key not in (None, "action")]


def labels_of(bandit: BanditLike) -> list[Any]:
    """The columns that hold labels, even where these look like numbers."""
    return [*(bandit.settings.get("categorical") or ()), *(bandit.settings.get("text") or ()), *groups_of(bandit)]


def read_contexts(
    table: Table, bandit: BanditLike, is_result: Callable[[str], bool], spare: Sequence[Any]
) -> pl.DataFrame:
    """The features and the keys that constraints go by, under the names that the bandit gives them.

    A column that `is_result` is known only after deciding, and can never be among them. A `spare` column, like a
    column of dates, is a feature only if the bandit lists it.
    """
    groups, labels = groups_of(bandit), labels_of(bandit)
    features = bandit.settings.get("features")
    if not all(isinstance(name, str) for name in (*labels, *(features or ()))):
        raise ValueError("to read a table or a log, features and categorical must hold names of columns, not positions")

    def title_of(name: str) -> str:
        is_free = name in table.frame and not (is_result(name) or name in RESERVED)
        return CONTEXT_PREFIX + name if CONTEXT_PREFIX + name in table.frame and not is_free else name

    def name_of(title: str) -> str:
        return name if title_of(name := title.removeprefix(CONTEXT_PREFIX)) == title else title

    skipped = {table.column(title_of(name)).name for name in labels}
    if features is None:
        skipped |= {title for name in spare if name for title in table.matches(name)}
        others = [c for c in table.frame if not (c.name in skipped or is_result(c.name))]
        names = [name_of(c.name) for c in others if not (are_dates(c) or are_records(c))]
        features = sorted([*names, *labels], key=folded)  # so that the order of the columns changes nothing
    columns = []
    for name in dict.fromkeys([*features, *groups]):
        if is_result(table.find(title := title_of(name)) or name):
            raise ValueError(f"{table.name}: {name!r} is known only after a decision, so it cannot be in the context")
        column = table.labels(title) if name in labels else table.typed(title)
        if column.dtype.is_nested() and are_records(column):
            raise ValueError(f"{table.name}: column {name!r} holds lists of other things than numbers")
        table.warn_of_slips(column)
        columns.append((column.cast(pl.String) if column.dtype.is_temporal() else column).alias(name))
    return pl.DataFrame(columns)


def read_times(table: Table, bandit: BanditLike, name: str | None) -> NDArray[np.float64] | None:
    """Epoch seconds from the named column or, where the bandit needs a clock, from a column called time."""
    budgets = [each for each in bandit.constraints if any(getattr(each, key, None) for key in _ON_THE_CLOCK)]
    if name is None:
        if not budgets and not isinstance(bandit.settings.get("expire_after"), timedelta):
            return None
        name = PREFIX + "time" if PREFIX + "time" in table.frame else "time"
        if not table.find(name):
            needy = "A budget" if budgets else "expire_after"
            raise table.lacks("time", f". {needy} runs on the clock: name the column with --time (time= in Python)")
    return table.times(name, (budgets and budgets[0].timezone) or "UTC")


def time_order(times: NDArray[np.float64] | None) -> slice | NDArray[np.intp]:
    """The index that puts rows in order of time. It copies nothing where they already are."""
    return slice(None) if times is None or (np.diff(times) >= 0).all() else np.argsort(times, kind="stable")


def take(contexts: pl.DataFrame, index: slice | NDArray[np.intp]) -> pl.DataFrame:
    return contexts[index] if contexts.width else contexts

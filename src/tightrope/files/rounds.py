"""A table that gives the outcomes of every action in each round.

The wide layout has a row for each round, and a column `outcome:action` for each pair. The long layout has a row for
each round and available action, with the columns `round` and `action` and a column for each outcome.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tightrope.files.cells import folded
from tightrope.files.columns import Table
from tightrope.files.contexts import BanditLike, labels_of, read_contexts, read_times, take, time_order
from tightrope.files.tables import open_table

_MOST_LABELS = 100  # of an action feature: each label takes a number for every round and action
_MOST_CELLS = 10**9


@dataclass(frozen=True)
class Rounds:
    """The arguments of `Bandit.replay`, for T rounds and K actions. `len` gives T."""

    actions: tuple[Any, ...]
    contexts: pl.DataFrame  # with no columns, and so no rows, where there are no features
    outcomes: dict[str, NDArray[np.float64]]  # (T, K), zero where the action is not available
    available: NDArray[np.bool_] | None = None  # (T, K)
    action_features: NDArray[np.float64] | None = None  # (T, K, F)
    times: NDArray[np.float64] | None = None  # epoch seconds

    def __len__(self) -> int:
        return len(next(iter(self.outcomes.values())))


def read_rounds(source: Any, bandit: BanditLike, time: str | None = None) -> Rounds:
    """Read a table in the wide or the long layout. `Rounds` are returned as they are."""
    if isinstance(source, Rounds):
        return source
    table = open_table(source, verbatim=["round", "action", *labels_of(bandit)])
    objective = folded(bandit.outcomes[0]) + ":"
    if bandit.actions is not None and any(folded(title).startswith(objective) for title in table.frame.columns):
        return _wide(table, bandit, tuple(bandit.actions), time)
    if table.find("round") or bandit.actions is None:
        return _long(table, bandit, time)
    advice = ". A backtest needs every action's outcomes; for a log, use evaluate" if table.find("action") else ""
    raise table.lacks(f"{bandit.outcomes[0]}:{next(iter(bandit.actions), 'ACTION')}", advice)


def _wide(table: Table, bandit: BanditLike, actions: tuple[Any, ...], time: str | None) -> Rounds:
    defaults = bandit.settings.get("defaults") or {}
    times = read_times(table, bandit, time)
    order = time_order(times)
    outcomes = {name: np.empty((table.frame.height, len(actions))) for name in bandit.outcomes}
    for name, values in outcomes.items():
        for position, action in enumerate(actions):
            values[:, position] = table.numbers(f"{name}:{action}", defaults.get(name))[order]
    if len(table.rows) > 10 and all(_ends_with_sums(values) for values in outcomes.values()):
        raise ValueError(f"{table.name}: row {table.rows[-1]} holds the totals of the rows above it; remove it")
    contexts = read_contexts(table, bandit, _is_outcome(table, bandit, actions), [time or "round", "round"])
    return Rounds(actions, take(contexts, order), outcomes, times=None if times is None else times[order].copy())


def _ends_with_sums(values: NDArray[np.float64]) -> bool:
    above = values[:-1]
    return bool(np.allclose(values[-1], above.sum(0), 1e-2, 0) and (np.count_nonzero(above, 0) > 2).any())


def _is_outcome(table: Table, bandit: BanditLike, actions: tuple[Any, ...]) -> Callable[[str], bool]:
    """Also covers the outcomes and actions that the table has and the bandit leaves out."""
    outcomes = set(map(folded, bandit.outcomes))
    titles = list(map(folded, table.frame.columns))
    endings = {":" + folded(action) for action in actions}
    endings |= {title[len(name) :] for title in titles for name in outcomes if title.startswith(name + ":")}
    outcomes |= {title.removesuffix(ending) for title in titles for ending in endings if title.endswith(ending)}
    starts = tuple(name + ":" for name in outcomes)
    return lambda title: (folded(title) + ":").startswith(starts)


def _long(table: Table, bandit: BanditLike, time: str | None) -> Rounds:
    times = read_times(table, bandit, time)
    rounds, first = _round_of_each_row(table, times)
    if bandit.actions is None:
        positions = pl.DataFrame({"round": rounds}).select(pl.int_range(pl.len()).over("round")).to_series().to_numpy()
        actions = tuple(range(positions.max() + 1))
    else:
        actions = tuple(bandit.actions)
        positions = table.positions("action", actions)
        repeated = ~pl.Series(rounds * len(actions) + positions).is_first_distinct()
        table.refuse("action", repeated, "already has a row in this round")

    def spread(values: NDArray[Any]) -> NDArray[Any]:
        shape = (len(first), len(actions), *values.shape[1:])
        if np.prod(shape, dtype=float) > _MOST_CELLS:
            raise ValueError(
                f"{table.name}: {' × '.join(map(str, shape))} numbers are over the limit of {_MOST_CELLS:,}"
            )
        result = np.zeros(shape, values.dtype)
        result[rounds, positions] = values
        return result

    defaults = bandit.settings.get("defaults") or {}
    outcomes = {name: spread(table.numbers(name, defaults.get(name))) for name in bandit.outcomes}
    results = {table.find(name) for name in outcomes}
    columns = read_contexts(table, bandit, results.__contains__, ["round", "action", time])
    varying = [column for column in columns if not column.eq_missing(column[first[rounds]]).all()]
    for column in varying:
        if any(getattr(constraint, "by", None) == column.name for constraint in bandit.constraints):
            table.refuse(column.name, column.ne_missing(column[first[rounds]]), "is not the group of its round")
    if varying and bandit.settings.get("features") is None:
        raise ValueError(
            f"{table.name}: column {varying[0].name!r} differs between the actions of a round, as an outcome would; "
            "list under features the columns that are known before deciding"
        )
    labels = bandit.settings.get("categorical") or ()
    blocks = [_as_numbers(table, column, column.name in labels) for column in varying]
    return Rounds(
        actions,
        take(columns.drop(column.name for column in varying), first),
        outcomes,
        None if len(rounds) == len(first) * len(actions) else spread(np.ones(len(rounds), bool)),
        spread(np.column_stack(blocks)) if blocks else None,
        None if times is None else times[first],
    )


def _round_of_each_row(table: Table, times: NDArray[np.float64] | None) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Also return each round's first row. Rounds go by time, then by their numbers or else as they first appear."""
    names = table.column("round")
    exact = names.cast(pl.Int128, strict=False) if names.dtype == pl.String else None  # as floats, long ids would merge
    names = table.typed("round", strict=False) if exact is None or exact.has_nulls() else exact
    table.refuse("round", names.is_null().to_numpy() | names.dtype.is_nested(), "names no round")
    _, first, rounds = np.unique(names.rank("dense").to_numpy(), return_index=True, return_inverse=True)
    order = np.argsort(first) if names.dtype == pl.String else np.arange(len(first))
    if times is not None:
        order = order[time_order(times[first[order]])]
    return np.argsort(order)[rounds], first[order]


def _as_numbers(table: Table, column: pl.Series, is_label: bool) -> NDArray[np.float64]:
    """An action feature as a block of numbers. A label becomes one indicator for each of its values."""
    if column.dtype.is_nested():
        lengths = column.cast(pl.List(pl.Float64), strict=False).list.len().fill_null(0)
        table.refuse(column.name, (lengths != lengths[0]) | (lengths == 0), "is not an array as long as the others")
        block = column.explode().cast(pl.Float64, strict=False).to_numpy().reshape(len(column), -1)
        table.refuse(column.name, ~np.isfinite(block).all(1), "holds something other than finite numbers")
        return block
    if column.dtype != pl.String and not is_label:
        return table.numbers(column.name)
    if (count := column.n_unique()) > _MOST_LABELS:
        raise ValueError(
            f"{table.name}: action feature {column.name!r} has {count:,} labels; the limit is {_MOST_LABELS}"
        )
    return np.asarray(np.eye(count)[column.rank("dense").fill_null(count).to_numpy() - 1])

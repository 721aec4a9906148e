"""Whatever `Bandit` takes, as JSON bodies that keep to the service's limits."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from datetime import date, timedelta
from decimal import Decimal
from numbers import Integral, Real
from reprlib import repr as brief
from typing import Any

from tightrope._utils.validation import number, serves_all_rows, whole

MOST_ROWS = 1_000
LARGEST_BODY = 4 * 2**20


def encode(body: Mapping[str, Any]) -> bytes:
    given = {key: value for key, value in body.items() if value is not None}
    return json.dumps(given, default=plain, separators=(",", ":")).encode()


def split(columns: Mapping[str, Any], count: int) -> Iterator[bytes]:
    """A batch as consecutive bodies. A column is a list with an entry for each row, or a mapping of such lists."""

    def bodies(start: int, stop: int) -> Iterator[bytes]:
        body = encode(_cut(columns, slice(start, stop)))
        if len(body) <= LARGEST_BODY or stop - start == 1:
            yield body
            return
        step = max((stop - start) // (len(body) // LARGEST_BODY + 1), 1)
        for first in range(start, stop, step):
            yield from bodies(first, min(first + step, stop))

    _check_lengths(columns, count)
    for start in range(0, max(count, 1), MOST_ROWS):
        yield from bodies(start, min(start + MOST_ROWS, count))


def _cut(column: Any, rows: slice) -> Any:
    if isinstance(column, dict):
        return {name: _cut(each, rows) for name, each in column.items()}
    return column and column[rows]


def _check_lengths(columns: Mapping[str, Any], count: int) -> None:
    for name, column in columns.items():
        if isinstance(column, dict):
            _check_lengths(column, count)
        elif column is not None and len(column) != count:
            raise ValueError(f"{name!r} has {len(column)} entries for {count} decisions")


def plain(value: Any) -> Any:
    """What JSON has no form for: arrays, their scalars, other collections, and times."""
    if hasattr(value, "keys") and (isinstance(value, Mapping) or all(isinstance(key, str) for key in value.keys())):  # noqa: SIM118
        return dict(value)  # also a row of a pandas frame
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Decimal | Real):
        return float(value)
    if isinstance(value, date):
        return value.isoformat() if value == value else None  # pandas' NaT is a date
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s" if value % timedelta(days=1) else f"{value.days}d"
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    if type(value).__name__ == "NAType":  # pandas.NA
        return None
    raise TypeError(f"cannot send a {type(value).__name__}: use numbers, text, booleans, arrays or None")


def features(value: Any) -> Any:
    """Among features, NaN means missing, which JSON writes as null."""
    match value:
        case float():
            return None if value != value else value
        case None | str() | int():
            return value
        case dict():
            return {key: features(item) for key, item in value.items()}
        case list():
            return [features(item) for item in value]
    return features(plain(value))


def rows(table: Any) -> list[Any]:
    """A count, an array, a list of rows, a mapping of columns or a data frame, as a list of rows."""
    if isinstance(table, Integral):
        return [None] * whole("the count of contexts", table, at_least=0, at_most=10_000_000)
    if hasattr(table, "to_dicts"):  # Polars
        table = table.to_dicts()
    elif hasattr(table, "columns"):  # pandas
        table = table.to_dict("records")
    elif isinstance(table, Mapping):
        table = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    return list(features(table))


def batch(contexts: Any, among: Any, action_features: Any) -> dict[str, Any]:
    """Columns with an entry for each row. One list of actions may serve as `among` for all rows."""
    contexts, among = rows(contexts), features(among)
    if among is not None and serves_all_rows(among):
        among = [among] * len(contexts)
    offers = None if action_features is None else list(map(rows, action_features))
    return {"contexts": contexts, "among": among, "action_features": offers}


def values_by_row(values: Any, count: int) -> list[Any] | None:
    """`known` or `max_cost` of a batch, as what `decide` takes for each row."""
    if not isinstance(values, Mapping):
        return None if values is None else list(values)
    columns = {}
    for name, given in features(values).items():
        is_per_row = isinstance(given, list) and any(isinstance(entry, list | dict) for entry in given)
        columns[name] = given if is_per_row else [given] * count
    _check_lengths(columns, count)
    return [{name: column[row] for name, column in columns.items()} for row in range(count)]


def id_of(decision: Any) -> Any:
    return getattr(decision, "id", decision)


def ids_of(decisions: Any) -> list[Any]:
    if isinstance(decisions, str) or not isinstance(decisions, Iterable):
        raise TypeError(f"decisions must be what decide_many returned, or a list of ids, not {brief(decisions)}")
    return list(map(id_of, getattr(decisions, "ids", decisions)))


def outcomes(given: Any, more: dict[str, Any]) -> dict[str, float]:
    return {name: _outcome(name, value) for name, value in _merged(given, more).items()}


def outcome_columns(given: Any, more: dict[str, Any]) -> dict[str, list[float]]:
    """Checked here, so that a bad value late in a long batch is refused before the first part is sent."""
    return {name: [_outcome(name, value) for value in column] for name, column in _merged(given, more).items()}


def _outcome(name: str, value: Any) -> float:
    if isinstance(value, float) and math.isfinite(value):
        return value
    value = value.tolist() if hasattr(value, "tolist") else value
    return float(value) if isinstance(value, bool) else number(repr(name), value)


def _merged(given: Any, more: dict[str, Any]) -> dict[str, Any]:
    """Outcomes given as a mapping or a data frame, as keywords, or both."""
    if not (given is None or isinstance(given, Mapping) or hasattr(given, "columns")):
        raise TypeError("outcomes must be named, as in learn(decision, reward=1.0)")
    named = {name: given[name] for name in getattr(given, "columns", given)} if given is not None else {}
    if twice := named.keys() & more.keys():
        raise ValueError(f"the outcome {twice.pop()!r} is given twice")
    return named | more


def constraint(given: Any) -> Mapping[str, Any]:
    """A constraint as a spec's table, which may also be given outright."""
    if isinstance(given, Mapping):
        return given
    if not hasattr(given, "kind"):
        raise TypeError(f"a constraint must be such as tr.Budget(...), or a spec's table, not {brief(given)}")
    values = {field.name: getattr(given, field.name) for field in fields(given) if field.init}
    return {"kind": given.kind} | {key: value for key, value in values.items() if value is not None}

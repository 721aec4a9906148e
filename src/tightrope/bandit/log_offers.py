"""Reads back, from a log's columns, what each decision had on offer."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from reprlib import repr as brief
from typing import Any

import numpy as np

from tightrope.bandit.inputs.features import is_missing
from tightrope.bandit.log_columns import ACTION_FEATURES, AMONG, KNOWN, MAX_COST, OFFER_COLUMNS, as_json

_KEYWORDS = ("action_features", "known", "max_cost")
_WANTED = {
    AMONG: "is not a list of different actions",
    ACTION_FEATURES: "is not a list with an entry for each available action",
    KNOWN: "does not give, for each outcome, a number for each available action",
    MAX_COST: "does not give, for each outcome, a number for each available action",
}


@dataclass(frozen=True)
class Offers:
    """Arrays with an entry for each candidate, row after row. Row t has those from `starts[t]` to `starts[t + 1]`."""

    width: int  # the bandit's actions, or the most candidates in a row if they have no names
    starts: np.ndarray
    positions: np.ndarray  # among the bandit's actions, or -1 for one that it lacks
    action_features: np.ndarray | dict[str, np.ndarray] | None
    known: dict[str, np.ndarray]  # NaN in a row that gave none
    max_cost: dict[str, np.ndarray]

    @property
    def numbers_a_row(self) -> int:
        features = self.action_features
        each = features.shape[1] if isinstance(features, np.ndarray) else len(features or ())
        return self.width + each * int(np.diff(self.starts).max())

    def take(self, rows: np.ndarray) -> "Offers":
        counts = self.starts[rows + 1] - self.starts[rows]
        starts = np.r_[0, counts.cumsum()]
        entries = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], counts)
        taken = {name: _mapped(getattr(self, name), lambda values: values[entries]) for name in _KEYWORDS}
        return Offers(self.width, starts, self.positions[entries], **taken)

    def available(self) -> np.ndarray:
        """(rows, actions)"""
        counts = np.diff(self.starts)
        result = np.zeros((len(counts), self.width + 1), bool)  # the last is for -1
        result[np.repeat(np.arange(len(counts)), counts), self.positions] = True
        return result[:, :-1]


def _mapped(arrays: Any, function: Callable[[np.ndarray], np.ndarray]) -> Any:
    if isinstance(arrays, dict):
        return {name: function(values) for name, values in arrays.items()}
    return None if arrays is None else function(arrays)


def places_in(among: Any, actions: Any) -> np.ndarray:
    """Where each row's action stands in its own list, or -1: its number for a bandit that does not name its actions."""
    menus = (list(map(str, menu)) if isinstance(menu, list) else [] for menu in _decoded(AMONG, _listed(among), _row))
    pairs = zip(menus, map(str, _listed(actions)), strict=True)
    return np.array([menu.index(action) if action in menu else -1 for menu, action in pairs])


def named_in(among: Any, place: Callable[[int], str]) -> list[str]:
    """Every action that any row offers."""
    menus = {id(menu): menu for menu in _decoded(AMONG, _listed(among), place) if isinstance(menu, list)}
    return list(dict.fromkeys(str(name) for menu in menus.values() for name in menu))


def _row(row: int) -> str:
    return f"row {row + 1}"


def read_offers(
    columns: Mapping[str, Any],
    actions: Sequence[Any] | None,
    outcomes: Sequence[str],
    place: Callable[[int], str] = _row,
) -> Offers | None:
    """None if every row offers just the bandit's actions. `place` names a row in a message."""
    cells = {name: _listed(columns[name]) for name in OFFER_COLUMNS if name in columns}
    values = {name: list(_decoded(name, column, place)) for name, column in cells.items()}
    values = {name: column for name, column in values.items() if any(cell is not None for cell in column)}
    if actions is None and ACTION_FEATURES not in values:
        raise ValueError(f"a bandit that does not list its actions needs a log with the column {ACTION_FEATURES!r}")
    if not values:
        return None

    def each(name: str, read: Callable[[int, Any], Any]) -> list[Any]:
        results = []
        for row, cell in enumerate(values[name]):
            try:
                results.append(read(row, cell))
            except (ValueError, TypeError, AttributeError, OverflowError):
                raise ValueError(f"{place(row)}, column {name!r}: {brief(cell)} {_WANTED[name]}") from None
        return results

    if actions is None:
        menus = each(ACTION_FEATURES, lambda _, cell: range(len(cell)))
    elif AMONG in values:
        menus = each(AMONG, _Menus(actions).read)
        if len(values) == 1 and all(len(menu) == len(actions) and -1 not in menu for menu in set(menus)):
            return None
    else:
        menus = [range(len(actions))] * len(next(iter(values.values())))
    counts = list(map(len, menus))

    def amounts(name: str) -> dict[str, np.ndarray]:
        rows = each(name, lambda row, cell: _amounts(cell, counts[row])) if name in values else []
        return {
            outcome: np.array([x for row, n in zip(rows, counts, strict=True) for x in row.get(outcome, [np.nan] * n)])
            for outcome in outcomes
            if any(outcome in row for row in rows)
        }

    features = None
    if ACTION_FEATURES in values:
        features = _features(list(chain(*each(ACTION_FEATURES, lambda row, cell: _entries(cell, counts[row])))))
    positions = np.fromiter(chain(*menus), np.int32, sum(counts))
    width = max(counts) if actions is None else len(actions)
    return Offers(width, np.cumsum([0, *counts]), positions, features, amounts(KNOWN), amounts(MAX_COST))


class _Menus:
    """Turns lists of names into positions. A row that has no list offers every action."""

    def __init__(self, actions: Sequence[Any]) -> None:
        self.every = tuple(range(len(actions)))
        self.by_json = {as_json(action): position for position, action in enumerate(actions)}
        self.by_text = {str(action): position for position, action in enumerate(actions)}
        self.seen: dict[int, tuple[int, ...]] = {}  # equal cells were decoded into one list

    def read(self, _: int, names: Any) -> tuple[int, ...]:
        if names is None:
            return self.every
        if id(names) not in self.seen:
            menu = [self._position(name) for name in _entries(names, len(names))]
            if not menu or len(set(menu) - {-1}) < len(menu) - menu.count(-1):
                raise ValueError
            self.seen[id(names)] = tuple(menu)
        return self.seen[id(names)]

    def _position(self, name: Any) -> int:
        name = int(name) if isinstance(name, float) and name.is_integer() else name
        return self.by_text.get(str(name), -1) if (found := self.by_json.get(as_json(name))) is None else found


def _listed(column: Any) -> list[Any]:
    return column.to_list() if hasattr(column, "to_list") else list(column)


def _decoded(name: str, cells: Sequence[Any], place: Callable[[int], str]) -> Iterator[Any]:
    """A cell is JSON text, as `log_row` writes it, or already a list or a mapping."""
    seen: dict[str, Any] = {}
    for row, cell in enumerate(cells):
        if not isinstance(cell, str):
            yield None if is_missing(cell) else cell.tolist() if isinstance(cell, np.ndarray) else cell
            continue
        if cell not in seen:
            try:
                seen[cell] = json.loads(cell or "null")
            except (ValueError, RecursionError):
                raise ValueError(f"{place(row)}, column {name!r}: {brief(cell)} is not JSON") from None
        yield seen[cell]


def _entries(cell: Any, count: int) -> Sequence[Any]:
    if not isinstance(cell, list | tuple) or len(cell) != count or not count:
        raise ValueError
    return cell


def _amounts(cell: Any, count: int) -> dict[str, list[float]]:
    """One number stands for all of the row's actions."""
    return {
        outcome: [float(given)] * count if isinstance(given, int | float) else list(map(float, _entries(given, count)))
        for outcome, given in (cell or {}).items()
        if given is not None
    }


def _features(candidates: list[Any]) -> np.ndarray | dict[str, np.ndarray]:
    if all(isinstance(candidate, Mapping) for candidate in candidates):
        names = dict.fromkeys(name for candidate in candidates for name in candidate)
        return {name: _column([candidate.get(name) for candidate in candidates]) for name in names}
    try:
        if (block := np.array(candidates, float)).ndim == 2:
            return block
    except (ValueError, TypeError, OverflowError):
        pass
    raise ValueError(f"column {ACTION_FEATURES!r} must hold mappings, or rows of numbers that are all of one length")


def _column(values: list[Any]) -> np.ndarray:
    if set(map(type, values)) <= {float, bool, type(None)}:
        return np.array(values, float)
    return np.fromiter(values, object, len(values))

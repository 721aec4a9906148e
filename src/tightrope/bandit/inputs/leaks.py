"""Finds the columns of a log that were measured after the decision.

Weighted by 1 / probability, the rows of any one action stand for the whole log. So among rows that are alike in
something known beforehand, no action's weights add up to much more than the count of those rows. An action may have
had no chance in some rows, so only an excess is evidence.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from tightrope.bandit.inputs.features import is_missing

_ROWS = 20_000
_BINS = 8
_ENTRIES = 4  # of an array
_FIRST_ENTRY = re.compile(r"[\s,;|>]")
_EVIDENCE = 5  # standard errors, which chance reaches in fewer than one test in a million


def leaking(columns: Mapping[Any, Any], actions: np.ndarray, probabilities: np.ndarray) -> list[Any]:
    """The names of the columns whose values follow the logged action."""
    rows = slice(None, None, 1 + len(actions) // _ROWS)
    actions, weights = np.unique(actions[rows], return_inverse=True)[1], 1 / probabilities[rows]
    # Probabilities that are too low throughout are another fault.
    weights = weights / np.maximum(np.bincount(actions, weights) / len(actions), 1)[actions]
    return [
        name
        for name, column in columns.items()
        if any(_has_excess(groups, actions, weights) for groups in _groupings(_every(column, rows)))
    ]


def _every(column: Any, rows: slice) -> Any:
    return column[rows] if hasattr(column, "dtype") else list(column)[rows]


def refuse_leaking(columns: Mapping[Any, Any], actions: np.ndarray, probabilities: np.ndarray) -> None:
    if found := leaking(columns, actions, probabilities):
        raise ValueError(
            f"the log's {', '.join(map(repr, found))} cannot have been known before the decision, if its "
            "probabilities are true: the values follow the chosen action. List the columns that were under `features`"
        )


def _has_excess(groups: np.ndarray, actions: np.ndarray, weights: np.ndarray) -> bool:
    """In any one group, or in all together under the rule that half of the rows suggest for the other half."""
    width = groups.max() + 1
    cells, cell = np.unique(actions * width + groups, return_inverse=True)
    counts, sums = np.bincount(groups)[cells % width], np.bincount(cell, weights)
    if _exceeds(sums, np.bincount(cell, weights**2), counts):
        return True
    rule, rising = np.full(width, -1), np.argsort(np.bincount(cell[::2], weights[::2], len(cells)), kind="stable")
    rule[cells[rising] % width] = cells[rising] // width
    tested = np.flatnonzero(np.isin(groups[1::2], groups[::2])) * 2 + 1
    hits = weights[tested] * (rule[groups[tested]] == actions[tested])
    return _exceeds(hits.sum(), hits @ hits, len(hits))


def _exceeds(sums: Any, squares: Any, counts: Any) -> bool:
    return bool(np.any(sums - counts > _EVIDENCE * np.sqrt(np.maximum(squares - 2 * sums + counts, 1))))


def _groupings(column: Any) -> Iterator[np.ndarray]:
    """Ways to sort the rows into groups by one column. A served ranking gives the action away by its first entry."""
    if (numbers := _numbers(column)) is not None:
        yield _bins(numbers)
        return
    cells = [None if is_missing(cell) else cell for cell in getattr(column, "to_list", lambda: column)()]
    if any(hasattr(cell, "__len__") and not isinstance(cell, str) for cell in cells):
        entries = [list(islice(cell, _ENTRIES)) if isinstance(cell, Iterable) else [] for cell in cells]
        for place in range(max(map(len, entries))):
            yield from _groupings([each[place] if place < len(each) else None for each in entries])
        return
    labels = list(map(str, cells))
    for values in labels, [_FIRST_ENTRY.split(label.lstrip("[( "), 1)[0] for label in labels]:
        numbering: dict[str, int] = {}
        yield np.array([numbering.setdefault(value, len(numbering)) for value in values])


def _numbers(column: Any) -> np.ndarray | None:
    values = np.asarray(column) if hasattr(column, "dtype") else np.fromiter(column, object, len(column))
    if values.ndim == 1 and (values.dtype.kind in "biuf" or all(isinstance(each, Real | None) for each in values)):
        return values.astype(float)
    return None


def _bins(values: np.ndarray) -> np.ndarray:
    """Bins of about equal size, with one more for missing values."""
    return np.where(np.isnan(values), _BINS, np.searchsorted(np.sort(values), values) * _BINS // len(values))

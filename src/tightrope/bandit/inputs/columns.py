"""Many contexts at once: arrays, lists of mappings, mappings of columns and data frames."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import chain, filterfalse, islice
from numbers import Integral
from reprlib import repr as brief
from typing import Any

import numpy as np

from tightrope._utils.arrays import grown
from tightrope._utils.validation import whole
from tightrope.bandit.inputs.features import ARRAY, MISSING, Features, has_names, is_missing, numeric, text
from tightrope.bandit.inputs.text_keys import MOST_TALLY
from tightrope.bandit.inputs.topics import WIDTH
from tightrope.bandit.inputs.words import code


def as_columns(table: Any) -> dict[Any, Any] | None:
    """A data frame or a mapping of columns as a dict, or None for anything else."""
    if not isinstance(table, Mapping) and not hasattr(table, "columns"):
        return None
    names = list(table if isinstance(table, Mapping) else table.columns)
    if len(columns := {name: table[name] for name in names}) < len(names):
        raise ValueError(f"there is more than one column named {max(names, key=names.count)!r}")
    for name, column in columns.items():
        if isinstance(column, str) or not hasattr(column, "__len__"):
            raise TypeError(f"{name!r} must be a column with a value for each row, not {brief(column)}")
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        raise ValueError(f"the columns differ in length: {sorted(lengths)}")
    return columns


def encode_many(features: Features, contexts: Any) -> np.ndarray:
    """The contexts' rows (n, columns)."""
    if isinstance(contexts, Integral):
        contexts = np.empty((whole("the number of decisions", contexts, at_least=0), 0))
    if isinstance(contexts, np.ndarray) and contexts.dtype != object:
        if contexts.ndim != 2:
            raise ValueError(
                f"contexts must be a 2-D array with a row for each decision, not of shape {contexts.shape}"
            )
        if contexts.shape[1] == features.array_length:
            return numeric(ARRAY, contexts, 2)
        if not contexts.size:
            return _encode_columns(features, {}, len(contexts))
        by_position = ARRAY not in features.mapping(contexts[0])
        return _encode_columns(
            features, dict(enumerate(contexts.T)) if by_position else {ARRAY: contexts}, len(contexts)
        )
    if (columns := as_columns(contexts)) is not None:
        count = len(next(iter(columns.values()), ()) if isinstance(contexts, Mapping) else contexts)
        return _encode_columns(features, columns, count)
    if isinstance(contexts, str) or not isinstance(contexts, Sequence | np.ndarray):
        raise TypeError(f"contexts must be an array, a list, a data frame or a count, not {brief(contexts)}")
    mappings = [features.mapping(context) for context in contexts]
    if features.wanted or features.categorical or features.declared:
        features.check_spelling(dict.fromkeys(chain.from_iterable(mappings)))
    return stacked([features.encode(context) for context in mappings], features.columns)


def values_of(contexts: Any, key: Hashable) -> list[Any] | None:
    """One key's value in each of the contexts that `encode_many` took, or None if any lacks it."""
    if (columns := as_columns(contexts)) is not None:
        return list(_as_list(columns[key])) if key in columns else None
    if isinstance(contexts, Integral) or not all(has_names(context) and key in context for context in contexts):
        return None
    return [context[key] for context in contexts]


def stacked(rows: "list[array[float]]", columns: int) -> np.ndarray:
    """Rows as an array. Early rows may lack the columns that later ones brought."""
    return np.frombuffer(bytearray().join(row + MISSING * (columns - len(row)) for row in rows)).reshape(
        len(rows), columns
    )


def _encode_columns(features: Features, columns: dict[Any, Any], count: int) -> np.ndarray:
    features.check_spelling(columns)
    blocks = [_encode_column(features, key, column) for key, column in columns.items() if features.sees(key)]
    blocks += _encode_texts(features, columns, count).items()
    rows = np.full((count, features.columns), np.nan)
    for first, block in blocks:
        rows[:, first : first + block.shape[1]] = block
    return rows


def _encode_column(features: Features, key: Hashable, column: Any) -> tuple[int, np.ndarray]:
    values = np.asarray(column) if hasattr(column, "dtype") else np.fromiter(column, object, len(column))
    sample = next((value for value in values if not is_missing(value)), None)
    if sample is None:
        return 0, np.empty((len(values), 0))
    if values.ndim == 2:
        return features.column(key, features.arrays, values.shape[1]), numeric(key, values, 2)
    if isinstance(sample, str) or features.is_label(key):
        codes = _each_distinct(column, lambda value: np.nan if is_missing(value) else code(text(key, value)))
        return features.column(key, features.labels), codes[:, None]
    if values.dtype != object:
        return features.column(key, features.numbers), numeric(key, values, 1)[:, None]
    rows = stacked([features.encode({key: value}) for value in values], features.columns)
    first, length = features.arrays.get(key) or (features.numbers.get(key, 0), int(key in features.numbers))
    return first, grown(rows[:, first:], len(rows), length)


def _encode_texts(features: Features, columns: dict[Any, Any], count: int) -> dict[int, np.ndarray]:
    """The words of each key that holds text, by first column. Each text is learned from, so they are read in order."""
    texts = {}
    for key, column in columns.items():
        if key in features.labels and features.sees(key) and features.may_be_text(key):
            values = _as_list(column)
            if features.is_declared(key) or features.texts.may_hold(key, values):
                texts[key] = values
            else:
                for value in islice(filterfalse(is_missing, values), 2 * MOST_TALLY):  # more could not lower its tally
                    features.encode_words(key, text(key, value))
    blocks: dict[int, np.ndarray] = defaultdict(lambda: np.full((count, WIDTH), np.nan))
    for row, values in enumerate(zip(*texts.values(), strict=True)):
        for key, value in zip(texts, values, strict=True):
            if not is_missing(value) and (found := features.encode_words(key, text(key, value))):
                blocks[found[0]][row] = found[1]
    return blocks


def _as_list(column: Any) -> Any:
    return column.to_list() if hasattr(column, "to_list") else list(column)


def _each_distinct(column: Any, function: Callable[..., float]) -> np.ndarray:
    """Apply a function once to each distinct value, in the order first seen."""
    values = _as_list(column)
    try:
        distinct = dict.fromkeys(values)
    except TypeError:
        distinct = values  # the function names the value that is no label
    results = {value: function(value) for value in distinct}
    return np.fromiter(map(results.__getitem__, values), float, len(values))

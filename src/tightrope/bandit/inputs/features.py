"""Contexts as rows of numbers: a column for each key, in the order first seen.

Numbers stay as given, a label becomes a checksum of its text (so no vocabulary is kept) and NaN marks a missing
value. Scaling is left to the models. A key of free text keeps its label, which serves for the values that repeat, and
gains an array for its words.
"""

import copy
import math
from array import array
from collections.abc import Hashable, Mapping
from decimal import Decimal
from numbers import Real
from reprlib import repr as brief
from typing import Any, ClassVar, Self, TypeGuard

import numpy as np

from tightrope._persist.schema import ByKey, Part, Plain, Sizes, Stored, expect, wholes
from tightrope._utils.arrays import LARGEST
from tightrope.bandit.inputs.spelling import is_slip
from tightrope.bandit.inputs.text_keys import Texts
from tightrope.bandit.inputs.topics import WIDTH
from tightrope.bandit.inputs.words import code, looks_like_text

MOST_COLUMNS = 4096
ACTION = "action"  # the key of an action feature is (ACTION, name)
ARRAY = "context"  # a bare array is the mapping {ARRAY: array}
_WORDS = "words"  # the key of a text's array is (_WORDS, key), or (ACTION, _WORDS, name)
MISSING = array("d", [math.nan])
_FLOATS = frozenset({float, np.float64})
_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})


def _is_block(saved: Any) -> bool:
    return type(saved) is tuple and list(map(type, saved)) == [int, int] and 0 < saved[1] <= MOST_COLUMNS


class Features(Stored):
    """Restoring it fixes the size "columns"."""

    _schema: ClassVar = {
        "columns": wholes(below=MOST_COLUMNS + 1),
        "numbers": ByKey(wholes()),
        "labels": ByKey(wholes()),
        "arrays": ByKey(Plain("a first column and a length", _is_block)),
        "texts": Part(),
    }

    def __init__(self, features: tuple[Any, ...] | None, categorical: tuple[Any, ...], text: tuple[Any, ...]) -> None:
        self.wanted = None if features is None else dict.fromkeys(features)
        self.categorical = dict.fromkeys(categorical)
        self.declared, self.texts = dict.fromkeys(text), Texts()
        self.hidden: set[Hashable] = set()  # keys that are no feature unless `features` lists them
        self.numbers: dict[Hashable, int] = {}
        self.labels: dict[Hashable, int] = {}
        self.arrays: dict[Hashable, tuple[int, int]] = {}  # key → (first column, length)
        self.columns = 0
        self.accepted = 0  # columns

    def _restored(self, sizes: Sizes) -> None:
        taken = [*self.numbers.values(), *self.labels.values()]
        taken += [column for first, length in self.arrays.values() for column in range(first, first + length)]
        expect(sorted(taken) == list(range(self.columns)), "each column to belong to one key")
        expect(len(set(self.seen())) == len(self.seen()), "each key to be of one kind")
        expect(sizes.setdefault("columns", self.columns) == self.columns, f"{sizes['columns']} columns")
        self.accept()

    @property
    def array_length(self) -> int:
        """The length of a bare array that is the whole row as it stands, or -1."""
        return self.columns if self.arrays.get(ARRAY) == (0, self.columns) else -1

    def kinds(self) -> tuple[np.ndarray, np.ndarray]:
        """For each column, whether it holds labels and whether it is an action feature."""
        labels, of_action = np.zeros((2, self.columns), bool)
        labels[list(self.labels.values())] = True
        for key, column in (self.numbers | self.labels).items():
            of_action[column] = _of_action(key)
        for key, (first, length) in self.arrays.items():
            of_action[first : first + length] = _of_action(key)
        return labels, of_action

    def accept(self) -> None:
        """Keep what has been encoded so far."""
        self.accepted = self.columns
        self.texts.accept()

    def frozen(self) -> Self:
        """A copy that learns nothing from texts. New keys go in its own columns, beyond those of the original."""
        twin = copy.copy(self)
        twin.numbers, twin.labels, twin.arrays = dict(self.numbers), dict(self.labels), dict(self.arrays)
        twin.texts = copy.copy(self.texts)
        twin.texts.learns = False
        return twin

    def undo(self) -> None:
        """Forget all that a refused request brought: whatever was encoded since the last `accept`."""
        self.texts.undo()
        self.columns = self.accepted
        self.numbers = {key: column for key, column in self.numbers.items() if column < self.columns}
        self.labels = {key: column for key, column in self.labels.items() if column < self.columns}
        self.arrays = {key: block for key, block in self.arrays.items() if block[0] < self.columns}

    def mapping(self, context: Any) -> Mapping[Any, Any]:
        """Any context as a mapping."""
        if context is None:
            return {}
        if type(context) in (np.ndarray, list) and ARRAY in self.arrays and _is_array(context):
            return {ARRAY: context}
        if has_names(context):
            return context if isinstance(context, Mapping) else dict(context.items())
        if not _is_array(context):
            raise TypeError(f"a context must be a mapping, a 1-D array or None, not {brief(context)}")
        if self.by_position:
            return dict(enumerate(context))
        if self.wanted is not None and ARRAY not in self.wanted and self.wanted:
            raise ValueError("features lists names, so the context must be a mapping, not an array")
        if ARRAY not in self.arrays and any(isinstance(key, str) for key in self.seen()):
            raise ValueError("the context is an array, but earlier contexts had named features")
        return {ARRAY: context}

    @property
    def by_position(self) -> bool:
        """Whether `features`, `categorical` or `text` picks out entries of an array."""
        return any(isinstance(key, int) for key in (*self.categorical, *self.declared, *(self.wanted or ())))

    def encode(self, context: Mapping[Any, Any]) -> "array[float]":
        numbers, labels = self.numbers, self.labels
        if len(numbers) == self.columns > 4 and list(context) == list(numbers):  # a whole row of numbers, in order
            given = list(context.values())
            if _FLOATS.issuperset(map(type, given)) and math.hypot(*given) <= LARGEST:
                return array("d", given)
        row, strings = MISSING * self.columns, []
        for key, value in context.items():
            kind = type(value)
            if kind in _NUMBERS and -LARGEST <= value <= LARGEST and key in numbers:
                row[numbers[key]] = value
            elif kind is str and key in labels:
                row[labels[key]] = code(value)
                if key in self.texts.topics or key in self.texts.tallies or looks_like_text(value):
                    strings.append((key, value))
            elif value is not None and self.sees(key) and not is_missing(value):
                first, values = self._encode_any(key, value)
                row += MISSING * (self.columns - len(row))
                row[first : first + len(values)] = values
                if key in labels:
                    strings.append((key, text(key, value)))
        for key, value in strings:  # last, as in a table, so that both give the same columns
            if self.may_be_text(key) and (found := self.encode_words(key, value)):
                row += MISSING * (self.columns - len(row))
                row[found[0] : found[0] + WIDTH] = found[1]
        return row

    def may_be_text(self, key: Hashable) -> bool:
        """A request may have thousands of action features, so they are read as text only if that is asked for."""
        return self.is_declared(key) or not (_of_action(key) or key in self.categorical)

    def encode_words(self, key: Hashable, value: str) -> "tuple[int, array[float]] | None":
        """The first column and the numbers for a label's words, if its key holds text."""
        if (words := self.texts.read(key, value, self.is_declared(key))) is None:
            return None
        return self.column((ACTION, _WORDS, key[1]) if _of_action(key) else (_WORDS, key), self.arrays, WIDTH), words

    def sees(self, key: Hashable) -> bool:
        if _of_action(key):
            return True
        return key not in self.hidden if self.wanted is None else key in self.wanted

    def check_spelling(self, keys: Mapping[Any, Any]) -> None:
        """A listed key may be absent, so a slip shows only as a near spelling of one that has never come."""
        for setting, names in ("features", self.wanted), ("categorical", self.categorical), ("text", self.declared):
            if not names or names.keys() <= keys.keys():
                continue
            for name in names:
                if name in keys or name in self.numbers or name in self.labels or name in self.arrays:
                    continue
                for key in keys:
                    if key not in names and is_slip(name, key) and (ACTION, name) not in self.labels:
                        raise ValueError(
                            f"{setting} lists {name!r}, but the context has {key!r}: "
                            f"correct one or, if they are two keys, give {name!r} as None"
                        )

    def is_label(self, key: Hashable) -> bool:
        return key in self.labels or _as_listed(key) in self.categorical or self.is_declared(key)

    def is_declared(self, key: Hashable) -> bool:
        return _as_listed(key) in self.declared

    def column(self, key: Hashable, kind: dict[Hashable, Any], length: int = 1) -> int:
        """The first column of a key in `numbers`, `labels` or `arrays`, which is added if it is new."""
        if key not in kind:
            words = {id(self.numbers): "a number", id(self.labels): "text", id(self.arrays): "an array"}
            for other in (self.numbers, self.labels, self.arrays):
                if key in other:
                    hint = "; list it in `categorical` if it is a label" if kind is self.labels else ""
                    raise TypeError(f"{_name(key)} was {words[id(other)]} before and is {words[id(kind)]} now{hint}")
            if isinstance(key, str) and self.array_length > 0 and self.array_length == self.accepted:
                raise ValueError(f"the context has a feature named {key!r}, but earlier contexts were arrays")
            if self.columns + length > MOST_COLUMNS:
                raise ValueError(f"{_name(key)} brings the features above the limit of {MOST_COLUMNS:,} numbers")
            kind[key] = (self.columns, length) if kind is self.arrays else self.columns
            self.columns += length
            if kind is self.labels and self.may_be_text(key):
                self.texts.watch(key)
        if kind is not self.arrays:
            return int(kind[key])
        first, expected = self.arrays[key]
        if length != expected:
            raise ValueError(f"{_name(key)} has length {length}, but had length {expected} before")
        return first

    def seen(self) -> list[Hashable]:
        return [*self.numbers, *self.labels, *self.arrays]

    def _encode_any(self, key: Hashable, value: Any) -> tuple[int, "array[float]"]:
        if self.is_declared(key) and not np.isscalar(value):
            raise TypeError(f"{_name(key)} is listed in `text`, so it must be one string, not {brief(value)}")
        if _is_array(value):
            if not len(value) and key not in self.arrays:
                return 0, array("d")
            return self.column(key, self.arrays, len(value)), array("d", numeric(key, value, 1).tobytes())
        if isinstance(value, str) or (self.is_label(key) and np.isscalar(value)):
            return self.column(key, self.labels), array("d", [code(text(key, value))])
        if isinstance(value, Real | np.bool_ | Decimal):
            return self.column(key, self.numbers), array("d", numeric(key, [value], 1).tobytes())
        raise TypeError(f"{_name(key)} must be a number, text, a boolean or a 1-D array, not {brief(value)}")


def has_names(context: Any) -> bool:
    """Whether a context is a mapping, or a row of a data frame."""
    if isinstance(context, Mapping):
        return True
    return hasattr(context, "items") and any(isinstance(key, str) for key, _ in context.items())


def numeric(key: Hashable, values: Any, dimensions: int) -> np.ndarray:
    """A feature's values as floats, NaN where missing."""
    try:
        floats = np.asarray(values)
        if floats.dtype.kind not in "biufO" or (floats.dtype.kind == "O" and str in map(type, floats.flat)):
            raise TypeError
        floats = floats.astype(float, copy=False)
    except OverflowError:
        raise too_large(key) from None
    except (TypeError, ValueError):
        raise TypeError(f"{_name(key)} must hold numbers, in rows of one length, not {brief(values)}") from None
    if floats.ndim != dimensions:
        raise ValueError(f"{_name(key)} must be a {dimensions}-D array, not one of shape {floats.shape}")
    if not is_ordinary(floats) and max(np.fmax.reduce(floats, None), -np.fmin.reduce(floats, None)) > LARGEST:
        raise too_large(key)
    return floats


def is_ordinary(floats: np.ndarray) -> bool:
    """A quick test that passes for a small array with nothing missing and nothing near the limit."""
    return floats.size < 10_000 and bool(np.vdot(floats, floats) <= LARGEST * LARGEST)


def too_large(key: Hashable) -> ValueError:
    return ValueError(f"{_name(key)} is infinite or beyond ±{LARGEST:g}; use None or NaN for a missing value")


def is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ == "NAType"  # pandas.NA


def text(key: Hashable, value: object) -> str:
    """A label's text. 3, 3.0 and "3" are one label, since a table may hold any of them."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if not np.isscalar(value):
        raise TypeError(f"{_name(key)} must be a label (text or a number), not {brief(value)}")
    return str(value)


def _is_array(value: object) -> bool:
    if hasattr(value, "ndim"):
        return bool(value.ndim)
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | set | frozenset | Mapping)


def _of_action(key: Hashable) -> TypeGuard[tuple[Any, ...]]:
    return isinstance(key, tuple) and key[:1] == (ACTION,)


def _as_listed(key: Hashable) -> Hashable:
    return key[-1] if isinstance(key, tuple) else key


def _name(key: Hashable) -> str:
    if _of_action(key):
        return f"the action feature {key[1]!r}" if len(key) > 1 else "a row of action_features"
    return "the context" if key == ARRAY else f"the feature {brief(key)}"

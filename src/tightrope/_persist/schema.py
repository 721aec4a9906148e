"""What a part saves, declared field by field and checked on loading.

    class Tally(State):
        _schema = {"count": wholes("actions"), "mean": reals("outcomes actions", missing=True)}

A learner is loaded by building it anew from its settings, which makes every scratch array, and then restoring the
declared fields. A shape names its sizes. A name that is not yet in `sizes` is fixed by the first field that uses it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from reprlib import repr as brief
from typing import Any, ClassVar, Protocol

import numpy as np

Sizes = dict[str, int]


class Invalid(ValueError):
    """A document breaks its schema."""


class Entry(Protocol):
    def dump(self, value: Any) -> Any: ...

    def load(self, saved: Any, current: Any, sizes: Sizes) -> Any:
        """The checked value of a field, which holds `current` now."""


class Stored:
    """A part with a schema, which adds to those of its base classes."""

    _schema: ClassVar[dict[str, Entry]] = {}

    def _restored(self, sizes: Sizes) -> None:
        """Check what the schema cannot say, with `expect`, and rebuild what follows from the restored fields."""

    @classmethod
    def _is_reserved(cls, name: str) -> bool:
        """Whether an attribute is tightrope's, and so no attribute of a user's subclass."""
        return name in schema_of(cls)


def schema_of(cls: type) -> dict[str, Entry]:
    return {name: entry for base in cls.__mro__[::-1] for name, entry in vars(base).get("_schema", {}).items()}


def dump(part: Stored) -> dict[str, Any]:
    return {name: entry.dump(getattr(part, name)) for name, entry in schema_of(type(part)).items()}


def restore(part: Stored, document: Any, sizes: Sizes) -> None:
    """Fields are restored in the schema's order. After a failure the part must be thrown away."""
    schema = schema_of(type(part))
    expect_fields(document, *schema)
    for name, entry in schema.items():
        try:
            setattr(part, name, entry.load(document[name], getattr(part, name, None), sizes))
        except Invalid as error:
            raise Invalid(f"{name}: {error}") from None
    part._restored(sizes)


def expect(holds: Any, what: str, *found: Any) -> None:
    """What was `found` is written out only on failure, since that is slow for an array."""
    if not holds:
        raise Invalid(", not ".join([f"expected {what}", *map(brief, found)]))


def expect_fields(document: Any, *names: str) -> None:
    expect(isinstance(document, dict), "named fields", document)
    for name in names:
        expect(name in document, f"the field {name!r}")
    for name in document:
        expect(name in names, f"no field {brief(name)}")


def _expect_size(name: str, size: int, sizes: Sizes) -> None:
    expected = int(name) if name.isdigit() else sizes.setdefault(name, size)
    expect(size == expected, f"a length of {expected} ({name}), not {size}")


@dataclass(frozen=True)
class _Numbers:
    """An array or, with no shape, one number."""

    shape: str
    kinds: str  # as NumPy names them
    at_least: float = -math.inf
    below: float | str | None = None
    missing: bool = False
    infinite: bool = False

    def dump(self, value: Any) -> Any:
        return value

    def load(self, saved: Any, current: Any, sizes: Sizes) -> Any:
        names = self.shape.split()
        expect(isinstance(saved, np.ndarray if names else int | float | np.generic), "numbers", saved)
        values = np.asarray(saved)
        expect(values.dtype.kind in self.kinds, f"numbers of another type than {values.dtype}")
        expect(values.ndim == len(names), f"{len(names)} dimensions, not {values.ndim}")
        for name, size in zip(names, values.shape, strict=True):
            _expect_size(name, size, sizes)
        expect(self.missing or not np.isnan(values).any(), "no NaN")
        expect(self.infinite or not np.isinf(values).any(), "no infinity")
        expect(not (values < self.at_least).any(), f"nothing below {self.at_least:g}")
        if (below := sizes[self.below] if isinstance(self.below, str) else self.below) is not None:
            expect(not (values >= below).any(), f"values below {below:g}")
        return values.copy() if names else values.item()  # a document may use one array for several fields


def reals(
    shape: str = "",
    *,
    at_least: float = -math.inf,
    below: float | None = None,
    missing: bool = False,
    infinite: bool = False,
) -> Entry:
    """With `missing` they may be NaN."""
    return _Numbers(shape, "f" if shape else "fi", at_least, below, missing, infinite)


def wholes(shape: str = "", *, at_least: int = 0, below: int | str = 2**62) -> Entry:
    """An index must be `below` the name of a size, since compiled code checks no bounds."""
    return _Numbers(shape, "iu", at_least, below)


def flags(shape: str = "") -> Entry:
    return _Numbers(shape, "b")


@dataclass(frozen=True)
class Part:
    """A part with its own schema. It is restored in place, or into what `make` gives."""

    make: Callable[[], Stored] | None = None
    calls: tuple[str, str] | None = None  # a size's name in the part's own schema, and its name here
    own: tuple[str, ...] = ()  # sizes that hold for this part alone

    def dump(self, value: Stored) -> Any:
        return dump(value)

    def load(self, saved: Any, current: Any, sizes: Sizes) -> Any:
        part = self.make() if self.make else current
        restore(part, saved, sizes if self.calls is None else sizes | {self.calls[0]: sizes[self.calls[1]]})
        for name in self.own:
            del sizes[name]
        return part


@dataclass(frozen=True)
class Each:
    """A list of this `length`. A size that an item fixes holds for that item alone."""

    length: str
    item: Entry

    def dump(self, value: list[Any]) -> Any:
        return [self.item.dump(item) for item in value]

    def load(self, saved: Any, current: Any, sizes: Sizes) -> Any:
        expect(isinstance(saved, list), "a list", saved)
        _expect_size(self.length, len(saved), sizes)
        now = list(current or ()) + [None] * len(saved)
        return [self.item.load(item, before, dict(sizes)) for item, before in zip(saved, now, strict=False)]


@dataclass(frozen=True)
class ByKey:
    """A mapping with any keys. A size that an item fixes holds for that item alone."""

    item: Entry

    def dump(self, value: dict[Any, Any]) -> Any:
        return {key: self.item.dump(item) for key, item in value.items()}

    def load(self, saved: Any, current: Any, sizes: Sizes) -> Any:
        expect(isinstance(saved, dict), "a mapping", saved)
        return {key: self.item.load(item, None, dict(sizes)) for key, item in saved.items()}


@dataclass(frozen=True)
class Plain:
    """Text, a mapping or any other plain value, for which `holds` must be true."""

    what: str
    holds: Callable[[Any], object]

    def dump(self, value: Any) -> Any:
        return value

    def load(self, saved: Any, current: Any, sizes: Sizes) -> Any:
        expect(self.holds(saved), self.what, saved)
        return saved

"""Objects that users pass as settings, such as a constraint, a model or a domain, in a saved file.

Each is saved as its class's name and its constructor's arguments, which the constructor checks again on loading. A
user's subclass adds its own attributes. Loading imports nothing that a file names, and runs no user's constructor.
"""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from tightrope._persist.archive import Instance
from tightrope._persist.schema import Invalid, Stored, expect, expect_fields


class Setting(Stored):
    """A constructor that takes arguments keeps them, checked and plain, in `_arguments`: any `*args` under "*"."""

    _known: ClassVar[dict[str, type["Setting"]]] = {}
    _arguments: Any = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Setting._known[_name(cls)] = cls


def is_built_in(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "tightrope"


def describe(value: Any) -> Any:
    """A value with each `Setting` in it replaced by its description."""
    if not isinstance(value, Setting):
        return _within(value, describe)
    return Instance(
        _name(type(value)), {"arguments": describe(value._arguments or {}), "attributes": attributes(value)}
    )


def build(value: Any) -> Any:
    """The reverse of `describe`."""
    if not isinstance(value, Instance):
        return _within(value, build)
    if value.name not in Setting._known:
        raise Invalid(f"it holds a {value.name}; import that class first")
    expect_fields(value.fields, "arguments", "attributes")
    cls = Setting._known[value.name]
    made, arguments = cls.__new__(cls), build(value.fields["arguments"])
    if arguments or is_built_in(cls):
        next(filter(is_built_in, cls.__mro__)).__init__(made, *arguments.pop("*", ()), **arguments)  # type: ignore[misc]
    set_attributes(made, value.fields["attributes"])
    return made


def attributes(setting: Setting) -> dict[str, Any]:
    """What a user's subclass keeps."""
    return {name: describe(value) for name, value in vars(setting).items() if _is_users(type(setting), name)}


def set_attributes(setting: Setting, saved: Any) -> None:
    expect(isinstance(saved, dict), "attributes by name")
    for name in saved:
        expect(isinstance(name, str) and _is_users(type(setting), name), f"no attribute {name!r}")
    for name in attributes(setting):
        delattr(setting, name)
    vars(setting).update(build(saved))


def _is_users(cls: type[Setting], name: str) -> bool:
    if is_built_in(cls) or cls._is_reserved(name):
        return False
    return not any(name in inspect.get_annotations(base) for base in filter(is_built_in, cls.__mro__))


def _name(cls: type) -> str:
    return cls.__name__ if is_built_in(cls) else f"{cls.__module__}.{cls.__qualname__}"


def _within(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: change(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(change, value))
    return value

"""Makes the model and the policy that a spec names. Only built-in classes can be named, so a spec runs no code."""

import inspect
import re
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import tightrope
from tightrope._utils.validation import unknown


def model(given: str | dict[str, Any]) -> Any:
    """A name, a table with a `kind` and settings, or a table with one of those for each outcome."""
    if isinstance(given, dict) and "kind" not in given:
        return {outcome: _make("model", each, ["tightrope"]) for outcome, each in given.items()}
    return _make("model", given, ["tightrope"])


def policy(given: str | dict[str, Any]) -> Any:
    """A name, or a table with a `kind` and settings."""
    return _make("policy", given, ["tightrope", "tightrope.baselines"])


def _make(role: str, given: object, modules: list[str]) -> Any:
    settings = dict(given) if isinstance(given, dict) else {"kind": given}
    kind = settings.pop("kind", None)
    if not isinstance(kind, str):
        raise ValueError(f'a {role} must be a name, or a table that has kind = "NAME" and its settings')
    found = _find(role, kind, modules)
    arguments = inspect.getfullargspec(found.__init__)  # the class's own signature is that of State.__new__
    parameters = [*arguments.args[1:], *arguments.kwonlyargs]
    for key in settings:
        if key not in parameters:
            raise unknown(f"{found.__name__} setting", key, parameters)
    if len(arguments.args) - 1 > len(arguments.defaults or ()):  # only an estimator has no default
        raise ValueError(f"{found.__name__} takes a Python object, so a spec cannot name it")
    return found(**settings)


def _find(role: str, kind: str, modules: list[str]) -> Any:
    wanted = re.sub(r"[\s_-]", "", kind.lower())
    # Each class loads on first use, so all of them are looked at only to explain a mistake.
    for found in _classes(role, modules, lambda name: name.lower() == wanted):
        return found
    raise unknown(
        role, kind, [found.__name__.lower() for found in _classes(role, modules, lambda name: name[0].isupper())]
    )


def _classes(role: str, modules: list[str], chosen: Callable[[str], bool]) -> Iterator[type]:
    base = getattr(tightrope, role.title())
    for module in map(import_module, modules):
        for name in filter(chosen, dir(module)):
            if inspect.isclass(found := getattr(module, name)) and issubclass(found, base) and found is not base:
                yield found

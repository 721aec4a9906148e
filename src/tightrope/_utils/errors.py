"""The errors that callers are expected to catch."""

from importlib import import_module
from types import ModuleType
from typing import Any


class BudgetExhausted(RuntimeError):
    """No available action fits in what is left of a budget, and there is no fallback."""

    cancelled: Any = ()  # the decisions of a batch that had been made when the budget ran out


class UnknownDecision(ValueError, LookupError):
    """The id names no decision that the bandit still remembers."""


class MissingExtra(ImportError):
    """An optional part of tightrope is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import a module that one of the extras installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{error.name} is not installed. It comes with tightrope's '{extra}' extra: "
            f"in a clone of tightrope, run pip install '.[{extra}]'"
        ) from error

"""The experiments of `tightrope reproduce NAME`.

Each is a module with a one-line docstring and `run(settings: Settings) -> Report`. Its name has underscores where
NAME has hyphens. Modules whose names start with an underscore are helpers.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from tightrope._utils.validation import unknown, whole


@dataclass(frozen=True)
class Settings:
    """None leaves a choice to the experiment. `jobs`, `cluster` and `progress` are for `trials.run`."""

    seed: int = 0
    trials: int | None = None
    rounds: int | None = None
    data: Path | None = None
    jobs: int | None = None
    cluster: Any = None
    progress: Callable[[int], object] | None = None

    def __post_init__(self) -> None:
        whole("seed", self.seed, at_least=0)
        for name in ("trials", "rounds", "jobs"):
            if getattr(self, name) is not None:
                whole(name, getattr(self, name))


def names() -> list[str]:
    """Every NAME, without importing any of them."""
    return sorted(found.name.replace("_", "-") for found in pkgutil.iter_modules(__path__) if found.name[0] != "_")


def find(name: str) -> ModuleType:
    """The module of an experiment."""
    if name not in names():
        raise unknown("experiment", name, names())
    return import_module(f"{__name__}.{name.replace('-', '_')}")

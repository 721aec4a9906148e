"""A scikit-learn estimator in a saved file: its class's name and its parameters, and never a pickle."""

from importlib import import_module
from typing import Any

import numpy as np

from tightrope._persist.settings import Setting
from tightrope._utils.errors import require


class Recipe(Setting):
    """Stands for an unfitted estimator among a model's arguments."""

    def __init__(self, estimator: Any) -> None:
        self._arguments = {"estimator": estimator}

    @classmethod
    def of(cls, estimator: Any) -> "Recipe":
        return cls(_describe(estimator, "the estimator"))

    def make(self) -> Any:
        return _build(self._arguments["estimator"])


def _describe(value: Any, where: str) -> Any:
    if isinstance(value, str | int | float | np.number | np.bool_ | np.ndarray | None):
        return value
    if type(value) in (list, tuple):
        return type(value)(_describe(item, where) for item in value)
    if type(value) is dict:
        return {"items": _describe(list(value.items()), where)}
    kind = type(value)
    module = ".".join(part for part in kind.__module__.split(".")[1:] if not part.startswith("_"))
    for candidate in (module, module.partition(".")[0]):
        if kind.__module__.startswith("sklearn.") and _find(candidate, kind.__name__) is kind:
            given = value.get_params(deep=False)
            parameters = {k: _describe(v, f"{kind.__name__}'s {k}") for k, v in given.items() if k != "memory"}
            return {"module": candidate, "name": kind.__name__, "parameters": parameters}
    raise TypeError(
        f"cannot save {where}, a {kind.__name__}: a file holds no code, only scikit-learn's own estimators with "
        "plain parameters; pickle the bandit instead"
    )


def _build(entry: Any) -> Any:
    match entry:
        case list() | tuple():
            return type(entry)(map(_build, entry))
        case {"items": items}:
            return dict(_build(items))
        case {"module": module, "name": name, "parameters": parameters}:
            kind = _find(module, name)
            if kind is None or "memory" in parameters:  # `memory` names a folder from which pickles would be read
                raise ValueError(f"{module}.{name} is not a scikit-learn estimator that a file may name")
            return kind(**{key: _build(value) for key, value in parameters.items()})
    return entry


def _find(module: str, name: str) -> Any:
    """A public estimator or Gaussian-process kernel of scikit-learn, or None."""
    sklearn = require("sklearn", "trees")
    if module == "gaussian_process.kernels":
        base = import_module("sklearn.gaussian_process.kernels").Kernel
    elif module in sklearn.__all__ and not callable(getattr(sklearn, module)):
        base = import_module("sklearn.base").BaseEstimator
    else:
        return None
    kind = getattr(import_module(f"sklearn.{module}"), name, None)
    return kind if isinstance(kind, type) and issubclass(kind, base) else None

"""Open a saved learner of either kind."""

import os
from typing import Any

import tightrope
from tightrope._persist import legacy


def load(path: str | os.PathLike[str], **functions: Any) -> Any:
    """Return the `Bandit` or `Optimizer` that was saved at `path`.

    A file holds no code, so functions that the learner was built with are given again by keyword: `clock=` for a
    bandit, `constraints=` for an optimizer with nonlinear constraints.
    """
    learner = legacy.read(path, _define)
    learner._reattach(**functions)
    return learner


def _define() -> None:
    """Import every class that a file may name."""
    for name in tightrope.__all__:  # type: ignore[attr-defined]
        if name[0].isupper() or name == "baselines":
            getattr(tightrope, name)

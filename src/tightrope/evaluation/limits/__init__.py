"""A bandit's constraints, measured afresh from what happened and not taken from its ledger.

Each kind of constraint becomes limits in one file here. The rest of `evaluation` knows only `Limit`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tightrope.evaluation.limits import budget, means, parity
from tightrope.evaluation.limits.base import Limit, Rows

_KINDS: dict[str, Callable[[Any, Rows], Sequence[Limit]]] = {
    "budget": budget.limits,
    "average": means.average,
    "quantile": means.quantile,
    "share": means.share,
    "parity": parity.limits,
}


def limits_of(constraints: Sequence[Any], rows: Rows) -> list[Limit]:
    """Set the constraints against the rows of a table or a log."""
    return [
        replace(limit, constraint=place)
        for place, constraint in enumerate(constraints)
        for limit in _KINDS[constraint.kind](constraint, rows)
    ]

"""The columns of a log that describe the decision itself, and so are neither features nor outcomes.

What was on offer is written as JSON text, so that a row stays flat and can be saved in any format.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tightrope.bandit.inputs.columns import as_columns

PREFIX = "decision."  # also put before `id`, `time` or `is_fallback` where a feature has that name
CONTEXT_PREFIX = "context."  # put before a key of the context whose name another column has
AMONG, ACTION_FEATURES, KNOWN, MAX_COST, FAILED = (
    PREFIX + name for name in ("among", "action_features", "known", "max_cost", "failed")
)
LOG_COLUMNS = ("id", "time", "action", "probability", "is_fallback")
OFFER_COLUMNS = (AMONG, ACTION_FEATURES, KNOWN, MAX_COST)
RESERVED = frozenset({*LOG_COLUMNS, *(PREFIX + name for name in LOG_COLUMNS), *OFFER_COLUMNS, FAILED})


def offer_columns(
    among: Sequence[Any] | None,
    action_features: Any = None,
    known: Mapping[str, Any] | None = None,
    max_cost: Mapping[str, Any] | None = None,
) -> dict[str, str]:
    """The cells for one decision's keywords. `among` lists every available action, or is None if they have no names."""
    if (columns := as_columns(action_features)) is not None:
        action_features = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    known, max_cost = (
        {name: _in_order(values, among) for name, values in each.items()} if each else None
        for each in (known, max_cost)
    )
    cells = dict(zip(OFFER_COLUMNS, (among, action_features, known, max_cost), strict=True))
    return {name: as_json(value) for name, value in cells.items() if value is not None}


def _in_order(values: Any, among: Sequence[Any] | None) -> Any:
    return [values[action] for action in among or ()] if isinstance(values, Mapping) else values


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else str(value)


as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode

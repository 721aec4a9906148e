"""Finds the columns of a log that were measured after the decision.

Weighted by 1 / probability, the rows of any one action stand for the whole log. So among rows that are alike in
something known beforehand, no action's weights add up to much more than the count of those rows. An action may have
had no chance in some rows, so only an excess is evidence.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from tightrope.bandit.inputs.features import Features

_ROWS = 20_000
_BINS = 8
_EVIDENCE = 5  # standard errors, which chance reaches in fewer than one test in a million


def leaks(features: Features, x: np.ndarray, actions: np.ndarray, probabilities: Any) -> list[Hashable]:
    """The keys whose values follow the logged action. `x` is as `features` encodes it."""
    if not features.columns:
        return []
    rows = slice(None, None, 1 + len(x) // _ROWS)
    x, actions, weights = x[rows], actions[rows], 1 / np.asarray(probabilities, float)[rows]
    # Probabilities that are too low throughout are another fault.
    weights = weights / np.maximum(np.bincount(actions, weights) / len(actions), 1)[actions]
    found = []
    for key, column in (features.numbers | features.labels).items():
        bins = _bins(x[:, column], key in features.labels)
        cells, cell = np.unique(actions * (_BINS + 1) + bins, return_inverse=True)
        counts = np.bincount(bins)[cells % (_BINS + 1)]
        sums = np.bincount(cell, weights)
        squares = np.bincount(cell, weights**2) - 2 * sums + counts
        if (sums - counts > _EVIDENCE * np.sqrt(np.maximum(squares, 1))).any():
            found.append(key)
    return found


def refuse_leaks(features: Features, x: np.ndarray, actions: np.ndarray, probabilities: Any) -> None:
    if found := leaks(features, x, actions, probabilities):
        raise ValueError(
            f"the log's {', '.join(map(repr, found))} cannot have been known before the decision, if its "
            "probabilities are true: the values follow the chosen action. List the columns that were under `features`"
        )


def _bins(values: np.ndarray, labels: bool) -> np.ndarray:
    """Bins of about equal size, with one more for missing values."""
    missing = np.isnan(values)
    if labels:
        return np.where(missing, _BINS, np.unique(values, return_inverse=True)[1] % _BINS)
    return np.where(missing, _BINS, np.searchsorted(np.sort(values), values) * _BINS // len(values))

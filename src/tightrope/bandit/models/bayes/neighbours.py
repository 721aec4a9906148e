"""Let actions that are numbers, such as bids or prices, learn from their neighbours."""

from collections.abc import Hashable
from numbers import Real

import numpy as np

_FEWEST = 12  # with fewer actions, neighbours differ too much to be of help
_SMOOTH = 0.3  # von Neumann's ratio, which is 1 for means in no order
_CHANGE = 5.0  # how much an outcome may differ from the first action to the last, in standard deviations of its noise


def ranks_of(actions: tuple[Hashable, ...], arms: int) -> np.ndarray:
    """Each arm's place among the others, or nothing if they have no order."""
    if len(actions) != arms or arms < _FEWEST or not all(isinstance(action, Real) for action in actions):
        return np.zeros(0, int)
    return np.argsort(np.argsort(np.array(actions, object)))


def borrowed(ranks: np.ndarray, count: np.ndarray, means: np.ndarray) -> np.ndarray | None:
    """The share of each arm's data (columns) that counts for each arm (rows), if the means are smooth in their order.

    Numbers may be mere names. However much data a neighbour has, it tells no more than its distance allows.
    """
    order = np.argsort(ranks)
    means = means[order[count[order] > 0]]
    if len(means) < _FEWEST or not np.mean(np.diff(means) ** 2) < 2 * _SMOOTH * means.var():
        return None
    return np.asarray(1 / (1 + count * (_CHANGE * (ranks[:, None] - ranks) / len(ranks)) ** 2))

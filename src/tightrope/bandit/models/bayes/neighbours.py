"""Let actions that are numbers, such as bids or prices, learn from their neighbours."""

from collections.abc import Hashable
from numbers import Real

import numpy as np

_FEWEST = 12  # with fewer actions, neighbours differ too much to be of help
_BEYOND_CHANCE = 3.0  # standard errors of a correlation
_LEAST_CHANGE = 5.0  # of an outcome from the first action to the last, in standard deviations of its noise


def ranks_of(actions: tuple[Hashable, ...], arms: int) -> np.ndarray:
    """Each arm's place among the others, or nothing if they have no order."""
    if len(actions) != arms or arms < _FEWEST or not all(isinstance(action, Real) for action in actions):
        return np.zeros(0, int)
    return np.argsort(np.argsort(np.array(actions, object)))


def borrowed(ranks: np.ndarray, count: np.ndarray, means: np.ndarray, noise: np.ndarray) -> np.ndarray | None:
    """The share of each arm's data (columns) that counts for each arm (rows), if the means are smooth in their order.

    Numbers may be mere names. However much data a neighbour has, it tells no more than its distance allows.
    """
    order = np.argsort(ranks)
    means = means[order[count[order] > 0]]
    if len(means) < _FEWEST or not _is_smooth(means - means.mean()):
        return None
    change = np.maximum(np.ptp(means) / np.sqrt(noise), _LEAST_CHANGE)
    return np.asarray(1 / (1 + count * (change[:, None] * (ranks[:, None] - ranks) / len(ranks)) ** 2))


def _is_smooth(gaps: np.ndarray) -> bool:
    """Whether the gaps go with their neighbours' or with their order, which shows sooner through noise."""
    order, squares = np.arange(len(gaps)) - (len(gaps) - 1) / 2, max(gaps @ gaps, 1e-300)
    correlation = max(gaps[1:] @ gaps[:-1] / squares, abs(gaps @ order) / np.sqrt(squares * (order @ order)))
    return bool(correlation > _BEYOND_CHANCE / np.sqrt(len(gaps)))

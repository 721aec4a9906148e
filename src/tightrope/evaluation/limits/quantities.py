"""What limits add up."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tightrope.evaluation.trials import Floats

DECIDED = -1


class Beyond(NamedTuple):
    """1 where an outcome is above a bound (`side` 1) or below it (`side` −1)."""

    outcome: str
    bound: float
    side: int

    def of(self, values: Floats) -> Floats:
        return np.where(np.isnan(values), np.nan, self.side * values > self.side * self.bound)


class ByAction(NamedTuple):
    """An outcome, or `DECIDED`, kept apart for each action."""

    quantity: str | int


Quantity = str | int | Beyond | ByAction
"""A name is an outcome's. A number is an action's position, which counts its rounds, or `DECIDED`, which counts all."""

Series = Mapping[Quantity, Any]
"""What a policy got of each quantity in each round. For `ByAction` it is a sparse array of (rounds, actions)."""

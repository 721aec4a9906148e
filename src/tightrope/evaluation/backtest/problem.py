"""A table of every action's outcomes with a goal and limits, and what fixed policies get from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tightrope.evaluation.limits import DECIDED, Ints, Limit, Quantity, Series
from tightrope.evaluation.trials import Floats


@dataclass(frozen=True)
class Problem:
    """`outcomes` and `available` are (rounds, actions). With `may_refuse`, a spent budget stops decisions."""

    outcomes: dict[str, Floats]
    objective: str
    maximizes: bool
    limits: Sequence[Limit]
    available: NDArray[np.bool_] | None = None
    may_refuse: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.outcomes[self.objective].shape

    @property
    def sign(self) -> int:
        return 1 if self.maximizes else -1

    @cached_property
    def may_skip(self) -> bool:
        """Whether a rival may leave rounds undecided too. Not where doing nothing at all would win."""
        return self.may_refuse and bool((self.sign * self.outcomes[self.objective]).max(1).sum() > 0)

    @property
    def tables(self) -> dict[Quantity, Floats]:
        """What each action gives of each quantity in each round."""
        tables: dict[Quantity, Floats] = {DECIDED: np.broadcast_to(1.0, self.shape)}
        for limit in self.limits:
            if isinstance(limit.of, int):
                tables[limit.of] = np.broadcast_to(1.0 * (np.arange(self.shape[1]) == limit.of), self.shape)
        return tables | self.outcomes

    def chosen(self, actions: Ints, rounds: Ints | None = None) -> Series:
        """What these actions get in these rounds. An action of −1 gets nothing."""
        rounds = np.arange(len(actions)) if rounds is None else rounds
        return {quantity: table[rounds, actions] * (actions >= 0) for quantity, table in self.tables.items()}

    def mixed(self, weights: Floats) -> Series:
        """What is expected from choosing with fixed probabilities, and at random if the choice is not available."""
        used = np.flatnonzero(weights)
        columns = slice(used[0], used[-1] + 1) if len(used) else slice(0)  # a view, and one column for one action
        if self.available is None:
            return {quantity: table[:, columns] @ weights[columns] for quantity, table in self.tables.items()}
        offered = self.available[:, columns]
        spare = np.einsum("tk,k->t", ~offered, weights[columns])
        return {
            name: np.einsum("tk,tk,k->t", table[:, columns], offered, weights[columns]) + spare * self.random[name]
            for name, table in self.tables.items()
        }

    def always(self, action: int) -> Series:
        return self.mixed(1.0 * (np.arange(self.shape[1]) == action))

    @cached_property
    def random(self) -> Series:
        """What is expected from a uniform choice among the available actions."""
        offered = np.broadcast_to(True, self.shape) if self.available is None else self.available
        counts = np.maximum(offered.sum(1), 1)
        return {quantity: np.einsum("tk,tk->t", table, offered) / counts for quantity, table in self.tables.items()}

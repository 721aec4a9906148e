"""A table of every action's outcomes with a goal and limits, and what fixed policies get from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from tightrope.evaluation.limits.base import Ints, Limit
from tightrope.evaluation.limits.quantities import DECIDED, Beyond, ByAction, Quantity, Series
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

    @cached_property
    def tables(self) -> dict[Quantity, Floats]:
        """What each action gives of each quantity in each round."""
        limited = [quantity for limit in self.limits for quantity in (limit.of, limit.per) if quantity is not None]
        return {quantity: self._table(quantity) for quantity in (DECIDED, *self.outcomes, *limited)}

    def chosen(self, actions: Ints, rounds: Ints | None = None) -> Series:
        """What these actions get in these rounds. An action of −1 gets nothing."""
        places = np.arange(len(actions))
        series: dict[Quantity, Any] = {}
        for quantity, table in self.tables.items():
            series[quantity] = got = table[places if rounds is None else rounds, actions] * (actions >= 0)
            if isinstance(quantity, ByAction):
                series[quantity] = sparse.coo_array((got, (places, np.maximum(actions, 0))), self.shape)
        return series

    def mixed(self, weights: Floats) -> Series:
        """What is expected from choosing with fixed probabilities, and at random if the choice is not available."""
        used = np.flatnonzero(weights)
        columns = slice(used[0], used[-1] + 1) if len(used) else slice(0)  # a view, and one column for one action
        offered = self._offered[:, columns]
        spare = np.einsum("tk,k->t", ~offered, weights[columns])
        series: dict[Quantity, Any] = {}
        for quantity, table in self.tables.items():
            if isinstance(quantity, ByAction):
                rounds, places = np.nonzero(got := table[:, columns] * offered * weights[columns])
                own = sparse.csr_array((got[rounds, places], (rounds, places + (columns.start or 0))), self.shape)
                series[quantity] = own + sparse.diags_array(spare) @ self.random[quantity] if spare.any() else own
            else:
                own = np.einsum("tk,tk,k->t", table[:, columns], offered, weights[columns])
                series[quantity] = own + spare * self.random[quantity]
        return series

    def always(self, action: int) -> Series:
        return self.mixed(1.0 * (np.arange(self.shape[1]) == action))

    @cached_property
    def random(self) -> Series:
        """What is expected from a uniform choice among the available actions."""
        offered, counts = self._offered, np.maximum(self._offered.sum(1), 1)
        return {
            quantity: sparse.csr_array(table * offered / counts[:, None])
            if isinstance(quantity, ByAction)
            else np.einsum("tk,tk->t", table, offered) / counts
            for quantity, table in self.tables.items()
        }

    @property
    def _offered(self) -> NDArray[np.bool_]:
        return np.broadcast_to(True, self.shape) if self.available is None else self.available

    def _table(self, quantity: Quantity) -> Floats:
        match quantity:
            case ByAction():
                return self._table(quantity.quantity)
            case Beyond():
                return quantity.of(self.outcomes[quantity.outcome])
            case str():
                return self.outcomes[quantity]
        return np.broadcast_to(1.0 * ((np.arange(self.shape[1]) == quantity) | (quantity == DECIDED)), self.shape)

"""A table that gives the outcomes of every action in each round."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tightrope.files.columns import BanditLike
from tightrope.files.tables import open_table


@dataclass(frozen=True)
class Rounds:
    """The arguments of `Bandit.replay`, for T rounds and K actions. `len` gives T."""

    actions: tuple[Any, ...]
    contexts: pl.DataFrame  # with no columns, and so no rows, where there are no features
    outcomes: dict[str, NDArray[np.float64]]  # (T, K), zero where the action is not available
    available: NDArray[np.bool_] | None = None  # (T, K)
    action_features: NDArray[np.float64] | None = None  # (T, K, F)
    times: NDArray[np.float64] | None = None  # epoch seconds

    def __len__(self) -> int:
        return len(next(iter(self.outcomes.values())))


def read_rounds(source: Any, bandit: BanditLike, time: str | None = None) -> Rounds:
    """Read a table in the wide or the long layout. `Rounds` are returned as they are."""
    if isinstance(source, Rounds):
        return source
    table = open_table(source)
    actions = tuple(bandit.actions or ())
    outcomes = {o: np.column_stack([table.numbers(f"{o}:{a}") for a in actions]) for o in bandit.outcomes}
    contexts = table.contexts(bandit, [name for name in table.frame.columns if ":" not in name and name != time])
    return Rounds(actions, contexts, outcomes, times=table.times(time) if time else None)

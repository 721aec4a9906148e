"""A log: a row for each past decision, with the outcomes of the chosen action only."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tightrope.files.columns import BanditLike
from tightrope.files.tables import open_table

RESERVED = ("action", "probability", "id", "time", "is_fallback")


@dataclass(frozen=True)
class Log:
    """The arguments of `Bandit.rehearse`, for T decisions. `len` gives T."""

    contexts: pl.DataFrame  # with no columns, and so no rows, where there are no features
    actions: NDArray[np.int64]  # positions among the bandit's actions
    probabilities: NDArray[np.float64]
    outcomes: dict[str, NDArray[np.float64]]  # NaN where unobserved
    times: NDArray[np.float64] | None = None  # epoch seconds

    def __len__(self) -> int:
        return len(self.actions)


def read_log(
    source: Any,
    bandit: BanditLike,
    time: str | None = None,
    *,
    action: str = "action",
    probability: str = "probability",
) -> Log:
    """Read a log whose columns for the time, action and probability have these names. A `Log` is returned as it is."""
    if isinstance(source, Log):
        return source
    table = open_table(source)
    taken = {*RESERVED, *bandit.outcomes, time, action, probability}
    return Log(
        table.contexts(bandit, [name for name in table.frame.columns if name not in taken]),
        table.positions(action, bandit.actions or ()),
        table.numbers(probability),
        {outcome: table.numbers(outcome) for outcome in bandit.outcomes},
        table.times(time) if time else None,
    )

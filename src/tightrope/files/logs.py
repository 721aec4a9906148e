"""A log: a row for each past decision, with the outcomes of the chosen action only."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tightrope.bandit.inputs.columns import encode_many
from tightrope.bandit.inputs.features import Features
from tightrope.bandit.inputs.leaks import refuse_leaks
from tightrope.files.contexts import BanditLike, groups_of, labels_of, read_contexts, read_times, take, time_order
from tightrope.files.tables import open_table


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
    if bandit.actions is None:
        raise ValueError("a log can be read only for a bandit that lists its actions")
    table = open_table(source, verbatim=[action, *labels_of(bandit)])
    for role, name in ("action", action), ("probability", probability):
        if not table.find(name):
            raise table.lacks(name, f". If the {role} is in another column, name it with --{role} ({role}= in Python)")
    actions = table.positions(action, bandit.actions)
    probabilities = table.numbers(probability)
    table.refuse(probability, (probabilities <= 0) | (probabilities > 1 + 1e-6), "is not above 0 and at most 1")
    defaults = bandit.settings.get("defaults") or {}
    outcomes = {name: table.numbers(name, defaults.get(name, np.nan)) for name in bandit.outcomes}
    times = read_times(table, bandit, time)
    results = {table.find(name) for name in (action, probability, "action", "probability", "is_fallback", *outcomes)}
    contexts = read_contexts(table, bandit, (results - {None}).__contains__, ["id", "time", time])
    if bandit.settings.get("features") is None:  # nobody has said that these columns were known beforehand
        refuse_leaks(*encoded(contexts.drop(groups_of(bandit))), actions, probabilities)
    order = time_order(times)
    return Log(
        take(contexts, order),
        actions[order],
        np.minimum(probabilities[order], 1),
        {name: values[order].copy() for name, values in outcomes.items()},
        None if times is None else times[order].copy(),
    )


def encoded(contexts: pl.DataFrame) -> tuple[Features, NDArray[np.float64]]:
    """The columns of single numbers and labels, as a bandit would see them."""
    features = Features(None, (), [])
    return features, encode_many(features, {c.name: c for c in contexts if not c.dtype.is_nested()})[0]

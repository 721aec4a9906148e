"""A log: a row for each past decision, with the outcomes of the chosen action only."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tightrope.bandit.inputs.leaks import refuse_leaking
from tightrope.bandit.log_columns import AMONG, FAILED, OFFER_COLUMNS, PREFIX, RESERVED
from tightrope.bandit.log_offers import Offers, places_in, read_offers
from tightrope.files.columns import Table
from tightrope.files.contexts import BanditLike, groups_of, labels_of, read_contexts, read_times, take, time_order
from tightrope.files.rounds import Rounds, read_rounds
from tightrope.files.tables import open_table


@dataclass(frozen=True)
class Log:
    """T decisions, in order of time. `len` gives T. An action is a position among the bandit's, or -1 for another."""

    contexts: pl.DataFrame  # with no columns, and so no rows, where there are no features
    actions: NDArray[np.int64]
    probabilities: NDArray[np.float64]
    outcomes: dict[str, NDArray[np.float64]]  # NaN where unobserved
    names: tuple[Any, ...]  # of the actions; numbers where the bandit lists none
    times: NDArray[np.float64] | None = None  # epoch seconds
    offers: Offers | None = None  # None where every row offers every action and nothing more is said
    failed: NDArray[np.bool_] | None = None
    ids: pl.Series | None = None
    rules: dict[str, NDArray[np.int64]] = field(default_factory=dict)  # the actions that other policies would take

    def __len__(self) -> int:
        return len(self.actions)


def is_log(table: Table, action: str = "action", probability: str = "probability") -> bool:
    return bool(table.matches(action) and table.matches(probability))


def read_recorded(
    source: Any, bandit: BanditLike, time: str | None = None, *, action: str, probability: str, rules: Any = ()
) -> Log | Rounds:
    """A log if it has actions with their probabilities, and otherwise a table."""
    if isinstance(source, Log | Rounds):
        return source
    rules = [rules] if isinstance(rules, str) else rules
    table = open_table(source, verbatim=["round", action, *rules, *labels_of(bandit)])
    # A long table has the same two columns if it has a feature called probability, but its rounds repeat.
    is_long = table.find("round") and table.column("round").is_duplicated().any()
    if (is_log(table, action, probability) and not is_long) or (action, probability) != ("action", "probability"):
        return read_log(table, bandit, time, action=action, probability=probability, rules=rules)
    return read_rounds(table, bandit, time)


def read_log(
    source: Any,
    bandit: BanditLike,
    time: str | None = None,
    *,
    action: str = "action",
    probability: str = "probability",
    rules: str | Sequence[str] = (),
) -> Log:
    """Read a log whose columns for the time, action and probability have these names. A `Log` is returned as it is."""
    if isinstance(source, Log):
        return source
    rules = [rules] if isinstance(rules, str) else rules
    table = open_table(source, verbatim=[action, *rules, *labels_of(bandit)])
    for role, name in ("action", action), ("probability", probability):
        if not table.find(name):
            raise table.lacks(name, f". If the {role} is in another column, name it with --{role} ({role}= in Python)")
    probabilities = table.numbers(probability)
    table.refuse(probability, (probabilities <= 0) | (probabilities > 1 + 1e-6), "is not above 0 and at most 1")
    cells = {name: table.frame[name] for name in OFFER_COLUMNS if name in table.frame}
    offers = read_offers(cells, bandit.actions, bandit.outcomes, table.place)
    names = tuple(range(offers.width) if offers and bandit.actions is None else bandit.actions or ())
    actions, usable = _actions(table, action, names, offers, named=bandit.actions is not None)
    defaults = bandit.settings.get("defaults") or {}
    outcomes = {name: table.numbers(name, defaults.get(name, np.nan)) for name in bandit.outcomes}
    times = read_times(table, bandit, time)
    results = {title for name in (action, probability, *outcomes, *rules) for title in table.matches(name)}
    results |= {*table.matches("is_fallback"), *RESERVED - {"id", "time"}}
    spare = [name for name in ("id", "time") if PREFIX + name not in table.frame]
    contexts = read_contexts(table, bandit, results.__contains__, [*spare, time])
    if bandit.settings.get("features") is None:  # nobody has said that these columns were known beforehand
        refuse_leaking(contexts.drop(groups_of(bandit)).to_dict(), actions, probabilities)
    order = time_order(times)
    order = order if usable.all() else np.arange(len(usable))[order][usable[order]]
    ids = next((table.frame[name] for name in (PREFIX + "id", "id") if name in table.frame), None)
    return Log(
        take(contexts, order),
        actions[order],
        np.minimum(probabilities[order], 1),
        {name: values[order].copy() for name, values in outcomes.items()},
        names,
        None if times is None else times[order].copy(),
        offers and offers.take(np.arange(len(usable))[order]),
        table.numbers(FAILED, 0)[order] != 0 if FAILED in table.frame else None,
        None if ids is None else ids[order],
        {name: table.positions(name, names)[order] for name in rules},
    )


def _actions(
    table: Table, column: str, names: tuple[Any, ...], offers: Offers | None, named: bool
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The logged actions, and which rows offer the bandit any choice."""
    if offers is None:
        return table.positions(column, names), np.ones(table.frame.height, bool)
    available = offers.available()
    if named or AMONG not in table.frame:
        # An action that the bandit lacks may have been removed, unless one of its own is never offered: a slip.
        lacking = np.minimum.reduceat(offers.positions, offers.starts[:-1]) < 0
        actions = table.positions(column, names, others=bool(lacking.any() and available.any(0).all()))
    else:
        lacking, actions = np.zeros(len(available), bool), places_in(table.frame[AMONG], table.labels(column))
    offered = np.where(actions < 0, lacking, available[np.arange(len(actions)), actions])
    table.refuse(column, ~offered, "is not among the actions that its row has on offer")
    if not (usable := np.asarray(available.any(1))).all():
        message = f"{np.sum(~usable):,} rows offer none of the bandit's actions, and are left out"
        warnings.warn(f"{table.name}: {message}", stacklevel=2)
    return actions, usable

"""Run a bandit over a table of every action's outcomes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tightrope._utils import signals
from tightrope._utils.validation import whole
from tightrope.bandit import loops
from tightrope.bandit.calls import batches, requests
from tightrope.bandit.calls.errors import check
from tightrope.bandit.calls.outcomes import outcome_index, outcome_table
from tightrope.bandit.core import Core
from tightrope.bandit.inputs.columns import as_columns, encode_many
from tightrope.bandit.inputs.features import ACTION, numeric
from tightrope.bandit.ledger.clock import LATEST

NUMBERS_AT_ONCE = 2**19  # laid out for the compiled loop, which also spaces the reports of progress


@dataclass(frozen=True)
class Trace:
    """A backtest's decisions. An action is an index into `Bandit.actions`, or -1 where the budget was exhausted."""

    actions: np.ndarray
    probabilities: np.ndarray
    is_fallback: np.ndarray
    prices: np.ndarray  # (rounds, constraints)


def replay(
    core: Core,
    contexts: Any,
    outcomes: Mapping[str, Any],
    available: Any,
    action_features: Any,
    known: Sequence[str],
    times: Any,
    delay: int,
    progress: Callable[[int], object] | None,
) -> Trace:
    shared, features = action_features is not None, core.features
    requests.check_sharing(core, shared)
    for name in core.settings.modelled:
        if name not in outcomes:
            raise ValueError(f"the outcome {name!r} is missing")
    shape = np.shape(outcomes[core.settings.objective])
    x = encode_many(features, shape[0] if is_blank(contexts) else contexts)
    slots = np.flatnonzero(core.active) if core.shape.slots else np.arange(shape[-1])
    table = outcome_table(core, outcomes, len(x), len(slots), missing=True)
    revealed = np.isin(np.arange(table.shape[2]), [outcome_index(core, name) for name in known])
    available = np.ones((len(x), len(slots)), bool) if available is None else np.asarray(available, bool)
    if available.shape != table.shape[:2] or not available.any(1).all():
        raise ValueError("available must mark, in each round, at least one of the actions")
    if shared:
        action_features = np.asarray(action_features)
        if action_features.shape[:2] != table.shape[:2]:
            raise ValueError("action_features must have a row for each round and action")
        numeric((ACTION,), action_features, 3)
        requests.read_offer(core, features, None, action_features[:1], None, None, (min(len(x), 1),))
    times, delay = checked_times(core, times, len(x)), whole("delay", delay, at_least=0)
    accounts = core.accounts(contexts, len(x))
    core.accept(shared, len(slots))
    batch, version = batches.new_batch(core, accounts, len(x), times), core.version
    batch.delay, batch.table = delay, _by_slot(table, slots, core.shape.actions)
    step = max(NUMBERS_AT_ONCE // (core.engine.round.x.size + core.engine.round.known.size), 1)
    for start in range(0, len(x), step):
        rows, offers = slice(start, start + step), []
        if shared or revealed.any() or not available[rows].all():
            own = action_features[rows] if shared else None
            offers = [requests.read_offer(core, features, None, own, None, None, (len(x[rows]),))]
            if revealed.any():
                offers[0].known = np.where(revealed, table[rows], np.nan).reshape(-1, len(revealed))
        batch.first, batch.requests = start, requests.gather(x[rows], offers, core.columns)
        if offers:
            _keep_available(batch.requests, available[rows])
        signals.hold(batches.run, core, batch)
        if progress:
            progress(len(x[rows]))
            batches.check_unchanged(core, version)
    late = np.flatnonzero((batch.numbers >= core.records.oldest) & (np.arange(len(x)) >= len(x) - delay))
    if len(late):
        reports = batch.numbers[late], batch.table[late, batch.actions[late]]
        check(core, min(signals.hold(loops.report_all, core.engine, *reports)[0], 0))
    actions = np.where(batch.actions < 0, -1, np.searchsorted(slots, batch.actions))
    return Trace(actions, batch.probabilities, batch.is_fallback, prices_of(core, batch))


def _keep_available(offered: loops.Requests, available: np.ndarray) -> None:
    offered.starts = np.append(0, available.sum(1).cumsum())
    for name in ("slots", "features", "known", "max_cost"):
        if len(entries := getattr(offered, name)):
            setattr(offered, name, entries[available.ravel()])


def prices_of(core: Core, batch: loops.Batch) -> np.ndarray:
    return np.asarray(batch.prices[:, list(core.constraint_ids.values())], np.float32)


def is_blank(contexts: Any) -> bool:
    """A frame with no columns has lost its length too."""
    return contexts is None or as_columns(contexts) == {}


def checked_times(core: Core, times: Any, count: int) -> Any:
    if times is None:
        if core.needs_clock:
            raise ValueError("a budget or expire_after runs on the clock, so each row needs a time")
        return 0.0
    if np.shape(times) != (count,) or not (abs(np.asarray(times, float)) < LATEST).all():
        raise ValueError("times must hold a time in epoch seconds for each row")
    return times


def _by_slot(array: np.ndarray, slots: np.ndarray, size: int) -> np.ndarray:
    """Spread the second axis, which runs over the current actions, to include removed ones."""
    if len(slots) == size:
        return array
    wide = np.full((len(array), size, *array.shape[2:]), np.nan)
    wide[:, slots] = array
    return wide

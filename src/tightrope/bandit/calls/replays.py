"""Run a bandit over recorded rounds: a table of every outcome, or a log of past decisions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tightrope._utils import signals
from tightrope._utils.validation import unknown, whole
from tightrope.bandit import feedback, loops
from tightrope.bandit.calls import batches, requests
from tightrope.bandit.calls.errors import check
from tightrope.bandit.calls.outcomes import outcome_index, outcome_table
from tightrope.bandit.core import Core
from tightrope.bandit.inputs.columns import as_columns, encode_many
from tightrope.bandit.inputs.features import ACTION, ARRAY, numeric
from tightrope.bandit.inputs.leaks import refuse_leaks
from tightrope.bandit.ledger.clock import LATEST
from tightrope.bandit.log_columns import LOG_COLUMNS

_CELLS = 2**19  # numbers laid out at a time, which also spaces the reports of progress


@dataclass(frozen=True)
class Trace:
    """A backtest's decisions. An action is an index into `Bandit.actions`, or -1 where the budget was exhausted."""

    actions: np.ndarray
    probabilities: np.ndarray
    is_fallback: np.ndarray
    prices: np.ndarray  # (rounds, constraints)


@dataclass(frozen=True)
class Rehearsal:
    """What a bandit thought of each row of a log, before it learned from that row."""

    probabilities: np.ndarray  # (rounds, actions); zeros where the budget was exhausted
    predictions: dict[str, np.ndarray]
    prices: np.ndarray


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
    x = encode_many(features, shape[0] if _is_blank(contexts) else contexts)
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
    times, delay = _times(core, times, len(x)), whole("delay", delay, at_least=0)
    accounts = core.accounts(contexts, len(x))
    core.accept(shared, len(slots))
    batch, version = batches.new_batch(core, accounts, len(x), times), core.version
    batch.delay, batch.table = delay, _by_slot(table, slots, core.shape.actions)
    step = max(_CELLS // (core.engine.round.x.size + core.engine.round.known.size), 1)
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
    return Trace(actions, batch.probabilities, batch.is_fallback, _prices(core, batch))


def _keep_available(offered: loops.Requests, available: np.ndarray) -> None:
    offered.starts = np.append(0, available.sum(1).cumsum())
    for name in ("slots", "features", "known", "max_cost"):
        if len(entries := getattr(offered, name)):
            setattr(offered, name, entries[available.ravel()])


def _prices(core: Core, batch: loops.Batch) -> np.ndarray:
    return np.asarray(batch.prices[:, list(core.constraint_ids.values())], np.float32)


def rehearse(core: Core, contexts: Any, actions: Any, outcomes: Mapping[str, Any], times: Any) -> Rehearsal:
    slots = np.flatnonzero(core.active)
    requests.check_sharing(core, False)
    x = encode_many(core.features, len(actions) if _is_blank(contexts) else contexts)
    times, logged = (
        _times(core, times, len(x)),
        _with_defaults(core, outcome_table(core, outcomes, len(x), missing=True)),
    )
    _refuse_one_sided(core, logged)
    if np.shape(actions) != (len(x),) or not np.isin(actions, np.arange(len(slots))).all():
        raise ValueError("actions must hold, for each row, an index into the bandit's actions")
    accounts = core.accounts(contexts, len(x))
    core.accept(False)
    batch = batches.new_batch(core, accounts, len(x), times)
    batch.requests, batch.taken, batch.logged = (
        requests.gather(x, [], core.columns),
        slots[np.asarray(actions, int)],
        logged,
    )
    batch.all_probabilities, batch.own = np.zeros((len(x), core.shape.actions)), np.zeros(len(core.shape.outcomes))
    batch.predictions = np.zeros((len(x), len(core.shape.outcomes), core.shape.actions), np.float32)
    signals.hold(_rehearse, core, batch)
    predictions = {name: batch.predictions[:, o, slots].astype(float) for name, o in core.index.items()}
    return Rehearsal(batch.all_probabilities[:, slots], predictions, _prices(core, batch))


def _rehearse(core: Core, batch: loops.Batch) -> None:
    engine = core.engine
    try:
        engine.manner = feedback.REHEARSED
        batches.run(core, batch)
    finally:
        engine.catch_up(engine.observation)  # or the last prediction would be learned later, as if it had been reported
        engine.manner = feedback.ORDINARY


def warm_start(core: Core, log: Any) -> None:
    columns = as_columns(log)
    if columns is None:
        if not isinstance(log, Sequence) or not all(isinstance(row, Mapping) for row in log):
            raise TypeError(
                "a log must be a data frame, a mapping of columns or a list of rows; "
                "read a file first, with tightrope.files.tables.read_table"
            )
        columns = {key: [row.get(key) for row in log] for key in dict.fromkeys(key for row in log for key in row)}
    if core.shape.shared:
        raise ValueError("warm_start needs a bandit that takes no action_features, as a log does not hold them")
    if not columns:
        return
    if "action" not in columns:
        raise ValueError("the log has no 'action' column")
    names = list(core.index)
    if not (outcomes := {name: columns[name] for name in names if name in columns}):
        raise ValueError(f"the log has none of the outcomes {', '.join(map(repr, names))}")
    slots = {str(action): slot for action, slot in core.shape.slots.items()} | core.shape.slots
    for action in set(columns["action"]) - slots.keys():
        raise unknown("action in the log", action, core.shape.slots)
    actions = np.array([slots[action] for action in columns["action"]], int)
    table = _with_defaults(core, outcome_table(core, outcomes, len(actions), missing=True))
    _refuse_one_sided(core, table)
    wanted = core.features.wanted or ()
    reserved = {*LOG_COLUMNS, *names} - {*wanted, *core.features.seen()}
    contexts = {key: column for key, column in columns.items() if key not in reserved}
    for key in wanted:
        if key not in contexts and ARRAY not in contexts:
            raise ValueError(f"the log has no column for the feature {key!r}")
    by_position = core.features.by_position and ARRAY in contexts
    x = encode_many(core.features, list(contexts[ARRAY]) if by_position else contexts or len(actions))
    if core.features.wanted is None and _are_probabilities(chances := columns.get("probability")):
        refuse_leaks(core.features, x, actions, chances)
    core.accept(False)
    signals.hold(loops.learn_all, core.engine, requests.gather(x, [], core.columns), actions, table)
    check(core, feedback.FAILED * core.engine.observation.failed)


def _are_probabilities(column: Any) -> bool:
    """A warm start does not need them, so they may be absent or have gaps."""
    values = np.asarray(column)
    return values.dtype.kind == "f" and values.ndim == 1 and len(values) > 0 and bool((values > 1e-100).all())


def _is_blank(contexts: Any) -> bool:
    """A frame with no columns has lost its length too."""
    return contexts is None or as_columns(contexts) == {}


def _with_defaults(core: Core, table: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(table), core.engine.defaults, table)


def _refuse_one_sided(core: Core, table: np.ndarray) -> None:
    costs = [name for each in core.settings.constraints for name in each.costs]
    for name in core.settings.modelled:
        values = table[:, core.index[name]]
        ones, gaps = (values == 1).sum(), np.isnan(values).sum()
        if ones + gaps == len(values) and gaps > 0.1 * ones > 0 and name not in costs:
            raise ValueError(
                f"every {name!r} in the log is 1 or missing, which would teach a rate of 100%. "
                f"If missing means 0, build the bandit with defaults={{{name!r}: 0}}"
            )


def _times(core: Core, times: Any, count: int) -> Any:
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

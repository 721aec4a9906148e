"""Run a bandit over recorded rounds: a table of every outcome, or a log of past decisions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tightrope._utils.arrays import grown
from tightrope._utils.validation import unknown, whole
from tightrope.bandit import loops, requests, settling
from tightrope.bandit.batches import new_batch
from tightrope.bandit.inputs.columns import as_columns, encode_many
from tightrope.bandit.inputs.features import ACTION, ARRAY, numeric
from tightrope.bandit.inputs.leaks import refuse_leaks
from tightrope.bandit.ledger.calendar import LATEST
from tightrope.bandit.parts import Parts
from tightrope.bandit.refusals import check

LOG_COLUMNS = ("id", "time", "action", "probability", "is_fallback")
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
    parts: Parts,
    contexts: Any,
    outcomes: Mapping[str, Any],
    available: Any,
    action_features: Any,
    known: Sequence[str],
    times: Any,
    delay: int,
    progress: Callable[[int], object] | None,
) -> Trace:
    engine, shared = parts.engine, action_features is not None
    requests.check_sharing(parts, shared)
    for name in parts.settings.modelled:
        if name not in outcomes:
            raise ValueError(f"the outcome {name!r} is missing")
    shape = np.shape(outcomes[parts.settings.objective])
    x, groups = encode_many(parts.features, shape[0] if _is_blank(contexts) else contexts)
    slots = np.flatnonzero(engine.active) if parts.slots else np.arange(shape[-1])
    table = requests.outcome_table(parts, outcomes, len(x), len(slots), missing=True)
    revealed = [requests.outcome_index(parts, name) for name in known]
    available = np.ones((len(x), len(slots)), bool) if available is None else np.asarray(available, bool)
    if available.shape != table.shape[:2] or not available.any(1).all():
        raise ValueError("available must mark, in each round, at least one of the actions")
    if shared:
        action_features = np.asarray(action_features)
        if action_features.shape[:2] != table.shape[:2]:
            raise ValueError("action_features must have a row for each round and action")
        numeric((ACTION,), action_features, 3)
        requests.with_identity(parts, requests.placed(parts.features, action_features[:1]), slots)
    batch = new_batch(groups, _times(parts, times, len(x)), len(parts.settings.constraints))
    batch.delay = whole("delay", delay, at_least=0)
    parts.accept(shared, len(slots))
    round = engine.round
    batch.table = _by_slot(table, slots, len(round.allowed), np.nan)
    step = max(_CELLS // (round.x.size + round.known.size), 1)
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        batch.first, batch.x = start, grown(x[rows], len(x[rows]), round.x.shape[1], fill=np.nan)[:, None]
        if shared:
            own = requests.with_identity(parts, requests.placed(parts.features, action_features[rows]), slots)
            own = grown(own, *own.shape[:2], round.x.shape[1], fill=np.nan)
            batch.x = np.fmin(batch.x, _by_slot(own, slots, len(round.allowed), np.nan))
        if revealed or not available.all() or len(slots) < len(round.allowed):
            batch.allowed = _by_slot(available[rows], slots, len(round.allowed), False)
            batch.known = np.full((len(batch.x), *round.known.shape), np.nan)
            batch.known[:, revealed] = batch.table[rows][..., revealed].transpose(0, 2, 1)
        check(parts, loops.run(engine, batch))
        if progress:
            progress(len(batch.x))
    records = engine.books.records
    late = np.flatnonzero((batch.numbers >= records.oldest) & (np.arange(len(x)) >= len(x) - batch.delay))
    if len(late):
        check(parts, min(loops.report_all(engine, batch.numbers[late], batch.table[late, batch.actions[late]])[0], 0))
    actions = np.where(batch.actions < 0, -1, np.searchsorted(slots, batch.actions))
    return Trace(
        actions, batch.probabilities, batch.is_fallback, grown(batch.prices, len(x), len(parts.settings.constraints))
    )


def rehearse(parts: Parts, contexts: Any, actions: Any, outcomes: Mapping[str, Any], times: Any) -> Rehearsal:
    engine, slots = parts.engine, np.flatnonzero(parts.engine.active)
    requests.check_sharing(parts, False)
    x, groups = encode_many(parts.features, len(actions) if _is_blank(contexts) else contexts)
    batch = new_batch(groups, _times(parts, times, len(x)), len(parts.settings.constraints))
    batch.logged = _with_defaults(parts, requests.outcome_table(parts, outcomes, len(x), missing=True))
    _refuse_one_sided(parts, batch.logged)
    if np.shape(actions) != (len(x),) or not np.isin(actions, np.arange(len(slots))).all():
        raise ValueError("actions must hold, for each row, an index into the bandit's actions")
    parts.accept(False)
    batch.x, batch.taken, engine.rehearsing = x[:, None], slots[np.asarray(actions, int)], True
    batch.all_probabilities, batch.own = np.zeros((len(x), len(engine.active))), np.zeros(len(engine.report))
    batch.predictions = np.zeros((len(x), *engine.round.mean.shape), np.float32)
    check(parts, loops.run(engine, batch))
    predictions = {name: batch.predictions[:, o, slots].astype(float) for o, name in enumerate(parts.settings.outcomes)}
    return Rehearsal(
        batch.all_probabilities[:, slots], predictions, grown(batch.prices, len(x), len(parts.settings.constraints))
    )


def warm_start(parts: Parts, log: Any) -> None:
    columns = as_columns(log)
    if columns is None:
        if not isinstance(log, Sequence) or not all(isinstance(row, Mapping) for row in log):
            raise TypeError(
                "a log must be a data frame, a mapping of columns or a list of rows; "
                "read a file first, with tightrope.files.tables.read_table"
            )
        columns = {key: [row.get(key) for row in log] for key in dict.fromkeys(key for row in log for key in row)}
    if parts.engine.round.shared:
        raise ValueError("warm_start needs a bandit that takes no action_features, as a log does not hold them")
    if not columns:
        return
    if "action" not in columns:
        raise ValueError("the log has no 'action' column")
    names = parts.settings.outcomes
    if not (outcomes := {name: columns[name] for name in names if name in columns}):
        raise ValueError(f"the log has none of the outcomes {', '.join(map(repr, names))}")
    slots = {str(action): slot for action, slot in parts.slots.items()} | parts.slots
    for action in set(columns["action"]) - slots.keys():
        raise unknown("action in the log", action, parts.slots)
    actions = np.array([slots[action] for action in columns["action"]], int)
    table = _with_defaults(parts, requests.outcome_table(parts, outcomes, len(actions), missing=True))
    _refuse_one_sided(parts, table)
    wanted = parts.features.wanted or ()
    reserved = {*LOG_COLUMNS, *names} - {*wanted, *parts.features.seen()}
    contexts = {key: column for key, column in columns.items() if key not in reserved}
    for key in wanted:
        if key not in contexts and ARRAY not in contexts:
            raise ValueError(f"the log has no column for the feature {key!r}")
    contexts |= {key: [None] * len(actions) for key in parts.features.by if key not in contexts}
    by_position = parts.features.by_position and ARRAY in contexts
    x, _ = encode_many(parts.features, list(contexts[ARRAY]) if by_position else contexts or len(actions))
    if parts.features.wanted is None and _are_probabilities(chances := columns.get("probability")):
        refuse_leaks(parts.features, x, actions, chances)
    parts.accept(False)
    loops.teach_all(parts.engine, np.ascontiguousarray(x), actions, table)
    check(parts, settling.FAILED if parts.engine.observation.failed else 0)


def _are_probabilities(column: Any) -> bool:
    """A warm start does not need them, so they may be absent or have gaps."""
    values = np.asarray(column)
    return values.dtype.kind == "f" and values.ndim == 1 and len(values) > 0 and bool((values > 1e-100).all())


def _is_blank(contexts: Any) -> bool:
    """A frame with no columns has lost its length too."""
    return contexts is None or as_columns(contexts) == {}


def _with_defaults(parts: Parts, table: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(table), parts.engine.books.defaults, table)


def _refuse_one_sided(parts: Parts, table: np.ndarray) -> None:
    for outcome, (name, values) in enumerate(zip(parts.settings.modelled, table.T, strict=False)):
        ones, gaps = (values == 1).sum(), np.isnan(values).sum()
        if ones + gaps == len(values) and gaps > 0.1 * ones > 0 and outcome not in parts.engine.books.budgets.outcome:
            raise ValueError(
                f"every {name!r} in the log is 1 or missing, which would teach a rate of 100%. "
                f"If missing means 0, build the bandit with defaults={{{name!r}: 0}}"
            )


def _times(parts: Parts, times: Any, count: int) -> Any:
    if times is None:
        if parts.needs_clock:
            raise ValueError("a budget or expire_after runs on the clock, so each row needs a time")
        return 0.0
    if np.shape(times) != (count,) or not (abs(np.asarray(times, float)) < LATEST).all():
        raise ValueError("times must hold a time in epoch seconds for each row")
    return times


def _by_slot(array: np.ndarray, slots: np.ndarray, size: int, fill: float) -> np.ndarray:
    """Spread the second axis, which runs over the current actions, to include removed ones."""
    if len(slots) == size:
        return array
    wide = np.full((len(array), size, *array.shape[2:]), fill, array.dtype)
    wide[:, slots] = array
    return wide

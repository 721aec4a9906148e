"""Run a bandit over a log of past decisions: to see what it would have chosen, or only to learn."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tightrope._utils import signals
from tightrope._utils.arrays import grown
from tightrope.bandit import feedback, loops
from tightrope.bandit.calls import batches, requests
from tightrope.bandit.calls.errors import check
from tightrope.bandit.calls.outcomes import outcome_table
from tightrope.bandit.calls.replays import NUMBERS_AT_ONCE, checked_times, is_blank, prices_of
from tightrope.bandit.calls.status import recall
from tightrope.bandit.core import Core
from tightrope.bandit.ids import LONGEST_ID
from tightrope.bandit.inputs.columns import encode_many
from tightrope.bandit.inputs.features import ACTION, Features, numeric
from tightrope.bandit.learned_rows import checksums
from tightrope.bandit.log_offers import Offers

_IDS_TRIED = 500


@dataclass(frozen=True)
class Rehearsal:
    """What a bandit thought of each row of a log, before it learned from that row."""

    probabilities: np.ndarray  # (rounds, actions); zeros where the budget was exhausted
    predictions: dict[str, np.ndarray]
    prices: np.ndarray


@dataclass(frozen=True)
class Examples:
    """Actions that were taken, and what came of them. Several may share a context."""

    x: np.ndarray  # the contexts
    rows: np.ndarray  # each example's
    slots: np.ndarray
    outcomes: np.ndarray  # (examples, outcomes)
    columns: np.ndarray | None = None  # those that the action features fill
    action_features: np.ndarray | None = None  # (examples, those columns)

    def checksums(self, features: Features) -> np.ndarray:
        """Of the action, the objective and the features, but for what is made of a text, which changes over time."""
        blocks = [range(first, first + length) for first, length in features.arrays.values()]
        steady = {*features.numbers.values(), *features.labels.values(), *(column for b in blocks for column in b)}
        columns = {column: self.x[self.rows, column] for column in steady if column < self.x.shape[1]}
        if self.columns is not None and self.action_features is not None:
            columns |= {c: self.action_features[:, j] for j, c in enumerate(self.columns.tolist()) if c in steady}
        return checksums(columns | {-1: self.slots.astype(float), -2: self.outcomes[:, 0]})


def rehearse(
    core: Core,
    contexts: Any,
    actions: Any,
    outcomes: Mapping[str, Any],
    times: Any,
    offers: Offers | None,
    failed: Any,
    frozen: bool,
) -> Rehearsal:
    features, shared = core.features.frozen() if frozen else core.features, _has_features(offers)
    requests.check_sharing(core, shared)
    slots = _slots(core, offers)
    x = encode_many(features, len(actions) if is_blank(contexts) else contexts)
    times, logged = checked_times(core, times, len(x)), logged_outcomes(core, outcomes, len(x), failed)
    if np.shape(actions) != (len(x),) or not np.isin(actions, np.arange(-1, len(slots))).all():
        raise ValueError("actions must hold, for each row, an index into the bandit's actions, or -1 for another")
    entries = {} if offers is None else _entries(core, features, offers, slots, len(x))
    accounts = core.accounts(contexts, len(x))
    core.accept(shared, len(slots))
    batch = batches.new_batch(core, accounts, len(x), times)
    batch.requests, batch.logged = _requests(core, x, entries), logged
    batch.taken = np.full(len(x), -1) if frozen else np.append(slots, -1)[np.asarray(actions, int)]
    batch.all_probabilities, batch.own = np.zeros((len(x), core.shape.actions)), np.zeros(len(core.shape.outcomes))
    batch.predictions = np.zeros((len(x), len(core.shape.outcomes), core.shape.actions), np.float32)
    signals.hold(_rehearse, core, batch)
    predictions = {name: batch.predictions[:, o, slots].astype(float) for name, o in core.index.items()}
    return Rehearsal(batch.all_probabilities[:, slots], predictions, prices_of(core, batch))


def _rehearse(core: Core, batch: loops.Batch) -> None:
    engine = core.engine
    try:
        engine.manner = feedback.REHEARSED
        batches.run(core, batch)
    finally:
        engine.catch_up(engine.observation)  # or the last prediction would be learned later, as if it had been reported
        engine.manner = feedback.ORDINARY


def examples_of(
    core: Core,
    features: Features,
    x: np.ndarray,
    actions: np.ndarray,
    slots: np.ndarray,
    outcomes: np.ndarray,
    offers: Offers | None,
) -> Examples:
    """From the rows whose action the bandit has. `actions` are positions in `slots`."""
    rows = np.flatnonzero(actions >= 0)
    taken = slots[actions[rows]] * bool(core.shape.slots)  # without names, a position means nothing
    examples = Examples(x, rows, taken, outcomes[rows])
    if offers is None or not _has_features(offers):
        return examples
    chosen = offers.positions == np.repeat(np.where(actions < 0, -2, actions), np.diff(offers.starts))
    if chosen.sum() != len(rows):
        raise ValueError("a row of the log takes an action that it does not have on offer")
    columns, own = _action_features(core, features, offers.action_features, chosen, taken)
    return replace(examples, columns=columns, action_features=own)


def learn(core: Core, examples: Examples) -> None:
    own, sums = examples.action_features, examples.checksums(core.features)
    requests.check_sharing(core, own is not None)
    core.accept(own is not None)

    def in_parts() -> None:
        step = NUMBERS_AT_ONCE // (core.columns + 1) + 1
        for start in range(0, len(examples.rows), step):
            part, entries = slice(start, start + step), {}
            slots = examples.slots[part]
            if own is not None:
                starts = np.arange(len(slots) + 1)
                entries = {"starts": starts, "slots": slots, "columns": examples.columns, "features": own[part]}
            asked = _requests(core, examples.x[examples.rows[part]], entries)
            loops.learn_all(core.engine, asked, slots, examples.outcomes[part])
            check(core, feedback.FAILED * core.engine.observation.failed)
        core.learned_rows.add(sums)

    signals.hold(in_parts)


def has_learned_from(core: Core, log: Any) -> bool:
    """`log` has the `contexts`, `actions`, `probabilities`, `outcomes`, `offers` and `ids` of its rows."""
    if log.ids is not None and core.records.made and _made_them(core, log):
        return True
    if not len(core.learned_rows.checksums):
        return False
    features, count = core.features.frozen(), len(log.actions)
    x = encode_many(features, count if is_blank(log.contexts) else log.contexts)
    outcomes = logged_outcomes(core, log.outcomes, count, None)
    examples = examples_of(core, features, x, log.actions, _slots(core, log.offers), outcomes, log.offers)
    return core.learned_rows.overlap(examples.checksums(core.features))


def _made_them(core: Core, log: Any) -> bool:
    """Ids alone could mislead, as callers reuse theirs and a seed repeats ours. So probabilities must agree too."""
    agree = []
    for row in np.unique(np.linspace(0, len(log.actions) - 1, _IDS_TRIED).astype(int)).tolist():
        key = log.ids[row]
        key = int(key) if isinstance(key, float) and key.is_integer() else key
        spellings: list[Any] = [key, str(key)] if isinstance(key, int) else [key] if isinstance(key, str) else []
        for spelling in spellings if len(str(key)) <= LONGEST_ID else ():
            if 0 <= core.ids.number(spelling) < core.records.made:
                made = recall(core, spelling)
                agree.append(made is None or abs(made.probability - log.probabilities[row]) < 1e-6)
    return bool(agree) and bool(np.mean(agree) > 0.9)


def logged_outcomes(core: Core, outcomes: Mapping[str, Any], count: int, failed: Any) -> np.ndarray:
    table = outcome_table(core, outcomes, count, missing=True)
    table = np.where(np.isnan(table), core.engine.defaults, table)
    costs = [name for each in core.settings.constraints for name in each.costs]
    for name in core.settings.modelled:
        values = table[:, core.index[name]]
        ones, gaps = (values == 1).sum(), np.isnan(values).sum()
        if ones + gaps == len(values) and gaps > 0.1 * ones > 0 and name not in costs:
            raise ValueError(
                f"every {name!r} in the log is 1 or missing, which would teach a rate of 100%. "
                f"If missing means 0, build the bandit with defaults={{{name!r}: 0}}"
            )
    if failed is not None and 0 < np.sum(failed) < count:
        # Failures are always reported, so they are thinned to the rate at which other rows are scored.
        rows, rates = np.flatnonzero(failed), 1 - np.isnan(table[~failed]).mean(0)
        is_kept = np.diff(np.floor(np.arange(len(rows) + 1)[:, None] * rates + 0.5), axis=0) > 0
        table[rows] = np.where(is_kept, table[rows], np.nan)
    return table


def _has_features(offers: Offers | None) -> bool:
    return offers is not None and offers.action_features is not None


def _slots(core: Core, offers: Offers | None) -> np.ndarray:
    return np.flatnonzero(core.active) if core.shape.slots or offers is None else np.arange(offers.width)


def _entries(core: Core, features: Features, offers: Offers, slots: np.ndarray, count: int) -> dict[str, Any]:
    """The arrays of `loops.Requests`, for the candidates that the bandit has."""
    kept = offers.positions >= 0
    starts = np.append(0, kept.cumsum())[offers.starts]
    if offers.width != len(slots) or len(starts) != count + 1 or not np.diff(starts).all():
        raise ValueError("offers must give, for each row, at least one of the bandit's actions")
    entries = {"starts": starts, "slots": slots[offers.positions[kept]]}
    for name in "known", "max_cost":
        if given := getattr(offers, name):
            entries[name] = outcome_table(core, given, len(kept), missing=True)[kept]
    if (entries.get("max_cost", np.zeros(0)) < 0).any():
        raise ValueError("a max_cost in the log is below 0")
    if _has_features(offers):
        own = _action_features(core, features, offers.action_features, kept, entries["slots"])
        entries["columns"], entries["features"] = own
    return entries


def _action_features(
    core: Core, features: Features, given: Any, kept: np.ndarray, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The columns that they fill, and a row for each candidate that is `kept`."""
    if isinstance(given, np.ndarray):
        columns, rows = requests.placed(features, numeric((ACTION,), given[kept], 2))
    else:
        places, parts = np.flatnonzero(kept), []
        step = NUMBERS_AT_ONCE // (features.columns + len(given) + 1) + 1
        for start in range(0, len(places) * bool(given), step):
            part = {(ACTION, name): values[places[start : start + step]] for name, values in given.items()}
            parts.append(encode_many(features, part)[:, features.kinds()[1]])
        columns = np.flatnonzero(features.kinds()[1])
        wide = [grown(part, len(part), len(columns), fill=np.nan) for part in parts]
        rows = np.concatenate(wide) if wide else np.full((len(places), len(columns)), np.nan)
    return requests.with_identity(core, features, columns, rows, slots)


def _requests(core: Core, x: np.ndarray, entries: Mapping[str, Any]) -> loops.Requests:
    asked = requests.gather(x, [], core.columns)
    for name, values in entries.items():
        setattr(asked, name, values)
    if "columns" in entries:  # a frozen bandit has no room for features that are new to it
        fits = asked.columns < core.columns
        asked.columns, asked.features = asked.columns[fits], np.ascontiguousarray(asked.features[:, fits])
    return asked

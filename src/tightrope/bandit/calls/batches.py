"""Decide, or only predict, for many requests in one call."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from tightrope._utils import signals
from tightrope._utils.errors import BudgetExhausted
from tightrope._utils.validation import serves_all_rows
from tightrope.bandit import feedback, loops
from tightrope.bandit.calls import requests
from tightrope.bandit.calls.errors import check
from tightrope.bandit.calls.status import recall
from tightrope.bandit.core import Core
from tightrope.bandit.decisions import Decision, Decisions
from tightrope.bandit.ids import checked_id
from tightrope.bandit.inputs.columns import as_columns, encode_many
from tightrope.bandit.inputs.features import Features
from tightrope.bandit.settings import listed

_MOST_ROWS = 10_000_000
_STRETCH = 2048  # rounds between looks at the signals


def new_batch(core: Core, accounts: np.ndarray, count: int, times: Any) -> loops.Batch:
    batch = loops.Batch()
    if accounts.size:
        batch.accounts = accounts
    if isinstance(times, float):
        batch.now = times
    else:
        batch.times = times
    batch.numbers = numbers = np.full(count, -1)
    batch.actions = numbers.copy()
    batch.probabilities, batch.is_fallback = np.zeros(count), np.zeros(count, bool)
    batch.prices = np.zeros((count, core.shape.constraints))
    return batch


def run(core: Core, batch: loops.Batch) -> None:
    """Play the batch's requests. Call it with signals held: they are let through between rounds."""
    count, version = len(batch.requests.x), core.version
    for start in range(0, count, _STRETCH):
        if result := loops.run(core.engine, batch, start, min(start + _STRETCH, count)):
            check(core, result)
        if signals.pending:
            signals.allow(signals.deliver)
            check_unchanged(core, version)


def check_unchanged(core: Core, version: int) -> None:
    if core.version != version:
        raise RuntimeError("the bandit's actions, features or constraints were changed in the middle of a batch")


def read_offers(
    core: Core, features: Features, count: int, among: Any, action_features: Any, known: Any, max_cost: Any
) -> list[requests.Offer]:
    """Each row's offer; or one for all the rows, where they differ only within arrays; or none, if they are plain."""
    if among is None and action_features is None and known is None and max_cost is None:
        requests.check_sharing(core, False)
        return []
    alike = among is None
    if not alike:
        among = among if isinstance(among, set | frozenset) else listed("among", among)
        alike = serves_all_rows(among, core.shape.slots)
    columns = as_columns(known) if isinstance(known, Mapping) else None  # {outcome: (rows, actions)}
    arrays = [(action_features, 3), *((column, 2) for column in (columns or {}).values())]
    regular = all(a is None or (type(a) is np.ndarray and (a.ndim, len(a)) == (axes, count)) for a, axes in arrays)
    if alike and regular and (known is None or columns is not None) and isinstance(max_cost, Mapping | None):
        return [requests.read_offer(core, features, among, action_features, columns, max_cost, (count,))][:count]
    if columns is not None:
        known = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)] or None
    if isinstance(max_cost, Mapping):
        by_row = {name: each for name, each in max_cost.items() if _has_rows(each)}
        if any(len(each) != count for each in by_row.values()):
            raise ValueError(f"max_cost must have an entry for each of the {count} contexts")
        max_cost = [{**max_cost, **{name: each[row] for name, each in by_row.items()}} for row in range(count)]
    keywords = {"among": [among] * count if alike else among, "action_features": action_features, "known": known}
    keywords["max_cost"] = max_cost
    for name, rows in keywords.items():
        if rows is not None and (not hasattr(rows, "__len__") or len(rows) != count):
            raise ValueError(f"{name} must have an entry for each of the {count} contexts")
    entries = zip(*([None] * count if rows is None else rows for rows in keywords.values()), strict=True)
    offers = [requests.read_offer(core, features, *entry) for entry in entries]
    if len({len(offer.features) > 0 for offer in offers}) > 1:
        raise ValueError("action_features must be given for every row of a batch, or for none")
    return offers


def _has_rows(bounds: Any) -> bool:
    return isinstance(bounds, list | tuple | np.ndarray) and hasattr(next(iter(bounds), None), "__len__")


def accept(core: Core, offers: list[requests.Offer]) -> None:
    shared = len(offers[0].features) > 0 if offers else core.shape.shared
    core.accept(shared, max((len(offer.slots) for offer in offers), default=1))


def decide_many(core: Core, contexts: Any, keywords: tuple[Any, Any, Any, Any], ids: Any, now: float) -> Decisions:
    keys = None if ids is None else [checked_id(key) for key in listed("ids", ids)]
    if keys is not None and len(set(keys)) < len(keys):
        raise ValueError("ids lists an id twice")
    _check_size(core, contexts if isinstance(contexts, Integral) else 0)
    earlier = {row: found for row, key in enumerate(keys or ()) if (found := recall(core, key))}
    # A text is learned from once, so a batch that repeats ids is first read without learning.
    x = encode_many(features := core.features.frozen() if earlier else core.features, contexts)
    _check_size(core, len(x))
    if keys is not None and len(keys) != len(x):
        raise ValueError(f"there are {len(keys)} ids for {len(x)} contexts")
    offers = read_offers(core, features, len(x), *keywords)
    if earlier:
        rows = [row for row in range(len(x)) if row not in earlier]
        new = decide_many(core, *_rows_of(core, contexts, keywords, rows), [(keys or [])[row] for row in rows], now)
        return replace(_merged(new, earlier), _offers=offers or [requests.plain_offer(core)], _time=now)
    for limit in core.keyed:
        limit.prepare(now)
    accounts = core.accounts(contexts, len(x))
    accept(core, offers)
    batch = new_batch(core, accounts, len(x), now)
    batch.requests = requests.gather(x, offers, core.columns)
    return signals.hold(_decide, core, batch, keys, offers or [requests.plain_offer(core)])


def _decide(core: Core, batch: loops.Batch, keys: list[int | str] | None, offers: list[requests.Offer]) -> Decisions:
    """All or nothing."""
    ids = core.ids
    if ids.has_twin:
        core.part_from_twin()
    try:
        run(core, batch)
    except BaseException as error:
        made = batch.numbers >= 0
        if isinstance(error, BudgetExhausted):
            error.cancelled = _decisions(core, batch, batch.numbers + ids.bases[-1], made)
        feedback.cancel(core.engine, batch.numbers[batch.numbers >= core.records.oldest])
        raise
    if keys is None:
        return _decisions(core, batch, batch.numbers + ids.bases[-1], slice(None), offers)
    oldest = core.records.oldest
    for key, number in zip(keys, batch.numbers.tolist(), strict=True):
        ids.name(key, number, oldest)
    return _decisions(core, batch, np.array(keys, object), slice(None), offers)


def _decisions(core: Core, batch: loops.Batch, ids: np.ndarray, rows: Any, offers: Any = ()) -> Decisions:
    prices = {limit.constraint.name: batch.prices[rows, limit.id] for limit in core.limits}
    columns = ids[rows], core.names[batch.actions[rows]], batch.probabilities[rows], batch.is_fallback[rows]
    return Decisions(*columns, prices, offers, batch.now)


def _rows_of(core: Core, contexts: Any, keywords: tuple[Any, Any, Any, Any], rows: list[int]) -> tuple[Any, Any]:
    """Some rows of a batch that has passed its checks."""

    def pick(column: Any) -> Any:
        return column[rows] if isinstance(column, np.ndarray) else list(map(list(column).__getitem__, rows))

    def of_table(table: Any) -> Any:
        columns = as_columns(table)
        return None if table is None else pick(table) if columns is None else {k: pick(v) for k, v in columns.items()}

    among, action_features, known, max_cost = keywords
    if among is not None and not serves_all_rows(among, core.shape.slots):
        among = pick(among)
    if isinstance(max_cost, Mapping):
        max_cost = {name: pick(each) if _has_rows(each) else each for name, each in max_cost.items()}
    else:
        max_cost = of_table(max_cost)
    contexts = len(rows) if isinstance(contexts, Integral) or as_columns(contexts) == {} else of_table(contexts)
    return contexts, (among, of_table(action_features), of_table(known), max_cost)


def _merged(new: Decisions, earlier: dict[int, Decision]) -> Decisions:
    places, found = np.array(list(earlier), int) - np.arange(len(earlier)), earlier.values()

    def insert(column: np.ndarray, values: list[Any]) -> np.ndarray:
        return np.insert(column, places, np.fromiter(values, column.dtype, len(values)))

    names = {"ids": "id", "actions": "action", "probabilities": "probability", "is_fallback": "is_fallback"}
    columns = [insert(getattr(new, many), [getattr(each, one) for each in found]) for many, one in names.items()]
    prices = {name: insert(column, [each.prices[name] for each in found]) for name, column in new.prices.items()}
    return Decisions(columns[0], columns[1], columns[2], columns[3], prices)


def _check_size(core: Core, rows: Any) -> None:
    if rows > core.engine.expiry_count:
        raise ValueError(f"a batch of {rows:,} would outlast its own first decisions; raise expire_after or split it")
    if rows > _MOST_ROWS:
        raise ValueError(f"a batch may have at most {_MOST_ROWS:,} rows, not {rows:,}")


def predict(core: Core, contexts: Any, among: Any, action_features: Any) -> dict[str, Any]:
    if isinstance(contexts, Integral) and int(contexts) > _MOST_ROWS:
        _check_size(core, contexts)
    x = encode_many(features := core.features.frozen(), contexts)
    if among is None and action_features is None:
        among = core.settings.actions
    asked = requests.gather(x, read_offers(core, features, len(x), among, action_features, None, None), core.columns)
    means, counts = np.zeros((len(asked.slots), len(core.shape.outcomes))), np.diff(asked.starts)
    if len(x):
        asked.slots = asked.slots % core.shape.actions
        signals.hold(loops.predict_all, core.engine, asked, means)
        check(core, feedback.FAILED * core.engine.round.failed)
    if len(set(counts.tolist())) > 1:
        return {name: np.split(means[:, core.index[name]], asked.starts[1:-1]) for name in core.settings.modelled}
    shape = len(x), counts[0] if len(x) else len(core.settings.actions or ())
    return {name: means[:, core.index[name]].reshape(shape) for name in core.settings.modelled}

"""Decide or learn for many rounds in one call, all or nothing."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from tightrope._utils.errors import BudgetExhausted
from tightrope.bandit import loops, requests, settling
from tightrope.bandit.decisions import Decisions, checked_id
from tightrope.bandit.inputs.columns import as_columns, encode_many
from tightrope.bandit.parts import Parts
from tightrope.bandit.refusals import check
from tightrope.bandit.settings import listed

_MOST_ROWS = 10_000_000


def new_batch(groups: np.ndarray, times: Any, constraints: int | None = None) -> loops.Batch:
    batch, count = loops.Batch(), len(groups)
    if groups.size:
        batch.groups = groups
    if isinstance(times, float):
        batch.now = times
    else:
        batch.times = times
    batch.numbers = numbers = np.full(count, -1)
    batch.actions = numbers.copy()
    batch.probabilities, batch.is_fallback = np.zeros(count), np.zeros(count, bool)
    if constraints:
        batch.prices = np.zeros((count, constraints), np.float32)
    return batch


def prepare(
    parts: Parts, contexts: Any, among: Any, action_features: Any, known: Any, ids: int | None
) -> dict[str, np.ndarray]:
    """The arrays of a batch that `decide_many` describes."""
    _check_size(parts, contexts if isinstance(contexts, Integral) else 0)
    x, groups = encode_many(parts.features, contexts)
    _check_size(parts, len(x))
    if ids not in (None, len(x)):
        raise ValueError(f"there are {ids} ids for {len(x)} contexts")
    if among is None and action_features is None and known is None:
        requests.check_sharing(parts, False)
        parts.accept(False)
        return {"x": x[:, None], "groups": groups}
    offers = _offers(parts, len(x), among, action_features, known)
    shared = offers[0][1].rows is not None if offers else parts.engine.round.shared
    parts.accept(shared, max((len(offer.slots) for _, offer in offers), default=1))
    like = {name: getattr(parts.engine.round, name) for name in ("x", "allowed", "known")}
    arrays = {name: np.empty((len(x), *array.shape), array.dtype) for name, array in like.items()}
    for rows, offer in offers:
        requests.fill(offer, x[rows], *(array[rows] for array in arrays.values()))
    return arrays | {"groups": groups}


def _offers(parts: Parts, count: int, among: Any, features: Any, known: Any) -> list[tuple[Any, requests.Offer]]:
    """Each row's offer, with its index; or one for all the rows, where they differ only within arrays."""
    alike = among is None
    if not alike:
        among = among if isinstance(among, set | frozenset) else listed("among", among)
        alike = all(isinstance(action, str | int) for action in among)
    columns = as_columns(known) if isinstance(known, Mapping) else None  # {outcome: (rows, actions)}
    arrays = [(features, 3), *((column, 2) for column in (columns or {}).values())]
    regular = all(a is None or (type(a) is np.ndarray and (a.ndim, len(a)) == (axes, count)) for a, axes in arrays)
    if alike and regular and (known is None or columns is not None):
        return [(slice(None), requests.read_offer(parts, among, features, columns, (count,)))]
    if columns is not None:
        known = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)] or None
    keywords = {"among": [among] * count if alike else among, "action_features": features, "known": known}
    for name, rows in keywords.items():
        if rows is not None and (not hasattr(rows, "__len__") or len(rows) != count):
            raise ValueError(f"{name} must have an entry for each of the {count} contexts")
    entries = zip(*([None] * count if rows is None else rows for rows in keywords.values()), strict=True)
    offers = list(enumerate(requests.read_offer(parts, *entry) for entry in entries))
    if len({offer.rows is None for _, offer in offers}) > 1:
        raise ValueError("action_features must be given for every row of a batch, or for none")
    return offers


def _check_size(parts: Parts, rows: Any) -> None:
    if rows > parts.engine.books.expiry_count:
        raise ValueError(f"a batch of {rows:,} would outlast its own first decisions; raise expire_after or split it")
    if rows > _MOST_ROWS:
        raise ValueError(f"a batch may have at most {_MOST_ROWS:,} rows, not {rows:,}")


def decide_many(parts: Parts, contexts: Any, among: Any, features: Any, known: Any, ids: Any, now: float) -> Decisions:
    engine, keys = parts.engine, None if ids is None else [checked_id(key) for key in listed("ids", ids)]
    if keys is not None and len(set(keys)) < len(keys):
        raise ValueError("ids lists an id twice")
    arrays = prepare(parts, contexts, among, features, known, None if keys is None else len(keys))
    earlier = {row: found for row, key in enumerate(keys or ()) if (found := parts.recall(key))}
    if earlier:
        arrays = {name: np.delete(array, list(earlier), 0) for name, array in arrays.items()}
    batch = new_batch(arrays.pop("groups"), now)
    for name, array in arrays.items():
        setattr(batch, name, array)
    if result := loops.run(engine, batch):
        try:
            check(parts, result)
        except BudgetExhausted as error:
            made = batch.numbers >= 0
            columns = [parts.names[batch.actions[made]], batch.probabilities[made], batch.is_fallback[made]]
            error.cancelled = Decisions(batch.numbers[made] + parts.ids.base, *columns)
            raise
        finally:
            for number in batch.numbers[batch.numbers >= 0]:
                settling.cancel(engine, number)
    columns = [parts.names[batch.actions], batch.probabilities, batch.is_fallback]
    if keys is None:
        return Decisions(batch.numbers + parts.ids.base, *columns)
    for key, number in zip(
        (k for row, k in enumerate(keys) if row not in earlier), batch.numbers.tolist(), strict=True
    ):
        parts.ids.name(key, number, engine.books.records.oldest)
    places = np.array(list(earlier), int) - np.arange(len(earlier))
    for i, field in enumerate(("action", "probability", "is_fallback")):
        values = np.fromiter((getattr(found, field) for found in earlier.values()), columns[i].dtype, len(earlier))
        columns[i] = np.insert(columns[i], places, values)
    return Decisions(np.array(keys, object), *columns)


def learn_many(parts: Parts, decisions: Any, outcomes: Any, more: dict[str, Any]) -> None:
    numbers, columns = parts.ids.numbers(decisions), as_columns(outcomes)
    table = requests.outcome_table(parts, requests.merged(outcomes if columns is None else columns, more), len(numbers))
    if not (numbers[1:] > numbers[:-1]).all():  # a decision listed twice must agree with itself
        order = np.argsort(numbers, kind="stable")
        clash = (
            (np.diff(numbers[order]) == 0) & (numbers[order][1:] >= 0) & (abs(np.diff(table[order], axis=0)) > 0).any(1)
        )
        if clash.any():
            raise ValueError(f"the decision at position {order[1:][clash][0]} is listed twice, with different outcomes")
    result, row = loops.report_all(parts.engine, numbers, table)
    if result:
        check(parts, result, list(decisions)[row])

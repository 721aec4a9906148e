"""Decide or learn for many rounds in one call, all or nothing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tightrope.bandit import engine as rounds
from tightrope.bandit import loops, requests
from tightrope.bandit.columns import as_columns, encode_many
from tightrope.bandit.decisions import Decisions, checked_id
from tightrope.bandit.parts import Parts
from tightrope.bandit.refusals import check
from tightrope.bandit.settings import listed
from tightrope.basics.errors import BudgetExhausted


def new_batch(groups: np.ndarray, times: Any, constraints: int | None = None) -> loops.Batch:
    batch, count = loops.Batch(), len(groups)
    batch.groups, batch.times = groups, np.full(count, times, float)
    batch.numbers, batch.actions = np.full((2, count), -1)
    batch.probabilities, batch.is_fallback = np.zeros(count), np.zeros(count, bool)
    if constraints:
        batch.prices = np.zeros((count, constraints), np.float32)
    return batch


def _prepare(
    parts: Parts, contexts: Any, among: Any, action_features: Any, known: Any, ids: int | None
) -> dict[str, np.ndarray]:
    """The arrays of a batch that `decide_many` describes."""
    x, groups = encode_many(parts.features, contexts)
    if ids not in (None, len(x)):
        raise ValueError(f"there are {ids} ids for {len(x)} contexts")
    if len(x) > parts.engine.books.expiry_count:
        raise ValueError(f"a batch of {len(x):,} would outlast its own first decisions; raise expire_after or split it")
    if among is None and action_features is None and known is None:
        requests.check_sharing(parts, False)
        parts.accept(False)
        return {"x": x[:, None], "groups": groups}
    if isinstance(known, Mapping):  # {outcome: (rows, actions)}
        known = [dict(zip(known, row, strict=True)) for row in zip(*(as_columns(known) or {}).values(), strict=True)]
    if among is not None and not isinstance(among, str) and all(isinstance(action, str | int) for action in among):
        among = [among] * len(x)
    keywords = {"among": among, "action_features": action_features, "known": known}
    for name, rows in keywords.items():
        if rows is not None and (not hasattr(rows, "__len__") or len(rows) != len(x)):
            raise ValueError(f"{name} must have an entry for each of the {len(x)} contexts")
    columns = ([None] * len(x) if rows is None else rows for rows in keywords.values())
    offers = [requests.read_offer(parts, *entry) for entry in zip(*columns, strict=True)]
    parts.accept(
        offers[0].rows is not None if offers else parts.engine.round.shared,
        max((len(o.slots) for o in offers), default=1),
    )
    round = parts.engine.round
    arrays = {
        name: np.empty((len(x), *getattr(round, name).shape), getattr(round, name).dtype)
        for name in ("x", "allowed", "known")
    }
    for offer, context, *targets in zip(offers, x, *arrays.values(), strict=True):
        requests.fill(offer, context, *targets)
    return arrays | {"groups": groups}


def decide_many(parts: Parts, contexts: Any, among: Any, features: Any, known: Any, ids: Any, now: float) -> Decisions:
    engine, keys = parts.engine, None if ids is None else [checked_id(key) for key in listed("ids", ids)]
    if keys is not None and len(set(keys)) < len(keys):
        raise ValueError("ids lists an id twice")
    arrays = _prepare(parts, contexts, among, features, known, None if keys is None else len(keys))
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
                rounds.cancel(engine, number)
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

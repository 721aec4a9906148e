"""Reported outcomes: checked, turned into arrays, and booked as reports, failures or corrections."""

import math
from collections.abc import Mapping
from reprlib import repr as brief
from typing import Any

import numpy as np

from tightrope._utils.arrays import LARGEST
from tightrope._utils.validation import unknown
from tightrope.bandit import feedback, loops
from tightrope.bandit.calls.errors import check
from tightrope.bandit.core import Core
from tightrope.bandit.inputs.columns import as_columns
from tightrope.bandit.inputs.features import is_missing, is_ordinary
from tightrope.bandit.ledger.records import LEARNED, REPORTED, position
from tightrope.bandit.models.base import Model
from tightrope.bandit.settings import outcome_value


def merged(outcomes: Any, more: dict[str, Any]) -> dict[str, Any]:
    """Outcomes given as a mapping, as keywords or both."""
    if not (type(outcomes) is dict or isinstance(outcomes, Mapping | None)):
        raise TypeError(f"outcomes must be named, as in learn(decision, reward=1.0), not given as {brief(outcomes)}")
    if more and outcomes and (twice := more.keys() & outcomes.keys()):
        raise ValueError(f"the outcome {twice.pop()!r} is given twice")
    if not (outcomes or more):
        raise ValueError("no outcome is given")
    return {**(outcomes or {}), **more}


def outcome(core: Core, name: str, value: Any) -> tuple[int, float]:
    """One reported outcome's index and value."""
    index, value = outcome_index(core, name), outcome_value(repr(name), value)
    if model := checking_model(core, index):
        model.check(name, np.array([value]))
    return index, value


def outcome_index(core: Core, name: Any) -> int:
    if not isinstance(name, str) or name not in core.index:
        raise unknown("outcome", name, core.index)
    return core.index[name]


def outcome_array(
    core: Core, name: str, given: Any, label: str, *, missing: bool = False, checked: bool = True
) -> np.ndarray:
    """With `missing`, NaN and None stand for not observed. If `checked`, the outcome's model must take the values."""
    try:
        values = np.asarray(given)
    except ValueError:
        raise ValueError(f"{label} must hold numbers, in rows of one length") from None
    if values.dtype.kind not in "biuf":
        cells = [math.nan if missing and is_missing(v) else outcome_value(label, v) for v in values.ravel().tolist()]
        values = np.array(cells).reshape(values.shape)
    values = values.astype(float, copy=False)
    if not is_ordinary(values) and (bad := abs(values) > LARGEST if missing else ~(abs(values) <= LARGEST)).any():
        outcome_value(f"{label} at position {np.argwhere(np.atleast_1d(bad))[0, 0]}", values[bad][0])
    if checked and (model := checking_model(core, outcome_index(core, name))):
        model.check(name, values.ravel())
    return values


def checking_model(core: Core, outcome: int) -> Model | None:
    """The outcome's model, if it restricts the values that it takes."""
    for model in core.models:
        if type(model).check is not Model.check and outcome in model.outcomes:
            return model
    return None


def outcome_table(core: Core, outcomes: Mapping[str, Any], *shape: int, missing: bool = False) -> np.ndarray:
    """Columns of outcomes as one array (*shape, outcomes), NaN where not given."""
    table = np.full((*shape, len(core.shape.outcomes)), np.nan)
    for name, given in outcomes.items():
        outcome, values = outcome_index(core, name), outcome_array(core, name, given, repr(name), missing=missing)
        if values.shape != shape:
            raise ValueError(f"{name!r} must have {' × '.join(map(str, shape))} values, not {values.size}")
        table[..., outcome] = values
    return table


def learn_many(core: Core, decisions: Any, outcomes: Any, more: dict[str, Any]) -> None:
    numbers, columns = core.ids.numbers(decisions), as_columns(outcomes)
    table = outcome_table(core, merged(outcomes if columns is None else columns, more), len(numbers))
    if not (numbers[1:] > numbers[:-1]).all():  # a decision listed twice must agree with itself
        order = np.argsort(numbers, kind="stable")
        is_twice = (np.diff(numbers[order]) == 0) & (numbers[order][1:] >= 0)
        if (clash := is_twice & (abs(np.diff(table[order], axis=0)) > 0).any(1)).any():
            raise ValueError(f"the decision at position {order[1:][clash][0]} is listed twice, with different outcomes")
    result, row = loops.report_all(core.engine, numbers, table)
    if result:
        check(core, result, list(decisions)[row], stacklevel=6)


def cancel(core: Core, decision: Any) -> None:
    number = core.ids.number(decision)
    if (result := feedback.refusal(core.engine, number, np.zeros(0))) != feedback.WAS_CANCELLED:
        check(core, result, decision)
        if REPORTED in core.records.source[position(core.records, number)]:
            check(core, feedback.CARRIED_OUT, decision)
        feedback.cancel(core.engine, np.array([number]))


def fail(core: Core, decision: Any, outcomes: dict[str, Any]) -> None:
    number, values = core.ids.number(decision), _row(core, outcomes)
    check(core, feedback.refusal(core.engine, number, values), decision)
    at, records = position(core.records, number), core.records
    is_news = ((records.source[at] != REPORTED) & ~np.isnan(values)).any() and records.observed[at].max() <= LEARNED
    if is_news:
        core.estimates.failures.add(records.action[at], records.made - 1 - number, values, core.totals.chosen)
    check(core, _settle(core, number, values, feedback.UNTAUGHT), decision)


def correct(core: Core, decision: Any, outcomes: dict[str, Any]) -> None:
    """An outcome that was not yet reported is simply learned."""
    number, values = core.ids.number(decision), _row(core, outcomes)
    check(core, feedback.refusal(core.engine, number, np.zeros(0)), decision)
    at, records = position(core.records, number), core.records
    was_reported, old, action = records.source[at] == REPORTED, records.value[at].copy(), int(records.action[at])
    revised = np.flatnonzero(was_reported & (abs(values - old) > 0) & (records.observed[at] & LEARNED > 0)).tolist()
    results = [
        _settle(core, number, np.where(was_reported, values, np.nan), feedback.UNTAUGHT),
        _settle(core, number, np.where(was_reported, np.nan, values), feedback.ORDINARY),
    ]
    for o in revised:
        core.estimates.moments.replace(o, old[o], values[o])
        core.estimates.signed[o] |= values[o] < 0
        for limit in core.limits:
            if number >= limit.first:
                limit.correct(o, action, old.item(o), values.item(o))
    check(core, min(results), decision)
    for o in revised:
        for model in core.models:
            if o in model.outcomes:
                model.revise(number, o, action, old.item(o), values.item(o))


def _row(core: Core, outcomes: dict[str, Any]) -> np.ndarray:
    values = np.full(len(core.shape.outcomes), np.nan)
    for name, given in outcomes.items():
        index, value = outcome(core, name, given)
        values[index] = value
    return core.with_indicators(values)


def _settle(core: Core, number: int, values: np.ndarray, manner: int) -> int:
    engine = core.engine
    engine.report[:], engine.number, engine.manner = values, number, manner
    engine.settle(engine.observation)
    engine.manner = feedback.ORDINARY
    return engine.result

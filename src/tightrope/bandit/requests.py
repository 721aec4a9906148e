"""The keywords of `decide` and the outcomes of `learn`, checked and turned into arrays."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from reprlib import repr as brief
from typing import Any

import numpy as np

from tightrope._utils.arrays import LARGEST
from tightrope._utils.validation import number, unknown, whole
from tightrope.bandit.engine import FREE, REFUSED
from tightrope.bandit.inputs.columns import as_columns, stacked
from tightrope.bandit.inputs.features import ACTION, Features, is_missing, is_ordinary, numeric
from tightrope.bandit.models.base import Model
from tightrope.bandit.parts import Parts
from tightrope.bandit.settings import MOST_ACTIONS, listed, outcome_value


@dataclass
class Offer:
    """The actions available to one decision, in the caller's order. Or to each of a batch, along a first axis."""

    slots: np.ndarray
    known: dict[int, np.ndarray]
    rows: np.ndarray | None  # action features, at their columns; NaN in the context's


def load(parts: Parts, context: Any, keywords: tuple[Any, Any, Any] | None) -> int:
    """Put a request in the round. Returns how many actions it offers, or 0 for all."""
    features, round = parts.features, parts.engine.round
    mapping = context if type(context) is dict else features.mapping(context)
    if features.wanted or features.categorical or features.declared:
        features.check_spelling(mapping)
    row, groups = features.encode(mapping), features.encode_groups(mapping) if features.by else None
    offer = None if keywords is None else read_offer(parts, *keywords)
    if offer is None:
        check_sharing(parts, False)
        parts.accept(False)
        round.x[0].data[:] = row
    else:
        parts.accept(offer.rows is not None, len(offer.slots))
        fill(offer, row, round.x, round.allowed, round.known)
        parts.engine.special = True
    if groups:
        round.groups[:] = groups
    return 0 if offer is None else len(offer.slots)


@contextmanager
def dictating(parts: Parts, choice: tuple[Any, float, bool] | None, keywords: dict[str, Any]) -> Iterator[None]:
    """Make the next request end in this action, probability and fallback flag, or in a refusal."""
    engine, rows = parts.engine, keywords.get("action_features")
    if choice is None:
        engine.dictated[0] = REFUSED
    else:
        last = len(() if rows is None else rows) - 1
        slot = parts.slot(choice[0]) if parts.slots else whole("action", choice[0], at_least=0, at_most=last)
        engine.dictated_probability = number("probability", choice[1], above=0, at_most=1)
        engine.dictated[:] = slot, bool(choice[2])
    try:
        yield
    finally:
        engine.dictated[:] = FREE


def merged(outcomes: Any, more: dict[str, Any]) -> dict[str, Any]:
    """Outcomes given as a mapping, as keywords or both."""
    if not (type(outcomes) is dict or isinstance(outcomes, Mapping | None)):
        raise TypeError(f"outcomes must be named, as in learn(decision, reward=1.0), not given as {brief(outcomes)}")
    if more and outcomes and (twice := more.keys() & outcomes.keys()):
        raise ValueError(f"the outcome {twice.pop()!r} is given twice")
    if not (outcomes or more):
        raise ValueError("no outcome is given")
    return {**(outcomes or {}), **more}


def outcome(parts: Parts, name: str, value: Any) -> tuple[int, float]:
    """One reported outcome's index and value."""
    index, value = outcome_index(parts, name), outcome_value(repr(name), value)
    if model := checking_model(parts, index):
        model.check(name, np.array([value]))
    return index, value


def read_offer(parts: Parts, among: Any, action_features: Any, known: Any, batch: tuple[int, ...] = ()) -> Offer:
    check_sharing(parts, action_features is not None)
    rows = None if action_features is None else _action_rows(parts.features, action_features, batch)
    if rows is not None and not parts.slots:
        if among is not None:
            raise ValueError("among needs named actions; here, leave unavailable ones out of action_features")
        slots = np.arange(rows.shape[-2])
    elif among is None:
        slots = parts.engine.active.nonzero()[0]
    elif isinstance(among, set | frozenset) and (rows is not None or known):
        raise TypeError("among must be a list, not a set: known and action_features follow its order")
    else:
        slots = _slots(parts, among)
    if not len(slots):
        raise ValueError(f"no action is available: {'among' if rows is None else 'action_features'} is empty")
    if rows is not None:
        if rows.shape[-2] != len(slots):
            raise ValueError(f"action_features has {rows.shape[-2]} rows for {len(slots)} available actions")
        rows = with_identity(parts, rows, slots)
    return Offer(slots, {} if known is None else _known(parts, known, slots, batch), rows)


def _slots(parts: Parts, among: Any) -> np.ndarray:
    actions = among if type(among) is list else listed("among", among)
    try:
        slots = list(map(parts.slots.__getitem__, actions))
    except (KeyError, TypeError):
        slots = None
    if slots is None or (len(parts.settings.actions or ()) < len(parts.slots) and not parts.engine.active[slots].all()):
        slots = list(map(parts.slot, actions))  # raises, naming the action
    if len(set(slots)) < len(slots):
        raise ValueError(f"among lists an action twice: {brief(among)}")
    return np.fromiter(slots, int, len(slots))


def _known(parts: Parts, known: Any, slots: np.ndarray, batch: tuple[int, ...]) -> dict[int, np.ndarray]:
    if not (type(known) is dict or isinstance(known, Mapping)):
        raise TypeError(f"known must map an outcome to a value for each available action, not be {brief(known)}")
    values = {}
    for name, given in known.items():
        if hasattr(given, "keys") and isinstance(given, Mapping) and parts.slots:
            offered = parts.names[slots].tolist()
            for action in offered:
                if action not in given:
                    raise ValueError(f"known[{name!r}] has no value for {action!r}")
            given = [given[action] for action in offered]
        values[outcome_index(parts, name)] = column = outcome_array(parts, name, given, f"known[{name!r}]")
        if column.shape != (*batch, len(slots)):
            count = column.shape[-1] if batch else column.size
            raise ValueError(f"known[{name!r}] has {count} values for {len(slots)} available actions")
    return values


def fill(offer: Offer, context: Any, x: np.ndarray, allowed: np.ndarray, known: np.ndarray) -> None:
    """Write a request into arrays shaped like a round's, or a batch into ones with a further first axis."""
    context = np.asarray(context)
    if context.shape[-1] < x.shape[-1]:
        x.fill(np.nan)
    x[..., : context.shape[-1]] = context[..., None, :]
    if offer.rows is not None:
        width = offer.rows.shape[-1]
        x[..., offer.slots, :width] = np.fmin(x[..., :1, :width], offer.rows)
    allowed.fill(False)
    allowed.T[offer.slots] = True
    known.fill(np.nan)
    for outcome, values in offer.known.items():
        known[..., outcome, :].T[offer.slots] = values.T


def check_sharing(parts: Parts, shared: bool) -> None:
    engine = parts.engine
    if engine.round.shared and not shared:
        why = "earlier decisions had them" if parts.slots else "this bandit has no named actions"
        raise ValueError(f"action_features must be given, because {why}")
    if shared and not engine.round.shared and (engine.books.records.made or engine.books.tallies.weight.any()):
        raise ValueError("action_features cannot be given, because earlier decisions had none")


def with_identity(parts: Parts, rows: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Add the action's name as a feature, so that a shared model can learn what its other features miss."""
    if not parts.slots:
        return rows
    column = parts.features.column((ACTION, None), parts.features.labels)
    wider = np.full((*rows.shape[:-1], parts.features.columns), np.nan)
    wider[..., : rows.shape[-1]], wider[..., column] = rows, slots
    return wider


def _action_rows(features: Features, given: Any, batch: tuple[int, ...]) -> np.ndarray:
    if type(given) is np.ndarray and given.dtype != object and given.ndim > 1 and given.shape[-2] <= MOST_ACTIONS:
        return placed(features, numeric((ACTION,), given, 2 + len(batch)))
    if isinstance(given, str) or not hasattr(given, "__len__"):
        raise TypeError(f"action_features must have a row for each available action, not be {brief(given)}")
    if (columns := as_columns(given)) is not None:
        given = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if len(given) > MOST_ACTIONS:
        raise ValueError(f"action_features has {len(given):,} rows, and the limit is {MOST_ACTIONS:,}")
    if all(isinstance(row, Mapping) for row in given):
        encoded = [features.encode({(ACTION, key): value for key, value in row.items()}) for row in given]
        return stacked(encoded, features.columns)
    return placed(features, numeric((ACTION,), given, 2))


def placed(features: Features, block: np.ndarray) -> np.ndarray:
    """Numeric action features (..., length), moved to their columns."""
    first = features.column((ACTION,), features.arrays, block.shape[-1])
    return np.concatenate([np.full((*block.shape[:-1], first), np.nan), block], axis=-1) if first else block


def outcome_index(parts: Parts, name: Any) -> int:
    outcomes = parts.settings.outcomes
    if name not in outcomes:
        raise unknown("outcome", name, outcomes)
    return outcomes.index(name)


def outcome_array(parts: Parts, name: str, given: Any, label: str, *, missing: bool = False) -> np.ndarray:
    """Values of one outcome. With `missing`, NaN and None stand for not observed."""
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
    if model := checking_model(parts, outcome_index(parts, name)):
        model.check(name, values.ravel())
    return values


def checking_model(parts: Parts, outcome: int) -> Model | None:
    """The outcome's model, if it restricts the values that it takes."""
    for model in parts.engine.estimates.models:
        if type(model).check is not Model.check and outcome in model.outcomes:
            return model
    return None


def outcome_table(parts: Parts, outcomes: Mapping[str, Any], *shape: int, missing: bool = False) -> np.ndarray:
    """Columns of outcomes as one array (*shape, outcomes), NaN where not given."""
    table = np.full((*shape, len(parts.engine.report)), np.nan)
    for name, given in outcomes.items():
        outcome, values = outcome_index(parts, name), outcome_array(parts, name, given, repr(name), missing=missing)
        if values.shape != shape:
            raise ValueError(f"{name!r} must have {' × '.join(map(str, shape))} values, not {values.size}")
        table[..., outcome] = values
    return table

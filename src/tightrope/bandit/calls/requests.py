"""The context and keywords of `decide`, checked and turned into arrays."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from reprlib import repr as brief
from typing import Any

import numpy as np

from tightrope.bandit import engine as rounds
from tightrope.bandit.calls.outcomes import outcome_array, outcome_index
from tightrope.bandit.core import Core, lacks_key
from tightrope.bandit.inputs.columns import as_columns, stacked
from tightrope.bandit.inputs.features import ACTION, Features, numeric
from tightrope.bandit.log_columns import offer_columns
from tightrope.bandit.loops import Requests
from tightrope.bandit.settings import MOST_ACTIONS, listed
from tightrope.bandit.shape import Shape

_NO_COLUMNS, _NO_ROWS = np.zeros(0, int), np.zeros((0, 0))


@dataclass(slots=True)
class Offer:
    """What one decision has to choose from, or several that offer the same actions, one after another.

    `features`, `known` and `max_cost` have a row for each decision and action, or none at all.
    """

    slots: np.ndarray  # in the caller's order
    columns: np.ndarray  # those that the action features fill
    features: np.ndarray
    known: np.ndarray  # (rows, outcomes): NaN where not given
    max_cost: np.ndarray
    shape: Shape  # which names the slots and the outcomes
    given: Any = None  # the action features as the caller gave them

    def log_columns(self, decision: int) -> dict[str, str]:
        names, rows = list(self.shape.slots), slice(decision * len(self.slots), (decision + 1) * len(self.slots))
        known, max_cost = (
            {str(name): x for name, x in zip(self.shape.outcomes, table[rows].T, strict=False) if not np.isnan(x).all()}
            for table in (self.known, self.max_cost)
        )
        given = self.given[rows] if isinstance(self.given, np.ndarray) else self.given
        return offer_columns([names[slot] for slot in self.slots] if names else None, given, known, max_cost)


def plain_offer(core: Core) -> Offer:
    """That of a request with no keywords."""
    return Offer(core.active.nonzero()[0], _NO_COLUMNS, _NO_ROWS, _NO_ROWS, _NO_ROWS, core.shape)


def load(core: Core, context: Any, keywords: tuple[Any, Any, Any, Any] | None, now: float) -> Offer | None:
    """Put a request in the round. Returns its offer, if it has keywords."""
    features = core.features
    mapping = context if type(context) is dict else features.mapping(context)
    if features.wanted or features.categorical or features.declared:
        features.check_spelling(mapping)
    row = features.encode(mapping)
    offer = None if keywords is None else read_offer(core, features, *keywords)
    if offer is None and core.shape.shared:
        check_sharing(core, False)
    accounts = [_account(core, limit, mapping, now) for limit in core.keyed] if core.keyed else ()
    if offer is None:
        core.accept(False)
        core.engine.round.x[0].data[:] = row
    else:
        core.accept(len(offer.features) > 0, len(offer.slots))
        x = np.full(core.columns, np.nan)
        x[: len(row)] = row
        rounds.put_offer(core.engine, x, offer.slots, offer.columns, offer.features, offer.known, offer.max_cost)
    for id, account in accounts:
        core.engine.round.accounts[id] = account
    return offer


def _account(core: Core, limit: Any, context: Mapping[Any, Any], now: float) -> tuple[int, int]:
    try:
        value = context[limit.constraint.by]
    except KeyError:
        raise lacks_key(limit) from None
    if now:
        limit.prepare(now)
    account = limit.keys.index.get(value) if type(value) is str else None
    return limit.id, account or core.account(limit, limit.key_name(value))


def read_offer(
    core: Core,
    features: Features,
    among: Any,
    action_features: Any,
    known: Any,
    max_cost: Any,
    batch: tuple[int, ...] = (),
) -> Offer:
    """With a `batch` of one size, the arrays among the keywords have a first axis of that length."""
    check_sharing(core, action_features is not None)
    columns, rows = (_NO_COLUMNS, None) if action_features is None else _action_rows(features, action_features, batch)
    if rows is not None and not core.shape.slots:
        if among is not None:
            raise ValueError("among needs named actions; here, leave unavailable ones out of action_features")
        slots = np.arange(rows.shape[-2])
    elif among is None:
        slots = core.active.nonzero()[0]
    elif isinstance(among, set | frozenset) and (rows is not None or known or max_cost):
        raise TypeError("among must be a list, not a set: known, max_cost and action_features follow its order")
    else:
        slots = _slots(core, among)
    if not len(slots):
        raise ValueError(f"no action is available: {'among' if rows is None else 'action_features'} is empty")
    if rows is not None:
        if rows.shape[-2] != len(slots):
            raise ValueError(f"action_features has {rows.shape[-2]} rows for {len(slots)} available actions")
        columns, rows = with_identity(core, features, columns, rows, slots)
    table, given = _NO_ROWS, None
    if rows is not None:
        table = np.array(rows, float, order="C").reshape(rows.size // max(len(columns), 1), len(columns))
        given = _kept(action_features, table)
    return Offer(
        slots,
        columns,
        table,
        _NO_ROWS if known is None else _by_outcome(core, "known", known, slots, batch),
        _NO_ROWS if max_cost is None else _by_outcome(core, "max_cost", max_cost, slots, batch),
        core.shape,
        given,
    )


def _kept(action_features: Any, table: np.ndarray) -> Any:
    """For the log, which may be written after the caller has reused its arrays."""
    if type(action_features) is np.ndarray and action_features.dtype != object:
        return table[:, : action_features.shape[-1]]
    if isinstance(action_features, list | tuple | np.ndarray):
        return [row.copy() if type(row) is dict else copy.copy(row) for row in action_features]
    return copy.deepcopy(action_features)


def gather(x: np.ndarray, offers: Sequence[Offer], columns: int) -> Requests:
    """Contexts with an offer for each, one for all, or none, for a bandit with this many columns."""
    requests = Requests()
    requests.x = (
        x
        if x.shape[1] == columns
        else np.pad(x[:, :columns], ((0, 0), (0, max(columns - x.shape[1], 0))), constant_values=np.nan)
    )
    if not offers:
        return requests
    repeats = len(x) if len(offers) == 1 else 1
    counts = [len(offer.slots) * repeats for offer in offers]
    requests.starts = np.cumsum([0, *[len(offer.slots) for offer in offers] * repeats])
    requests.slots = np.tile(np.concatenate([offer.slots for offer in offers]), repeats)
    filled = np.unique(np.concatenate([offer.columns for offer in offers]))
    requests.columns = filled = filled[filled < columns]
    requests.features = np.full((sum(counts), len(filled)), np.nan)
    for offer, stop, count in zip(offers, np.cumsum(counts).tolist(), counts, strict=True):
        if len(offer.columns):
            kept = offer.columns < columns
            requests.features[stop - count : stop, filled.searchsorted(offer.columns[kept])] = offer.features[:, kept]
    for name in ("known", "max_cost"):
        parts = [getattr(offer, name) for offer in offers]
        if width := max(part.shape[1] for part in parts):
            whole = [part if len(part) else np.full((n, width), np.nan) for part, n in zip(parts, counts, strict=True)]
            setattr(requests, name, np.concatenate(whole))
    return requests


def check_sharing(core: Core, shared: bool) -> None:
    if core.shape.shared and not shared:
        why = "earlier decisions had them" if core.shape.slots else "this bandit has no named actions"
        raise ValueError(f"action_features must be given, because {why}")
    if shared and not core.shape.shared and (core.records.made or core.estimates.moments.count.any()):
        raise ValueError("action_features cannot be given, because earlier decisions had none")


def with_identity(
    core: Core, features: Features, columns: np.ndarray, rows: np.ndarray, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add the action's name as a feature, so that a shared model can learn what its other features miss."""
    if not core.shape.slots and len(columns):
        return columns, rows
    wider = np.empty((*rows.shape[:-1], len(columns) + 1))
    wider[..., :-1], wider[..., -1] = rows, slots if core.shape.slots else np.nan
    return np.append(columns, features.column((ACTION, None), features.labels)), wider


def _slots(core: Core, among: Any) -> np.ndarray:
    actions, known = among if type(among) is list else listed("among", among), core.shape.slots
    try:
        slots = list(map(known.__getitem__, actions))
    except (KeyError, TypeError):
        slots = None
    if slots is None or (len(core.settings.actions or ()) < len(known) and not core.active[slots].all()):
        slots = list(map(core.slot, actions))  # raises, naming the action
    if len(set(slots)) < len(slots):
        raise ValueError(f"among lists an action twice: {brief(among)}")
    return np.fromiter(slots, int, len(slots))


def _by_outcome(core: Core, keyword: str, given: Any, slots: np.ndarray, batch: tuple[int, ...]) -> np.ndarray:
    """`known` or `max_cost` as a table. One bound may serve every action, and one list of bounds every row."""
    if not (type(given) is dict or isinstance(given, Mapping)):
        raise TypeError(f"{keyword} must map an outcome to a value for each available action, not be {brief(given)}")
    table, is_bound = np.full((*batch, len(slots), len(core.shape.outcomes)), np.nan), keyword == "max_cost"
    for name, values in given.items():
        label = f"{keyword}[{name!r}]"
        if hasattr(values, "keys") and isinstance(values, Mapping) and core.shape.slots:
            offered = core.names[slots].tolist()
            for action in offered:
                if action not in values:
                    raise ValueError(f"{label} has no value for {action!r}")
            values = [values[action] for action in offered]
        outcome, column = outcome_index(core, name), outcome_array(core, name, values, label, checked=not is_bound)
        if column.shape not in (table.shape[:-1], *([(), slots.shape] if is_bound else [])):
            count = column.shape[-1] if batch and column.ndim else column.size
            raise ValueError(f"{label} has {count} values for {len(slots)} available actions")
        if is_bound and (values if isinstance(values, Real) else column.min(initial=0)) < 0:
            raise ValueError(f"{label} must be at least 0, not {column.min():g}")
        table[..., outcome] = column
    return table.reshape(-1, table.shape[-1])


def _action_rows(features: Features, given: Any, batch: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The columns that the action features fill, and their rows."""
    if type(given) is np.ndarray and given.dtype != object and given.ndim > 1 and given.shape[-2] <= MOST_ACTIONS:
        return placed(features, numeric((ACTION,), given, 2 + len(batch)))
    if isinstance(given, str) or not hasattr(given, "__len__"):
        raise TypeError(f"action_features must have a row for each available action, not be {brief(given)}")
    if (columns := as_columns(given)) is not None:
        given = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if len(given) > MOST_ACTIONS:
        raise ValueError(f"action_features has {len(given):,} rows, and the limit is {MOST_ACTIONS:,}")
    if not all(isinstance(row, Mapping) for row in given):
        return placed(features, numeric((ACTION,), given, 2))
    encoded = [features.encode({(ACTION, key): value for key, value in row.items()}) for row in given]
    rows = stacked(encoded, features.columns)
    filled = np.flatnonzero(~np.isnan(rows).all(0))
    return filled, rows[:, filled]


def placed(features: Features, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first = features.column((ACTION,), features.arrays, block.shape[-1])
    return np.arange(first, first + block.shape[-1]), block

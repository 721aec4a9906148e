"""Finds, in the columns of a log or of a table of every outcome, the examples to learn from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tightrope._utils.validation import unknown
from tightrope.bandit.calls import logs
from tightrope.bandit.core import Core
from tightrope.bandit.inputs.columns import as_columns, encode_many
from tightrope.bandit.inputs.features import ARRAY, is_missing
from tightrope.bandit.inputs.leaks import refuse_leaking
from tightrope.bandit.log_columns import AMONG, CONTEXT_PREFIX, FAILED, PREFIX, RESERVED
from tightrope.bandit.log_offers import Offers, places_in, read_offers


def warm_start(core: Core, log: Any) -> None:
    if not (columns := _columns(core, log)):
        return
    count = len(next(iter(columns.values())))
    pairs = {name: [f"{name}:{action}" for action in core.shape.slots] for name in core.index}
    if any(title in columns for titles in pairs.values() for title in titles):
        logs.learn(core, _from_table(core, columns, pairs, count))
    else:
        logs.learn(core, _from_log(core, columns, count))


def _columns(core: Core, log: Any) -> dict[Any, Any]:
    columns = as_columns(log)
    if columns is None:
        if not isinstance(log, Sequence) or not all(isinstance(row, Mapping) for row in log):
            raise TypeError(
                "a log must be a data frame, a mapping of columns or a list of rows; "
                "read a file first, with tightrope.files.tables.read_table"
            )
        columns = {key: [row.get(key) for row in log] for key in dict.fromkeys(key for row in log for key in row)}
    for name in {"action", "probability", *core.index, *(core.features.wanted or ())} - columns.keys():
        paths = [key for key in columns if str(key).partition(".")[2] == name and key not in RESERVED]
        if len(paths) == 1:  # as in a spec, a nested key may be named without the first key of its path
            columns[name] = columns.pop(paths[0])
    return columns


def _from_table(core: Core, columns: dict[Any, Any], pairs: dict[str, list[str]], count: int) -> logs.Examples:
    """Each row gives an example for each action."""
    endings, starts = tuple(f":{action}" for action in core.shape.slots), tuple(f"{name}:" for name in pairs)
    results = {key for key in columns if str(key).endswith(endings) or str(key).startswith(starts)}
    x = _encoded(core, _contexts(core, columns, results, {"round"}), count)
    slots = [slot for slot in core.shape.slots.values() if any(titles[slot] in columns for titles in pairs.values())]
    tables = []
    for slot in slots:
        outcomes = {name: columns[titles[slot]] for name, titles in pairs.items() if titles[slot] in columns}
        tables.append(logs.logged_outcomes(core, outcomes, count, None))
    table = np.stack(tables, 1).reshape(count * len(slots), -1)
    return logs.Examples(x, np.arange(count).repeat(len(slots)), np.tile(slots, count), table)


def _from_log(core: Core, columns: dict[Any, Any], count: int) -> logs.Examples:
    if "action" not in columns:
        raise ValueError("the log has no 'action' column, and no column such as 'OUTCOME:ACTION' either")
    if not (outcomes := {name: columns[name] for name in core.index if name in columns}):
        raise ValueError(f"the log has none of the outcomes {', '.join(map(repr, core.index))}")
    offers = read_offers(columns, list(core.shape.slots) or None, ())
    actions = _actions(core, columns, offers)
    failed = np.array([not is_missing(each) and bool(each) for each in columns[FAILED]]) if FAILED in columns else None
    table = logs.logged_outcomes(core, outcomes, count, failed)
    # Without probabilities it may be a long table, whose rows have a round.
    contexts = _contexts(core, columns, set(outcomes), set() if "probability" in columns else {"round"})
    if core.features.wanted is None and _are_probabilities(chances := columns.get("probability")):
        seen = {key: column for key, column in contexts.items() if core.features.sees(key)}
        refuse_leaking(seen, actions, np.asarray(chances, float))
    slots = np.arange(offers.width if offers else len(core.shape.slots))
    return logs.examples_of(core, core.features, _encoded(core, contexts, count), actions, slots, table, offers)


def _actions(core: Core, columns: dict[Any, Any], offers: Offers | None) -> np.ndarray:
    """Slots, or positions if actions have no names. One that its row offers and the bandit lacks is -1."""
    given, known = columns["action"], core.shape.slots
    if offers and not known:
        actions = places_in(columns[AMONG], given) if AMONG in columns else np.asarray(given)
        if actions.dtype.kind not in "iu" or ((actions < 0) | (actions >= np.diff(offers.starts))).any():
            raise ValueError("each action in the log must be a position in its row's action features")
        return actions.astype(int)
    slots = {str(action): slot for action, slot in known.items()} | known
    actions = np.array([slots.get(action, slots.get(str(action), -1)) for action in given], int)
    others = np.flatnonzero(actions < 0)
    if len(others) and offers and AMONG in columns and offers.available().any(0).all():
        others = others[places_in(columns[AMONG], given)[others] < 0]
    if len(others):
        raise unknown("action in the log", list(given)[others[0]], known)
    return actions


def _contexts(core: Core, columns: dict[Any, Any], results: set[Any], spare: set[str]) -> dict[Any, Any]:
    """A `spare` column, like the decision's own, is a feature only if it is listed or a context has had it."""
    wanted = core.features.wanted or ()
    own = {name for name in RESERVED if PREFIX + name not in columns and CONTEXT_PREFIX + name not in columns}
    left_out = (own | spare | results) - {*wanted, *core.features.seen()} | (RESERVED - own - {"id", "time"})
    contexts = {key: column for key, column in columns.items() if key not in left_out}
    for key in [key for key in contexts if str(key).startswith(CONTEXT_PREFIX) and key not in wanted]:
        if (name := key.removeprefix(CONTEXT_PREFIX)) not in contexts or name in RESERVED or name in results:
            contexts[name] = contexts.pop(key)
    for key in wanted:
        if key not in contexts and ARRAY not in contexts:
            raise ValueError(f"the log has no column for the feature {key!r}")
    return contexts


def _encoded(core: Core, contexts: dict[Any, Any], count: int) -> np.ndarray:
    by_position = core.features.by_position and ARRAY in contexts
    return encode_many(core.features, list(contexts[ARRAY]) if by_position else contexts or count)


def _are_probabilities(column: Any) -> bool:
    """A warm start does not need them, so they may be absent or have gaps."""
    values = np.asarray(column)
    return values.dtype.kind == "f" and values.ndim == 1 and len(values) > 0 and bool((values > 1e-100).all())

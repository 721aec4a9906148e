"""Reads a state, whether or not a server is running on it: one decision, or all of them as a log."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from pydantic_core import to_json

from tightrope._utils.validation import unknown
from tightrope.bandit.log_columns import FAILED, LOG_COLUMNS, OFFER_COLUMNS, PREFIX, RESERVED, offer_columns
from tightrope.files.contexts import groups_of
from tightrope.files.specs import Spec
from tightrope.files.tables import open_table
from tightrope.service.events import is_cancelled, offer_of, summary
from tightrope.service.journal import no_decision
from tightrope.service.storage import open_state
from tightrope.service.storage.base import PAGE, Event, Store

_FORMULA = r"^('*[=+\-@\t\r])"  # a spreadsheet would run it; the readers of tables drop the apostrophe put before it
_CHUNK = 50_000
_PLACE = PREFIX + "seq"  # in the store's log; this column is not exported


def lookup(state: str, name: str | None, id: str) -> dict[str, Any]:
    with closing(_open(state, name)) as store:
        if not (events := store.decisions([id]).get(id)):
            raise no_decision(store.name, id)
        return summary(events)


def write_log(state: str, name: str | None, path: Path) -> int:
    """Write a row for each decision that was not cancelled, and return how many there are.

    The rows start where the log is whole. What trimming left before that is mostly unscored, so it is no fair sample.
    """
    suffix = path.suffix.lower()
    if suffix not in (".parquet", ".jsonl", ".csv"):
        raise ValueError(f"{path}: the name must end in .parquet, .jsonl or .csv")
    if not path.resolve().parent.is_dir():
        raise ValueError(f"cannot write {path}: the folder {path.parent} does not exist")
    with closing(_open(state, name)) as store:
        spec = Spec.from_toml(store.specs()[-1])
        log = _frame(_rows(store, spec))
        start = store.whole_from()  # a server may have trimmed more meanwhile
    log = log if log.is_empty() else log.filter(pl.col(_PLACE) >= start).drop(_PLACE)
    if log.is_empty():
        since = ": none was made after the part of its log that --keep has trimmed" if start > 1 else ""
        raise ValueError(f"{store.name} has no decisions to export{since}")
    with TemporaryDirectory(dir=path.resolve().parent) as folder:  # an earlier export is replaced only by a whole one
        draft = Path(folder, path.name)
        if suffix == ".parquet":
            log.write_parquet(draft)
        else:
            _write_csv(log, draft) if suffix == ".csv" else log.write_ndjson(draft)
            _check_labels(log, draft, spec)
        draft.replace(path.resolve())
    return len(log)


def _open(address: str, name: str | None) -> Store:
    state = open_state(address)
    if not (names := state.names()):
        raise ValueError(f"{state} is not the state of a server")
    if name is None and len(names) > 1:
        raise ValueError(f"{state} holds {', '.join(names)}: choose one with --bandit")
    if name is not None and name not in names:
        raise unknown("bandit", name, names)
    return state.open(name or names[0], read_only=True)


def _decisions(store: Store) -> Iterator[tuple[list[Event], list[Any] | None]]:
    """The events of each decision since the log is whole, and the bandit's actions at the time."""
    start, end, actions = store.whole_from(), store.head().seq, Spec.from_toml(store.specs()[0]).actions
    places = dict.fromkeys(actions or (), True)  # an action that comes back takes its old place
    log = takewhile(lambda event: event.seq <= end, store.events(0, ("decide", "add_action", "remove_action")))
    while page := list(islice(log, PAGE)):
        found = store.decisions([str(id) for e in page if e.seq >= start and (id := e.body.get("id")) is not None])
        for seq, _, kind, body in page:
            if kind != "decide":
                places[body["name"]] = kind == "add_action"
                actions = [action for action, listed in places.items() if listed]
            elif (events := found.get(str(body["id"]))) and events[0].seq == seq:  # it may just have been trimmed
                yield events, actions


def _rows(store: Store, spec: Spec) -> Iterator[dict[str, Any]]:
    """The log's rows, each with its `_PLACE`."""
    listed = {*(spec.features or ()), *groups_of(spec)}
    # A feature that the spec lists keeps its name, which is how `evaluate` finds it.
    own = {key: PREFIX + key if key in listed and key not in ("action", "probability") else key for key in LOG_COLUMNS}
    added = [event.body["constraint"] for event in store.events(0, ("add_constraint",))]
    limited = [constraint.get(key) for constraint in added for key in ("outcome", "per")]
    outcomes = dict.fromkeys(filter(None, [*spec.outcomes, *limited]))
    taken = {*own.values(), *outcomes, *OFFER_COLUMNS, FAILED, _PLACE}
    for events, actions in _decisions(store):
        if is_cancelled(events):
            continue
        record = summary(events)
        row = {title: record[key] for key, title in own.items()}
        context = record["context"] or {}
        for key, value in context.items() if isinstance(context, dict) else [("context", context)]:
            row[f"context.{key}" if key in taken else key] = value
        offer = offer_of(record, actions)
        row |= offer_columns(offer.pop("among", actions), **offer)
        row |= {name: record["outcomes"].get(name) for name in outcomes}
        yield row | {FAILED: record["failed"], _PLACE: events[0].seq}


def _frame(rows: Iterator[dict[str, Any]]) -> pl.DataFrame:
    """Rows become columns a chunk at a time, since Python's objects take ten times the memory."""
    chunks = []
    while chunk := list(islice(rows, _CHUNK)):
        titles = dict.fromkeys(title for row in chunk for title in row)
        chunks.append(pl.DataFrame([_column(title, [row.get(title) for row in chunk]) for title in titles]))
    # Polars reconciles any two types but an array and a single value.
    kinds = {(c.name, c.dtype.is_nested()) for chunk in chunks for c in chunk if c.dtype != pl.Null}
    for title in {title for title, nested in kinds if (title, not nested) in kinds}:
        chunks = [c.with_columns(_as_text(title, c[title].to_list())) if title in c else c for c in chunks]
    return pl.concat(chunks, how="diagonal_relaxed") if chunks else pl.DataFrame()


def _column(title: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {list}:
        return pl.Series(title, values, pl.List(pl.Float64))
    if len(kinds) <= 1:
        return pl.Series(title, values)
    if kinds <= {bool, int, float}:
        return pl.Series(title, [value if value is None else float(value) for value in values])
    return _as_text(title, values)


def _as_text(title: str, values: list[Any]) -> pl.Series:
    return pl.Series(title, [v if isinstance(v, str | None) else to_json(v).decode() for v in values], pl.String)


def _write_csv(log: pl.DataFrame, path: Path) -> None:
    for column in log:
        if column.dtype.is_nested():
            raise ValueError(f"{column.name!r} holds arrays, which CSV cannot; export to .parquet or .jsonl")
    titles = pl.Series(log.columns).str.replace(_FORMULA, "'${1}")
    columns = [each.str.replace(_FORMULA, "'${1}") if each.dtype == pl.String else each for each in log]
    guarded = pl.DataFrame([column.alias(title) for column, title in zip(columns, titles, strict=True)])
    guarded.write_csv(path, quote_style="non_numeric", include_bom=True)  # without the mark, Excel garbles UTF-8


def _check_labels(log: pl.DataFrame, path: Path, spec: Spec) -> None:
    """The readers of text trim it and look for numbers in it, so make sure that no feature would come back changed."""
    labels = [*map(str, spec.categorical), *groups_of(spec)]
    seen = [*labels, *(set(log.columns) - RESERVED if spec.features is None else spec.features)]
    texts = [column for column in log if column.dtype == pl.String and column.name in seen]
    table = open_table(path, verbatim=labels)
    for column in texts:
        again = table.labels(column.name) if column.name in labels else table.typed(column.name, strict=False)
        if not again.cast(pl.String).equals(column) or (again.dtype != pl.String and column.name not in labels):
            raise ValueError(
                f"the text in {column.name!r} would be read back from {path.suffix} as numbers or with changes; "
                "export to .parquet"
            )

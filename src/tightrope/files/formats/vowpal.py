"""Reads the contextual-bandit logs of Vowpal Wabbit, as the columns of our own.

A plain example is one line, `action:cost:probability | features`. One with action features is a block of lines: an
optional `shared` one, then a line for each action, of which the chosen one has the label.
"""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import polars as pl

from tightrope.bandit.log_columns import CONTEXT_PREFIX, RESERVED, offer_columns
from tightrope.files.formats.content import Grid
from tightrope.files.formats.frames import series

Features = list[tuple[str, Any]]

_MOST_FEATURES = 500  # of the context, and of an action: each takes a number in every row
_LABELLED = re.compile(rb"^[ \t]*(\d+ +)*\d+:[-+.\de]+:(0?\.\d+|1(\.0*)?|[\d.]+e-\d+)( [^|\n]*)?\|", re.MULTILINE)


@dataclass(slots=True)
class Event:
    """One decision. `among` names the available actions, and `candidates` has their features."""

    line: int
    action: Any
    probability: float
    outcome: float | None
    context: Features
    among: Sequence[Any] | None = None
    candidates: Sequence[Features] = ()


@dataclass(slots=True)
class _Line:
    number: int
    label: list[str]
    features: Features

    @property
    def costs(self) -> list[str]:
        return [word for word in self.label if ":" in word]


def is_vowpal(content: bytes) -> bool:
    start = content[: 1 << 20].replace(b"\r", b"\n")
    return bool(re.match(rb"\s*(shared\b[^|\n]*|\d[^|\n]*|'?\S*) ?\|", start) and _LABELLED.search(start))


def read_vowpal(content: bytes) -> Grid:
    numbered = enumerate(content.splitlines(), 1)
    runs = groupby(numbered, lambda each: bool(each[1].strip()))
    blocks = [[_line(number, text.decode()) for number, text in run] for filled, run in runs if filled]
    lines = [line for block in blocks for line in block]
    one_label_each = all(sum(bool(line.costs) for line in block) <= 1 for block in blocks)
    if any(line.label == ["shared"] for line in lines) or (one_label_each and len(lines) > len(blocks)):
        events = [_with_action_features(block) for block in blocks]
    else:
        events = [_plain(line) for line in lines]
    if None in events:
        warnings.warn(f"{events.count(None):,} examples have no label, and are left out", stacklevel=2)
    return as_grid([event for event in events if event], "cost")


def as_grid(events: Sequence[Event], outcome: str, **more: list[Any]) -> Grid:
    """Actions that have no names are numbered from 0, in each event."""
    columns = more | {
        "action": [event.action for event in events],
        "probability": [event.probability for event in events],
        outcome: [event.outcome for event in events],
    }
    for name, values in _columns([event.context for event in events]).items():
        columns[CONTEXT_PREFIX + name if name in RESERVED or name == outcome else name] = values
    features = _columns([candidate for event in events for candidate in event.candidates])
    rows = (dict(zip(features, row, strict=True)) for row in zip(*features.values(), strict=True))
    offers = []
    for event in events:
        candidates = [next(rows) for _ in event.candidates] if features else None
        among = event.among or (range(len(event.candidates)) if event.candidates and not features else None)
        offers.append(offer_columns(among and list(among), candidates))
    columns |= {name: [offer.get(name) for offer in offers] for name in {key: 0 for offer in offers for key in offer}}
    frame = pl.DataFrame([series(name, values) for name, values in columns.items()])
    return Grid(frame.columns, frame, lines=[event.line for event in events], outcomes=[outcome])


def feature(namespace: str, name: str, value: Any = 1.0) -> tuple[str, Any]:
    """`city=paris` is how a label is usually written."""
    if value == 1 and "=" in name[1:]:
        name, value = name.rsplit("=", 1)
    return f"{namespace}.{name}" if namespace else name, value


def _line(number: int, text: str) -> _Line:
    head, *namespaces = text.split("|")
    if not namespaces:
        raise ValueError(f"line {number} has no '|', which Vowpal Wabbit puts before the features: {text[:60]!r}")
    label = head.split()
    touches = not head[-1:].isspace() and not re.fullmatch(r"shared|\d+(:.*)?", label[-1] if label else "shared")
    if touches or (label and label[-1].startswith("'")):
        label.pop()  # a tag
    if label[:1] in (["ccb"], ["slates"], ["ca"]):
        raise ValueError(f"line {number} is a {label[0]!r} example, and only a choice of one action can be read")
    if label != ["shared"] and not all(re.match(r"\d+(:|$)", word) for word in label):
        raise ValueError(f"line {number}: the label must be 'shared' or action:cost:probability, not {head[:60]!r}")
    return _Line(number, label, [each for part in namespaces for each in _features(part)])


def _features(part: str) -> Iterator[tuple[str, Any]]:
    words = part.split()
    namespace, _, factor = (words.pop(0) if words and not part[0].isspace() else "").partition(":")
    scale = _number(factor)
    for word in words:
        name, _, text = word.partition(":")
        value = _number(text or "1")
        yield feature(namespace, name or "_", text if value is None else value * (1.0 if scale is None else scale))


def _number(text: str) -> float | None:
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None


def _label(line: _Line) -> tuple[int, float, float]:
    """The action, its probability and its cost."""
    try:
        (label,) = line.costs
        action, cost, probability = label.split(":")
        return int(action), float(probability), float(cost)
    except ValueError:
        found = " ".join(line.label)[:60]
        raise ValueError(f"line {line.number}: the label must be one action:cost:probability, not {found!r}") from None


def _plain(line: _Line) -> Event | None:
    """A label may also list other actions, and then only the listed ones were available."""
    if not line.costs:
        return None
    event = Event(line.number, *_label(line), line.features)
    if others := [int(word) for word in line.label if word.isdecimal()]:
        event.among = sorted({event.action, *others})
    return event


def _with_action_features(block: list[_Line]) -> Event | None:
    """The chosen action is the line that has the label, whatever number the label starts with."""
    if [line.label for line in block] == [["shared"]]:
        raise ValueError(f"line {block[0].number} is shared, and its actions must follow with no empty line between")
    shared = block.pop(0).features if block[0].label == ["shared"] else []
    chosen = [place for place, line in enumerate(block) if line.costs]
    if strays := [line for line in block if line.label == ["shared"]] or [block[place] for place in chosen[1:]]:
        raise ValueError(f"line {strays[0].number} belongs to a new example, so an empty line must come before it")
    if not chosen:
        return None
    line = block[chosen[0]]
    return Event(line.number, chosen[0], *_label(line)[1:], shared, None, [each.features for each in block])


def _columns(rows: Sequence[Features]) -> dict[str, list[Any]]:
    """A number that a row leaves out is 0. A label that has several values in a row becomes a number for each."""
    labels = {name for row in rows for name, value in row if isinstance(value, str)}
    several = {name for row in rows for name, value in row if name in labels and not isinstance(value, str)}
    for row in rows:
        if len(dict(row)) < len(row):
            several |= {name for name, count in Counter(name for name, _ in row).items() if count > 1} & labels
    if several:
        rows = [[(f"{n}={v}", 1.0) if n in several and isinstance(v, str) else (n, v) for n, v in row] for row in rows]
    counts = Counter(name for row in rows for name, _ in row)
    if len(counts) > _MOST_FEATURES:
        warnings.warn(f"of {len(counts):,} features, the {_MOST_FEATURES} commonest are read", stacklevel=2)
    sparse = labels - several | {name for row in rows for name, value in row if isinstance(value, list)}
    columns: dict[str, list[Any]] = {
        name: [None if name in sparse else 0.0] * len(rows) for name, _ in counts.most_common(_MOST_FEATURES)
    }
    for place, row in enumerate(rows):
        for name, value in row:
            if name in columns:
                columns[name][place] = value if name in sparse else columns[name][place] + value
    return columns

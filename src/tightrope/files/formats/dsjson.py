"""Reads the logs of Azure Personalizer, which Vowpal Wabbit calls dsjson: a JSON object for each event."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

from tightrope.files.formats.content import MOST_NESTING, Grid
from tightrope.files.formats.json_rows import json_lines
from tightrope.files.formats.vowpal import Event, as_grid, feature


def is_dsjson(content: bytes) -> bool:
    start = content[: 1 << 20]
    return bool(re.match(rb"\s*[\[{]", start) and re.search(rb'(?<!\\)"_multi"\s*:\s*\[', start))


def read_dsjson(content: bytes) -> Grid:
    events, ids, times, inactive = [], [], [], 0
    for line, record in json_lines(content):
        if not isinstance(record, dict) or not {"c", "_multi"} & record.keys():  # a checkpoint, or a late reward
            continue
        if record.get("_skipLearn") is True:  # it was ranked, and never shown
            inactive += 1
            continue
        try:
            events.append(_event(line, record))
        except (LookupError, TypeError, AttributeError, OverflowError):
            raise ValueError(
                f"line {line}: an event needs its actions in c._multi, the chosen one in _labelIndex or a, "
                "and its probability in _label_probability or p"
            ) from None
        ids.append(str(record.get("EventId", "")))
        times.append(str(record.get("Timestamp", "")))
    if inactive:
        warnings.warn(f"{inactive:,} events are marked _skipLearn, and are left out", stacklevel=2)
    if all(event.among for event in events):
        for event in events:
            event.action = (event.among or ())[event.action]
    else:
        for event in events:
            event.among = None
    return as_grid(events, "reward", id=ids, time=times)


def _event(line: int, record: dict[str, Any]) -> Event:
    """Its action is a position. The ranking and the probabilities that were served are no features."""
    fields = {key.lower(): value for key, value in record.items()}
    context = fields.get("c", record)
    if "_slots" in context:
        raise ValueError(f"line {line} fills several slots, and only a choice of one action can be read")
    actions = context["_multi"]
    chosen = fields["_labelindex"] if "_labelindex" in fields else (fields.get("_label_action") or fields["a"][0]) - 1
    probability = fields["_label_probability"] if "_label_probability" in fields else fields["p"][0]
    if type(chosen) is not int or not 0 <= chosen < len(actions):
        raise IndexError
    cost = fields.get("_label_cost")
    names = [action.get("_tag") for action in actions]
    named = all(isinstance(name, str) and name for name in names) and len(set(names)) == len(names)
    candidates = [list(_features(action, "", line)) for action in actions]
    if named and all(name in ("i.id", "i.constant") for candidate in candidates for name, _ in candidate):
        candidates = [[] for _ in actions]  # Personalizer adds these two to every action, and they only name it
    reward = None if cost is None else 0.0 - cost
    shared = list(_features(context, "", line))
    return Event(line, chosen, 0.0 + probability, reward, shared, names if named else None, candidates)


def _features(fields: dict[str, Any], namespace: str, line: int, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """An object is a namespace, and so is a list of objects. Keys that start with an underscore are no features."""
    if depth > MOST_NESTING:
        raise ValueError(f"line {line} is nested deeper than the limit of {MOST_NESTING} levels")
    for key, given in fields.items():
        if key.startswith("_") and key != "_text":
            continue
        if isinstance(given, list) and given and all(isinstance(entry, int | float) for entry in given):
            yield feature(namespace, key, [float(entry) for entry in given])
            continue
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, dict):
                yield from _features(value, f"{namespace}.{key}" if namespace else key, line, depth + 1)
            elif isinstance(value, str):
                yield feature(namespace, key, value or 1.0)
            elif isinstance(value, int | float):
                yield feature(namespace, key, float(value))

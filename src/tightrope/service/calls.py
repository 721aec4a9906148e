"""The calls that change a bandit. Each is a route: its name, docstring and annotations go into the OpenAPI document.

The bandit forgets a decision in time, and the log never does. So the log recognises repeats and keeps callers' ids,
and the bandit knows each decision only by the id that it made itself, here called its serial.
"""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

from tightrope import Bandit, BudgetExhausted, Decision
from tightrope.service import messages
from tightrope.service.events import Journal, find, is_cancelled, reported, serial
from tightrope.service.store import Event


def decide(bandit: Bandit, journal: Journal, body: messages.Decide) -> messages.Decision:
    """Choose an action. The reply is 409 when the budget is exhausted and there is no fallback."""
    id = body.pop("id", None)
    if first := _earlier(journal, id):
        return _choice(first)
    try:
        made = bandit.decide(**body)
    except BudgetExhausted:
        journal.record("refusal", dict(body))
        raise
    body.pop("explain", None)
    return _choice(_record(bandit, journal, body, made, _unused(journal, made.id) if id is None else id))


def decide_many(bandit: Bandit, journal: Journal, body: messages.DecideMany) -> messages.Decisions:
    """Decide on each context. If the budget runs out partway, none of the decisions stands."""
    count = len(body["contexts"])
    requests, ids = _split(body), _one_each("ids", body.get("ids"), count)
    if body.get("ids") and len(set(map(str, ids))) < count:
        raise ValueError("ids lists an id twice")
    events = [_earlier(journal, id) for id in ids]
    new = [row for row in range(count) if not events[row]]
    columns = {key: [requests[row][key] for row in new] for key in (requests[0] if new else ())}
    try:
        batch = bandit.decide_many(columns.pop("context"), **columns) if new else ()
    except BudgetExhausted as error:
        for row, made in zip(new, error.cancelled, strict=False):
            _record(bandit, journal, requests[row], made, None)
        journal.record("refusal", requests[new[len(error.cancelled)]])
        for made in error.cancelled:
            journal.record("cancel", {"id": None, "serial": made.id})
        raise
    for row, made in zip(new, batch, strict=True):
        id = _unused(journal, made.id) if ids[row] is None else ids[row]
        events[row] = _record(bandit, journal, requests[row], made, id)
    return {
        "ids": [event["id"] for event in events],
        "actions": [event["action"] for event in events],
        "probabilities": [event["probability"] for event in events],
        "is_fallback": [event["is_fallback"] for event in events],
    }


def learn(bandit: Bandit, journal: Journal, body: messages.Learn) -> messages.Done:
    """Report some or all of a decision's outcomes. An identical repeat does nothing."""
    story = find(journal.store, body["id"])
    if not body["outcomes"].items() <= reported(story).items():
        with _under_callers_ids([story]):
            journal.perform(bandit, "learn", _about(story) | {"outcomes": body["outcomes"]})
    return {}


def learn_many(bandit: Bandit, journal: Journal, body: messages.LearnMany) -> messages.Done:
    """Report outcomes for many decisions. If one is refused, none is taken."""
    columns = {name: _one_each(repr(name), column, len(body["ids"])) for name, column in body["outcomes"].items()}
    stories, events = [], []
    for id, *values in zip(body["ids"], *columns.values(), strict=True):
        story, outcomes = find(journal.store, id), dict(zip(columns, values, strict=True))
        if not outcomes.items() <= reported(story).items():
            stories.append(story)
            events.append(_about(story) | {"outcomes": outcomes})
    if events:
        columns = {name: [event["outcomes"][name] for event in events] for name in columns}
        with _under_callers_ids(stories):
            bandit.learn_many([serial(event) for event in events], columns)
    for event in events:
        journal.record("learn", event)
    return {}


def cancel(bandit: Bandit, journal: Journal, body: messages.Cancel) -> messages.Done:
    """Release what a decision holds, because it was never carried out. A repeat does nothing."""
    story = find(journal.store, body["id"])
    if not is_cancelled(story):
        with _under_callers_ids([story]):
            journal.perform(bandit, "cancel", _about(story))
    return {}


def add_action(bandit: Bandit, journal: Journal, body: messages.AddAction) -> messages.Done:
    """Add an action, or bring back a removed one with what was learned of it."""
    journal.perform(bandit, "add_action", dict(body))
    return {}


def remove_action(bandit: Bandit, journal: Journal, body: messages.RemoveAction) -> messages.Done:
    """Stop choosing an action. Its open decisions can still be settled."""
    journal.perform(bandit, "remove_action", dict(body))
    return {}


def set_limit(bandit: Bandit, journal: Journal, body: messages.SetLimit) -> messages.Done:
    """Change a constraint's limits, and keep what was learned and spent."""
    journal.perform(bandit, "set_limit", dict(body))
    return {}


def warm_start(bandit: Bandit, journal: Journal, body: messages.WarmStart) -> messages.Done:
    """Learn from past decisions, and spend no budget."""
    journal.perform(bandit, "warm_start", dict(body))
    return {}


ALL = (decide, learn, decide_many, learn_many, cancel, add_action, remove_action, set_limit, warm_start)


def _earlier(journal: Journal, id: int | str | None) -> dict[str, Any]:
    """The event of the decision that has this id, or an empty one."""
    if id is None or not (story := journal.store.story(id)):
        return {}
    if is_cancelled(story):  # it holds no budget, so it must not be handed out again
        raise ValueError(f"the decision {id!r} was cancelled; ask again with a new id")
    return story[0].body


def _unused(journal: Journal, id: int | str) -> int | str:
    """The bandit's id for a decision, unless a caller has already taken that one."""
    return secrets.token_hex(16) if journal.store.has(id) else id


def _record(
    bandit: Bandit, journal: Journal, request: Mapping[str, Any], made: Decision, id: int | str | None
) -> dict[str, Any]:
    event = {"id": id, "action": made.action, "probability": made.probability, "is_fallback": made.is_fallback}
    event |= request
    if id != made.id:
        event["serial"] = made.id
    if made.explanation:
        event["explanation"] = made.explanation
    if known := request.get("known"):  # the list of actions may have changed by the time of an export
        offered = request.get("among") or bandit.actions
        place = offered.index(made.action) if offered else made.action
        event["foreknown"] = {name: v[made.action if isinstance(v, dict) else place] for name, v in known.items()}
    journal.record("decide", event)
    return event


def _choice(event: dict[str, Any]) -> messages.Decision:
    keys = ("id", "action", "probability", "is_fallback", "explanation")
    return cast(messages.Decision, {key: event[key] for key in keys if key in event})


def _split(batch: messages.DecideMany) -> list[dict[str, Any]]:
    """A batch as the keywords of single decisions."""
    count, among, known = len(batch["contexts"]), batch.get("among"), batch.get("known")
    columns: dict[str, Any] = {
        "context": batch["contexts"],
        "among": [among] * count if among and isinstance(among[0], str | int) else among,
        "action_features": batch.get("action_features"),
        "known": known,
    }
    if isinstance(known, dict):
        known = {name: _one_each(f"known[{name!r}]", rows, count) for name, rows in known.items()}
        columns["known"] = [{name: rows[row] for name, rows in known.items()} for row in range(count)]
    columns = {key: _one_each(key, column, count) for key, column in columns.items() if column is not None}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _one_each(name: str, entries: list[Any] | None, count: int) -> list[Any]:
    if entries is not None and len(entries) != count:
        raise ValueError(f"{name} has {len(entries)} entries for {count} decisions")
    return entries or [None] * count


def _about(story: Sequence[Event]) -> dict[str, Any]:
    return {key: story[0].body[key] for key in ("id", "serial") if key in story[0].body}


@contextmanager
def _under_callers_ids(stories: Sequence[Sequence[Event]]) -> Iterator[None]:
    """Where the bandit's error names a serial, put the id that the caller knows."""
    try:
        yield
    except ValueError as error:
        ids = {str(serial(story[0].body)): repr(story[0].body["id"]) for story in stories}
        error.args = (re.sub(r"\d+", lambda number: ids.get(number[0], number[0]), str(error)),)
        raise

"""The calls that change a bandit. Each is a route: its name, docstring and annotations go into the OpenAPI document.

The bandit forgets a decision long before the log does. So the log recognises repeats and keeps callers' ids,
and the bandit knows each decision only by the id that it made itself, here called its serial.
"""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, TypeGuard

from tightrope import Bandit, Budget, BudgetExhausted, Decision, UnknownDecision
from tightrope._utils.validation import serves_all_rows
from tightrope.service import protocol
from tightrope.service.events import has_failed, is_cancelled, offer_of, perform, reported, serial, summary
from tightrope.service.journal import Journal
from tightrope.service.storage.base import Event

Call = Callable[[Bandit, Journal, Any], Any]
Reply = dict[str, Any]  # each call's is annotated with its schema
Done = Annotated[Reply, protocol.Done]
_REPLY = tuple(protocol.Decision.__annotations__)


def decide(bandit: Bandit, journal: Journal, body: protocol.Decide) -> Annotated[Reply, protocol.Decision]:
    """Choose an action. The reply is 409 when the budget is exhausted and there is no fallback."""
    id, explain = body.pop("id", None), body.pop("explain", False)
    if first := _earlier(journal, id):
        return _choice(first)
    try:
        made = bandit.decide(body.get("context"), explain=explain, **offer_of(body, bandit.actions))
    except BudgetExhausted:
        journal.record("refusal", dict(body))
        raise
    return _choice(_record(bandit, journal, body, made, _unused(journal, made.id) if id is None else id))


def decide_many(bandit: Bandit, journal: Journal, body: protocol.DecideMany) -> Annotated[Reply, protocol.Decisions]:
    """Decide on each context. If the budget runs out partway, none of the decisions stands."""
    count = len(body["contexts"])
    requests, ids = _split(body), _one_each("ids", body.get("ids"), count)
    if body.get("ids") and len(set(map(str, ids))) < count:
        raise ValueError("ids lists an id twice")
    events = [_earlier(journal, id) for id in ids]
    new = [row for row in range(count) if not events[row]]
    for place, row in enumerate(reversed(new)):
        requests[row]["to_come"] = place  # pacing looks ahead in a batch, and a replay must too
    offers = [offer_of(requests[row], bandit.actions) for row in new]
    columns = {key: [offer.get(key) for offer in offers] for key in set[str]().union(*offers)}
    try:
        batch = bandit.decide_many([requests[row]["context"] for row in new], **columns) if new else ()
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
    prices = [event.get("prices", {}) for event in events]  # a repeated id may date from other constraints
    reply: Reply = {column: [event[key] for event in events] for column, key in protocol.COLUMNS.items()}
    return reply | {"prices": {each.name: [row.get(each.name) for row in prices] for each in bandit.constraints}}


def learn(bandit: Bandit, journal: Journal, body: protocol.Learn) -> Done:
    """Report some or all of a decision's outcomes. An identical repeat does nothing."""
    events = journal.find(body["id"])
    if not body["outcomes"].items() <= reported(events).items():
        _settle(bandit, journal, "learn", events, outcomes=body["outcomes"])
    return {}


def learn_many(bandit: Bandit, journal: Journal, body: protocol.LearnMany) -> Done:
    """Report outcomes for many decisions. If one is refused, none is taken."""
    columns = {name: _one_each(repr(name), column, len(body["ids"])) for name, column in body["outcomes"].items()}
    decisions, news = [], []
    for id, *values in zip(body["ids"], *columns.values(), strict=True):
        events, outcomes = journal.find(id), dict(zip(columns, values, strict=True))
        if not outcomes.items() <= reported(events).items():
            decisions.append(events)
            news.append(_about(events) | {"outcomes": outcomes})
    if news:
        columns = {name: [event["outcomes"][name] for event in news] for name in columns}
        with _under_callers_ids(decisions):
            bandit.learn_many([serial(event) for event in news], columns)
    for event in news:
        journal.record("learn", event)
    return {}


def correct(bandit: Bandit, journal: Journal, body: protocol.Learn) -> Done:
    """Replace reported outcomes. Once the decision has expired, this mends only the budgets and the log."""
    events, outcomes = journal.find(body["id"]), body["outcomes"]
    if outcomes.items() <= reported(events).items():
        return {}
    try:
        _settle(bandit, journal, "correct", events, outcomes=outcomes)
    except UnknownDecision:
        if is_cancelled(events):
            raise
        for adjustment in _adjustments(bandit, events, outcomes):
            perform(bandit, journal, "adjust", adjustment)
        journal.record("correct", _about(events) | {"outcomes": outcomes, "expired": True})
    return {}


def fail(bandit: Bandit, journal: Journal, body: protocol.Learn) -> Done:
    """Report that the action failed, with what that earned and cost. An identical repeat does nothing."""
    events, outcomes = journal.find(body["id"]), body["outcomes"]
    if not (has_failed(events) and outcomes.items() <= reported(events).items()):
        _settle(bandit, journal, "fail", events, outcomes=outcomes)
    return {}


def cancel(bandit: Bandit, journal: Journal, body: protocol.Cancel) -> Done:
    """Release what a decision holds, because it was never carried out. A repeat does nothing."""
    events = journal.find(body["id"])
    if not is_cancelled(events):
        _settle(bandit, journal, "cancel", events)
    return {}


def predict(bandit: Bandit, journal: Journal, body: protocol.Predict) -> Annotated[Reply, protocol.Predictions]:
    """For each outcome, a row for each context with each action's predicted value. It changes nothing."""
    return {name: [row.tolist() for row in rows] for name, rows in bandit.predict(**body).items()}


def _logged(name: str, kind: Any, description: str) -> Call:
    """A call whose event is its request as it stands."""

    def call(bandit: Bandit, journal: Journal, body: kind) -> Done:
        perform(bandit, journal, name, body)
        return {}

    call.__name__, call.__doc__ = name, description
    return call


ALL: tuple[Call, ...] = (
    *(decide, learn, decide_many, learn_many, correct, fail, cancel, predict),
    _logged("adjust", protocol.Adjust, "Book spending or a refund. Without an Idempotency-Key, a repeat counts again."),
    _logged("add_action", protocol.AddAction, "Add an action, or bring back a removed one with what was learned."),
    _logged("remove_action", protocol.RemoveAction, "Stop choosing an action. Its open decisions can be settled."),
    _logged("add_constraint", protocol.AddConstraint, "Add a constraint, which counts from now."),
    _logged("remove_constraint", protocol.RemoveConstraint, "Remove a constraint, and forget what it has counted."),
    _logged("set_limit", protocol.SetLimit, "Change a constraint's limits, and keep what was learned and spent."),
    _logged("warm_start", protocol.WarmStart, "Learn from past decisions, and spend no budget."),
)


def _earlier(journal: Journal, id: int | str | None) -> dict[str, Any]:
    """The event of the decision that has this id, or an empty one."""
    if id is None or not (events := journal.events_of(id)):
        return {}
    if is_cancelled(events):  # it holds no budget, so it must not be handed out again
        raise ValueError(f"the decision {id!r} was cancelled; ask again with a new id")
    return events[0].body


def _unused(journal: Journal, id: int | str) -> int | str:
    """The bandit's id for a decision, unless a caller has already taken that one."""
    return secrets.token_hex(16) if journal.is_taken(id) else id


def _record(
    bandit: Bandit, journal: Journal, request: Mapping[str, Any], made: Decision, id: int | str | None
) -> dict[str, Any]:
    event = {key: value for key in _REPLY if (value := getattr(made, key)) is not None} | {"id": id, **request}
    if id != made.id:
        event["serial"] = made.id
    if known := request.get("known"):  # the list of actions may have changed by the time of an export
        offered = request.get("among") or bandit.actions
        place = offered.index(made.action) if offered else made.action
        event["foreknown"] = {name: v[str(made.action) if isinstance(v, dict) else place] for name, v in known.items()}
    journal.record("decide", event)
    return event


def _choice(event: dict[str, Any]) -> Reply:
    return {key: event[key] for key in _REPLY if key in event}


def _split(batch: protocol.DecideMany) -> list[dict[str, Any]]:
    """A batch as the keywords of single decisions."""
    count, among, known = len(batch["contexts"]), batch.get("among"), batch.get("known")
    columns: dict[str, Any] = {
        "context": batch["contexts"],
        "among": [among] * count if among is not None and serves_all_rows(among) else among,
        "action_features": batch.get("action_features"),
        "known": known,
        "max_cost": (bounds := batch.get("max_cost")),
    }
    if isinstance(known, dict):
        known = {name: _one_each(f"known[{name!r}]", rows, count) for name, rows in known.items()}
        columns["known"] = [{name: rows[row] for name, rows in known.items()} for row in range(count)]
    if isinstance(bounds, dict):
        rows = {name: _one_each(f"max_cost[{name!r}]", each, count) for name, each in bounds.items() if _is_rows(each)}
        columns["max_cost"] = [bounds | {name: each[row] for name, each in rows.items()} for row in range(count)]
    columns = {key: _one_each(key, column, count) for key, column in columns.items() if column is not None}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _is_rows(values: object) -> TypeGuard[list[Any]]:
    return isinstance(values, list) and any(isinstance(each, list) for each in values)


def _one_each(name: str, entries: list[Any] | None, count: int) -> list[Any]:
    if entries is not None and len(entries) != count:
        raise ValueError(f"{name} has {len(entries)} entries for {count} decisions")
    return entries or [None] * count


def _adjustments(bandit: Bandit, events: Sequence[Event], outcomes: Mapping[str, float]) -> list[dict[str, Any]]:
    """What each budget that an expired decision drew on must book, for its outcomes to be these."""
    record, made_at = summary(events), events[0].time
    for name in outcomes.keys() - record["outcomes"].keys():
        raise ValueError(f"the decision {record['id']!r} expired before its {name!r} was reported, so use adjust")
    adjustments = []
    for budget, state in zip(bandit.constraints, bandit.status().constraints, strict=True):
        if not (isinstance(budget, Budget) and budget.outcome in outcomes):
            continue
        existed = budget.name in record.get("prices", [budget.name])
        # A refund for a period that is over must not become spending in this one.
        if existed and (budget.rollover or state.began is None or state.began <= made_at):
            key = record["action"] if budget.by_action else budget.by and _key(record["context"], budget.by)
            amount = outcomes[budget.outcome] - record["outcomes"][budget.outcome]
            adjustments.append({"name": budget.name, "amount": amount, "key": key})
    return adjustments


def _key(context: Any, by: str) -> Any:
    """Requests without a key share one account."""
    key = context.get(by) if isinstance(context, dict) else None
    return "" if key is None else key


def _about(events: Sequence[Event]) -> dict[str, Any]:
    return {key: events[0].body[key] for key in ("id", "serial") if key in events[0].body}


def _settle(bandit: Bandit, journal: Journal, kind: str, events: Sequence[Event], **more: Any) -> None:
    with _under_callers_ids([events]):
        perform(bandit, journal, kind, _about(events) | more)


@contextmanager
def _under_callers_ids(decisions: Sequence[Sequence[Event]]) -> Iterator[None]:
    """Where the bandit's error names a serial, put the id that the caller knows."""
    try:
        yield
    except ValueError as error:
        ids = {str(serial(events[0].body)): repr(events[0].body["id"]) for events in decisions}
        error.args = (re.sub(r"\d+", lambda number: ids.get(number[0], number[0]), str(error)),)
        raise

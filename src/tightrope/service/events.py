"""What the log's events mean: how they are carried out and summed up. docs/reference/operations.md lists them."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from tightrope.files.specs import ConstraintSpec
from tightrope.service.journal import Journal
from tightrope.service.storage.base import Event

if TYPE_CHECKING:
    from tightrope import Bandit

_OFFER = ("among", "action_features", "known", "max_cost")
_CONSTRAINT: TypeAdapter[Any] = TypeAdapter(ConstraintSpec)
_REDO = ("action", "probability", "is_fallback", "context", "to_come")


def perform(bandit: "Bandit", journal: Journal, kind: str, body: dict[str, Any]) -> None:
    """Carry out an event in the way that a replay will, and record it if the bandit accepts it."""
    apply(bandit, kind, body)
    journal.record(kind, body)


def apply(bandit: "Bandit", kind: str, body: dict[str, Any]) -> None:
    """Each choice is dictated by the log, so the algorithm may have changed since."""
    match kind:
        case "decide":
            choice = {key: body[key] for key in _REDO if key in body}
            _redo(bandit, choice | offer_of(body, bandit.actions) | {"id": serial(body)})
        case "refusal":
            with suppress(ValueError, TypeError):  # it charged nothing, so it must not stop a restart
                bandit.redo_refusal(
                    body.get("context"), to_come=body.get("to_come", 0), **offer_of(body, bandit.actions)
                )
        case "learn":
            bandit.learn(serial(body), body["outcomes"])
        case "fail":
            bandit.fail(serial(body), body["outcomes"])
        case "correct":
            if not body.get("expired"):  # then only the adjustments that come with it reach the bandit
                bandit.correct(serial(body), body["outcomes"])
        case "adjust":
            bandit.adjust(body["name"], body["amount"], body.get("key"))
        case "add_constraint":
            bandit.add_constraint(_CONSTRAINT.validate_python(body["constraint"]).build(bandit.actions))
        case "remove_constraint":
            bandit.remove_constraint(body["name"])
        case "cancel":
            bandit.cancel(serial(body))
        case "add_action":
            bandit.add_action(body["name"], body.get("max_cost"))
        case "remove_action":
            bandit.remove_action(body["name"])
        case "set_limit":
            limits = dict(body["limits"])
            by_action = any(each.name == body["name"] and each.by_action for each in bandit.constraints)
            for key in limits.keys() & (("max_cost", "total") if by_action else ("max_cost",)):
                limits[key] = _by_action(limits[key], bandit.actions)
            bandit.set_limit(body["name"], **limits)
        case "warm_start":
            bandit.warm_start(body["log"])
        case _:
            raise ValueError(f"no event is called {kind!r}")


def _redo(bandit: "Bandit", given: dict[str, Any]) -> None:
    """Money matters more than one observation: features that were taken once must not stop a restart if refused now."""
    try:
        bandit.redo(**given)
    except (ValueError, TypeError) as error:
        logging.getLogger("tightrope").warning("a decision is replayed without its features: %s", error)
        context = given.get("context")
        keys = {constraint.context_key for constraint in bandit.constraints}
        given["context"] = {key: context[key] for key in keys & context.keys()} if isinstance(context, dict) else None
        bandit.redo(**given)


def offer_of(request: Mapping[str, Any], actions: Sequence[Any] | None) -> dict[str, Any]:
    """The keywords of a request that say what was on offer, as the bandit takes them."""
    offer = {key: request[key] for key in _OFFER if request.get(key) is not None}
    for key in offer.keys() & ("known", "max_cost"):
        offer[key] = {name: _by_action(values, actions) for name, values in offer[key].items()}
    return offer


def _by_action(values: Any, actions: Sequence[Any] | None) -> Any:
    """JSON's keys are text, even for actions that are numbers."""
    if not isinstance(values, dict):
        return values
    named = {str(action): action for action in actions or ()}
    return {named.get(key, key): value for key, value in values.items()}


def serial(body: dict[str, Any]) -> Any:
    """The id by which the bandit knows an event's decision."""
    return body.get("serial", body["id"])


def reported(events: Sequence[Event]) -> dict[str, float]:
    """The latest value of each outcome in a decision's events."""
    return {name: value for event in events[1:] for name, value in event.body.get("outcomes", {}).items()}


def is_cancelled(events: Sequence[Event]) -> bool:
    return events[-1].kind == "cancel"


def has_failed(events: Sequence[Event]) -> bool:
    return any(event.kind == "fail" for event in events)


def summary(events: Sequence[Event]) -> dict[str, Any]:
    """All that is known of a decision: what was asked, what was chosen, and what came of it."""
    _, time, _, body = events[0]
    return {
        **{key: value for key, value in body.items() if key not in ("serial", "foreknown", "to_come")},
        "context": body.get("context"),
        "time": datetime.fromtimestamp(time, UTC).isoformat(timespec="microseconds"),
        "outcomes": body.get("foreknown", {}) | reported(events),
        "cancelled": is_cancelled(events),
        "failed": has_failed(events),
    }

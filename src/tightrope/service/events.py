"""What the log's events mean: how they are recorded, replayed and summed up. docs/reference/service.md lists them."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from tightrope._utils.errors import UnknownDecision
from tightrope.service.store import Event, StorageError, Store

if TYPE_CHECKING:
    from tightrope import Bandit, Decision

_REDO = ("action", "probability", "is_fallback", "context", "among", "action_features", "known")


class Journal:
    """The log and the bandit's clock. The clock stands still during a call, so a replay can show the same time."""

    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self.store = store
        self._clock = clock
        _, self.time = store.last()

    def now(self) -> float:
        return self.time

    def tick(self) -> float:
        """Move to the present, but never backwards."""
        self.time = max(self.time, self._clock())
        return self.time

    def record(self, kind: str, body: dict[str, Any]) -> None:
        self.store.append(Event(self.time, kind, body))

    def perform(self, bandit: "Bandit", kind: str, body: dict[str, Any]) -> None:
        """Carry out an event in the way that a replay will, and record it if the bandit accepts it."""
        _apply(bandit, kind, body)
        self.record(kind, body)


def replay(bandit: "Bandit", journal: Journal, after: int) -> None:
    """Bring a snapshot up to date. Each choice is dictated by the log, so the algorithm may have changed since."""
    present = journal.time
    try:
        for seq, event in enumerate(journal.store.events(after), after + 1):
            journal.time = event.time
            try:
                _apply(bandit, event.kind, event.body)
            except (ValueError, TypeError) as error:
                raise StorageError(f"cannot replay event {seq} of {journal.store.folder}: {error}") from error
    finally:
        journal.time = present


def _apply(bandit: "Bandit", kind: str, body: dict[str, Any]) -> None:
    match kind:
        case "decide":
            if _redo(bandit, {key: body[key] for key in _REDO if key in body}).id != serial(body):
                raise ValueError("the decision came back with another id")
        case "refusal":
            with suppress(ValueError, TypeError):  # it charged nothing, so it must not stop a restart
                bandit.redo_refusal(**body)
        case "learn":
            bandit.learn(serial(body), body["outcomes"])
        case "cancel":
            bandit.cancel(serial(body))
        case "add_action":
            bandit.add_action(body["name"], body.get("max_cost"))
        case "remove_action":
            bandit.remove_action(body["name"])
        case "set_limit":
            limits, actions = dict(body["limits"]), {str(action): action for action in bandit.actions or ()}
            if isinstance(costs := limits.get("max_cost"), dict):  # JSON's keys are text, even for integer actions
                limits["max_cost"] = {actions.get(key, key): cost for key, cost in costs.items()}
            bandit.set_limit(body["name"], **limits)
        case "warm_start":
            bandit.warm_start(body["log"])
        case _:
            raise ValueError(f"no event is called {kind!r}")


def _redo(bandit: "Bandit", given: dict[str, Any]) -> "Decision":
    """The books matter more than one lesson: features that were taken once must not stop a restart if refused now."""
    try:
        return bandit.redo(**given)
    except (ValueError, TypeError) as error:
        logging.getLogger("tightrope").warning("a decision is replayed without its features: %s", error)
        given["context"] = {each.by: given["context"][each.by] for each in bandit.constraints if hasattr(each, "by")}
        return bandit.redo(**given)


def serial(body: dict[str, Any]) -> Any:
    """The id by which the bandit knows an event's decision."""
    return body.get("serial", body["id"])


def reported(story: Sequence[Event]) -> dict[str, float]:
    return {name: value for event in story[1:] for name, value in event.body.get("outcomes", {}).items()}


def is_cancelled(story: Sequence[Event]) -> bool:
    return story[-1].kind == "cancel"


def summary(story: Sequence[Event]) -> dict[str, Any]:
    """All that is known of a decision: what was asked, what was chosen, and what came of it."""
    time, _, body = story[0]
    return {
        **{key: value for key, value in body.items() if key not in ("serial", "foreknown")},
        "context": body.get("context"),
        "time": datetime.fromtimestamp(time, UTC).isoformat(timespec="microseconds"),
        "outcomes": body.get("foreknown", {}) | reported(story),
        "cancelled": is_cancelled(story),
    }


def find(store: Store, decision: int | str) -> list[Event]:
    if story := store.story(decision):
        return story
    raise UnknownDecision(f"{store.folder.name} has made no decision with the id {decision!r}")

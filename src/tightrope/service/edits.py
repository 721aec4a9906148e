"""Carries the edits of a spec over to its bandit.

Only what differs from the spec as it was last served is applied, so that a change made over HTTP outlives a restart.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tightrope.files.specs import Spec
from tightrope.service.events import perform
from tightrope.service.journal import Journal

if TYPE_CHECKING:
    from tightrope import Bandit


def apply(bandit: "Bandit", journal: Journal, old: Spec, new: Spec) -> list[str]:
    """Make and record the changes, and return a line about each. The caller commits them only if none is refused."""
    for key, value in new:
        if key not in ("actions", "constraints", "log_text") and value != getattr(old, key):
            raise _refused(f"{key} has changed from {getattr(old, key)!r} to {value!r}")
    if len(new.constraints) != len(old.constraints):
        raise _refused(f"the number of constraints has changed from {len(old.constraints)} to {len(new.constraints)}")
    changes = [*_new_limits(bandit, old, new), *_new_actions(bandit, old, new)]
    for kind, body, words in changes:
        try:
            perform(bandit, journal, kind, body)
        except ValueError as error:
            raise ValueError(f"cannot {words}: {error}") from error
    # Callers give `known` and `action_features` in the order of the list.
    order = [action for action in bandit.actions or () if action in (new.actions or ())]
    if order != [action for action in new.actions or () if action in order]:
        raise _refused(f"actions must keep its order, with new ones last: {order}")
    return [f"the spec was edited to {words}" for _, _, words in changes]


def _new_limits(bandit: "Bandit", old: Spec, new: Spec) -> Iterator[tuple[str, dict[str, Any], str]]:
    for live, before, after in zip(bandit.constraints, old.constraints, new.constraints, strict=True):
        changed = {key: value for key, value in after if value != getattr(before, key, None)}
        for key, value in changed.items():
            was = getattr(before, key, None)
            if value is None or key not in ("max_cost", *live.bounds):
                raise _refused(f"{key} of the constraint {live.name!r} has changed from {was!r} to {value!r}")
        if "max_cost" in changed and (costs := _costs(new, after)):  # a new action brings its own
            edited = costs.items() - _costs(old, before).items()
            changed["max_cost"] = {
                key: costs[key] for key in map(str, bandit.actions or ()) if (key, costs.get(key)) in edited
            }
        if changed := {key: value for key, value in changed.items() if value != {}}:
            words = " and ".join(f"{key} of {live.name!r} to {value}" for key, value in changed.items())
            yield "set_limit", {"name": live.name, "limits": changed}, f"set {words}"


def _new_actions(bandit: "Bandit", old: Spec, new: Spec) -> Iterator[tuple[str, dict[str, Any], str]]:
    if new.actions == old.actions:
        return
    if new.actions is None or old.actions is None or bandit.actions is None:
        raise _refused('actions has changed between a list and "any"')
    for action in old.actions:
        if action not in new.actions and action in bandit.actions:
            raise _refused(f"actions no longer lists {action!r}, which must first go through remove_action")
    added = [action for action in new.actions if action not in (*old.actions, *bandit.actions)]
    for action in added:
        budgets = zip(bandit.constraints, new.constraints, strict=True)
        costs = {live.name: each[str(action)] for live, limit in budgets if str(action) in (each := _costs(new, limit))}
        yield "add_action", {"name": action, "max_cost": costs or None}, f"add the action {action!r}"


def _costs(spec: Spec, constraint: Any) -> dict[str, float]:
    """A budget's max_cost by action, if it has one for each."""
    costs = getattr(constraint, "max_cost", None)
    if isinstance(costs, list):
        return dict(zip(map(str, spec.actions or ()), costs, strict=False))
    return costs if isinstance(costs, dict) else {}


def _refused(change: str) -> ValueError:
    return ValueError(
        f"{change}. A served spec can only change its limits and gain actions. Undo the edit, or give the file "
        "another name to start a new bandit that has spent nothing"
    )

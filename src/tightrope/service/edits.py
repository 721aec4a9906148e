"""Carries the edits of a spec over to its bandit.

Only what differs from the spec as it was last served is applied, so that a change made over HTTP outlives a restart.
"""

import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from tightrope import Bandit
from tightrope.files.specs import Spec
from tightrope.service.events import perform
from tightrope.service.journal import Journal

Change = tuple[str, dict[str, Any], str]  # an event's kind and body, and the change in words
Tables = dict[str, dict[str, Any]]  # a spec's constraints by name, as JSON
_HINTS = {"categorical": ". To read labels in lookup and export, log_text = true logs every new string, prompts too"}


def apply(bandit: Bandit, journal: Journal, old_toml: str, new_toml: str) -> list[str]:
    """Make and record the changes, and return a line about each. The caller commits them only if none is refused."""
    old, new = Spec.from_toml(old_toml), Spec.from_toml(new_toml)
    for key, value in new:
        if key not in ("actions", "constraints", "log_text") and value != getattr(old, key):
            raise _refused(f"{key} has changed from {getattr(old, key)!r} to {value!r}{_HINTS.get(key, '')}")
    before, after = _tables(old, old_toml), _tables(new, new_toml)
    done = []
    # Each step is worked out from the bandit as the one before has left it.
    for changes in (
        _removed_constraints(bandit, before, after),
        _new_limits(bandit, before, after),
        _new_actions(bandit, old, new, after),
        _new_constraints(bandit, before, after),
    ):
        for kind, body, words in list(changes):
            try:
                perform(bandit, journal, kind, body)
            except ValueError as error:
                raise ValueError(f"cannot {words}: {error}") from error
            done.append(f"the spec was edited to {words}")
    # Callers give `known` and `action_features` in the order of the list.
    order = [action for action in bandit.actions or () if action in (new.actions or ())]
    if order != [action for action in new.actions or () if action in order]:
        raise _refused(f"actions must keep its order, with new ones last: {order}")
    return done


def _tables(spec: Spec, toml: str) -> Tables:
    tables = {}
    for built, table in zip(spec.build().constraints, tomllib.loads(toml).get("constraints", ()), strict=True):
        if isinstance(table.get("max_cost"), list):
            table["max_cost"] = dict(zip(map(str, spec.actions or ()), table["max_cost"], strict=True))
        tables[built.name] = to_jsonable_python(table) | {"name": built.name}
    return tables


def _removed_constraints(bandit: Bandit, before: Tables, after: Tables) -> Iterator[Change]:
    def account(table: dict[str, Any]) -> list[Any]:
        return [table.get(key) for key in ("kind", "outcome", "period", "by")]

    for live in bandit.constraints:
        if live.name in before and live.name not in after:
            for name in after.keys() - before.keys():
                if live.kind == "budget" and account(after[name]) == account(before[live.name]):
                    raise _refused(f"the budget {live.name!r} is now called {name!r}, and would forget what it spent")
            yield "remove_constraint", {"name": live.name}, f"remove the constraint {live.name!r}"


def _new_limits(bandit: Bandit, before: Tables, after: Tables) -> Iterator[Change]:
    for live in bandit.constraints:
        if (new := after.get(live.name)) is None:
            continue
        # One that was first added over HTTP takes the spec's bounds.
        old = before.get(live.name) or {key: value for key, value in new.items() if key not in live.bounds}
        limits = {}
        for key in new | old:
            was, value = old.get(key), new.get(key)
            if value == was:
                continue
            if value is None or key not in live.changeable:
                raise _refused(f"{key} of the constraint {live.name!r} has changed from {was!r} to {value!r}")
            if isinstance(value, dict):
                value = _edited(was, value, new.get("default", 0))
                if key == "max_cost":  # a new action brings its own
                    value = _of_present_actions(bandit, value)
            if value != {}:
                limits[key] = value
        if limits:
            words = " and ".join(f"{key} of {live.name!r} to {value}" for key, value in limits.items())
            yield "set_limit", {"name": live.name, "limits": limits}, f"set {words}"


def _edited(was: Any, table: dict[str, float], default: float) -> dict[str, float]:
    """The entries of a table that have changed. One that was taken out goes to the default."""
    was = was if isinstance(was, dict) else {}
    return {key: value for key, value in (dict.fromkeys(was, default) | table).items() if value != was.get(key)}


def _new_actions(bandit: Bandit, old: Spec, new: Spec, after: Tables) -> Iterator[Change]:
    if new.actions == old.actions:
        return
    if new.actions is None or old.actions is None or bandit.actions is None:
        raise _refused('actions has changed between a list and "any"')
    for action in old.actions:
        if action not in new.actions and action in bandit.actions:
            raise _refused(f"actions no longer lists {action!r}, which must first go through remove_action")
    bounds = {live.name: after.get(live.name, {}).get("max_cost") for live in bandit.constraints}
    for action in new.actions:
        if action not in (*old.actions, *bandit.actions):
            costs = {name: each[str(action)] for name, each in bounds.items() if isinstance(each, dict)}
            yield "add_action", {"name": action, "max_cost": costs or None}, f"add the action {action!r}"


def _new_constraints(bandit: Bandit, before: Tables, after: Tables) -> Iterator[Change]:
    present = {live.name for live in bandit.constraints}
    for name, table in after.items():
        # One that was removed over HTTP comes back if it is edited, other than by a new action's bound.
        was = before.get(name, {})
        if name not in present and was | {"max_cost": None} != table | {"max_cost": None}:
            if isinstance(costs := table.get("max_cost"), dict):
                table = table | {"max_cost": _of_present_actions(bandit, costs)}
            yield "add_constraint", {"constraint": table}, f"add the constraint {name!r}"


def _of_present_actions(bandit: Bandit, costs: Mapping[str, float]) -> dict[str, float]:
    return {action: costs[action] for action in map(str, bandit.actions or ()) if action in costs}


def _refused(change: str) -> ValueError:
    return ValueError(
        f"{change}. A served spec can change its limits, gain actions, and gain or lose constraints. Undo the edit, or "
        "give the file another name to start a new bandit that has spent nothing"
    )

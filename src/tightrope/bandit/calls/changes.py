"""Change the menu or the constraints of a running bandit, keeping what it has learned and spent."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from tightrope._utils.arrays import LARGEST
from tightrope._utils.validation import number
from tightrope.bandit.constraints.base import Limit
from tightrope.bandit.core import Core
from tightrope.bandit.settings import Settings, check_action


def add_action(core: Core, action: Hashable, max_cost: Any) -> None:
    before, slots = core.settings, core.shape.slots
    if before.actions is None:
        raise ValueError("this bandit has no named actions: its actions are the rows of action_features")
    check_action(action)
    constraints = [
        each.with_action(action, max_cost.get(each.name) if isinstance(max_cost, Mapping) else max_cost)
        for each in before.constraints
    ]
    if max_cost is not None and constraints == list(before.constraints) and action not in before.actions:
        raise ValueError("max_cost was given, but no budget has a max_cost for each action")
    settings = replace(before, removed=slots, actions=(*before.actions, action), constraints=constraints)
    slots = slots if action in slots else slots | {settings.actions[-1]: len(slots)}
    # An action that comes back takes its old place: `known` and `action_features` are read in that order.
    settings.actions = tuple(sorted(settings.actions, key=slots.__getitem__))
    core.arrange(settings=settings, shape=replace(core.shape, slots=slots))


def remove_action(core: Core, action: Hashable) -> None:
    core.slot(action)
    if action == core.settings.fallback:
        raise ValueError(f"{action!r} is the fallback, so it cannot be removed")
    constraints = [each.without_action(action) for each in core.settings.constraints]
    actions = [other for other in core.settings.actions if other != action]
    core.arrange(settings=_changed(core, actions=actions, constraints=constraints))


def add_constraint(core: Core, constraint: Any) -> None:
    settings = _changed(core, constraints=[*core.settings.constraints, constraint])
    limit = core.new_limit(settings.constraints[-1], core.shape.constraints)
    core.arrange(settings=settings, limits=[*core.limits, limit])


def remove_constraint(core: Core, name: str) -> None:
    """Its outcomes can still be reported, and are then only added up."""
    limit, before = core.limit(name), core.settings
    constraints = [each for each in before.constraints if each.name != name]
    modelled = {before.objective, *(outcome for each in constraints for outcome in each.outcomes)}
    track = dict.fromkeys([*before.track, *(outcome for outcome in before.modelled if outcome not in modelled)])
    model = before.model
    if isinstance(model, Mapping):
        model = {outcome: each for outcome, each in model.items() if outcome in modelled}
    settings = _changed(core, constraints=constraints, track=track, model=model)
    core.arrange(settings=settings, limits=[other for other in core.limits if other is not limit])


def set_limit(core: Core, name: str, key: Any, limits: dict[str, Any], now: float) -> None:
    limit = _keyed(core.limit(name), key)
    constraint, fields = limit.constraint, limit.constraint.changeable
    if not limits:
        raise ValueError(f"set_limit needs a new {' or '.join(fields)} for {name!r}")
    for field, value in limits.items():
        if field not in fields:
            raise ValueError(f"{name!r} has no {field!r} to change, only {', '.join(fields)}")
        if field in constraint.bounds and not (isinstance(value, Mapping) and key is None):
            number(field, value)
    if key is not None:
        limit.change_key(key, limits, now)
        return
    changed = constraint.changed(limits, core.settings.actions or ())
    if changed == constraint and not limit.has_keys:
        return
    settings = _changed(
        core, constraints=[changed if each.name == name else each for each in core.settings.constraints]
    )
    totals = limits.get("total")
    limit.check_room(map(limit.key_name, totals) if isinstance(totals, Mapping) and not limit.by_action else ())
    core.arrange(settings=settings)
    limit.change(limits, now)


def adjust(core: Core, name: str, amount: Any, key: Any, now: float) -> None:
    _keyed(core.limit(name), key).adjust(key, number("amount", amount, at_least=-LARGEST, at_most=LARGEST), now)


def _keyed(limit: Limit, key: Any) -> Limit:
    if key is not None and not limit.has_keys:
        raise ValueError(f"{limit.constraint.name!r} has no limit for each key, so it takes no key")
    return limit


def _changed(core: Core, **changes: Any) -> Settings:
    return replace(core.settings, removed=core.shape.slots, **changes)

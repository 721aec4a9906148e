"""Change the menu or a limit of a running bandit, keeping what it has learned and spent."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tightrope._utils.validation import number, unknown
from tightrope.bandit.constraints import Budget, Constraint
from tightrope.bandit.ledger.rows import row_sum
from tightrope.bandit.parts import Parts
from tightrope.bandit.settings import check_action


def add_action(parts: Parts, action: Hashable, max_cost: Any) -> None:
    if parts.settings.actions is None:
        raise ValueError("this bandit has no named actions: its actions are the rows of action_features")
    check_action(action)
    constraints = [
        replace(limit, max_cost={**limit.max_cost, action: cost})
        if isinstance(limit, Budget)
        and isinstance(limit.max_cost, dict)
        and (cost := max_cost.get(limit.name) if isinstance(max_cost, Mapping) else max_cost) is not None
        else limit
        for limit in parts.settings.constraints
    ]
    if (
        max_cost is not None
        and constraints == list(parts.settings.constraints)
        and action not in parts.settings.actions
    ):
        raise ValueError("max_cost was given, but no budget has a max_cost for each action")
    settings = replace(
        parts.settings, removed=parts.slots, actions=(*parts.settings.actions, action), constraints=constraints
    )
    parts.slots.setdefault(settings.actions[-1], len(parts.slots))
    # An action that comes back takes its old place: `known` and `action_features` are read in that order.
    settings.actions = tuple(sorted(settings.actions, key=parts.slots.__getitem__))
    parts.settings = settings
    parts.arrange()


def remove_action(parts: Parts, action: Hashable) -> None:
    parts.slot(action)
    if action == parts.settings.fallback:
        raise ValueError(f"{action!r} is the fallback, so it cannot be removed")
    constraints = []
    for limit in parts.settings.constraints:
        if getattr(limit, "action", None) == action and limit.at_least:
            raise ValueError(f"{action!r} is owed a share; first call set_limit({limit.name!r}, at_least=0)")
        if isinstance(getattr(limit, "max_cost", None), dict):
            limit = replace(limit, max_cost={other: c for other, c in limit.max_cost.items() if other != action})
        constraints.append(limit)
    actions = [other for other in parts.settings.actions if other != action]
    parts.settings = replace(parts.settings, removed=parts.slots, actions=actions, constraints=constraints)
    parts.arrange()


def bounds_of(limit: Constraint) -> list[str]:
    """The names of the bounds that a constraint has, which are those that can be changed."""
    return [name for name in ("total", "at_most", "at_least", "tolerance") if getattr(limit, name, None) is not None]


def set_limit(parts: Parts, name: str, limits: dict[str, Any]) -> None:
    constraints = list(parts.settings.constraints)
    names = [limit.name for limit in constraints]
    if name not in names:
        raise unknown("constraint", name, names)
    c, books = names.index(name), parts.engine.books
    limit = constraints[c]
    fields = bounds_of(limit) + ["max_cost"] * isinstance(limit, Budget)
    if not limits:
        raise ValueError(f"set_limit needs a new {' or '.join(fields)} for {name!r}")
    for field, value in limits.items():
        if field not in fields:
            raise ValueError(f"{name!r} has no {field!r} to change, only {' and '.join(fields)}")
        if field != "max_cost":
            number(field, value)
    if isinstance(limits.get("max_cost"), Mapping) and isinstance(limit.max_cost, float | dict):  # others keep theirs
        each = limit.max_cost
        each = each if isinstance(each, dict) else dict.fromkeys(parts.settings.actions or (), each)
        limits = limits | {"max_cost": {**each, **limits["max_cost"]}}
    constraints[c] = replace(limit, **limits)
    if constraints[c] == limit:
        return
    parts.settings = replace(parts.settings, removed=parts.slots, constraints=constraints)
    bounds = books.budgets.max_cost
    parts.arrange()
    # A new bound replaces the highest cost seen, which may be from before a cut in price.
    changed = (bounds != books.budgets.max_cost) & ~np.isnan(books.budgets.max_cost)
    books.budgets.peak[changed] = np.minimum(books.budgets.peak, books.budgets.max_cost)[changed]
    for r in np.flatnonzero(books.rows.constraint == c).tolist():
        if isinstance(limit, Budget):
            books.budgets.set_total(books.rows.subject[r], constraints[c].total, books.tallies.decisions[0])
        else:  # the new limit holds from now on
            books.rows.sum[r] = books.rows.pardoned[r] = books.share_base[r] = row_sum(books.rows, r, books.tallies)

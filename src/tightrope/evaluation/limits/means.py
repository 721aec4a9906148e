"""Limits on a mean: of an outcome, of how often an action is chosen, and of how often an outcome passes a bound."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tightrope.evaluation.limits.base import Limit, Rows
from tightrope.evaluation.limits.quantities import DECIDED, Beyond, ByAction


def average(constraint: Any, rows: Rows) -> list[Limit]:
    name, of, per, by = constraint.name, constraint.outcome, constraint.per, constraint.by
    groups, keys = rows.groups(constraint.context_key)
    limit = Limit(name, constraint.kind, of, per or DECIDED, groups, *_bounds(constraint))
    limit = replace(limit, measure=f"{of} per {per}") if per else limit
    if constraint.by_action:
        limit = replace(limit, of=ByAction(of), per=ByAction(per or DECIDED), width=len(rows.actions))
    elif by:
        limit = replace(limit, exempt=keys[0] is None)
    return [replace(limit, notes=[f"The level of {name!r} is that of the worst {by}."]) if by else limit]


def share(constraint: Any, rows: Rows) -> list[Limit]:
    name, action = constraint.name, rows.actions.index(constraint.action)
    limit = Limit(name, constraint.kind, action, DECIDED, rows.groups(None)[0], *_bounds(constraint), measure="Share")
    return [replace(limit, label=name if "share" in name else f"{name} share", usual=[0.05, 0.1, 0.2, 0.4, 0.6, 0.8])]


def quantile(constraint: Any, rows: Rows) -> list[Limit]:
    """The 95th percentile is at most 2 just when at most 5% are above 2. Each bound is a limit of that form."""
    sides = (constraint.at_most, 1, "above", 1 - constraint.q), (constraint.at_least, -1, "below", constraint.q)
    values = rows.outcomes[constraint.outcome].ravel()
    ranks = [0.1, 0.3, 0.5, 0.7, 0.9, 0.99]
    usual = sorted({float(f"{value:.3g}") for value in np.nanquantile(values[:: 1 + len(values) // 99_991], ranks)})
    limits: list[Limit] = []
    for bound, side, word, most in sides:
        if bound is not None:
            name = f"{constraint.name} {word}" if limits else constraint.name
            of = Beyond(constraint.outcome, bound, side)
            limit = Limit(name, constraint.kind, of, DECIDED, rows.groups(None)[0], high=round(most, 12))
            label = f"share of {constraint.outcome} {word} {bound:,.6g}"
            note = f"The level of {name!r} is the share of decisions whose {constraint.outcome} is {word} the bound."
            limits.append(replace(limit, label=label, measure=f"Share {word} {bound:,.6g}", notes=[note], usual=usual))
    return limits


def _bounds(constraint: Any) -> tuple[float, float]:
    low, high = constraint.at_least, constraint.at_most
    return -math.inf if low is None else low, math.inf if high is None else high

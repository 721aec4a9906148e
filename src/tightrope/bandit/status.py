"""What a bandit says of itself: its status, and its reasons for one decision."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tightrope.bandit.constraints import Average, Budget, Parity, Share
from tightrope.bandit.ledger.budgets import free, margin, skew, upper_cost
from tightrope.bandit.ledger.guards import REASONS, UNAVAILABLE
from tightrope.bandit.ledger.records import KNOWN, PRESUMED
from tightrope.bandit.ledger.rows import is_capped, row_cost
from tightrope.bandit.parts import Parts


@dataclass(frozen=True)
class ConstraintStatus:
    name: str
    kind: str
    limit: float  # of two limits, the nearer to the level
    level: float | None  # None until it can be measured
    shadow_price: float  # objective gained for each unit by which the limit is eased
    state: str  # "ok", "binding", "violated", "infeasible" or "exhausted"
    spent: float | None = None  # this and the next three are for budgets
    reserved: float | None = None
    pace: float | None = None  # what even pacing would have spent by now
    guaranteed: bool | None = None
    groups: dict[str, float] | None = None  # a parity's mean for each group


@dataclass(frozen=True)
class Status:
    decisions: int
    open: int
    totals: dict[str, float]
    actions: dict[Hashable, int]
    constraints: list[ConstraintStatus]


def status(parts: Parts, now: float) -> Status:
    books, settings = parts.engine.books, parts.settings
    totals = books.tallies.sums[0, :, KNOWN:].sum(1).tolist()
    return Status(
        int(books.tallies.decisions[0]),
        books.records.open,
        dict(zip(settings.outcomes, totals, strict=True)),
        dict(zip(parts.slots or range(parts.rows_offered), books.tallies.chosen.tolist(), strict=True)),
        [_constraint(parts, c, now) for c in range(len(settings.constraints))],
    )


def _constraint(parts: Parts, c: int, now: float) -> ConstraintStatus:
    limit, books, round = parts.settings.constraints[c], parts.engine.books, parts.engine.round
    rows = np.flatnonzero(books.rows.constraint == c).tolist()
    price = float(round.price[rows].max(initial=0))
    # Impossible alone (even the best action on offer is over), or together with others (no price is enough).
    noticeable = 0.02 * round.unit
    stuck = books.tallies.decisions[0] >= 30 and any(
        books.rows.recent[r] > noticeable[r] > 0 and (books.rows.best[r] > noticeable[r] or is_capped(round, r))
        for r in rows
    )
    if isinstance(limit, Budget):
        fields, state = _budget(parts, limit, books.rows.subject[rows[0]], now)
        stuck = stuck and books.rows.best[rows[0]] + round.arrears[rows[0]] > 0
    else:
        parity = isinstance(limit, Parity)
        fields, broken = _parity(parts, limit) if parity else _mean(parts, limit, round.unit.item(rows[0]))
        state = "violated" if broken else None
    if stuck and state != "exhausted":
        state = "infeasible"
    state = state or ("binding" if price > 0 else "ok")
    return ConstraintStatus(limit.name, limit.kind, shadow_price=price, state=state, **fields)


def _budget(parts: Parts, limit: Budget, b: int, now: float) -> tuple[dict[str, Any], str | None]:
    budgets, records = parts.engine.books.budgets, parts.engine.books.records
    spent, reserved, guaranteed = budgets.spent[b], budgets.reserved[b] + margin(budgets, b), budgets.guaranteed[b]
    made = records.made - budgets.first[b] if limit.on_clock else parts.engine.books.tallies.decisions[0]
    done = made / max(made + budgets.left[b] - 1, 1) if limit.on_clock else min(made / budgets.horizon, 1)
    calendar = budgets.calendars.get(b)
    if calendar and calendar.renews(now):
        spent = reserved = done = made = 0
    used = spent + reserved
    exhausted = used >= limit.total > 0 or (made and not _pays_for_any(parts, b))
    guaranteed = guaranteed and used <= limit.total * (1 + 1e-9)  # a fallback, or a lowered total, can break it
    fields = {"limit": limit.total, "level": float(used), "spent": float(spent), "reserved": float(reserved)}
    fields |= {
        "pace": float(done * limit.total),
        "guaranteed": bool(guaranteed if made else limit.max_cost is not None),
    }
    return fields, "exhausted" if exhausted or (calendar and calendar.ended(now)) else None


def _pays_for_any(parts: Parts, b: int) -> bool:
    books = parts.engine.books
    room = free(books.budgets, b, margin(books.budgets, b))
    if not math.isnan(books.least[b]):
        return bool(books.least[b] <= room)
    arms = np.flatnonzero(parts.engine.active) if parts.slots else [0]
    return any(upper_cost(books.budgets, b, int(arm), 0.0, skew(books.budgets, b)) <= room for arm in arms)


def _observed_mean(parts: Parts, name: str, cell: int = 0) -> float:
    tallies, outcome = parts.engine.books.tallies, parts.settings.outcomes.index(name)
    count = tallies.counts[cell, outcome, PRESUMED:].sum()
    return float(tallies.sums[cell, outcome, PRESUMED:].sum() / count) if count else math.nan


def _mean(parts: Parts, limit: Average | Share, unit: float) -> tuple[dict[str, Any], bool]:
    tallies = parts.engine.books.tallies
    if isinstance(limit, Share):
        count = int(tallies.decisions[0])
        level, slack = int(tallies.chosen[parts.slots[limit.action]]) / (count or math.nan), 10 / max(count, 1)
    else:
        level = _observed_mean(parts, limit.outcome) / (
            (_observed_mean(parts, limit.per) if limit.per else 1) or math.nan
        )
        slack = 1e-9 * abs(level)
        # No mean can keep to a band narrower than its noise.
        if limit.at_least is not None and limit.at_most is not None:
            per = abs(_observed_mean(parts, limit.per)) if limit.per else 1
            noise = unit / math.sqrt(max(tallies.decisions[0], 1)) / (per or math.nan)
            slack = max(slack, noise - (limit.at_most - limit.at_least) / 2)
    low = -math.inf if limit.at_least is None else limit.at_least
    high = math.inf if limit.at_most is None else limit.at_most
    nearer = low if high == math.inf or abs(level - low) < abs(level - high) else high
    return {"limit": nearer, "level": None if math.isnan(level) else level}, level < low - slack or level > high + slack


def _parity(parts: Parts, limit: Parity) -> tuple[dict[str, Any], bool]:
    seen = parts.features.groups[parts.settings.all(Parity).index(limit)]
    means = {name: _observed_mean(parts, limit.outcome, group + 1) for name, group in seen.items()}
    means = {name: mean for name, mean in means.items() if not math.isnan(mean)}
    overall, level = _observed_mean(parts, limit.outcome), None
    if means and overall:
        level = max(abs(mean / overall - 1) for mean in means.values())
    return {"limit": limit.tolerance, "level": level, "groups": means}, (level or 0) > limit.tolerance + 1e-9


def explanation(parts: Parts, offered: int) -> dict[Hashable, dict[str, Any]]:
    """Why the round just played went as it did."""
    engine, settings = parts.engine, parts.settings
    round, rows, names = engine.round, engine.books.rows, settings.modelled
    charges = np.zeros((len(settings.constraints), len(round.allowed)))
    for r in np.flatnonzero(round.price).tolist():
        actions = np.arange(len(round.allowed))
        cost = row_cost(rows, r, round.groups, actions, round.mean)
        charges[rows.constraint[r]] += round.price[r] * (cost - rows.offset[r])
    table = zip(
        parts.slots or range(offered),
        engine.active.tolist(),
        engine.books.reasons.tolist(),
        round.probabilities.tolist(),
        round.mean.T.tolist(),
        round.width.T.tolist(),
        charges.T.tolist(),
        strict=False,
    )
    limits = [limit.name for limit in settings.constraints]
    return {
        action: {
            "probability": probability,
            "predictions": dict(zip(names, mean, strict=False)) if reason != UNAVAILABLE else {},
            "widths": dict(zip(names, width, strict=False)) if reason != UNAVAILABLE else {},
            "charges": dict(zip(limits, charge, strict=True)) if reason != UNAVAILABLE else {},
            "left_out": None if probability > 0 else REASONS[reason],
        }
        for action, active, reason, probability, mean, width, charge in table
        if active
    }

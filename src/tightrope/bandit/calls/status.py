"""What a bandit says of itself: its status, a decision that stands, and its reasons for one."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from tightrope.bandit.core import Core
from tightrope.bandit.decisions import Decision
from tightrope.bandit.ledger.records import CANCELLED, FALLBACK, is_open, position
from tightrope.bandit.round import REASONS, UNAVAILABLE
from tightrope.bandit.rows import row_cost
from tightrope.bandit.status import Status


def status(core: Core, now: float, key: Any) -> Status:
    totals, prices = core.totals, core.engine.round.price
    has_key = [key is not None and limit.takes(key) for limit in core.limits]
    if key is not None and not any(has_key):
        raise ValueError(f"no constraint has a limit for the key {key!r}")

    def by_outcome(values: np.ndarray) -> dict[str, Any]:
        return {name: values.item(outcome) for name, outcome in core.index.items()}

    return Status(
        decisions=totals.decisions,
        open=totals.open,
        totals=by_outcome(totals.sums),
        actions=dict(zip(core.names.tolist(), totals.chosen.tolist(), strict=True)),
        constraints=[
            limit.status(prices, now, key if has else None) for limit, has in zip(core.limits, has_key, strict=True)
        ],
        refusals=totals.refusals,
        fallbacks=totals.fallbacks,
        open_by_outcome=by_outcome(totals.awaited),
        reported=by_outcome(totals.counts),
    )


def recall(core: Core, key: int | str) -> Decision | None:
    """The standing decision with this id, if there is one."""
    if (at := _standing(core, key)) is None:
        return None
    records = core.records
    action, is_fallback = core.names.item(records.action[at]), records.state.item(at) == FALLBACK
    return Decision(key, action, records.probability.item(at), is_fallback, prices=prices_of(core, at))


def awaits_outcomes(core: Core, decision: Any) -> bool:
    at = _standing(core, decision)
    return at is not None and any(is_open(core.records.source.item(at, outcome)) for outcome in core.index.values())


def prices_of(core: Core, number: int) -> dict[str, float]:
    prices = core.records.prices[position(core.records, number)].tolist() if core.limits else []
    return {name: prices[id] for name, id in core.constraint_ids.items()}


def _standing(core: Core, decision: Any) -> int | None:
    records, number = core.records, core.ids.number(decision)
    if not records.oldest <= number < records.made:
        return None
    at = position(records, number)
    return None if records.state[at] == CANCELLED else at


def explanation(core: Core, offered: int) -> dict[Hashable, dict[str, Any]]:
    """Why the round just played went as it did."""
    round, rows, actions = core.engine.round, core.rows, np.arange(core.shape.actions)
    charges = {}
    for limit in core.limits:
        charge = np.zeros(len(actions)) + limit.charges()
        for r in limit.own_rows.tolist():
            charge += round.price[r] * (row_cost(rows, r, round.accounts, actions, round.mean) - rows.offset[r])
        charges[limit.constraint.name] = charge.tolist()
    means, widths = (
        {name: each[core.index[name]].tolist() for name in core.settings.modelled} for each in (round.mean, round.width)
    )
    told = {}
    for a, action in enumerate(core.shape.slots or range(offered)):
        probability, reason = round.probabilities.item(a), round.left_out.item(a)
        tables = {"predictions": means, "widths": widths, "charges": charges}
        if core.active[a]:
            told[action] = {
                "probability": probability,
                **{
                    title: {name: values[a] for name, values in table.items() if reason != UNAVAILABLE}
                    for title, table in tables.items()
                },
                "left_out": None if probability > 0 else REASONS[reason],
            }
    return told

"""What a budget says of itself: its status, and why it refused a request."""

import math
from dataclasses import replace
from reprlib import repr as brief
from typing import Any

import numpy as np

from tightrope.bandit.constraints.base import nearest, tally_states
from tightrope.bandit.constraints.budget.limit import BudgetLimit
from tightrope.bandit.ledger.accounts import TRIAL, Accounts, margin, remaining
from tightrope.bandit.pacing.outlook import trial_cost
from tightrope.bandit.pacing.reservations import arm_of, high_cost, is_unknown, reservation
from tightrope.bandit.round import Round
from tightrope.bandit.status import STATES, ConstraintStatus

_OVER = 1 + 1e-9


def account_status(
    limit: BudgetLimit, k: int, now: float, accounts: Accounts, price: float, is_stuck: bool = False, key: Any = None
) -> ConstraintStatus:
    balances, total = accounts.current, max(accounts.total.item(k) + accounts.carry.item(k), 0.0)
    spent, reserved = balances.spent.item(k), balances.reserved.item(k) + margin(balances, k)
    made, level = balances.decisions.item(k), spent + reserved
    room = max(remaining(accounts, k), 0.0) * (limit.start <= now < limit.until[k])
    is_latest = accounts is limit.accounts and not limit.was_plain[k]
    needed = limit.needed[k] if is_latest else _least_needed(limit, k, total)
    state = (
        "exhausted" if needed > room else "violated" if level > total * _OVER else "infeasible" if is_stuck else None
    )
    is_bounded = balances.unbounded[k] == 0 and (made > 0 or limit.constraint.max_cost is not None)
    return limit._entry(
        key=key,
        limit=total,
        level=level,
        state=state or ("binding" if price > 0 else "ok"),
        shadow_price=price,
        spent=spent,
        reserved=reserved,
        remaining=max(total - level, 0.0),
        pace=total * min(made / max(limit.expected.item(k), 1), 1),
        guaranteed=bool(is_bounded and level <= total * _OVER),  # a fallback, or a lowered total, can break it
        **_times(limit, accounts, limit.until.item(k)),
    )


def keys_status(limit: BudgetLimit, now: float, accounts: Accounts, prices: np.ndarray) -> ConstraintStatus:
    """The sums over all the keys, how many are in each state, and the fullest."""
    keyed, balances = limit._keyed(), accounts.current
    totals = np.maximum(accounts.total + accounts.carry, 0)[keyed]
    spent, reserved = balances.spent[keyed], (balances.reserved + balances.margin())[keyed]
    levels, is_live = spent + reserved, (limit.start <= now) & (now < limit.until[keyed])
    needed = limit.needed[keyed] * (accounts is limit.accounts)
    if not limit.by_action:
        needed = np.where(limit.was_plain[keyed] | (needed == 0), _least_needed(limit, 0, 0.0), needed)
    is_exhausted, is_over = needed > np.maximum(totals * _OVER - levels, 0) * is_live, levels > totals * _OVER
    names = "exhausted", "violated", "binding"
    counts, worst = tally_states(np.select([is_exhausted, is_over, prices[keyed] > 0], list(map(STATES.index, names))))
    fullness = levels / np.maximum(totals, 1e-300) + is_exhausted
    done = np.minimum(balances.decisions[keyed] / np.maximum(limit.expected[keyed], 1), 1)
    return replace(
        account_status(limit, 0, now, accounts, float(prices.max())),
        limit=float(totals.sum()),
        level=float(levels.sum()),
        state=worst,
        spent=float(spent.sum()),
        reserved=float(reserved.sum()),
        remaining=float(np.maximum(totals - levels, 0).sum()),
        pace=float(totals @ done),
        guaranteed=not (balances.unbounded.any() or is_over.any())
        and bool(balances.decisions.any() or limit.constraint.max_cost is not None),
        keys=counts,
        nearest=[
            account_status(limit, k, now, accounts, prices.item(k), key=limit._key_of(k))
            for k in nearest(keyed, fullness)
        ],
    )


def _least_needed(limit: BudgetLimit, k: int, total: float) -> float:
    """The least room with which a request that offers every action would be served."""
    costs, least = limit.costs, math.inf
    actions = [k - 1] if limit.by_action and k else np.flatnonzero(limit.layout.active).tolist()
    trial = trial_cost(total, max(limit.expected[k], 1), not limit.pace.learned)
    for arm in {arm_of(costs, action) for action in actions}:
        if not math.isnan(costs.bound[arm]):
            least = min(least, max(costs.bound[arm], costs.peak[arm]))
        else:
            least = min(
                least,
                max(trial, costs.worst, 1e-300)
                if is_unknown(costs, arm)
                else high_cost(costs, arm, costs.moments.mean[arm], total),
            )
    return least


def _times(limit: BudgetLimit, accounts: Accounts, until: float) -> dict[str, Any]:
    budget = limit.constraint
    began, ends = budget.calendar.bounds(accounts.current.period)
    times = {"began": began, "renews": ends if ends < until else math.inf, "ends": until}
    period = None if budget.period is None else str(budget.period)
    return {name: time if math.isfinite(time) else None for name, time in times.items()} | {"period": period}


def refusal(limit: BudgetLimit, k: int, round: Round) -> str:
    name = repr(limit.constraint.name) + (f" for {limit._key_of(k)!r}" if k else "")
    if not limit.start <= limit.now < limit.until[k]:
        return f"{name} has {'not begun' if limit.now < limit.start else 'ended'}"
    outlook, names = limit.outlook, list(limit.layout.slots) or range(len(round.offered))
    taken = outlook.total - remaining(limit.accounts, k)
    words = f"{max(taken, 0) * (taken > 1e-11 * outlook.total):g} of {outlook.total:g} {name} is spent or reserved"
    offered = np.flatnonzero(round.offered).tolist()
    needs = [reservation(limit.costs, round, a, outlook.total, outlook.trial) for a in offered]
    unknown = [
        names[a]
        for a, (basis, _, need) in zip(offered, needs, strict=True)
        if basis == TRIAL or (need == 0 and round.left_out[a] and outlook.needed > outlook.room)
    ]
    if unknown and outlook.total > limit.accounts.current.spent[k] and outlook.needed > outlook.room:
        words += (
            f". The cost of {brief(unknown)} has never been reported, or only as zero, so each such decision holds "
            f"{max(outlook.trial, limit.costs.worst):g}; give max_cost or known, "
            "or report some costs before deciding more"
        )
    elif outlook.room < outlook.needed < math.inf:
        words += f", and the cheapest action on offer needs {outlook.needed:g}"
    return words

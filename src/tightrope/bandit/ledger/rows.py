"""Every constraint as rows of one form: the sum of a cost stays at or below zero."""

import math
from typing import Any

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Ints, Reals, State
from tightrope._utils.arrays import grown
from tightrope.bandit.constraints import Budget, Parity, Share
from tightrope.bandit.ledger.budgets import Budgets, remaining
from tightrope.bandit.ledger.tallies import Tallies, booked, spread
from tightrope.bandit.round import Round
from tightrope.bandit.settings import Settings

BUDGET, AVERAGE, SHARE, PARITY = range(4)

# Price ceilings, in spreads of the objective for one unit of cost. Budgets outbid all else.
_CEILING, _BUDGET_CEILING = 30.0, 1000.0
_RECENT = 200  # decisions over which a row is judged impossible
_OF_ROUND = "weight", "per_weight", "offset", "level", "leeway"
_RUNNING = "sum", "pardoned", "pardon", "allowance", "best", "recent"


class Rows(State):
    """A row's cost is weight·outcome + per_weight·per + offset.

    A share's row adds `sign` when its action is chosen. A parity's row adds sign·(outcome − level) in its group.
    """

    constraint: Ints
    kind: Ints
    subject: Ints  # the budget, the action or the group
    parity: Ints
    outcome: Ints
    per: Ints  # -1 if the mean is per decision
    sign: Reals  # 1 for an upper limit, -1 for a lower
    limit: Reals
    gap: Reals  # to the limit on the other side

    weight: Reals
    per_weight: Reals
    offset: Reals
    level: Reals
    leeway: Reals  # the most that a decision in a parity's group may cost

    sum: Reals  # the cost booked so far, as of the last round
    pardoned: Reals  # the part of the sum that will not be made up for
    pardon: Reals  # the same as of this round, which may yet be refused
    allowance: Reals  # a budget's even spend so far
    best: Reals  # the recent mean of the lowest cost on offer; above zero, the row cannot be met
    recent: Reals  # the recent mean of the cost booked

    def arrange(self, settings: Settings, slots: dict[object, int], groups: list[dict[str, int]]) -> None:
        """Lay out the rows. Existing ones keep their place, as those of groups come last in the order first seen."""
        table, late = [], []
        for c, limit in enumerate(settings.constraints):
            outcome, *per = [settings.outcomes.index(name) for name in limit.outcomes] or [0]
            if isinstance(limit, Budget):
                table.append((c, BUDGET, settings.all(Budget).index(limit), 0, outcome, -1, 1, 0.0, 0.0))
            elif isinstance(limit, Parity):
                p, tolerance = settings.all(Parity).index(limit), limit.tolerance
                late += [(c, PARITY, g, p, outcome, -1, s, tolerance, 0.0) for g in groups[p].values() for s in (1, -1)]
            else:
                kind, subject = (SHARE, slots[limit.action]) if isinstance(limit, Share) else (AVERAGE, 0)
                gap = math.inf if None in (limit.at_most, limit.at_least) else limit.at_most - limit.at_least
                for sign, bound in ((1, limit.at_most), (-1, limit.at_least)):
                    if bound is not None:
                        table.append((c, kind, subject, 0, outcome, per[0] if per else -1, sign, bound, gap))
        table += sorted(late, key=lambda row: row[2])
        names = "constraint", "kind", "subject", "parity", "outcome", "per", "sign", "limit", "gap"
        for name, column in zip(names, np.array(table).reshape(-1, len(names)).T, strict=True):
            setattr(self, name, column)
        for name in _OF_ROUND + _RUNNING:
            setattr(self, name, grown(getattr(self, name), len(table)))


@inlined
def terms(rows: Rows, r: int, groups: np.ndarray) -> tuple[float, float]:
    """The weight of a row's outcome, and its offset, for a context in these groups."""
    if rows.kind[r] == PARITY and groups[rows.parity[r]] == rows.subject[r]:
        return rows.weight[r] + rows.sign[r], rows.offset[r] - rows.sign[r] * rows.level[r]
    return rows.weight[r], rows.offset[r]


@inlined
def row_cost(rows: Rows, r: int, groups: np.ndarray, action: Any, values: np.ndarray) -> Any:
    """A row's cost, given a value for each outcome. From Python, it also takes arrays over the actions."""
    weight, cost = terms(rows, r, groups)
    if rows.kind[r] == SHARE:
        return cost + rows.sign[r] * (action == rows.subject[r])
    cost += weight * values[rows.outcome[r]]
    return cost + rows.per_weight[r] * values[rows.per[r]] if rows.per[r] >= 0 else cost


@routine
def row_sum(rows: Rows, r: int, tallies: Tallies) -> float:
    """The cost booked so far. Derived from the tallies, it follows late reports and cancellations by itself."""
    count, total = tallies.decisions[0], booked(tallies, 0, rows.outcome[r])
    if rows.kind[r] == BUDGET:
        return float(total - rows.allowance[r])
    if rows.kind[r] == PARITY:
        cell = rows.subject[r] + 1
        fair = total * tallies.decisions[cell] / max(count, 1)
        return float(rows.sign[r] * (booked(tallies, cell, rows.outcome[r]) - fair) - rows.limit[r] * abs(fair))
    if rows.kind[r] == SHARE:
        total = tallies.chosen[rows.subject[r]]
    return float(
        rows.sign[r] * (total - rows.limit[r] * (count if rows.per[r] < 0 else booked(tallies, 0, rows.per[r])))
    )


@routine
def open_rows(rows: Rows, tallies: Tallies, budgets: Budgets, round: Round) -> None:
    """Set this round's coefficients, and tell the policy how each row stands."""
    round.reward_unit = spread(tallies.variance[0], tallies.mean[0])
    for r in range(len(rows.kind)):
        total = row_sum(rows, r, tallies)
        round.incurred[r] = total - rows.sum[r]
        if rows.kind[r] == BUDGET:
            _open_budget(rows, r, tallies, budgets, round)
        else:
            _open_mean(rows, r, tallies, round, total)


@inlined
def _open_budget(rows: Rows, r: int, tallies: Tallies, budgets: Budgets, round: Round) -> None:
    b, outcome = rows.subject[r], rows.outcome[r]
    pace = budgets.pace[b]
    rows.weight[r], rows.offset[r] = 1.0, -pace
    round.unit[r] = pace if pace > 0 else spread(tallies.variance[outcome], tallies.mean[outcome])
    round.ceiling[r] = _BUDGET_CEILING * round.reward_unit / round.unit[r]
    allowed = remaining(budgets, b) / budgets.left[b]
    round.arrears[r] = pace - min(max(allowed, -round.unit[r]), 10 * round.unit[r])


@routine
def _open_mean(rows: Rows, r: int, tallies: Tallies, round: Round, total: float) -> None:
    outcome, per, sign, limit = rows.outcome[r], rows.per[r], rows.sign[r], rows.limit[r]
    variance, mean, count = tallies.variance[outcome], tallies.mean[outcome], max(round.t, 1)
    share, room = 1.0, rows.gap[r] * count  # the fraction of rounds that concern the row; the width of its band
    if rows.kind[r] == PARITY:
        share, overall = tallies.decisions[rows.subject[r] + 1] / count, booked(tallies, 0, outcome) / count
        factor = 1 + sign * math.copysign(limit, overall)
        rows.weight[r], rows.level[r] = -sign * factor * share, factor * overall
        rows.offset[r] = -rows.weight[r] * overall
        unit, room = spread(variance, mean), 2 * limit * abs(overall) * share * count
    elif rows.kind[r] == SHARE:
        rows.offset[r], unit = -sign * limit, 0.5
    elif per >= 0:
        rows.weight[r], rows.per_weight[r] = sign, -sign * limit
        miss = mean - limit * tallies.mean[per]
        unit = spread(variance + limit * limit * tallies.variance[per] + miss * miss, mean)
        room = rows.gap[r] * abs(booked(tallies, 0, per)) if rows.gap[r] < math.inf else math.inf
    else:
        rows.weight[r], rows.offset[r] = sign, -sign * limit
        unit = spread(variance + (mean - limit) ** 2, limit)
    round.unit[r], round.ceiling[r] = unit, _CEILING * round.reward_unit / unit

    # Credit is kept only up to the sum's own noise, and so is debt run up while the limit could not be met.
    age = min(count, round.memory)
    noise = unit * math.sqrt(age * share)
    debt = max(total - rows.pardoned[r], -3 * noise)
    if is_capped(round, r):
        debt = min(debt, noise)
    rows.pardon[r] = total - debt
    # Aim a little inside the limit, so that the noise seldom ends outside it.
    window = min(age / 3, round.horizon - round.t) if round.t < round.horizon else age / 3
    cushion = 0.0 if rows.kind[r] == SHARE else min(noise * max(math.sqrt(3 * window / age), 0.5), 0.3 * room)
    round.arrears[r] = (debt + cushion) / max(window, 50.0, 5 / max(share, 1e-9))
    if rows.kind[r] == PARITY:  # a band much narrower than the noise is widened, or every choice would be forced
        leeway = max(0.25 * noise - room / 2, 0.0) - debt
        rows.leeway[r] = leeway if leeway < room / 2 else math.inf
        if rows.leeway[r] < unit and round.groups[rows.parity[r]] == rows.subject[r]:
            round.arrears[r] += 0.3 * unit  # forcing hides the debt, but a price would choose better: raise it


@inlined
def is_capped(round: Round, r: int) -> bool:
    return bool(round.price[r] >= 0.5 * round.ceiling[r] > 0)


@inlined
def close_rows(rows: Rows, budgets: Budgets, round: Round) -> None:
    """Note that the policy has seen the round."""
    rate = 1 / min(round.t + 20, _RECENT)
    for r in range(len(rows.kind)):
        rows.sum[r] += round.incurred[r]
        rows.pardoned[r] = rows.pardon[r]
        rows.recent[r] += rate * (round.incurred[r] - rows.recent[r])
        # Money is set aside for a budget's cheapest action, so its cost is taken without optimism.
        best, costs = math.inf, round.mean[rows.outcome[r]] if rows.kind[r] == BUDGET else round.cost[r]
        for a in range(len(round.offered)):
            best = min(best, costs[a] if round.offered[a] else math.inf)
        if rows.kind[r] == BUDGET:
            best += rows.offset[r]
            rows.allowance[r] += budgets.pace[rows.subject[r]]
        rows.best[r] += rate * (best - rows.best[r])

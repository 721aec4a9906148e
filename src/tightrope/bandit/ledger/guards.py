"""The rules that no policy can override: what may be chosen, what must be, and the exploration floor."""

import math

from tightrope._jit.arrays import add_up
from tightrope._jit.compiling import inlined, routine
from tightrope.bandit.ledger.books import Books
from tightrope.bandit.ledger.budgets import MOST_SKEW, arm_of, free, is_ample, remaining, skew, upper_cost
from tightrope.bandit.ledger.rows import BUDGET, PARITY, SHARE, row_sum
from tightrope.bandit.round import Round

REASONS = (
    None,
    "not available",
    "the budget cannot pay for it",
    "its cost is still unknown, and a trial is under way",
    "the budget would not last",
    "it has had its greatest share",
    "another action is owed its share",
    "it would take this group outside its parity",
)
UNAVAILABLE, UNAFFORDABLE, ON_TRIAL, TOO_DEAR, HAD_SHARE, OTHER_OWED, UNFAIR = range(1, 8)

_SHARE_SLACK = 3.0  # decisions by which a share may be off before it is enforced
_BEARABLE = 3.0  # the charge, in spreads of the objective, above which an action's floor shrinks


@routine
def restrict(books: Books, round: Round) -> bool:
    """Narrow `round.allowed`, noting each reason. Returns False if nothing is affordable."""
    budgets, rows, reasons, allowed = books.budgets, books.rows, books.reasons, round.allowed
    for a in range(len(reasons)):
        reasons[a] = 0 if allowed[a] else UNAVAILABLE
    for b in range(len(budgets.total)):
        outcome, room = budgets.outcome[b], free(budgets, b, budgets.margin[b])
        known, mean = round.known[outcome], round.mean[outcome]
        if is_ample(budgets, b, room, known, mean):
            continue
        tail = skew(budgets, b) if room < MOST_SKEW * budgets.worst[b] else 1.0  # it matters only near the end
        for a in range(len(reasons)):
            if allowed[a]:
                cost = upper_cost(budgets, b, arm_of(budgets, a), mean[a], tail) if math.isnan(known[a]) else known[a]
                if cost > room:
                    reasons[a] = UNAFFORDABLE
    if not _apply(books, round):
        return False
    for r in range(len(rows.kind)):
        if rows.kind[r] == BUDGET:
            _spare(books, round, r)
    owed, largest = -1, _SHARE_SLACK
    for r in range(len(rows.kind)):
        if rows.kind[r] == SHARE and round.allowed[rows.subject[r]]:
            excess = row_sum(rows, r, books.tallies) - books.share_base[r]
            if rows.sign[r] > 0 and (excess >= _SHARE_SLACK or rows.limit[r] == 0):
                reasons[rows.subject[r]] = HAD_SHARE
                _apply(books, round)
            elif rows.sign[r] < 0 and (excess >= largest or rows.limit[r] == 1):
                owed, largest = rows.subject[r], excess
    if owed >= 0:
        for a in range(len(reasons)):
            if round.allowed[a] and a != owed:
                reasons[a] = OTHER_OWED
        _apply(books, round)
    for r in range(len(rows.kind)):  # a small group is seen too seldom for its price alone to keep up
        if rows.kind[r] == PARITY and round.groups[rows.parity[r]] == rows.subject[r] and rows.leeway[r] < math.inf:
            _cap(books, round, r, rows.leeway[r], UNFAIR)
    return True


@routine
def _spare(books: Books, round: Round, r: int) -> None:
    """Hold back actions that are affordable but would put a budget at risk."""
    budgets, b = books.budgets, books.rows.subject[r]
    outcome, pace = budgets.outcome[b], budgets.pace[b]
    if budgets.open[b] > 0 and budgets.heard.shape[1] > 1 and not math.isnan(budgets.worst[b]):
        held, blind, most = False, budgets.blind[b], round.t // 200
        for a in range(len(blind)):
            if (
                blind[a] > most
                and budgets.heard[b, a] == 0
                and round.allowed[a]
                and math.isnan(round.known[outcome, a])
            ):
                books.reasons[a], held = ON_TRIAL, True
        if held:
            _apply(books, round)
    # Keep enough to take the cheapest action in every round that is left.
    cheapest, later = books.rows.best[r] + pace, budgets.left[b] - 1
    # Costs vary, and on the clock the number of rounds is only a forecast.
    later += 0.1 * later + 3 * math.sqrt(later) if budgets.on_clock[b] else math.sqrt(later)
    spare = remaining(budgets, b) - later * cheapest
    if cheapest > 0 and round.t >= 20 and spare < 0.05 * budgets.total[b]:
        spare -= (skew(budgets, b) - 1) * cheapest  # the last rounds must each have room for a costly draw
        _cap(books, round, r, spare - pace, TOO_DEAR)


@routine
def _cap(books: Books, round: Round, r: int, most: float, reason: int) -> None:
    """Leave out the actions that cost a row more than `most`, but never its cheapest."""
    lowest = math.inf
    for a in range(len(round.allowed)):
        lowest = min(lowest, round.cost[r, a] if round.allowed[a] else math.inf)
    for a in range(len(round.allowed)):
        if round.allowed[a] and round.cost[r, a] > max(lowest, most):
            books.reasons[a] = reason
    _apply(books, round)


@routine
def _apply(books: Books, round: Round) -> bool:
    """Leave out the actions newly given a reason, unless none would remain."""
    reasons, allowed, remains = books.reasons, round.allowed, False
    for a in range(len(allowed)):
        if reasons[a] == 0:
            remains = True
            break
    for a in range(len(allowed)):
        if remains:
            allowed[a] = reasons[a] == 0
        elif allowed[a] and reasons[a] != UNAFFORDABLE:
            reasons[a] = 0
    return remains


@inlined
def add_floor(books: Books, round: Round) -> bool:
    """Make the policy's output the true probabilities. Returns False if it is not a distribution."""
    budgets, rows, p, allowed, floors = books.budgets, books.rows, round.probabilities, round.allowed, books.floors
    count = valid = 0
    for a in range(len(p)):
        weight = p[a] = p[a] if allowed[a] else 0.0
        count, valid = count + allowed[a], valid + (weight >= 0)
    total = add_up(p)
    if valid < len(p) or total == math.inf:
        return False
    even = books.explore / count
    for a in range(len(p)):
        floors[a] = even * allowed[a]
    for b in range(len(budgets.total)):  # exploring takes at most twice its share of a budget
        costs, most = round.mean[budgets.outcome[b]], 2 * budgets.pace[b]
        for a in range(len(p)):
            if costs[a] > most:
                floors[a] = min(floors[a], even * most / costs[a])
    for r in range(len(rows.kind)):
        # Where a limit can only just be met, exploring is what would break it. Where it cannot, exploring is the cure.
        if rows.kind[r] != BUDGET and round.price[r] > 0 and rows.best[r] < 0.2 * round.unit[r]:
            bearable = _BEARABLE * round.reward_unit / round.price[r]
            for a in range(len(p)):
                if round.cost[r, a] > bearable:
                    floors[a] = min(floors[a], even * bearable / round.cost[r, a])
    scale = (1 - add_up(floors)) / (total if total > 1e-300 else count)
    for a in range(len(p)):
        p[a] = min(floors[a] + scale * (p[a] if total > 1e-300 else allowed[a]), 1.0)
    return True

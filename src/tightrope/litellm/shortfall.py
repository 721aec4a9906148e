"""What a refused caller is told: whose budget is short, and when to come back. Amounts are not theirs to see."""

import math
from collections.abc import Iterable
from typing import Any

from tightrope._utils.errors import BudgetExhausted

HELD_WAIT = 5.0  # seconds, in which calls under way are likely to give back some of what they reserve
_WHOSE = {"tenant": "your own budget", None: "the shared budget"}


class Shortfall(BudgetExhausted):
    """`budgets` stand as they do for the caller's tenant, and `needed` is the bound of the cheapest deployment."""

    def __init__(self, budgets: Iterable[Any], needed: float, now: float) -> None:
        short = [each for each in budgets if each.by in _WHOSE and (each.remaining < needed or _has_ended(each, now))]
        names = [name for by, name in _WHOSE.items() if any(each.by == by for each in short)] or ["a budget"]
        wait = max((_wait(each, needed, now) for each in short), default=math.inf)
        self.retry_after = math.ceil(wait) if wait < math.inf else None
        words = f"{' and '.join(names)} {'have' if names[1:] else 'has'} too little left for this request"
        super().__init__(words + (f"; try again in {self.retry_after} seconds" if self.retry_after else ""))


def _has_ended(budget: Any, now: float) -> bool:
    return budget.ends is not None and budget.ends <= now


def _wait(budget: Any, needed: float, now: float) -> float:
    if needed > budget.limit or _has_ended(budget, now):  # a renewal would not help
        return math.inf
    if needed <= budget.limit - budget.spent:
        return HELD_WAIT
    return math.inf if budget.renews is None else max(float(budget.renews) - now, 1.0)

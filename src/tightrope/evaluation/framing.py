"""Sets a bandit's constraints against the rows of a table or a log."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from tightrope._utils.validation import whole
from tightrope.bandit.bandit import Bandit
from tightrope.bandit.constraints import Average, Budget, Parity, Share
from tightrope.bandit.ledger.calendar import Calendar, period_end
from tightrope.evaluation.limits import DECIDED, BudgetLimit, Ints, Limit, ParityLimit
from tightrope.evaluation.trials import Floats


def limits_of(
    bandit: Bandit, actions: Sequence[Any], contexts: pl.DataFrame, outcomes: Mapping[str, Floats], times: Floats | None
) -> list[Limit]:
    """One limit for each constraint, in their order."""
    one_group = np.zeros(len(outcomes[bandit.objective]), np.int8)
    limits: list[Limit] = []
    for each in bandit.constraints:
        name = str(each.name)
        match each:
            case Budget():
                limits.append(_budget(each, bandit.horizon, one_group, times))
            case Average():
                limits.append(Limit(name, "average", each.outcome, each.per or DECIDED, one_group, *_bounds(each)))
            case Share():
                limits.append(Limit(name, "share", actions.index(each.action), DECIDED, one_group, *_bounds(each)))
            case Parity():
                limits.append(_parity(each, contexts[each.by], outcomes[each.outcome]))
    return limits


def seeds(bandit: Bandit, seed: int | None, count: int) -> list[int]:
    """A seed for each trial. More trials add to the list and leave its start as it was."""
    seed = bandit.settings["seed"] if seed is None else whole("seed", seed, at_least=0, at_most=math.inf)
    return [int(word) for word in np.random.SeedSequence(seed or 0).generate_state(count)]


def notes_on(limits: Sequence[Limit]) -> list[str]:
    """What a reader must know to understand the levels."""
    notes = []
    for limit in limits:
        if isinstance(limit, BudgetLimit) and limit.share < 1:
            notes.append(
                f"These rows are {100 * limit.share:.3g}% of what the budget {limit.name!r} must last for, "
                "so they are held to that share of it."
            )
        if isinstance(limit, BudgetLimit) and limit.starts is not None:
            notes.append(f"The level of {limit.name!r} is the most spent in any of its {len(limit.starts):,} periods.")
        if isinstance(limit, ParityLimit):
            notes.append(
                f"The level of {limit.name!r} is the widest gap between a group's mean and the overall mean, "
                "as a fraction of the overall mean."
            )
    return notes


def _bounds(limit: Average | Share) -> tuple[float, float]:
    return -math.inf if limit.at_least is None else limit.at_least, math.inf if limit.at_most is None else limit.at_most


def _parity(parity: Parity, column: pl.Series, outcome: Floats) -> ParityLimit:
    column = column.fill_nan(None) if column.dtype.is_float() else column
    groups = np.unique(column.rank("dense").fill_null(0).to_numpy(), return_inverse=True)[1]
    gap, sign = parity.tolerance, -1.0 if np.nansum(outcome) < 0 else 1.0
    both = parity.outcome, parity.outcome
    return ParityLimit(str(parity.name), "parity", *both, groups, 1 - gap, 1 + gap, gap, sign, column.has_nulls())


def _budget(budget: Budget, horizon: int | None, groups: Ints, times: Floats | None) -> BudgetLimit:
    starts, share = None, 1.0
    if not budget.on_clock:
        share = min(1.0, len(groups) / (horizon or 1))
    elif times is None:
        raise ValueError(f"the budget {budget.name!r} runs on the clock, so each row needs a time")
    elif late := int(np.sum(times >= (end := Calendar(budget).until))):
        raise ValueError(f"the budget {budget.name!r} ends on {budget.until}, before {late:,} of the rows' times")
    elif budget.period:
        starts, groups = _periods(times, budget)
    else:  # rounded up, since the last row always comes a little before the end
        share = max(1, math.ceil(100 * (times[-1] - times[0]) / (end - times[0]))) / 100
    high = budget.total * share
    return BudgetLimit(str(budget.name), "budget", budget.outcome, None, groups, high=high, starts=starts, share=share)


def _periods(times: Floats, budget: Budget) -> tuple[Floats, Ints]:
    """The first time in each period that has any, and each row's period."""
    firsts = [0]
    while firsts[-1] < len(times):
        firsts.append(int(times.searchsorted(period_end(times[firsts[-1]], budget.period, budget.timezone))))
    return times[firsts[:-1]], np.repeat(np.arange(len(firsts) - 1), np.diff(firsts))

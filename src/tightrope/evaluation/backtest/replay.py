"""One trial of a backtest, boiled down to what a report needs."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tightrope.bandit.bandit import Bandit
from tightrope.evaluation.backtest.problem import Problem
from tightrope.evaluation.limits import BudgetLimit, Ints, Limit, Series
from tightrope.evaluation.scores import Tally
from tightrope.evaluation.trials import Floats
from tightrope.files.rounds import Rounds

PERIODS_TRACED = 8  # any more are drawn as one point each
_STEPS = 200
_PART_ROWS, _PART_CELLS = 2**15, 2**20
_ROUND_STEPS = ("estimate", "absorb", "choose", "hear")


@dataclass(frozen=True)
class Trial:
    """The arrays have an entry for each step of the run."""

    tally: Tally
    earned: Floats  # the objective's mean so far
    levels: list[Floats]  # each limit's level so far, or for a budget of many periods, what was spent in each
    prices: Floats  # (steps, limits)
    choices: Ints  # (steps, actions + 1): how often each was chosen, and then how often none was


def steps_of(rounds: int) -> Ints:
    """Each round's step. Curves are drawn through the ends of the steps."""
    return np.arange(rounds) * min(_STEPS, rounds) // rounds


def parts_of(rounds: int, actions: int) -> list[slice]:
    """Runs of rows that are small enough to copy."""
    length = min(_PART_ROWS, _PART_CELLS // actions + 1)
    return [slice(start, start + length) for start in range(0, rounds, length)]


def running_mean(values: Floats, steps: Ints) -> Floats:
    return np.asarray(np.bincount(steps, values).cumsum() / np.bincount(steps).cumsum())


def replay(
    bandit: Bandit, rounds: Rounds, problem: Problem, seed: int, shuffle: bool, delay: int, known: Sequence[str]
) -> Trial:
    """Run a copy of the bandit, with what it has learned but nothing spent, over the rows."""
    twin, (count, width) = bandit.copy(seed, ledger=False), problem.shape
    order = np.random.default_rng([seed, 1]).permutation(count) if shuffle else np.arange(count)
    actions, prices = np.empty(count, np.int32), np.empty((count, len(problem.limits)), np.float32)
    # The rows are copied a part at a time, unless outcomes must be carried over from one part to the next.
    for part in [slice(None)] if delay else parts_of(count, width):
        rows = order[part] if shuffle else part
        trace = twin.replay(
            rounds.contexts[rows] if rounds.contexts.width else None,
            {name: table[rows] for name, table in rounds.outcomes.items()},
            available=None if rounds.available is None else rounds.available[rows],
            action_features=None if rounds.action_features is None else rounds.action_features[rows],
            known=known,
            times=None if rounds.times is None else rounds.times[rows],
            delay=delay,
        )
        actions[part], prices[part] = trace.actions, trace.prices

    series, steps = problem.chosen(actions, order), steps_of(count)
    limits = [replace(limit, groups=limit.groups[order]) for limit in problem.limits]
    sizes = np.bincount(steps)
    places = steps * (width + 1) + actions % (width + 1)
    return Trial(
        Tally.of(series, limits),
        running_mean(series[problem.objective], steps),
        [_course(limit, series, steps) for limit in limits],
        np.add.reduceat(prices, sizes.cumsum() - sizes, dtype=float) / sizes[:, None],
        np.bincount(places, minlength=len(sizes) * (width + 1)).reshape(len(sizes), -1),
    )


def is_compiled(bandit: Bandit) -> bool:
    """Whether its rounds run without returning to Python, and so without the interpreter's lock."""
    model, policy = bandit.settings["model"], bandit.settings["policy"]
    parts = [policy, *(model.values() if isinstance(model, Mapping) else [model])]
    return not any(inspect.ismethod(getattr(part, step, None)) for part in parts for step in _ROUND_STEPS)


def _course(limit: Limit, series: Series, steps: Ints) -> Floats:
    if not isinstance(limit, BudgetLimit):
        return limit.running(series, steps)
    if len(limit.sizes) > PERIODS_TRACED:
        return np.bincount(limit.groups, series[limit.of]).astype(float)
    return np.asarray(limit.so_far(series[limit.of])[np.bincount(steps).cumsum() - 1])

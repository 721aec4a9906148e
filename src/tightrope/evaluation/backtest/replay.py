"""One trial of a backtest, boiled down to what a report needs."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tightrope.bandit.bandit import Bandit
from tightrope.evaluation.backtest.problem import Problem
from tightrope.evaluation.comparison import parts_of
from tightrope.evaluation.limits.base import Ints
from tightrope.evaluation.report.timeline import running_mean, steps_of
from tightrope.evaluation.scores import Tally
from tightrope.evaluation.trials import Floats
from tightrope.files.rounds import Rounds

_ROUND_STEPS = ("estimate", "absorb", "choose", "hear")


@dataclass(frozen=True)
class Trial:
    """The arrays have an entry for each step of the run."""

    tally: Tally
    earned: Floats  # the objective's mean so far
    levels: list[Floats]  # each limit's level so far, or for a budget of many periods, what was spent in each
    prices: Floats  # (steps, constraints)
    choices: Ints  # (steps, actions + 1): how often each was chosen, and then how often none was


@dataclass(frozen=True)
class Feed:
    """How a table's rows and outcomes reach the bandit."""

    shuffle: bool
    delay: int
    known: Sequence[str]
    scored: Mapping[str, float]


def replay(bandit: Bandit, rounds: Rounds, problem: Problem, seed: int, feed: Feed) -> Trial:
    """Run a copy of the bandit, with what it has learned but nothing spent, over the rows."""
    twin, (count, width) = bandit.copy(seed, ledger=False), problem.shape
    rng = np.random.default_rng([seed, 1])
    order = rng.permutation(count) if feed.shuffle else np.arange(count)
    draws = rng.random((count, 1))  # one for all outcomes: whoever scores an answer gives it all of its scores
    actions, prices = np.empty(count, np.int32), np.empty((count, len(bandit.constraints)), np.float32)
    # The rows are copied a part at a time, unless outcomes must be carried over from one part to the next.
    for part in [slice(None)] if feed.delay else parts_of(count, width):
        rows = order[part] if feed.shuffle else part
        outcomes = {name: table[rows] for name, table in rounds.outcomes.items()}
        for name, fraction in feed.scored.items():
            outcomes[name] = np.where(draws[part] < fraction, outcomes[name], np.nan)
        trace = twin.replay(
            rounds.contexts[rows] if rounds.contexts.width else None,
            outcomes,
            available=None if rounds.available is None else rounds.available[rows],
            action_features=None if rounds.action_features is None else rounds.action_features[rows],
            known=feed.known,
            times=None if rounds.times is None else rounds.times[rows],
            delay=feed.delay,
        )
        actions[part], prices[part] = trace.actions, trace.prices

    series, steps = problem.chosen(actions, order), steps_of(count)
    limits = [replace(limit, groups=limit.groups[order]) for limit in problem.limits]
    sizes = np.bincount(steps)
    places = steps * (width + 1) + actions % (width + 1)
    return Trial(
        Tally.of(series, limits),
        running_mean(series[problem.objective], steps),
        [limit.course(series, steps) for limit in limits],
        np.add.reduceat(prices, sizes.cumsum() - sizes, dtype=float) / sizes[:, None],
        np.bincount(places, minlength=len(sizes) * (width + 1)).reshape(len(sizes), -1),
    )


def is_compiled(bandit: Bandit) -> bool:
    """Whether its rounds run without returning to Python, and so without the interpreter's lock."""
    model, policy = bandit.settings["model"], bandit.settings["policy"]
    parts = [policy, *(model.values() if isinstance(model, Mapping) else [model])]
    return not any(inspect.ismethod(getattr(part, step, None)) for part in parts for step in _ROUND_STEPS)

"""Compiled loops over the engine's rounds: batches, backtests and replays of a log."""

import numpy as np

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import compiled, compiled_loop, inlined
from tightrope._jit.state import (
    Flags,
    Flags2,
    Int,
    Ints,
    Ints2,
    Real,
    Reals,
    Reals2,
    Reals3,
    Singles2,
    Singles3,
    State,
)
from tightrope.bandit.engine import Engine, choose
from tightrope.bandit.ledger.records import FALLBACK, position
from tightrope.bandit.settling import EXHAUSTED, FAILED, ONE_SIDED, refusal, report, teach


class Batch(State):
    """Requests as arrays with a row for each. An empty array is one that was not given."""

    # For the rows from `first` on.
    first: Int
    x: Reals3
    allowed: Flags2
    known: Reals3

    # For all the rows.
    groups: Ints2
    times: Reals
    now: Real  # if there are no times
    numbers: Ints  # each decision's number, or why there is none
    actions: Ints
    probabilities: Reals
    is_fallback: Flags
    prices: Singles2  # (rows, constraints)

    # A backtest reports `table[row, action]` after `delay` rounds.
    table: Reals3
    delay: Int

    # A replay of a log teaches `logged` for the action `taken`, and records what the bandit thought.
    taken: Ints
    logged: Reals2
    all_probabilities: Reals2
    predictions: Singles3
    own: Reals  # the predicted outcomes of its own choice


@compiled_loop
def run(engine: Engine, batch: Batch) -> int:
    """Decide on each row of `batch.x`. Returns 0, or why it stopped."""
    result = _run(engine, batch)
    if engine.rehearsing:
        engine.catch_up(engine.observation)  # or the last prediction would be taught later, as if it had been reported
        engine.rehearsing = False
    return result


@inlined
def _run(engine: Engine, batch: Batch) -> int:
    looks_back = len(batch.table) > 0 or engine.rehearsing
    for i in range(len(batch.x)):
        row = batch.first + i
        number = batch.numbers[row] = _decide(engine, batch, i, row)
        if number < 0 and not (number == EXHAUSTED and looks_back):
            return number
        if looks_back and _feed_back(engine, batch, i, row) == FAILED:
            return FAILED
    return 0


@inlined
def _decide(engine: Engine, batch: Batch, i: int, row: int) -> int:
    round, records = engine.round, engine.books.records
    for a in range(len(round.x)):
        copy(batch.x[i, a], round.x[a])
    if len(round.groups):
        copy(batch.groups[row], round.groups)
    if len(batch.allowed):
        engine.special = True
        copy(batch.allowed[i], round.allowed)
        for outcome in range(len(round.known)):
            copy(batch.known[i, outcome], round.known[outcome])
    number = choose(engine, batch.times[row] if len(batch.times) else batch.now)
    if number >= 0:
        at = position(records, number)
        batch.actions[row], batch.probabilities[row] = records.action[at], records.probability[at]
        batch.is_fallback[row] = records.state[at] == FALLBACK
    if len(batch.prices):
        for r, constraint in enumerate(engine.books.rows.constraint):
            batch.prices[row, constraint] = max(batch.prices[row, constraint], round.price[r])
    return number


@inlined
def _feed_back(engine: Engine, batch: Batch, i: int, row: int) -> int:
    if not engine.rehearsing:
        return _report(engine, batch, row - batch.delay)
    round, values = engine.round, batch.own
    for outcome in range(len(values)):
        copy(round.mean[outcome], batch.predictions[row, outcome])
    if batch.numbers[row] >= 0:
        copy(round.probabilities, batch.all_probabilities[row])
        for outcome in range(len(values)):
            values[outcome] = round.mean[outcome, batch.actions[row]]
        report(engine, batch.numbers[row], values)
    copy(batch.logged[row], engine.observation.values)
    teach(engine, batch.x[i, 0], batch.taken[row])
    return FAILED if engine.observation.failed else 0


@inlined
def _report(engine: Engine, batch: Batch, row: int) -> int:
    if row < 0 or batch.numbers[row] < 0:
        return 0
    return report(engine, batch.numbers[row], batch.table[row, batch.actions[row]])


@compiled
def report_all(engine: Engine, numbers: np.ndarray, table: np.ndarray) -> tuple[int, int]:
    """Report a row of `table` for each decision, or none if one is refused. Returns a result, and its row."""
    for row in range(len(numbers)):
        refused = refusal(engine, numbers[row], table[row])
        if refused:
            return refused, row
    one_sided = False
    for row in range(len(numbers)):
        one_sided |= report(engine, numbers[row], table[row]) == ONE_SIDED
    return FAILED if engine.observation.failed or engine.feedback.failed else ONE_SIDED * one_sided, 0


@compiled
def teach_all(engine: Engine, x: np.ndarray, actions: np.ndarray, table: np.ndarray) -> None:
    for row in range(len(x)):
        copy(table[row], engine.observation.values)
        teach(engine, x[row], actions[row])
        if engine.observation.failed:
            return

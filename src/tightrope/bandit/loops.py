"""Compiled loops over the engine's rounds: batches, backtests and replays of a log."""

import math

import numpy as np

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import compiled, compiled_loop, inlined
from tightrope._jit.state import Flags, Int, Ints, Ints2, Real, Reals, Reals2, Reals3, Singles3, State
from tightrope.bandit.engine import Engine, choose, offer
from tightrope.bandit.estimates import predict
from tightrope.bandit.feedback import EXHAUSTED, FAILED, ONE_SIDED, REHEARSED, derive, refusal, report
from tightrope.bandit.ledger.records import FALLBACK, position
from tightrope.bandit.round import Round


class Requests(State):
    """Requests as arrays. An empty array is one that was not given."""

    x: Reals2  # (requests, columns): the contexts

    # Request i offers the entries from starts[i] up to starts[i + 1]. With no starts, each offers every action.
    starts: Ints
    slots: Ints  # (entries,)
    columns: Ints  # those that the action features fill
    features: Reals2  # (entries, those columns)
    known: Reals2  # (entries, outcomes)
    max_cost: Reals2


class Batch(State):
    requests: Requests
    first: Int  # the row of its first request

    # By row.
    accounts: Ints2
    times: Reals
    now: Real  # if there are no times
    numbers: Ints  # each decision's number, or why there is none
    actions: Ints
    probabilities: Reals
    is_fallback: Flags
    prices: Reals2  # (rows, constraints)

    # A backtest reports `table[row, action]` after `delay` rounds.
    table: Reals3
    delay: Int

    # A replay of a log learns `logged` for the action `taken`, unless that is -1, and records what the bandit thought.
    taken: Ints
    logged: Reals2
    all_probabilities: Reals2
    predictions: Singles3
    own: Reals  # the predicted outcomes of its own choice


@compiled_loop
def run(engine: Engine, batch: Batch, start: int, stop: int) -> int:
    """Decide on these of the batch's requests. Returns 0, or why it stopped."""
    rehearsing = engine.manner == REHEARSED
    looks_back = len(batch.table) > 0 or rehearsing
    for i in range(start, stop):
        row = batch.first + i
        number = batch.numbers[row] = _decide(engine, batch, i, row, 0 if looks_back else len(batch.numbers) - row - 1)
        if number < 0 and not (number == EXHAUSTED and looks_back):
            return number
        if rehearsing:
            _rehearse(engine, batch, row)
        elif looks_back and row >= batch.delay and batch.numbers[row - batch.delay] >= 0:
            late = row - batch.delay
            report(engine, batch.numbers[late], batch.table[late, batch.actions[late]])
        if engine.observation.failed or engine.feedback.failed or engine.round.failed:
            return FAILED
    return 0


@inlined
def _put(engine: Engine, requests: Requests, i: int) -> bool:
    """Put a request in the round. Returns whether it is plain."""
    if not len(requests.starts):
        copy(requests.x[i], engine.round.x[0])
        return True
    a, b = requests.starts[i], requests.starts[i + 1]
    features, known, max_cost = requests.features[a:b], requests.known[a:b], requests.max_cost[a:b]
    offer(engine, requests.x[i], requests.slots[a:b], requests.columns, features, known, max_cost)
    return False


@inlined
def _decide(engine: Engine, batch: Batch, i: int, row: int, to_come: int) -> int:
    records, plain = engine.records, _put(engine, batch.requests, i)
    if len(batch.accounts):
        copy(batch.accounts[row], engine.round.accounts)
    number = choose(engine, batch.times[row] if len(batch.times) else batch.now, plain, to_come)
    if number >= 0:
        at = position(records, number)
        batch.actions[row], batch.probabilities[row] = records.action[at], records.probability[at]
        batch.is_fallback[row] = records.state[at] == FALLBACK
        copy(records.prices[at], batch.prices[row])
    elif row > 0:
        copy(batch.prices[row - 1], batch.prices[row])
    return number


@inlined
def _rehearse(engine: Engine, batch: Batch, row: int) -> None:
    round, values = engine.round, batch.own
    for outcome in range(len(values)):
        copy(round.mean[outcome], batch.predictions[row, outcome])
    if batch.numbers[row] >= 0:
        copy(round.probabilities, batch.all_probabilities[row])
        for outcome in range(len(values)):
            values[outcome] = round.mean[outcome, batch.actions[row]]
        report(engine, batch.numbers[row], values)
    if batch.taken[row] >= 0:
        _learn_logged(engine, round, batch.taken[row], batch.logged[row])


@inlined
def _learn_logged(engine: Engine, round: Round, action: int, values: np.ndarray) -> None:
    """Learn from the request in the round, as if this action had been taken."""
    observation = engine.observation
    copy(round.x[action if round.shared else 0], observation.x)
    copy(values, observation.values)
    derive(engine, observation.values)
    for outcome in range(len(values)):
        observation.predicted[outcome] = math.nan
    observation.number, observation.action = -1, action
    engine.update(observation)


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
def learn_all(engine: Engine, requests: Requests, actions: np.ndarray, table: np.ndarray) -> None:
    """Learn from logged rows. With action features, each row's action must be one that it offers."""
    for row in range(len(actions)):
        _put(engine, requests, row)
        _learn_logged(engine, engine.round, actions[row], table[row])
        if engine.observation.failed:
            return


@compiled
def predict_all(engine: Engine, requests: Requests, means: np.ndarray) -> None:
    """Fill in a row of `means` for each entry. A request with more entries than the round has room for is split."""
    round, none = engine.round, requests.known
    round.t = engine.totals.decisions
    for i in range(len(requests.x)):
        for a in range(requests.starts[i], requests.starts[i + 1], len(round.offered)):
            b = min(a + len(round.offered), requests.starts[i + 1])
            offer(engine, requests.x[i], requests.slots[a:b], requests.columns, requests.features[a:b], none, none)
            copy(round.offered, round.allowed)
            predict(engine.estimates, round)
            if round.failed:
                return
            for entry in range(a, b):
                for outcome in range(len(round.mean)):
                    means[entry, outcome] = round.mean[outcome, requests.slots[entry]]

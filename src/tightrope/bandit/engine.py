"""A round, compiled: the one path that single calls, batches and backtests all take."""

import math

import numpy as np

from tightrope.bandit import estimates as estimating
from tightrope.bandit.constraints import LARGEST
from tightrope.bandit.estimates import Estimates
from tightrope.bandit.ledger import guards
from tightrope.bandit.ledger.books import Books, charge, close, copy, is_overdue, rebook, strike
from tightrope.bandit.ledger.budgets import arm_of, hear, open_round
from tightrope.bandit.ledger.lateness import Lateness, due, note_report, skipped
from tightrope.bandit.ledger.records import (
    CANCELLED,
    FALLBACK,
    KNOWN,
    PRESUMED,
    REPORTED,
    STANDING,
    is_full,
    position,
    release,
)
from tightrope.bandit.ledger.rows import close_rows, open_rows, row_cost
from tightrope.bandit.ledger.tallies import observe
from tightrope.bandit.messages import Feedback, Lesson, Round
from tightrope.bandit.policies.base import Policy
from tightrope.basics.compiling import inlined, kernel, routine
from tightrope.basics.state import Flag, Flags, Int, Ints, Real, Reals, State

# Why a call did not go through.
EXHAUSTED, FAILED, BAD_PROBABILITIES, TOO_LARGE, UNKNOWN, EXPIRED, WAS_CANCELLED, CONFLICT, CARRIED_OUT = range(-9, 0)
ONE_SIDED = 1  # it went through, but only the 1s of an outcome seem to be reported


class Engine(State):
    books: Books
    lateness: Lateness
    estimates: Estimates
    policy: Policy
    round: Round
    lesson: Lesson
    feedback: Feedback

    screens: Flag
    hears: Flag
    active: Flags  # (actions,): not removed
    fallback: Int  # -1 if there is none
    random: Int  # the state of a SplitMix64 generator
    special: Flag  # the caller has filled in `round.allowed` and `round.known`
    dirty: Flag  # `round.known` needs clearing
    dictated: Ints  # the action and state of a decision that is being redone, else -1
    dictated_probability: Real
    report: Reals  # (outcomes,): the values being reported, NaN for the others
    culprit: Int  # the outcome that a result of `settle` is about


@routine
def choose(engine: Engine, now: float) -> int:
    """Decide on the context in `engine.round`. Returns the decision's number, or why there is none."""
    books, round, records = engine.books, engine.round, engine.books.records
    _open_request(engine)
    _arrive(engine, now)
    if is_full(records):
        records.make_room(round)
    open_rows(books.rows, books.tallies, books.budgets, round)
    estimating.estimate(engine.estimates, round)
    if round.failed or engine.lesson.failed:
        return FAILED

    action, state = engine.dictated[0], STANDING
    if not guards.restrict(books, round) and action < 0:
        if engine.fallback < 0 or not round.allowed[engine.fallback]:
            return EXHAUSTED
        state = FALLBACK
    if action >= 0:
        state, round.allowed[action] = engine.dictated[1], True
    if state == FALLBACK:
        for a in range(len(round.allowed)):
            round.allowed[a] = a == (engine.fallback if action < 0 else action)
    if engine.screens:
        estimating.sharpen_contenders(engine.estimates, round)
    else:
        estimating.sharpen_all(engine.estimates, round)
    engine.policy.choose(round)
    if round.failed:
        return FAILED
    if not guards.add_floor(books, round):
        return BAD_PROBABILITIES

    drawn = _draw(engine)
    action, probability = (drawn, round.probabilities[drawn]) if action < 0 else (action, engine.dictated_probability)
    close_rows(books.rows, books.budgets, round)
    return charge(books, round, action, probability, state, now)


@inlined
def _arrive(engine: Engine, now: float) -> None:
    books, records = engine.books, engine.books.records
    catch_up(engine, now, int(is_overdue(books)))
    engine.round.t = books.tallies.decisions[0]
    open_round(books.budgets, engine.round, now, records.made)


@inlined
def _open_request(engine: Engine) -> None:
    round = engine.round
    if not engine.special:
        copy(engine.active, round.allowed)
        if engine.dirty:
            for outcome in range(len(round.known)):
                for a in range(len(round.allowed)):
                    round.known[outcome, a] = math.nan
    copy(round.allowed, round.offered)
    engine.dirty, engine.special = engine.special, False


@inlined
def _draw(engine: Engine) -> int:
    engine.random += -0x61C8864680B583EB
    bits = np.uint64(engine.random)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    left, last = float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53, 0
    for a, probability in enumerate(engine.round.probabilities):
        if probability > 0:
            left, last = left - probability, a
            if left < 0:
                break
    return last


@routine
def catch_up(engine: Engine, now: float, expire: int) -> None:
    """Teach the outcomes that have waited long enough, and expire `expire` decisions and those out of time."""
    books, records, lateness = engine.books, engine.books.records, engine.lateness
    stop = records.oldest + expire
    while stop < records.made and now - records.time[position(records, stop)] >= books.expiry_seconds:
        stop += 1
    if lateness.any_default:
        for outcome in range(len(books.defaults)):
            if not math.isnan(books.defaults[outcome]):
                for number in range(lateness.cursor[outcome], max(stop, due(lateness, outcome, records.made))):
                    _presume(engine, number, outcome)
                    lateness.cursor[outcome] = number + 1
    while records.oldest < stop:
        close(books, records.oldest)
        records.oldest += 1


@routine
def _presume(engine: Engine, number: int, outcome: int) -> None:
    books, records = engine.books, engine.books.records
    at = position(records, number)
    if records.state[at] != CANCELLED:
        if records.source[at, outcome] < PRESUMED:
            rebook(books, number, outcome, PRESUMED, books.defaults[outcome])
            if engine.hears and outcome < engine.estimates.modelled:
                _tell_policy(engine, at)
        for other in range(len(books.defaults)):
            engine.lesson.values[other] = records.value[at, outcome] if other == outcome else math.nan
        teach(engine, records.shelves[records.shelf[at]], records.action[at])
        release(records, at, 1)


@routine
def teach(engine: Engine, x: np.ndarray, action: int) -> None:
    """Give `engine.lesson.values` to the models."""
    lesson, budgets = engine.lesson, engine.books.budgets
    copy(x, lesson.x)
    lesson.arm = 0 if engine.round.shared else action
    for outcome, value in enumerate(lesson.values):
        if not math.isnan(value):
            observe(engine.books.tallies, outcome, value)
    for b, outcome in enumerate(budgets.outcome):
        if not math.isnan(lesson.values[outcome]):
            hear(budgets, b, arm_of(budgets, action), lesson.values[outcome])
    estimating.teach(engine.estimates, lesson)


@routine
def refusal(engine: Engine, number: int, values: np.ndarray) -> int:
    """Why these outcomes cannot be reported for a decision, or 0."""
    records = engine.books.records
    if not records.oldest <= number < records.made:
        return EXPIRED if 0 <= number < records.oldest else UNKNOWN
    at = position(records, number)
    if records.state[at] == CANCELLED:
        return WAS_CANCELLED
    for outcome, value in enumerate(values):
        if records.source[at, outcome] == REPORTED and not math.isnan(value) and value != records.value[at, outcome]:
            engine.culprit = outcome
            return CONFLICT
    return 0


@routine
def settle(engine: Engine, number: int, values: np.ndarray, teaching: bool) -> int:
    """Book reported outcomes that `refusal` has passed, and teach those that need not wait."""
    books, records, lateness, lesson = engine.books, engine.books.records, engine.lateness, engine.lesson
    at, result, lessons, awaited, news = position(records, number), 0, 0, 0, False
    for outcome, value in enumerate(values):
        lesson.values[outcome] = math.nan
        if math.isnan(value) or records.source[at, outcome] == REPORTED:
            continue
        before = records.source[at, outcome]
        awaited += before != KNOWN
        news |= before < PRESUMED and outcome < engine.estimates.modelled
        rebook(books, number, outcome, REPORTED, value)
        note_report(lateness, outcome, number, value, records.made)
        passed = skipped(lateness, outcome, records.made - books.tallies.decisions[0])
        if passed >= 20 and lateness.reports[outcome] >= 5:
            engine.culprit, result = outcome, ONE_SIDED
        default = books.defaults[outcome]
        if (math.isnan(default) and not passed) or (before == PRESUMED and value != default):
            lesson.values[outcome] = value
            lessons += 1
    if lessons and teaching and records.uses[at]:
        teach(engine, records.shelves[records.shelf[at]], records.action[at])
    release(records, at, awaited)
    if engine.hears and news:
        _tell_policy(engine, at)
    return FAILED if lesson.failed or engine.feedback.failed else result


@routine
def _tell_policy(engine: Engine, at: int) -> None:
    records, feedback = engine.books.records, engine.feedback
    for outcome in range(engine.estimates.modelled):
        if records.source[at, outcome] < PRESUMED:
            return
    feedback.action, feedback.probability = records.action[at], records.probability[at]
    feedback.reward = engine.estimates.direction * records.value[at, 0]
    for r in range(len(feedback.cost)):
        feedback.cost[r] = row_cost(engine.books.rows, r, records.groups[at], feedback.action, records.value[at])
    engine.policy.hear(feedback)


@kernel
def decide(engine: Engine, now: float) -> tuple[int, int, float, bool]:
    """Returns the decision's number (or why there is none), its action and probability, and if it is the fallback."""
    for value in engine.round.x[0]:
        if abs(value) > LARGEST:
            return TOO_LARGE, 0, 0.0, False
    number, records = choose(engine, now), engine.books.records
    at = position(records, number)
    return number, records.action[at], records.probability[at], records.state[at] == FALLBACK


@kernel
def learn(engine: Engine, number: int) -> int:
    """Report `engine.report`, and clear it."""
    result = refusal(engine, number, engine.report) or settle(engine, number, engine.report, True)
    for outcome in range(len(engine.report)):
        engine.report[outcome] = math.nan
    return result


@kernel
def arrive(engine: Engine, now: float) -> None:
    _arrive(engine, now)


@kernel
def expire(engine: Engine, now: float) -> None:
    catch_up(engine, now, 0)


@kernel
def cancel(engine: Engine, number: int) -> int:
    result = refusal(engine, number, engine.report)
    if result:
        return 0 if result == WAS_CANCELLED else result
    for source in engine.books.records.source[position(engine.books.records, number)]:
        if source == REPORTED:
            return CARRIED_OUT
    strike(engine.books, number)
    return 0

"""The way back: reported, overdue and cancelled decisions, into the books and the models."""

import math

import numpy as np

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import compiled, inlined, routine
from tightrope._jit.lowering import state_at
from tightrope._jit.state import Flag, Int, Real, Reals, State, step
from tightrope.bandit.estimates import Estimates
from tightrope.bandit.ledger.books import Books, close, rebook, strike
from tightrope.bandit.ledger.budgets import arm_of, hear
from tightrope.bandit.ledger.lateness import Lateness, due, note_report, skipped
from tightrope.bandit.ledger.records import CANCELLED, KNOWN, PRESUMED, REPORTED, position, release
from tightrope.bandit.ledger.rows import row_cost
from tightrope.bandit.ledger.tallies import observe
from tightrope.bandit.policies.base import Policy
from tightrope.bandit.round import Feedback, Observation, Round

# Why a call did not go through.
EXHAUSTED, FAILED, BAD_PROBABILITIES, TOO_LARGE, UNKNOWN, EXPIRED, WAS_CANCELLED, CONFLICT, CARRIED_OUT = range(-9, 0)
ONE_SIDED = 1  # it went through, but only the 1s of an outcome seem to be reported


class Settler(State):
    """The large pieces are steps, so that each is compiled once for all its callers."""

    books: Books
    lateness: Lateness
    estimates: Estimates
    policy: Policy
    round: Round
    observation: Observation
    feedback: Feedback
    hears: Flag

    # The steps' arguments and results.
    now: Real
    number: Int
    report: Reals  # (outcomes,): the values being reported, NaN for the others
    rehearsing: Flag  # for one `loops.run`: reports are only predictions, and teach nothing
    expiring: Int  # decisions to expire besides those out of time
    result: Int
    culprit: Int  # the outcome that the result is about

    @step
    def settle(self, observation: Observation) -> None:
        """Book a `report` that `refusal` has passed, and teach the outcomes that need not wait."""
        number, values = self.number, self.report
        books, records, lateness = self.books, self.books.records, self.lateness
        at, result, observations, awaited, news = position(records, number), 0, 0, 0, False
        for outcome, value in enumerate(values):
            observation.values[outcome] = math.nan
            if math.isnan(value) or records.source[at, outcome] == REPORTED:
                continue
            before = records.source[at, outcome]
            awaited += before != KNOWN
            news |= before < PRESUMED and outcome < self.estimates.modelled
            rebook(books, number, outcome, REPORTED, value)
            note_report(lateness, outcome, number, value, records.made)
            passed = skipped(lateness, outcome, records.made - books.tallies.decisions[0])
            if passed >= 20 and lateness.reports[outcome] >= 5:
                self.culprit, result = outcome, ONE_SIDED
            default = books.defaults[outcome]
            if (math.isnan(default) and not passed) or (before == PRESUMED and value != default):
                observation.values[outcome] = value
                observations += 1
        if observations and not self.rehearsing and records.uses[at]:
            teach(self, records.shelves[records.shelf[at]], records.action[at])
        release(records, at, awaited)
        if self.hears and news:
            self.feedback.at = at
            self.tell_policy(self.feedback)
        for outcome in range(len(values)):
            values[outcome] = math.nan
        self.result = FAILED if observation.failed or self.feedback.failed else result

    @step
    def catch_up(self, observation: Observation) -> None:
        """Teach the outcomes that have waited long enough, and expire the decisions that are due."""
        books, records, lateness = self.books, self.books.records, self.lateness
        stop = records.oldest + self.expiring
        while stop < records.made and self.now - records.time[position(records, stop)] >= books.expiry_seconds:
            stop += 1
        if lateness.any_default:
            for outcome in range(len(books.defaults)):
                if not math.isnan(books.defaults[outcome]):
                    for number in range(lateness.cursor[outcome], max(stop, due(lateness, outcome, records.made))):
                        _presume(self, number, outcome)
                        lateness.cursor[outcome] = number + 1
        self.expiring = 0
        while records.oldest < stop:
            close(books, records.oldest)
            records.oldest += 1

    @step
    def instruct(self, observation: Observation) -> None:
        budgets, estimates = self.books.budgets, self.estimates
        for outcome in range(len(observation.values)):
            if not math.isnan(observation.values[outcome]):
                observe(self.books.tallies, outcome, observation.values[outcome])
                estimates.signed[outcome] |= observation.values[outcome] < 0
        for b in range(len(budgets.outcome)):
            if not math.isnan(observation.values[budgets.outcome[b]]):
                hear(budgets, b, arm_of(budgets, observation.action), observation.values[budgets.outcome[b]])
        for i in range(len(estimates.addresses)):
            state_at(estimates.addresses[i], estimates.first).update_from(observation)

    @step
    def tell_policy(self, feedback: Feedback) -> None:
        """Pass on the decision `feedback.at`, if all its outcomes are in."""
        records, at = self.books.records, feedback.at
        for outcome in range(self.estimates.modelled):
            if records.source[at, outcome] < PRESUMED:
                return
        feedback.action, feedback.probability = records.action[at], records.probability[at]
        feedback.reward = self.estimates.direction * records.value[at, 0]
        for r in range(len(feedback.cost)):
            feedback.cost[r] = row_cost(self.books.rows, r, records.groups[at], feedback.action, records.value[at])
        self.policy.hear(feedback)


@inlined
def teach(engine: Settler, x: np.ndarray, action: int) -> None:
    """Give `engine.observation.values` to the models."""
    observation = engine.observation
    copy(x, observation.x)
    observation.t = engine.books.tallies.decisions[0]
    observation.action, observation.arm = action, 0 if engine.round.shared else action
    engine.instruct(observation)


@inlined
def report(engine: Settler, number: int, values: np.ndarray) -> int:
    """Report outcomes of a decision. Returns 0, or what went wrong."""
    refused = refusal(engine, number, values)
    if refused:
        return refused
    copy(values, engine.report)
    engine.number = number
    engine.settle(engine.observation)
    return engine.result


@routine
def refusal(engine: Settler, number: int, values: np.ndarray) -> int:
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
def _presume(engine: Settler, number: int, outcome: int) -> None:
    books, records = engine.books, engine.books.records
    at = position(records, number)
    if records.state[at] != CANCELLED:
        if records.source[at, outcome] < PRESUMED:
            rebook(books, number, outcome, PRESUMED, books.defaults[outcome])
            if engine.hears and outcome < engine.estimates.modelled:
                engine.feedback.at = at
                engine.tell_policy(engine.feedback)
        if not engine.rehearsing:
            for other in range(len(books.defaults)):
                engine.observation.values[other] = records.value[at, outcome] if other == outcome else math.nan
            teach(engine, records.shelves[records.shelf[at]], records.action[at])
        release(records, at, 1)


@compiled
def learn(engine: Settler, number: int) -> int:
    """Report `engine.report`, and clear it."""
    result = report(engine, number, engine.report)
    for outcome in range(len(engine.report)):
        engine.report[outcome] = math.nan
    return result


@compiled
def expire(engine: Settler, now: float) -> None:
    engine.now = now
    engine.catch_up(engine.observation)


@compiled
def cancel(engine: Settler, number: int) -> int:
    result = refusal(engine, number, engine.report)
    if result:
        return 0 if result == WAS_CANCELLED else result
    for source in engine.books.records.source[position(engine.books.records, number)]:
        if source == REPORTED:
            return CARRIED_OUT
    strike(engine.books, number)
    return 0

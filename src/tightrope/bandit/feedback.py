"""The way back: reported, overdue and cancelled decisions, into the ledger and the models."""

import math

import numpy as np

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import compiled, inlined, routine
from tightrope._jit.moments import add_value
from tightrope._jit.state import Flag, Flags, Int, Ints, Real, Reals, State, step
from tightrope._jit.tables import state_at
from tightrope.bandit.constraints.base import Limit
from tightrope.bandit.estimates import Estimates
from tightrope.bandit.exploration.retrials import note_values
from tightrope.bandit.exploration.zooming import count_value
from tightrope.bandit.ledger.contexts import Contexts, recall, release
from tightrope.bandit.ledger.records import (
    CANCELLED,
    FALLBACK,
    LEARNED,
    PREDICTED,
    PRESUMED,
    REPORTED,
    WITHHELD,
    Records,
    is_open,
    position,
)
from tightrope.bandit.ledger.totals import Totals, book_total
from tightrope.bandit.overdue import SURELY_ONE_SIDED, Lateness, due, is_one_sided, note_report
from tightrope.bandit.policies.base import Policy
from tightrope.bandit.round import Entry, Feedback, Observation, Round
from tightrope.bandit.rows import Rows, row_cost

# Why a call did not go through.
EXHAUSTED, FAILED, BAD_CHOICE, TOO_LARGE, UNKNOWN, EXPIRED, WAS_CANCELLED, CONFLICT, CARRIED_OUT = range(-9, 0)
ONE_SIDED = 1  # it went through, but only the 1s of an outcome seem to be reported

_LEAP = 20 * 86400.0  # seconds; a clock that is further ahead expires nothing until a decision has borne it out

# What a report is.
ORDINARY = 0
UNTAUGHT = 1  # booked, and not learned from: a failure, or a correction, which is learned another way
REHEARSED = 2  # the bandit's own prediction, in a replay of a log


class Settler(State):
    """The large pieces are steps, so that each is compiled once for all its callers."""

    records: Records
    contexts: Contexts
    totals: Totals
    lateness: Lateness
    estimates: Estimates
    rows: Rows
    policy: Policy
    hears: Flag
    limits: Ints  # the address of each
    any_limit: Limit  # gives `state_at` their class

    round: Round
    observation: Observation
    entry: Entry
    feedback: Feedback

    # By outcome.
    modelled: Flags
    asked: Flags  # false for one that is worked out from another
    origin: Ints  # that other one, or -1
    side: Reals
    threshold: Reals
    defaults: Reals  # NaN if there is none
    any_default: Flag
    any_derived: Flag

    expiry_count: Real
    expiry_seconds: Real

    # The steps' arguments and results.
    now: Real
    number: Int
    report: Reals  # (outcomes,): the values being reported, NaN for the others
    manner: Int
    expiring: Int  # decisions to expire besides those out of time
    result: Int
    culprit: Int  # the outcome that the result is about

    @step
    def settle(self, observation: Observation) -> None:
        """Book a `report` that `refusal` has passed, and learn from the outcomes that need not wait."""
        number, values, records, lateness = self.number, self.report, self.records, self.lateness
        at, result, observed, news = position(records, number), 0, 0, False
        was_open = _is_awaited(self, at)
        derive(self, values)
        for outcome, value in enumerate(values):
            observation.values[outcome] = math.nan
            before, predicted = records.source[at, outcome], records.value[at, outcome]
            if math.isnan(value) or (before == REPORTED and value == predicted):
                continue
            news |= before == PREDICTED and self.modelled[outcome]
            rebook(self, number, outcome, REPORTED, value)
            if self.manner == UNTAUGHT:
                records.observed[at, outcome] |= WITHHELD * (before != REPORTED)
                continue
            note_report(lateness, outcome, number, value, records.made)
            one_sided = is_one_sided(lateness, outcome, records.made - self.totals.decisions)
            if one_sided and lateness.reports[outcome] >= SURELY_ONE_SIDED:
                self.culprit, result = outcome, ONE_SIDED
            default = self.defaults[outcome]
            is_due = (math.isnan(default) and not one_sided) or (before == PRESUMED and value != default)
            if is_due and self.modelled[outcome]:
                observation.values[outcome] = value
                observation.predicted[outcome] = predicted if before == PREDICTED else math.nan
                observed += 1
        if observed and self.manner == ORDINARY:
            _learn_from(self, number)
        self.totals.open -= was_open and not _is_awaited(self, at)
        _release_if_done(self, number)
        if self.hears and news:
            _tell_policy(self, at)
        for outcome in range(len(values)):
            values[outcome] = math.nan
        self.result = FAILED if observation.failed or self.feedback.failed else result

    @step
    def catch_up(self, observation: Observation) -> None:
        """Learn from the outcomes that have waited long enough, and expire the decisions that are due."""
        records, lateness = self.records, self.lateness
        stop, newest = records.oldest + self.expiring, records.time[position(records, records.made - 1)]
        is_doubtful = self.now - newest > self.expiry_seconds + _LEAP
        while stop < records.made and not is_doubtful:
            at = position(records, stop)
            records.time[at] = min(records.time[at], max(self.now, newest))  # or a clock that was ahead would stop all
            if self.now - records.time[at] < self.expiry_seconds:
                break
            stop += 1
        for outcome in range(len(self.defaults) if self.any_default else 0):
            if not math.isnan(self.defaults[outcome]):
                first = max(lateness.cursor[outcome], records.oldest)
                for number in range(first, min(max(stop, due(lateness, outcome, records.made)), records.made)):
                    lateness.cursor[outcome] = number + 1
                    _presume(self, number, outcome)
        self.expiring = 0
        while records.oldest < stop:
            _expire(self, records.oldest)
            records.oldest += 1

    @step
    def update(self, observation: Observation) -> None:
        """Give an observation to everything that learns."""
        estimates = self.estimates
        observation.t, observation.arm = self.totals.decisions, 0 if self.round.shared else observation.action
        for outcome, value in enumerate(observation.values):
            if not math.isnan(value):
                add_value(estimates.moments, outcome, value)
                estimates.signed[outcome] |= value < 0
        count_value(estimates.zoom, observation)
        note_values(estimates.retrials, observation, self.round.horizon)
        for address in self.limits:
            state_at(address, self.any_limit).observe(observation)
        for i in range(len(estimates.addresses)):
            state_at(estimates.addresses[i], estimates.first).update_from(observation)

    @step
    def post(self, entry: Entry) -> None:
        """Enter one outcome of a record, or all of it, in the totals and in every constraint."""
        records, totals, sign = self.records, self.totals, entry.sign
        at = position(records, entry.number)
        if entry.outcome >= 0:
            book_total(totals, entry.outcome, records.source[at, entry.outcome], records.value[at, entry.outcome], sign)
        else:
            totals.open += sign * _is_awaited(self, at)
            for outcome, source in enumerate(records.source[at]):
                if is_open(source) or not entry.expires:
                    book_total(totals, outcome, source, records.value[at, outcome], sign)
            if not entry.expires:
                totals.decisions += sign
                totals.chosen[records.action[at]] += sign
                totals.fallbacks += sign * (records.state[at] == FALLBACK)
        for address in self.limits:
            state_at(address, self.any_limit).book(entry)


@inlined
def book(engine: Settler, number: int, outcome: int, sign: int, expires: bool) -> None:
    entry = engine.entry
    entry.number, entry.outcome, entry.sign, entry.expires = number, outcome, sign, expires
    engine.post(entry)


@inlined
def rebook(engine: Settler, number: int, outcome: int, source: int, value: float) -> None:
    at = position(engine.records, number)
    book(engine, number, outcome, -1, False)
    engine.records.source[at, outcome], engine.records.value[at, outcome] = source, value
    book(engine, number, outcome, 1, False)


@inlined
def derive(engine: Settler, values: np.ndarray) -> None:
    """Fill in the outcomes that are worked out from others."""
    for outcome in range(len(values) if engine.any_derived else 0):
        if engine.origin[outcome] >= 0:
            gap = engine.side[outcome] * (values[engine.origin[outcome]] - engine.threshold[outcome])
            values[outcome] = gap if math.isnan(gap) else gap > 0


@inlined
def _is_awaited(engine: Settler, at: int) -> bool:
    awaited = False
    for outcome in range(len(engine.asked)):
        awaited |= is_open(engine.records.source[at, outcome]) & engine.asked[outcome]
    return awaited


@inlined
def needs_context(engine: Settler, number: int) -> bool:
    at, needed = position(engine.records, number), False
    for outcome in range(len(engine.modelled)):
        waits = number >= engine.lateness.cursor[outcome] and not math.isnan(engine.defaults[outcome])
        needed |= (is_open(engine.records.source[at, outcome]) | waits) & engine.modelled[outcome]
    return needed


@inlined
def _release_if_done(engine: Settler, number: int) -> None:
    if not needs_context(engine, number):
        release(engine.contexts, position(engine.records, number))


@routine
def _learn_from(engine: Settler, number: int) -> None:
    """The values are in the observation already."""
    observation, at = engine.observation, position(engine.records, number)
    observation.number, observation.action = number, engine.records.action[at]
    if recall(engine.contexts, observation):
        for outcome, value in enumerate(observation.values):
            engine.records.observed[at, outcome] |= LEARNED * (not math.isnan(value))
        engine.update(observation)


@routine
def _tell_policy(engine: Settler, at: int) -> None:
    """Pass on a decision, if all its outcomes are in."""
    records, feedback = engine.records, engine.feedback
    for outcome in range(len(engine.modelled)):
        if engine.modelled[outcome] and records.source[at, outcome] == PREDICTED:
            return
    feedback.action, feedback.probability = records.action[at], records.probability[at]
    feedback.reward = engine.estimates.direction * records.value[at, 0]
    for r in range(len(feedback.cost)):
        feedback.cost[r] = row_cost(engine.rows, r, records.accounts[at], records.action[at], records.value[at])
    engine.policy.hear(feedback)


@inlined
def _presume(engine: Settler, number: int, outcome: int) -> None:
    records, observation = engine.records, engine.observation
    at = position(records, number)
    if records.state[at] == CANCELLED or records.source[at, outcome] < PREDICTED:
        return
    if records.source[at, outcome] == PREDICTED:
        rebook(engine, number, outcome, PRESUMED, engine.defaults[outcome])
        if engine.hears and engine.modelled[outcome]:
            _tell_policy(engine, at)
    if engine.manner != REHEARSED and engine.modelled[outcome] and records.observed[at, outcome] == 0:
        for other in range(len(observation.values)):
            observation.values[other] = records.value[at, outcome] if other == outcome else math.nan
        observation.predicted[outcome] = math.nan
        _learn_from(engine, number)
    _release_if_done(engine, number)


@inlined
def _expire(engine: Settler, number: int) -> None:
    """An unreported outcome takes its default, and a reservation becomes spending."""
    records = engine.records
    at = position(records, number)
    if records.state[at] == CANCELLED:
        return
    was_open = _is_awaited(engine, at)
    for outcome, default in enumerate(engine.defaults):
        if is_open(records.source[at, outcome]) and not math.isnan(default):
            rebook(engine, number, outcome, REPORTED, default)
    engine.totals.open -= was_open and not _is_awaited(engine, at)
    book(engine, number, -1, -1, True)
    release(engine.contexts, at)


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
    records = engine.records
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


@compiled
def learn(engine: Settler, number: int) -> int:
    """Report `engine.report`, and clear it."""
    result = report(engine, number, engine.report)
    for outcome in range(len(engine.report)):
        engine.report[outcome] = math.nan
    return result


@compiled
def cancel(engine: Settler, numbers: np.ndarray) -> None:
    """Take back decisions that stand and have no reported outcome."""
    for number in numbers:
        at = position(engine.records, number)
        book(engine, number, -1, -1, False)
        engine.records.state[at] = CANCELLED
        release(engine.contexts, at)

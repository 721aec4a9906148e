"""A round, compiled: the one path that single calls, batches and backtests all take."""

import math

import numpy as np

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import compiled, inlined
from tightrope._jit.state import Flag, Flags, Int, Ints, Real, step
from tightrope._utils.arrays import LARGEST
from tightrope.bandit import estimates as estimating
from tightrope.bandit.ledger import guards
from tightrope.bandit.ledger.books import charge, is_overdue
from tightrope.bandit.ledger.budgets import open_round
from tightrope.bandit.ledger.records import FALLBACK, STANDING, is_full, position
from tightrope.bandit.ledger.rows import close_rows, open_rows
from tightrope.bandit.round import Round
from tightrope.bandit.settling import BAD_PROBABILITIES, EXHAUSTED, FAILED, TOO_LARGE, Settler

FREE, REFUSED = -1, -2  # in place of a dictated action


class Engine(Settler):
    screens: Flag
    active: Flags  # (actions,): not removed
    fallback: Int  # -1 if there is none
    random: Int  # the state of a SplitMix64 generator
    special: Flag  # the caller has filled in `round.allowed` and `round.known`
    dirty: Flag  # `round.known` needs clearing
    dictated: Ints  # the action and state of a decision that is being redone
    dictated_probability: Real

    @step
    def play(self, round: Round) -> None:
        """Decide on the context in the round. The result is the decision's number, or why there is none."""
        books, records = self.books, self.books.records
        _open_request(self)
        self.expiring = is_overdue(books)
        if self.expiring or self.lateness.any_default or books.expiry_seconds < math.inf:
            self.catch_up(self.observation)
        round.t = books.tallies.decisions[0]
        open_round(books.budgets, round, self.now, records.made)
        if is_full(records):
            records.make_room(round)
        open_rows(books.rows, books.tallies, books.budgets, round)
        estimating.estimate(self.estimates, round)
        self.result = FAILED
        if round.failed or self.observation.failed or self.feedback.failed:
            return

        action, state = self.dictated[0], STANDING
        affordable = guards.restrict(books, round)
        if action >= 0:
            state, round.allowed[action] = self.dictated[1], True
        elif action == REFUSED or not (affordable or (self.fallback >= 0 and round.allowed[self.fallback])):
            self.result = EXHAUSTED
            return
        elif not affordable:
            state = FALLBACK
        if state == FALLBACK:
            for a in range(len(round.allowed)):
                round.allowed[a] = a == (self.fallback if action < 0 else action)
        if self.screens:
            estimating.sharpen_contenders(self.estimates, round)
        else:
            estimating.sharpen_all(self.estimates, round)
        self.policy.choose(round)
        if round.failed:
            return
        if not guards.add_floor(books, round):
            self.result = BAD_PROBABILITIES
            return

        drawn = _draw(self)
        probability = round.probabilities[drawn] if action < 0 else self.dictated_probability
        close_rows(books.rows, books.budgets, round)
        self.result = charge(books, round, drawn if action < 0 else action, probability, state, self.now)


@inlined
def choose(engine: Engine, now: float) -> int:
    engine.now = now
    engine.play(engine.round)
    return engine.result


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


@compiled
def decide(engine: Engine, now: float) -> tuple[int, int, float, bool]:
    """Returns the decision's number (or why there is none), its action and probability, and if it is the fallback."""
    for value in engine.round.x[0]:
        if abs(value) > LARGEST:
            return TOO_LARGE, 0, 0.0, False
    number, records = choose(engine, now), engine.books.records
    at = position(records, number)
    return number, records.action[at], records.probability[at], records.state[at] == FALLBACK

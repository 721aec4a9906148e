"""A round, compiled: the one path that single calls, batches and backtests all take."""

import math

import numpy as np

from tightrope._jit.arrays import add_up, copy
from tightrope._jit.compiling import compiled, inlined, routine
from tightrope._jit.moments import add_value, spread
from tightrope._jit.state import Flag, Flags, Int, Real, python_step, step
from tightrope._jit.tables import state_at
from tightrope._utils.arrays import LARGEST
from tightrope.bandit.constraints.base import Limit
from tightrope.bandit.estimates import bound, make_all_exact, make_contenders_exact, predict
from tightrope.bandit.exploration.retrials import note_choice, raise_floors
from tightrope.bandit.exploration.zooming import keep_to_grid
from tightrope.bandit.failures import note_try
from tightrope.bandit.feedback import (
    BAD_CHOICE,
    EXHAUSTED,
    FAILED,
    TOO_LARGE,
    Settler,
    book,
    needs_context,
)
from tightrope.bandit.ledger.contexts import GONE, keep
from tightrope.bandit.ledger.records import FALLBACK, KNOWN, PREDICTED, STANDING, double, position
from tightrope.bandit.overdue import lose_patience
from tightrope.bandit.round import OTHER_OWED, UNAVAILABLE, Round, copy_round, narrow

FREE, REFUSED = -1, -2  # in place of a dictated action


class Engine(Settler):
    screens: Flag
    policy_round: Round  # a user's policy gets a copy, so that nothing it writes can overrule a constraint
    is_copied: Flag
    active: Flags  # (actions,): not removed
    fallback: Int  # -1 if there is none
    explore: Real
    refusals_age: Flag  # refused requests count towards expiry, or a budget that is all reserved would stay so
    random: Int  # the state of a SplitMix64 generator
    is_clear: Flag  # the round holds nothing of an earlier request's offer

    # A decision that is being redone.
    dictated: Int
    dictated_state: Int
    dictated_probability: Real

    running: list[Limit]
    _linked = ("limits", "any_limit")

    def _link(self) -> None:
        self.limits = np.array([limit._address for limit in self.running], int)

    @python_step
    def make_room(self, _: Round) -> None:
        records, contexts = self.records, self.contexts
        if records.made - records.oldest == len(records.action):
            for limit in self.running:
                limit.double_ring(len(records.action))
            double(contexts, ["slot"], len(records.action))
            double(records, list(records._RING), len(records.action))
        if not contexts.unused:
            contexts.make_room()

    @step
    def play(self, round: Round) -> None:
        """Decide on the request in the round. The result is the decision's number, or why there is none."""
        records, estimates, self.result = self.records, self.estimates, FAILED
        _open_request(self, round)
        self.expiring = _is_overdue(self)
        if self.expiring or self.any_default or self.expiry_seconds < math.inf:
            self.catch_up(self.observation)
        if records.made - records.oldest == len(records.action) or self.contexts.unused == 0:
            self.make_room(round)
        round.t, round.reward_unit = (
            self.totals.decisions,
            spread(estimates.moments.variance[0], estimates.moments.mean[0]),
        )
        predict(estimates, round)
        if round.failed or self.observation.failed or self.feedback.failed:
            return
        for address in self.limits:
            state_at(address, self.any_limit).open(round)
        if round.failed:
            return
        bound(estimates, round, 0, len(round.allowed))

        action, state, affordable = self.dictated, STANDING, _restrict(self, round)
        if action >= 0:
            state, round.allowed[action] = self.dictated_state, True
        elif action == REFUSED or not (affordable or (self.fallback >= 0 and round.offered[self.fallback])):
            self.totals.requests += 1
            self.totals.refusals += 1
            self.result = EXHAUSTED
            return
        elif not affordable:
            state = FALLBACK
        for a in range(len(round.allowed) if state == FALLBACK else 0):
            round.allowed[a] = a == (self.fallback if action < 0 else action)
        if estimates.zoom.any and keep_to_grid(estimates.zoom, round):
            bound(estimates, round, 0, len(round.allowed))
        if round.is_rough and self.screens:
            make_contenders_exact(estimates, round)
        elif round.is_rough:
            make_all_exact(estimates, round)
        if not _ask_policy(self, round):
            self.result = FAILED if self.policy_round.failed else BAD_CHOICE
            return

        drawn = _draw(self, round)
        round.number, round.action = records.made, drawn if action < 0 else action
        _record(self, round, round.probabilities[drawn] if action < 0 else self.dictated_probability, state)
        self.result = round.number


@inlined
def choose(engine: Engine, now: float, plain: bool, to_come: int) -> int:
    """Unless the request is `plain`, `offer` has put it in the round."""
    round = engine.round
    engine.now, round.now, round.plain, round.to_come = now, now, plain, to_come
    engine.play(round)
    return engine.result


@routine
def offer(
    engine: Engine,
    context: np.ndarray,
    slots: np.ndarray,
    columns: np.ndarray,
    features: np.ndarray,
    known: np.ndarray,
    max_cost: np.ndarray,
) -> None:
    """Put a request in the round. The last three have a row for each of the `slots`, or none."""
    round = engine.round
    _clear(engine, round)
    engine.is_clear = False
    for a in range(len(round.offered)):
        round.offered[a] = False
    copy(context, round.x[0])
    for i, a in enumerate(slots):
        round.offered[a] = True
        if round.shared:
            copy(context, round.x[a])
            for j, column in enumerate(columns):
                round.x[a, column] = features[i, j]
        for outcome in range(len(round.known) if len(known) else 0):
            origin = engine.origin[outcome]
            gap = engine.side[outcome] * (known[i, max(origin, 0)] - engine.threshold[outcome])
            round.known[outcome, a] = known[i, outcome] if origin < 0 else gap if math.isnan(gap) else gap > 0
        for outcome in range(len(round.known) if len(max_cost) else 0):
            round.max_cost[outcome, a] = max_cost[i, outcome]


@inlined
def _clear(engine: Engine, round: Round) -> None:
    if not engine.is_clear:
        engine.is_clear = True
        copy(engine.active, round.offered)
        for outcome in range(len(round.known)):
            for a in range(len(round.offered)):
                round.known[outcome, a] = round.max_cost[outcome, a] = math.nan


@inlined
def _open_request(engine: Engine, round: Round) -> None:
    if round.plain:
        _clear(engine, round)
    offered, allowed, left_out = round.offered, round.allowed, round.left_out
    for a in range(len(offered)):
        allowed[a], left_out[a] = offered[a], 0 if offered[a] else UNAVAILABLE
    explore, narrowing, charge = round.explore, round.narrowing, round.charge
    for a in range(len(offered) if len(engine.limits) else 0):
        explore[a], narrowing[a], charge[a] = 1.0, 1.0, 0.0
    round.owed, round.owed_by = -1, 0.0


@inlined
def _is_overdue(engine: Engine) -> bool:
    """Whether the oldest decision expires, by count, with the request that is arriving."""
    records = engine.records
    if engine.refusals_age and records.oldest < records.made:
        return bool(
            engine.totals.requests - records.request[position(records, records.oldest)] >= engine.expiry_count - 1
        )
    return records.made - records.oldest >= engine.expiry_count


@inlined
def _restrict(engine: Engine, round: Round) -> bool:
    """Returns False if nothing is affordable."""
    if not len(engine.limits):
        return True
    if not narrow(round):
        return False
    for address in engine.limits:
        state_at(address, engine.any_limit).restrict(round)
    if round.owed >= 0:
        for a in range(len(round.allowed)):
            if round.allowed[a] and a != round.owed:
                round.left_out[a] = OTHER_OWED
        narrow(round)
    return True


@inlined
def _ask_policy(engine: Engine, round: Round) -> bool:
    """Make the policy's weights the true probabilities. Returns False if it failed, or gave no distribution."""
    asked = engine.policy_round
    if engine.is_copied:
        copy_round(round, asked)
    engine.policy.choose(asked)
    if asked.failed or not abs(add_up(asked.price)) < math.inf:
        return False
    if engine.is_copied:
        copy(asked.probabilities, round.probabilities)
        copy(asked.price, round.price)

    p, allowed, floors = round.probabilities, round.allowed, engine.estimates.score
    count = valid = 0
    for a in range(len(p)):
        weight = p[a] = p[a] if allowed[a] else 0.0
        count, valid = count + allowed[a], valid + (weight >= 0)
    total = add_up(p)
    if valid < len(p) or total == math.inf:
        return False
    even, explore = engine.explore / count, round.explore
    for a in range(len(p)):
        floors[a] = even * explore[a] * allowed[a]
    if engine.estimates.retrials.any and engine.estimates.tapers and even > 0 and not round.shared:
        raise_floors(engine.estimates.retrials, round, floors)
    scale = (1 - add_up(floors)) / (total if total > 1e-300 else count)
    for a in range(len(p)):
        p[a] = min(floors[a] + scale * (p[a] if total > 1e-300 else allowed[a]), 1.0)
    return True


@inlined
def _draw(engine: Engine, round: Round) -> int:
    engine.random += -0x61C8864680B583EB
    bits = np.uint64(engine.random)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    left, last = float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53, 0
    for a, probability in enumerate(round.probabilities):
        if probability > 0:
            left, last = left - probability, a
            if left < 0:
                break
    return last


@inlined
def _record(engine: Engine, round: Round, probability: float, state: int) -> None:
    """Record the decision, and book its predicted outcomes."""
    records, action = engine.records, round.action
    at = position(records, round.number)
    records.made += 1
    engine.totals.requests += 1
    records.action[at], records.probability[at], records.state[at] = action, probability, state
    records.time[at], records.request[at] = round.now, engine.totals.requests
    for outcome in range(len(round.known)):
        known = round.known[outcome, action]
        records.source[at, outcome] = PREDICTED if math.isnan(known) else KNOWN
        records.value[at, outcome], records.observed[at, outcome] = round.mean[outcome, action], 0
        if not math.isnan(known):  # it may never be reported, and the rows take their units from these moments
            add_value(engine.estimates.moments, outcome, known)
    engine.contexts.slot[at] = GONE
    if needs_context(engine, round.number):
        keep(engine.contexts, at, round.x[action if round.shared else 0])
    copy(round.accounts, records.accounts[at])
    for address in engine.limits:
        limit = state_at(address, engine.any_limit)
        limit.charge(round)
        price = limit.price
        for r in limit.own_rows:
            price = max(price, round.price[r])
        records.prices[at, limit.id] = price
    book(engine, round.number, -1, 1, False)
    if engine.any_default:
        lose_patience(engine.lateness)
    note_choice(engine.estimates.retrials, round, engine.estimates.hope)
    if engine.estimates.failures.any:
        note_try(engine.estimates.failures, action)


@compiled
def decide(engine: Engine, now: float, plain: bool, to_come: int) -> tuple[int, int, float, bool, float]:
    """Returns the decision's number (or why there is none), action, probability, if it is the fallback, and the price
    of the latest constraint."""
    for value in engine.round.x[0]:
        if abs(value) > LARGEST:
            return TOO_LARGE, 0, 0.0, False, 0.0
    number, records = choose(engine, now, plain, to_come), engine.records
    at = position(records, number)
    price = records.prices[at, records.prices.shape[1] - 1] if len(engine.limits) else 0.0
    number = FAILED if engine.round.failed else number
    return number, records.action[at], records.probability[at], records.state[at] == FALLBACK, price


put_offer = compiled(offer)

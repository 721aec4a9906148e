"""From the models' means and widths to the optimistic reward and costs that a policy sees."""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.moments import Moments
from tightrope._jit.state import Flag, Flags, Ints, Real, Reals, Reals2, State
from tightrope._jit.tables import state_at
from tightrope._persist.schema import Part, flags
from tightrope._utils.arrays import grown
from tightrope.bandit.exploration.retrials import Retrials
from tightrope.bandit.exploration.zooming import Zoom
from tightrope.bandit.failures import Failures, mix_in, take_out
from tightrope.bandit.models.base import Model
from tightrope.bandit.round import Round, lagrangian
from tightrope.bandit.rows import Rows, terms

_LAST_OPTIMISM = 0.1  # the share of it that is left at the horizon
# The objective's optimism: the most standard errors, and the ratio at which half of them apply. See `_optimism`.
_MOST_ERRORS, _HALF_WAY = 1.9, 5.0
_MOST_LEVEL_ERRORS, _LEVEL_HALF_WAY = 2.6, 16.0
_PRIOR_TRIALS = 3.0
_FEW_ARMS = 12  # with more, each has less optimism about its costs, or their trials would use up the budget
_SLACK = 6.0  # an action contends within this many spreads of the objective, over the decisions so far


class Estimates(State):
    rows: Rows
    first: Model
    addresses: Ints  # of every model
    moments: Moments  # of each outcome
    failures: Failures
    retrials: Retrials
    zoom: Zoom
    signed: Flags  # (outcomes,): whether a negative value has been seen; until then no bound goes below zero
    prior: Reals2  # (outcomes, actions): the prediction until the outcome is first observed, or NaN

    direction: Real  # 1 to maximise, -1 to minimise
    optimism: Real
    cost_optimism: Real
    tapers: Flag
    hope: Real  # the share of the optimism that is left
    cost_errors: Real
    to_come: Real  # values of the objective for each arm
    score: Reals

    _linked = ("first", "addresses")
    _schema: ClassVar = {
        "moments": Part(calls=("series", "outcomes")),
        **dict.fromkeys(("failures", "retrials", "zoom"), Part()),
        "signed": flags("outcomes"),
    }

    def __init__(self, rows: Rows, direction: float, memory: float) -> None:
        self.rows, self.direction, self.moments, self.failures = rows, direction, Moments(memory), Failures()
        self.retrials, self.zoom = Retrials(), Zoom()
        self.models: list[Model] = []

    def resize(self, models: list[Model], outcomes: int, actions: int) -> None:
        self.models, self.signed, self.score = models, grown(self.signed, outcomes), np.zeros(actions)
        self.prior = np.full((outcomes, actions), np.nan)
        self.moments.resize(outcomes)
        self.retrials.resize(actions, outcomes)
        self.retrials.moments, self.retrials.direction = self.moments, self.direction
        self._link()

    def _link(self) -> None:
        self.first, self.addresses = self.models[0], np.array([model._address for model in self.models])


@routine
def predict(estimates: Estimates, round: Round) -> None:
    """Fill in the predictions of the allowed actions. The widths may be rough."""
    left = 1 - round.t / round.horizon
    hope = max(left, _LAST_OPTIMISM) if estimates.tapers and left > 0 else 1.0
    arms = 1 if round.shared else len(round.allowed)
    share = math.sqrt(_FEW_ARMS / arms) if estimates.tapers and arms > _FEW_ARMS else 1.0
    estimates.hope, estimates.cost_errors = hope, hope * share * estimates.cost_optimism
    observed = estimates.moments.count[0] + 1  # with no end in sight, as many again are to come
    to_come = observed * (round.horizon - round.t) / (round.t + 1) if 0 < left < 1 else observed
    estimates.to_come = min(to_come, round.memory) / arms
    round.direction, round.is_rough = estimates.direction, False
    for address in estimates.addresses:
        state_at(address, estimates.first).predict_round(round)
    if estimates.failures.any:
        mix_in(estimates.failures, round, 0, len(round.allowed))
    _apply_known(estimates, round, 0, len(round.allowed))


@routine
def make_exact(estimates: Estimates, round: Round, action: int) -> None:
    """Give one action its exact widths, and the bounds that follow."""
    round.focus, failures = action, estimates.failures
    if failures.any:
        take_out(failures, round, action)
    for address in estimates.addresses:
        state_at(address, estimates.first).exact_width(round)
    if failures.any:
        mix_in(failures, round, action, action + 1)
    _apply_known(estimates, round, action, action + 1)
    bound(estimates, round, action, action + 1)


@routine
def make_all_exact(estimates: Estimates, round: Round) -> None:
    for a in range(len(round.allowed)):
        if round.allowed[a]:
            make_exact(estimates, round, a)


@routine
def make_contenders_exact(estimates: Estimates, round: Round) -> None:
    """Only the actions that could win at the last prices. An exact width costs features² to work out."""
    score, allowed, leader, best = estimates.score, round.allowed, 0, -math.inf
    lagrangian(round, score)
    for a in range(len(score)):
        score[a] = score[a] if allowed[a] else -math.inf
        best = max(best, score[a])
    for a in range(len(score)):
        leader += (a - leader) * (score[a] == best)
    slack = _SLACK * round.reward_unit / min(round.t + 1.0, round.memory)
    score[leader], started = -math.inf, False
    # If the leader wins even with no width at all, its width does not matter.
    unaided = best - (round.reward[leader] + round.charge[leader] - estimates.direction * round.mean[0, leader])
    for r in range(len(round.price)):
        unaided -= round.price[r] * estimates.cost_errors * _width(estimates.rows, round, r, leader)
    for a in range(len(score)):
        if score[a] <= min(unaided, best) - slack:
            continue
        if not started:
            make_exact(estimates, round, leader)
            best, started = _score(round, leader), True
        if score[a] > best - slack:
            make_exact(estimates, round, a)
            best = max(best, _score(round, a))


@inlined
def _score(round: Round, a: int) -> float:
    score = round.reward[a]
    for r in range(len(round.price)):
        score -= round.price[r] * round.cost[r, a]
    return float(score)


@inlined
def _width(rows: Rows, round: Round, r: int, a: int) -> float:
    width = abs(terms(rows, r, round.accounts)[0]) * round.width[rows.outcome[r], a]
    return float(width + abs(rows.per_weight[r]) * round.width[max(rows.per[r], 0), a])


@routine
def _apply_known(estimates: Estimates, round: Round, start: int, stop: int) -> None:
    for outcome in range(len(round.mean)):
        known, means = round.known[outcome, start:stop], round.mean[outcome, start:stop]
        if estimates.moments.count[outcome] == 0:
            for a in range(len(means)):
                for prior in (estimates.prior[outcome, start + a], round.max_cost[outcome, start + a]):
                    means[a] = means[a] if math.isnan(prior) else prior
        lowest = -math.inf if estimates.signed[outcome] or estimates.moments.count[outcome] == 0 else 0.0
        widths = round.width[outcome, start:stop]
        for a in range(len(known)):
            level, doubt, unknown = max(means[a], lowest), widths[a], math.isnan(known[a])
            means[a], widths[a] = level if unknown else known[a], doubt if unknown else 0.0


@inlined
def _optimism(estimates: Estimates, trials: float, width: float) -> float:
    """The standard errors to add to the objective, given its width in its own spreads.

    As in MOSS, they grow with the values to come over those so far, where "so far" is the geometric mean of the
    action's trials and what its width here is worth. Its mean over all contexts gets more of them, so that a few
    unlucky trials hide no action while there is time to use it.
    """
    to_come, count = estimates.to_come, trials + _PRIOR_TRIALS
    root = math.sqrt(to_come * min(width, _PRIOR_TRIALS**-0.5) / math.sqrt(count))
    of_level = _MOST_LEVEL_ERRORS * to_come / ((to_come + _LEVEL_HALF_WAY * count) * max(width * math.sqrt(count), 1.0))
    errors = max(_MOST_ERRORS * root / (root + _HALF_WAY), of_level, 0.0 if estimates.tapers else 1.0)
    return estimates.optimism * (estimates.hope if math.isnan(trials) else errors)


@routine
def bound(estimates: Estimates, round: Round, start: int, stop: int) -> None:
    """Work out the optimistic reward, and each row's optimistic cost, for these actions."""
    rows, mean, width = estimates.rows, round.mean, round.width
    reward, means, widths = round.reward[start:stop], mean[0, start:stop], width[0, start:stop]
    narrowing, charge = round.narrowing[start:stop], round.charge[start:stop]
    for a in range(len(narrowing) if not estimates.tapers else 0):
        narrowing[a] = 1.0
    trials, scale = round.trials[start:stop], 1 / round.reward_unit
    for a in range(len(reward)):
        errors = _optimism(estimates, trials[a], widths[a] * scale)
        reward[a] = estimates.direction * means[a] + errors * narrowing[a] * widths[a] - charge[a]
    for r in range(len(rows.owner)):
        cost, (weight, offset) = round.cost[r, start:stop], terms(rows, r, round.accounts)
        for a in range(len(cost)):
            cost[a] = offset
        if start <= rows.action[r] < stop:
            round.cost[r, rows.action[r]] += rows.action_weight[r]
        for outcome, factor in ((rows.outcome[r], weight), (rows.per[r], rows.per_weight[r])):
            if factor != 0:  # the bound that makes the cost lowest: an upper one for a lower limit
                means, widths = mean[outcome, start:stop], width[outcome, start:stop]
                shift = math.copysign(estimates.cost_errors, factor)
                lowest = -math.inf if estimates.signed[outcome] else 0.0
                for a in range(len(cost)):
                    cost[a] += factor * max(means[a] - shift * narrowing[a] * widths[a], min(means[a], lowest))
        if rows.floored[r] and estimates.tapers:
            # A dear action that is thought to be free in some context is taken there at any price.
            floors, means = rows.floor[r, start:stop], mean[rows.outcome[r], start:stop]
            widths = width[rows.outcome[r], start:stop]
            for a in range(len(cost)):
                floor = min(floors[a], means[a] + widths[a]) if floors[a] > 0 else -math.inf
                cost[a] = max(cost[a], offset + floor)

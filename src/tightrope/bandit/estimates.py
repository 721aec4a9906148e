"""From the models' means and widths to the optimistic reward and costs that a policy sees."""

import copy
import math
from collections.abc import Mapping

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.lowering import state_at
from tightrope._jit.state import Flag, Flags, Int, Ints, Real, Reals, State
from tightrope._utils.validation import unknown
from tightrope.bandit.ledger.budgets import Budgets, arm_of
from tightrope.bandit.ledger.rows import BUDGET, SHARE, Rows, terms
from tightrope.bandit.models.base import Model
from tightrope.bandit.models.kernel import Kernel
from tightrope.bandit.round import Round
from tightrope.bandit.settings import Settings


class Estimates(State):
    rows: Rows
    budgets: Budgets
    first: Model
    addresses: Ints  # of every model
    modelled: Int  # the outcomes after these are only tracked
    direction: Real  # 1 to maximise, -1 to minimise
    optimism: Real
    cost_optimism: Real
    tapers: Flag
    reward_errors: Real  # this round's optimism
    cost_errors: Real
    signed: Flags  # (outcomes,): whether a negative value has been seen; until then no bound goes below zero
    score: Reals

    _linked = ("first", "addresses")

    def __init__(self, settings: Settings, rows: Rows, budgets: Budgets, models: list[Model] | None) -> None:
        self.rows, self.budgets = rows, budgets
        self.modelled = len(settings.modelled)
        self.direction = -1 if settings.minimize else 1
        self.signed = np.zeros(len(settings.outcomes), bool)
        self.models = models or _models(settings)
        self._link()

    def _link(self) -> None:
        self.first, self.addresses = self.models[0], np.array([model._address for model in self.models])


def _models(settings: Settings) -> list[Model]:
    """A private copy of the model of each outcome."""
    names = settings.modelled
    given = settings.model if isinstance(settings.model, Mapping) else dict.fromkeys(names, settings.model)
    for name in given.keys() - set(names):
        raise unknown("outcome in model", name, names)
    copies: dict[tuple[int, int], Model] = {}
    for outcome, name in enumerate(names):
        model = given.get(name)
        if not isinstance(model, Model | None):
            raise TypeError(f"a model must be an instance of tr.Model, such as tr.Linear(), not {model!r}")
        key = id(model), -1 if model is None or model.joint else outcome
        if key not in copies:
            copies[key] = Kernel() if model is None else copy.deepcopy(model)
        copies[key].outcomes = np.append(copies[key].outcomes, outcome)
    return list(copies.values())


@routine
def estimate(estimates: Estimates, round: Round) -> None:
    """Fill in the predictions and bounds of the allowed actions. The widths may be rough."""
    left = 1 - round.t / round.horizon
    hope = max(left, 0.1) if estimates.tapers and left > 0 else 1.0
    estimates.reward_errors, estimates.cost_errors = hope * estimates.optimism, hope * estimates.cost_optimism
    round.direction = estimates.direction
    for address in estimates.addresses:
        state_at(address, estimates.first).predict_round(round)
    _bound(estimates, round, 0, len(round.allowed))


@routine
def sharpen(estimates: Estimates, round: Round, action: int) -> None:
    round.focus = action
    for address in estimates.addresses:
        state_at(address, estimates.first).exact_width(round)
    _bound(estimates, round, action, action + 1)


@routine
def sharpen_all(estimates: Estimates, round: Round) -> None:
    for a in range(len(round.allowed)):
        if round.allowed[a]:
            sharpen(estimates, round, a)


@routine
def sharpen_contenders(estimates: Estimates, round: Round) -> None:
    """Sharpen only the actions that could win at the last prices. An exact width costs features² to work out."""
    score, allowed, leader, best = estimates.score, round.allowed, 0, -math.inf
    lagrangian(round, score)
    for a in range(len(score)):
        score[a] = score[a] if allowed[a] else -math.inf
        best = max(best, score[a])
    for a in range(len(score)):
        leader += (a - leader) * (score[a] == best)
    slack = 6 * round.reward_unit / min(round.t + 1.0, round.memory)
    score[leader], sharpened = -math.inf, False
    # If the leader wins even with no width at all, its width does not matter.
    unaided = best - estimates.reward_errors * round.width[0, leader]
    for r in range(len(round.price)):
        unaided -= round.price[r] * estimates.cost_errors * _width(estimates.rows, round, r, leader)
    for a in range(len(score)):
        if score[a] <= min(unaided, best) - slack:
            continue
        if not sharpened:
            sharpen(estimates, round, leader)
            best, sharpened = _score(round, leader), True
        if score[a] > best - slack:
            sharpen(estimates, round, a)
            best = max(best, _score(round, a))


@inlined
def lagrangian(round: Round, score: np.ndarray) -> None:
    """Each action's reward less its costs at the current prices."""
    reward = round.reward
    for a in range(len(score)):
        score[a] = reward[a]
    for r in range(len(round.price)):
        price, cost = round.price[r], round.cost[r]
        if price > 0:
            for a in range(len(score)):
                score[a] -= price * cost[a]


@inlined
def _score(round: Round, a: int) -> float:
    score = round.reward[a]
    for r in range(len(round.price)):
        score -= round.price[r] * round.cost[r, a]
    return float(score)


@inlined
def _width(rows: Rows, round: Round, r: int, a: int) -> float:
    width = abs(terms(rows, r, round.groups)[0]) * round.width[rows.outcome[r], a]
    return float(width + abs(rows.per_weight[r]) * round.width[max(rows.per[r], 0), a])


@routine
def _bound(estimates: Estimates, round: Round, start: int, stop: int) -> None:
    rows, budgets, mean, width = estimates.rows, estimates.budgets, round.mean, round.width
    for b in range(len(budgets.total)):  # until any cost is heard, max_cost is all there is to pace by
        if math.isnan(budgets.worst[b]) and not math.isnan(budgets.max_cost[b, 0]):
            for a in range(start, stop):
                if round.allowed[a]:
                    mean[budgets.outcome[b], a] = budgets.max_cost[b, arm_of(budgets, a)]
    if estimates.tapers and len(budgets.total) and budgets.open[0] > 0 and budgets.heard.shape[1] > 1:
        heard, waiting = budgets.heard[0], budgets.estimated[0]
        # Trials under way will narrow the widths, so they need not be repeated.
        for a in range(np.uint64(start), np.uint64(stop)):
            if 10 * waiting[a] > heard[a] > 0:
                for outcome in range(len(mean)):
                    width[outcome, a] *= math.sqrt(heard[a] / (heard[a] + waiting[a]))
    for outcome in range(len(mean)):
        lowest = -math.inf if estimates.signed[outcome] else 0.0
        known, means, widths = round.known[outcome, start:stop], mean[outcome, start:stop], width[outcome, start:stop]
        for a in range(len(known)):
            level, doubt, unknown = max(means[a], lowest), widths[a], math.isnan(known[a])
            means[a], widths[a] = level if unknown else known[a], doubt if unknown else 0.0
    reward, means, widths = round.reward[start:stop], mean[0, start:stop], width[0, start:stop]
    direction, errors = estimates.direction, estimates.reward_errors
    for a in range(len(reward)):
        reward[a] = direction * means[a] + errors * widths[a]
    for r in range(len(rows.kind)):
        cost, (weight, offset) = round.cost[r, start:stop], terms(rows, r, round.groups)
        for a in range(len(cost)):
            cost[a] = offset
        if rows.kind[r] == SHARE:
            if start <= rows.subject[r] < stop:
                round.cost[r, rows.subject[r]] += rows.sign[r]
            continue
        for outcome, factor in ((rows.outcome[r], weight), (rows.per[r], rows.per_weight[r])):
            if outcome >= 0:  # the bound that makes the cost lowest: an upper one for a lower limit
                means, widths = mean[outcome, start:stop], width[outcome, start:stop]
                shift = math.copysign(estimates.cost_errors, factor)
                lowest = -math.inf if estimates.signed[outcome] else 0.0
                for a in range(len(cost)):
                    cost[a] += factor * max(means[a] - shift * widths[a], min(means[a], lowest))
        if rows.kind[r] == BUDGET and estimates.tapers and budgets.heard.shape[1] > 1:
            # A dear action that is thought to be free in some context is taken there at any price.
            floors = budgets.floor[rows.subject[r], start:stop]
            means, widths = mean[rows.outcome[r], start:stop], width[rows.outcome[r], start:stop]
            for a in range(len(cost)):
                floor = min(floors[a], means[a] + widths[a]) if floors[a] > 0 else -math.inf
                cost[a] = max(cost[a], offset + floor)

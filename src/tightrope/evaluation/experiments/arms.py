"""Optimistic³'s Figure 2: ten arms with stochastic or adversarial outcomes."""

from functools import partial

import numpy as np

from tightrope.bandit.models.mean import Mean
from tightrope.bandit.policies.best_of_both import BestOfBoth
from tightrope.bandit.policies.beyond import BeyondPrimalDual
from tightrope.evaluation.experiments import Settings, _contest
from tightrope.evaluation.experiments._contest import DEFAULT, RIVALS, UNCAPPED, Entrant, Problem
from tightrope.evaluation.report.page import Report

_ARMS, _SEARCHES = 10, 8
ENTRANTS = (
    DEFAULT,
    Entrant("BestOfBoth, as published", BestOfBoth, fixed=UNCAPPED),
    Entrant("BestOfBoth, r/π", BestOfBoth, fixed=UNCAPPED | {"estimator": "reward"}),
    Entrant("BestOfBoth", BestOfBoth, {"alpha/√T": (0.06, 0.12, 0.25, 0.5), "gamma": (0.001, 0.01, 0.04)}, UNCAPPED),
    Entrant("BeyondPrimalDual", BeyondPrimalDual, {"rate·√T": (1, 2, 4, 8), "bonus": (0.1, 0.3, 0.6)}, UNCAPPED),
    *RIVALS,
)


def world(adversarial: bool, random: np.random.Generator, rounds: int) -> Problem:
    means = np.array([random.uniform(0, 1, _ARMS), _contest.arm_costs(random, _ARMS)])[:, None]
    heights, speeds = random.uniform(0, 0.2, (2, 2, 1, _ARMS))
    reward, cost = means + adversarial * heights * np.sin(speeds * np.arange(1, rounds + 1)[:, None])
    # If no fixed mix keeps the constraint over the waves, the cheapest arm is the standard.
    mean_cost = cost.mean(0, keepdims=True)
    best = _contest.optimum(reward.mean(0, keepdims=True), mean_cost - max(mean_cost.min(), 0))
    return Problem(reward, cost, _contest.noisy(random, reward, cost), best, Mean())


def run(settings: Settings) -> Report:
    count, rounds = settings.trials or 50, settings.rounds or 10_000
    tables, charts, searches = [], [], min(_SEARCHES, count)
    for title, adversarial in (("Stochastic", False), ("Adversarial", True)):
        drawn = partial(world, adversarial)
        entrants = _contest.search(drawn, ENTRANTS, rounds, searches, settings)
        curves = _contest.contest(drawn, entrants, rounds, count, settings)
        table, pair = _contest.standings(title, entrants, curves, rounds)
        tables.append(table)
        charts += pair
    notes = [f"T = {rounds:,}. Regret is against the best fixed mix of arms that keeps the constraint."]
    return Report("Optimistic³: Figure 2", tables, charts, notes + _contest.rules(count, searches))

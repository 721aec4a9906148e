"""Optimistic³'s Theorem 6.1: regret under a hard budget, as the budget shrinks."""

import math
from functools import partial

import numpy as np

from tightrope.bandit.constraints.budget.budget import Budget
from tightrope.bandit.models.linear import Linear
from tightrope.evaluation import trials
from tightrope.evaluation.experiments import Settings, _contest
from tightrope.evaluation.experiments._contest import CONTEXTS, DEFAULT, EXACT, RIVALS, Problem
from tightrope.evaluation.report.charts import Chart, Line
from tightrope.evaluation.report.page import Estimate, Report, Table

_PACES, _ACTIONS, _SEARCHES = (0.25, 0.05, 0.01, 0.002), 5, 4
ENTRANTS = (DEFAULT, EXACT, *RIVALS)


def world(pace: float, random: np.random.Generator, rounds: int) -> Problem:
    """Rewards and costs are 0 or 1. Action 0 does nothing, and is all that is left once the budget is spent."""
    acts = np.arange(_ACTIONS) > 0
    reward, spend = means = random.uniform(0.1, 0.9, (2, len(CONTEXTS), _ACTIONS)) * acts
    x = random.integers(len(CONTEXTS), size=rounds)
    earned, spent = (random.random((2, rounds, 1)) < means[:, x]).astype(float)
    budget = Budget("cost", total=pace * rounds, max_cost=acts.astype(float).tolist())
    best, observed = _contest.optimum(reward, spend - pace), {"reward": earned, "cost": spent}
    return Problem(reward[x], spent - pace, observed, best, Linear(), CONTEXTS[x], constraint=budget)


def run(settings: Settings) -> Report:
    count, rounds = settings.trials or 30, settings.rounds or 10_000
    tables, regrets, shares, searches = [], [], [], min(_SEARCHES, count)
    for pace in _PACES:
        drawn, total = partial(world, pace), pace * rounds
        entrants = _contest.search(drawn, ENTRANTS, rounds, searches, settings)
        curves = _contest.contest(drawn, entrants, rounds, count, settings)
        reward, over, regret = curves[..., -1].T  # by entrant and trial
        best = reward + regret
        scale = (1 + best / total) * math.sqrt(rounds)
        figures = regret, regret / scale, reward / best, over + total
        rows = [
            [entrant.name, *(Estimate(*trials.interval(each[i])) for each in figures), worst, entrant.describe()]
            for i, (entrant, worst) in enumerate(zip(entrants, over.round(6).max(1, initial=0), strict=True))
        ]
        columns = "Policy", "Regret", "Over (1 + ν*/b)√T", "Share of optimum", "Spent", "Worst overspend", "Settings"
        tables.append(Table(f"Budget {total:,g}", columns, rows))
        regrets.append(regret)
        shares.append(reward / best)
    charts = []
    for words, figure in (("regret", regrets), ("share of the optimum", shares)):
        mean, low, high = np.transpose(trials.interval(figure, 2), (0, 2, 1))
        x = np.multiply(_PACES, rounds)
        lines = [Line(e.name, x, mean[i], low[i], high[i], dots=True) for i, e in enumerate(ENTRANTS)]
        charts.append(Chart(f"Under a hard budget: {words}", "budget", words, lines, log="x"))
    notes = [
        f"T = {rounds:,}, with {len(CONTEXTS)} contexts and {_ACTIONS} actions, one of which does nothing. "
        "ν* is the optimum's reward per round and b the budget per round.",
        "The ledger stops every policy at the budget, so violation shows as regret.",
    ]
    means, _, searched = _contest.rules(count, searches)
    return Report("Optimistic³: knapsacks", tables, charts, [*notes, means, searched])

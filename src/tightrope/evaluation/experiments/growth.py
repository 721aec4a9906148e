"""Optimistic³'s Theorem 5.1: how regret and violation grow with T as the Slater margin shrinks to 0."""

from functools import partial

import numpy as np

from tightrope.bandit.models.linear import Linear
from tightrope.bandit.policies.loe2d import LOE2D
from tightrope.evaluation import trials
from tightrope.evaluation.experiments import Settings, _contest
from tightrope.evaluation.experiments._contest import CONTEXTS, DEFAULT, EXACT, RIVALS, UNCAPPED, Entrant, Problem
from tightrope.evaluation.report.charts import Chart, Line
from tightrope.evaluation.report.page import Estimate, Report, Table
from tightrope.evaluation.trials import Floats

_MARGINS, _ACTIONS, _SEARCHES = (0.3, 0.1, 0.01, 0.0), 4, 4
ENTRANTS = (DEFAULT, EXACT, Entrant("LOE2D, as published", LOE2D, fixed=UNCAPPED), *RIVALS)


def world(margin: float, random: np.random.Generator, rounds: int) -> Problem:
    """Dearer actions tend to earn more. Always taking the cheapest has a mean cost of −margin."""
    cost = np.sort(random.uniform(0, 0.7, (len(CONTEXTS), _ACTIONS)))
    reward = cost + random.uniform(0, 0.3, cost.shape)
    cost = cost - cost[:, :1] - margin
    order = random.permuted(np.tile(np.arange(_ACTIONS), (len(CONTEXTS), 1)), axis=1)
    reward, cost = np.take_along_axis(reward, order, 1), np.take_along_axis(cost, order, 1)
    x = random.integers(len(CONTEXTS), size=rounds)
    observed = _contest.noisy(random, reward[x], cost[x])
    return Problem(reward[x], cost[x], observed, _contest.optimum(reward, cost), Linear(), CONTEXTS[x])


def exponent(horizons: list[int], sizes: Floats) -> Estimate | None:
    """The slope of log mean size on log T, with a bootstrap interval. None if a mean is too small to have one."""
    if len(horizons) < 2 or sizes.mean(0).min() < 1:
        return None
    resampled = sizes[np.random.default_rng(0).integers(len(sizes), size=(1000, len(sizes)))].mean(1)
    slopes = np.polyfit(np.log(horizons), np.log(np.vstack([sizes.mean(0), resampled]).clip(1)).T, 1)[0]
    return Estimate(slopes[0], *np.quantile(slopes[1:], [0.025, 0.975]))


def run(settings: Settings) -> Report:
    count, longest = settings.trials or 20, settings.rounds or 100_000
    horizons = sorted({max(round(longest / 10 ** (half / 2)), 1) for half in range(5)})
    tables, charts, searches, middle = [], [], min(_SEARCHES, count), horizons[len(horizons) // 2]
    for margin in _MARGINS:
        drawn, title = partial(world, margin), f"Slater margin {margin:g}"
        entrants = _contest.search(drawn, ENTRANTS, middle, searches, settings)
        # By entrant, trial and horizon.
        ends = np.array([_contest.contest(drawn, entrants, rounds, count, settings)[..., -1] for rounds in horizons]).T
        regret, violation = ends[2], np.maximum(ends[1], 0)
        rows = [
            [
                entrant.name,
                *(Estimate(*trials.interval(own[:, -1])), exponent(horizons, abs(own))),
                *(Estimate(*trials.interval(over[:, -1])), exponent(horizons, over)),
                entrant.describe(),
            ]
            for entrant, own, over in zip(entrants, regret, violation, strict=True)
        ]
        tables.append(Table(title, ["Policy", "Regret", "Its exponent", "Violation", "Its exponent", "Settings"], rows))
        for words, sizes in (("size of the regret", abs(regret)), ("violation", violation)):
            mean, low, high = np.maximum(trials.interval(sizes, 1), 1)
            lines = [Line(e.name, horizons, mean[i], low[i], high[i], dots=True) for i, e in enumerate(entrants)]
            lines.append(Line("√T", horizons, np.sqrt(horizons), reference=True))
            charts.append(Chart(f"{title}: {words}", "T", f"{words}, drawn from 1 up", lines, log=True))
    notes = [
        f"{len(CONTEXTS)} contexts and {_ACTIONS} actions. Each horizon from {horizons[0]:,} to {longest:,} is a run "
        f"of its own, and the table has the longest. The search was at T = {middle:,}.",
        "Overspending makes regret negative, so its exponent is that of its absolute value. An exponent is left out "
        "where the mean falls below 1 at some T.",
    ]
    return Report("Optimistic³: growth with T", tables, charts, notes + _contest.rules(count, searches))

"""Optimistic-COCO's Theorem 1: regret follows sqrt(V) and violation stays bounded, up to a million rounds."""

import numpy as np

from tightrope.convex.vectors import Floats
from tightrope.evaluation import trials
from tightrope.evaluation.backtest.optimizer import backtest_optimizer
from tightrope.evaluation.experiments import Settings, _coco
from tightrope.evaluation.report.charts import Chart, Line
from tightrope.evaluation.report.page import Estimate, Report, Table

_NOISES = 0.0, 0.01, 0.1, 1.0
_METHODS = "AutoCOCO", "OptimisticCOCO"
_LEAST_VARIATION = 100  # below it, the regret of getting started hides the growth


def _trial(noise: float, horizons: list[int], seed: int, number: int) -> Floats:
    """Regret, peak violation and variation, by horizon and method.

    The mean loss pushes straight at the nearest constraint. So that one binds, and along it only the noise decides
    which point is best in hindsight: no learner can have less regret than about sqrt(V).
    """
    random = np.random.default_rng([seed, number])
    A, b = _coco.draw_constraints(random)
    norms = np.linalg.norm(A, axis=1)
    nearest = (b / norms).argmin()
    losses = noise * random.uniform(-1, 1, (horizons[-1], 2)) - A[nearest] / norms[nearest]
    found = []
    for rounds in horizons:
        runs = backtest_optimizer(_coco.default(A, b), losses[:rounds], against=[_coco.published(A, b, losses)]).runs
        found.append([[run.regret, run.peak_violation, run.status.gradient_variation] for run in runs.values()])
    return np.array(found, float)


def run(settings: Settings) -> Report:
    count, longest = settings.trials or 20, settings.rounds or 1_000_000
    horizons = sorted({max(longest // 10**power, 1) for power in range(4)})
    tasks = [(noise, horizons, settings.seed, number) for noise in _NOISES for number in range(count)]
    results = trials.run(_trial, tasks, jobs=settings.jobs, cluster=settings.cluster, progress=settings.progress)
    # Each of these is indexed by end of the interval, noise, horizon and method.
    regret, peak, variation = np.moveaxis(
        np.array(trials.interval(np.reshape(results, (len(_NOISES), count, len(horizons), len(_METHODS), 3)), 1)), -1, 0
    )
    V = variation[0, :, :, 0]
    rows = [
        [noise, rounds, V[i, j], *(Estimate(*figure[:, i, j, k]) for k in range(2) for figure in (regret, peak))]
        for i, noise in enumerate(_NOISES)
        for j, rounds in enumerate(horizons)
    ]
    columns = [f"{name} {figure}" for name in _METHODS for figure in ("regret", "peak violation")]
    fits, charts = [], []
    for k, name in enumerate(_METHODS):
        used = (V >= _LEAST_VARIATION) & (regret[0, ..., k] > 0)
        exponent = np.polyfit(np.log(V[used]), np.log(regret[0, ..., k][used]), 1)[0] if used.sum() > 2 else None
        fits.append([name, exponent, peak[0, :, 0, k].max(), peak[0, :, -1, k].max()])
        drawn = np.where(regret[0, ..., k] > 0, regret[0, ..., k], np.nan)  # the axis is logarithmic
        growth = [Line(f"noise {n:g}", V[i], drawn[i], dots=True) for i, n in enumerate(_NOISES) if n]
        ends = np.array([1.0, max(V.max(), 10.0)])
        growth.append(Line("sqrt(V)", ends, np.sqrt(ends), reference=True))
        peaks = [Line(f"noise {n:g}", horizons, peak[0, i, :, k], dots=True) for i, n in enumerate(_NOISES)]
        charts.append(Chart(f"{name}: regret", "gradient variation V", "regret", growth, log=True))
        charts.append(Chart(f"{name}: violation", "rounds", "peak cumulative violation", peaks, log="x"))
    summary = ["Method", "Exponent of regret in V", *(f"Peak violation by round {horizons[j]:,}" for j in (0, -1))]
    notes = [
        f"Means of {count} runs, with 95% intervals. The summary gives the largest mean peak of any noise level.",
        f"The exponent is fitted where V is at least {_LEAST_VARIATION}. The theorem allows 0.5.",
    ]
    tables = [Table("Summary", summary, fits), Table("Runs", ["Noise", "Rounds", "V", *columns], rows)]
    return Report("Optimistic-COCO: regret and gradient variation", tables, charts, notes)

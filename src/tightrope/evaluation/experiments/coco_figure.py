"""Optimistic-COCO's Figure 1: regret and violation in a dynamic and a slowly changing environment."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tightrope.convex.methods.mahdavi import Mahdavi
from tightrope.convex.methods.qiu import Qiu
from tightrope.convex.methods.yu_neely import YuNeely
from tightrope.convex.methods.yu_neely_wei import YuNeelyWei
from tightrope.convex.vectors import Floats
from tightrope.evaluation import trials
from tightrope.evaluation.backtest.optimizer import backtest_optimizer, sampled
from tightrope.evaluation.experiments import Settings, _coco
from tightrope.evaluation.report.charts import Chart, Line
from tightrope.evaluation.report.page import Estimate, Report, Table


def _dynamic(random: np.random.Generator, rounds: int) -> Floats:
    t = np.arange(1, rounds + 1)[:, None]
    tenths = 10 * t / rounds  # the paper's 1,500, 2,000, 3,500 and 4,000 of 5,000 rounds
    signs = np.where(((tenths > 3) & (tenths < 4)) | ((tenths > 7) & (tenths < 8)), 1, -1)
    noise, trend = random.uniform(-1, 1, (rounds, 2)) * t**0.1, random.uniform(0, 1, (rounds, 2)) * signs
    return np.asarray(noise + trend + (-1.0) ** random.permutation(t))


def _slow(random: np.random.Generator, rounds: int) -> Floats:
    return np.repeat(random.uniform(0, 1, (rounds // 100 + 1, 2)), 100, axis=0)[:rounds]


ENVIRONMENTS: dict[str, Callable[[np.random.Generator, int], Floats]] = {
    "Dynamic": _dynamic,
    "Slow": _slow,
    "Slow, sign flipped": lambda random, rounds: -_slow(random, rounds),
    "Fixed loss": lambda random, rounds: np.tile(-random.uniform(0, 1, 2), (rounds, 1)),
}


def _trial(environment: str, rounds: int, seed: int, number: int) -> dict[str, tuple[Any, ...]]:
    random = np.random.default_rng([seed, number])
    A, b = _coco.draw_constraints(random)
    losses = ENVIRONMENTS[environment](random, rounds)
    rivals = [
        _coco.published(A, b, losses),
        Mahdavi(rounds, F=_coco.largest_norm(losses)),
        YuNeelyWei(rounds),
        YuNeely(rounds),
        Qiu(float((np.diff(losses, axis=0) ** 2).sum())),
    ]
    runs, shown = backtest_optimizer(_coco.default(A, b), losses, against=rivals).runs, sampled(rounds)
    return {name: (np.asarray(r.regrets)[shown], r.violations[shown], r.peak_violation) for name, r in runs.items()}


def run(settings: Settings) -> Report:
    count, rounds = settings.trials or 20, settings.rounds or 5000
    tasks = [(name, rounds, settings.seed, number) for name in ENVIRONMENTS for number in range(count)]
    results = trials.run(_trial, tasks, jobs=settings.jobs, cluster=settings.cluster, progress=settings.progress)
    tables, charts, x = [], [], sampled(rounds) + 1
    for place, environment in enumerate(ENVIRONMENTS):
        found = results[place * count : (place + 1) * count]
        rows, regrets, violations = [], [], []
        for name in found[0]:
            regret, violation, peak = (trials.interval([each[name][part] for each in found]) for part in range(3))
            ends = (Estimate(*(curve[-1] for curve in band)) for band in (regret, violation))
            rows.append([name, *ends, Estimate(*peak)])
            regrets.append(Line(name, x, *regret))
            violations.append(Line(name, x, *violation))
        tables.append(Table(environment, ["Method", "Regret", "Violation", "Peak violation"], rows))
        charts.append(Chart(f"{environment}: regret", "round", "regret", regrets))
        charts.append(Chart(f"{environment}: violation", "round", "largest cumulative violation", violations))
    notes = [
        f"Means of {count} runs of {rounds:,} rounds, with 95% intervals. Each run draws its own constraints.",
        "Read regret beside violation: breaking a constraint lowers it. So does following a moving optimum.",
        "Dynamic and Slow are the paper's. In Slow the constraints never bind; with its sign flipped they do.",
        "AutoCOCO is told nothing. The others get the true bounds, horizon or variation that their formulas ask for.",
    ]
    return Report("Optimistic-COCO: Figure 1", tables, charts, notes)

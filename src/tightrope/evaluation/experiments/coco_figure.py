"""Optimistic-COCO's Figure 1: regret and violation in a dynamic and a slowly changing environment."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tightrope.convex.methods.base import Method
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


_FACTORS = 2.0 ** np.arange(-8, 3)  # multiply the constant that sets a method's step
_MOST_PEAK = 5.0  # the mean peak violation of a setting that counts as keeping the constraints
_SEARCHES = 5


def _draw(environment: str, rounds: int, *seed: int) -> tuple[Floats, Floats, Floats]:
    random = np.random.default_rng(seed)
    return *_coco.draw_constraints(random), ENVIRONMENTS[environment](random, rounds)


def _scaled(A: Floats, b: Floats, losses: Floats) -> dict[str, Callable[[float], Method]]:
    """The methods with bounded violation, each given a factor. At 1 they have the constants of their theorems."""
    H = float(np.linalg.norm(A, axis=1).sum())
    variation = float((np.diff(losses, axis=0) ** 2).sum())
    return {
        "OptimisticCOCO": lambda factor: _coco.published(A, b, losses, factor),
        "YuNeely": lambda factor: YuNeely(max(round(factor**2 * len(losses)), 1)),
        "Qiu": lambda factor: Qiu(factor**2 * variation, H=factor * H),
    }


def _search(environment: str, rounds: int, seed: int) -> dict[str, float]:
    """For each method, the factor with the least regret among those that keep the constraints, on draws of its own."""
    found: dict[str, list[Any]] = {}
    for number in range(_SEARCHES):
        A, b, losses = _draw(environment, rounds, seed, number, 1)
        for name, make in _scaled(A, b, losses).items():
            runs = backtest_optimizer(_coco.default(A, b), losses, against=list(map(make, _FACTORS))).runs
            found.setdefault(name, []).append([(run.loss, run.peak_violation) for run in runs.values()][1:])
    means = {name: np.mean(each, axis=0).T for name, each in found.items()}
    return {name: _FACTORS[np.lexsort((loss, peak.clip(_MOST_PEAK)))[0]] for name, (loss, peak) in means.items()}


def _trial(environment: str, rounds: int, factors: dict[str, float], *seed: int) -> dict[str, tuple[Any, ...]]:
    A, b, losses = _draw(environment, rounds, *seed)
    rivals = {"Mahdavi": Mahdavi(rounds, F=_coco.largest_norm(losses)), "YuNeelyWei": YuNeelyWei(rounds)}
    for name, make in _scaled(A, b, losses).items():
        rivals |= {name: make(1.0), f"{name}, searched": make(factors[name])}
    runs, shown = backtest_optimizer(_coco.default(A, b), losses, against=rivals).runs, sampled(rounds)
    return {name: (np.asarray(r.regrets)[shown], r.violations[shown], r.peak_violation) for name, r in runs.items()}


def run(settings: Settings) -> Report:
    count, rounds, seed = settings.trials or 20, settings.rounds or 5000, settings.seed
    share = partial(trials.run, jobs=settings.jobs, cluster=settings.cluster, progress=settings.progress)
    factors = dict(zip(ENVIRONMENTS, share(_search, [(name, rounds, seed) for name in ENVIRONMENTS]), strict=True))
    results = share(_trial, [(name, rounds, factors[name], seed, n) for name in ENVIRONMENTS for n in range(count)])
    tables, charts, x = [], [], sampled(rounds) + 1
    for place, environment in enumerate(ENVIRONMENTS):
        found = results[place * count : (place + 1) * count]
        rows, regrets, violations = [], [], []
        for name in found[0]:
            regret, violation, peak = (trials.interval([each[name][part] for each in found]) for part in range(3))
            ends = (Estimate(*(curve[-1] for curve in band)) for band in (regret, violation))
            rows.append(
                [
                    name,
                    *ends,
                    Estimate(*peak),
                    factors[environment].get(name.removesuffix(", searched")) if "," in name else None,
                ]
            )
            regrets.append(Line(name, x, *regret))
            violations.append(Line(name, x, *violation))
        tables.append(Table(environment, ["Method", "Regret", "Violation", "Peak violation", "Factor"], rows))
        charts.append(Chart(f"{environment}: regret", "round", "regret", regrets))
        charts.append(Chart(f"{environment}: violation", "round", "largest cumulative violation", violations))
    notes = [
        f"Means of {count} runs of {rounds:,} rounds, with 95% intervals. Each run draws its own constraints.",
        "Read regret beside violation: breaking a constraint lowers it. So does following a moving optimum.",
        "Dynamic and Slow are the paper's. In Slow the constraints never bind; with its sign flipped they do.",
        "AutoCOCO is told nothing. The others get the true bounds, horizon or variation that their formulas ask for.",
        f"Searched: on {_SEARCHES} other draws, the factor with the least regret at a peak violation of at most "
        f"{_MOST_PEAK:g}. It multiplies F and M, Yu-Neely's √horizon, or Qiu's H and √variation.",
    ]
    return Report("Optimistic-COCO: Figure 1", tables, charts, notes)

"""How much of the saving from a moving optimum the Optimizer gets, with hints and with late feedback.

    python benchmarks/optimizer_forecasts.py [--rounds 4000] [--seeds 3] [--delay 6]

Each cell is the share of the saving between the best fixed point and the best moving one, and then how far the worst
row's mean ended past its limit. The default was designed with the sites in view. The other two were held out.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize, signal
from scipy.optimize import LinearConstraint

import tightrope as tr


@dataclass
class Problem:
    """A loss that is linear in each round's `data`, under mean(rows @ x) <= limits."""

    domain: object
    data: np.ndarray
    rows: np.ndarray
    limits: np.ndarray
    loss: Callable  # (data, x)
    gradient: Callable
    respond: Callable  # (data, slopes): the points that minimise loss + slopes @ x, for many rounds at once


def cycle(rounds, period, phases):
    return np.sin(2 * np.pi * (np.arange(rounds)[:, None] / period + phases))


def wander(random, rounds, width, kept):
    return signal.lfilter([np.sqrt(1 - kept**2)], [1, -kept], random.normal(size=(rounds, width)), axis=0)


def sites(prices, congestion, rows, limits):
    def respond(prices, slopes):
        costs = prices + slopes
        order = costs.argsort(axis=1)
        ranked, ease = np.take_along_axis(costs, order, 1), 1 / congestion[order]
        level = ((1 + (ranked * ease).cumsum(axis=1)) / ease.cumsum(axis=1)).min(axis=1, keepdims=True)
        return np.maximum(level - costs, 0) / congestion

    def loss(prices, x):
        return (prices * x + congestion * x**2 / 2).sum(axis=-1)

    return Problem(tr.Simplex(len(congestion)), prices, rows, limits, loss, lambda p, x: p + congestion * x, respond)


def four_sites(random, rounds):
    prices = [50, 45, 55, 40] + 20 * cycle(rounds, 24, np.arange(4) / 4) + random.normal(0, 2, (rounds, 4))
    carbon = (
        [200, 450, 100, 600] * (1 + 0.3 * cycle(rounds, 24, random.random(4))) * random.normal(1, 0.03, (rounds, 4))
    )
    return sites(prices, np.full(4, 60.0), carbon[:, None], np.array([280.0]))


def twelve_sites(random, rounds):
    """Sites of unequal size, prices that also wander and have a week, and limits on both carbon and water."""
    prices = (
        random.uniform(40, 60, 12)
        + 12 * cycle(rounds, 24, random.random(12))
        + 5 * cycle(rounds, 168, random.random(12))
    )
    prices += 8 * wander(random, rounds, 12, 0.95)
    carbon = random.uniform(50, 700, 12) * np.exp(0.25 * wander(random, rounds, 12, 0.9))
    rows = np.stack([carbon, np.tile(random.uniform(0.5, 3, 12), (rounds, 1))], axis=1)
    return sites(prices, 40 * 10 ** random.random(12), rows, 0.8 * rows.mean(axis=(0, 2)))


def radio(random, rounds):
    """Power for 20 channels whose worth wanders, with logarithmic returns and a limit on the mean power."""
    return Problem(
        tr.Box(np.zeros(20), 1),
        np.exp(0.7 * wander(random, rounds, 20, 0.97)) * random.uniform(0.5, 2, 20),
        np.ones((rounds, 1, 20)),
        np.array([5.0]),
        lambda worth, x: -(worth * np.log(x + 0.2)).sum(axis=-1),
        lambda worth, x: -worth / (x + 0.2),
        lambda worth, slopes: np.clip(worth / np.maximum(slopes, 1e-9) - 0.2, 0, 1),
    )


def batch_jobs(random, rounds):
    """Six machines at spiky spot prices must do the work of two on average. The loss is nearly linear."""
    prices = np.exp(0.3 * cycle(rounds, 24, 0.2 * random.random(6)) + 0.3 * wander(random, rounds, 6, 0.8))
    prices *= np.where(random.random((rounds, 6)) < 0.01, 5, 1)
    return Problem(
        tr.Box(np.zeros(6), 1),
        prices,
        -np.ones((rounds, 1, 6)),
        np.array([-2.0]),
        lambda prices, x: (prices * x + 0.01 * x**2).sum(axis=-1),
        lambda prices, x: prices + 0.02 * x,
        lambda prices, slopes: np.clip(-(prices + slopes) / 0.02, 0, 1),
    )


def optimum(problem, data, rows):
    """The least mean loss when every round is known beforehand, and its prices, from the dual."""
    unit = np.abs(problem.gradient(data, problem.domain.center)).mean() / np.abs(rows).mean(axis=(0, 2))

    def dual(scaled):
        x = problem.respond(data, (scaled * unit) @ rows)
        excess = np.einsum("tmd,td->m", rows, x) / len(x) - problem.limits
        return -problem.loss(data, x).mean() - (scaled * unit) @ excess, -excess * unit

    found = optimize.minimize(dual, np.ones(len(unit)), jac=True, bounds=[(0, None)] * len(unit), tol=1e-12)
    return -found.fun, found.x * unit


def learner(problem, lag=None, delay=0, noise=False):
    """Hinted with the data of `lag` rounds ago, or of a random round."""
    data, optimizer, points = problem.data, tr.Optimizer(problem.domain), []
    revealed = [LinearConstraint(rows, ub=problem.limits) for rows in problem.rows]
    sources = np.random.default_rng(0).permutation(len(data)) if noise else np.arange(len(data)) - (lag or 0)
    for t, source in enumerate(sources):
        if (lag is not None or noise) and source >= 0:
            points.append(optimizer.decide(hint=partial(problem.gradient, data[source]), constraints=revealed[source]))
        else:
            points.append(optimizer.decide())
        if (due := t - delay) >= 0:
            optimizer.learn(problem.gradient(data[due], points[due]), revealed[due], at=points[due] if delay else None)
    return np.array(points)


def dual_rule(problem, step):
    """The exact best response to the last round's data, at prices that follow the excess."""
    prices, points = np.zeros(len(problem.limits)), [problem.domain.center]
    for data, rows in zip(problem.data[:-1], problem.rows, strict=False):
        prices = np.maximum(prices + step * (rows @ points[-1] - problem.limits) / np.abs(problem.limits), 0)
        points.append(problem.respond(data[None], prices @ rows)[0])
    return np.array(points)


def scores(problem, delay=6):
    fixed, _ = optimum(problem, problem.data.mean(axis=0)[None], problem.rows.mean(axis=0)[None])
    moving, prices = optimum(problem, problem.data, problem.rows)

    def score(x):
        over = (np.einsum("tmd,td->m", problem.rows, x) / len(x) - problem.limits) / np.abs(problem.limits)
        return 100 * (fixed - problem.loss(problem.data, x).mean()) / (fixed - moving), 100 * over.max()

    ruled = [score(dual_rule(problem, step * prices)) for step in (0.01, 0.03, 0.1, 0.3)]
    return {
        "No hints": score(learner(problem)),
        "Hints: the last round": score(learner(problem, lag=1)),
        "Hints: the truth": score(learner(problem, lag=0)),
        "Hints: noise": score(learner(problem, noise=True)),
        f"{delay} rounds late, no hints": score(learner(problem, delay=delay)),
        f"{delay} rounds late, hints: the last round": score(learner(problem, lag=1, delay=delay)),
        "Dual rule on the last round, best step": max(ruled, key=lambda each: (-max(each[1], 1), each[0])),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=4000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--delay", type=int, default=6)
    options = parser.parse_args()
    for make in four_sites, twelve_sites, radio, batch_jobs:
        problems = [make(np.random.default_rng(100 + seed), options.rounds) for seed in range(options.seeds)]
        runs = [scores(problem, options.delay) for problem in problems]
        print(make.__name__.replace("_", " "))
        for name in runs[0]:
            savings, overs = np.transpose([run[name] for run in runs])
            print(f"  {name:<40}{savings.mean():>6.1f}%{overs.max():>+7.1f}%", flush=True)

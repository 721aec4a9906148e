"""What the experiments on Optimistic³ share: a problem with one constraint, the entrants, and their search."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tightrope.bandit.bandit import Bandit
from tightrope.bandit.constraints.average import Average
from tightrope.bandit.constraints.base import Constraint
from tightrope.bandit.policies.auto import AutoOptimistic3
from tightrope.bandit.policies.base import Policy
from tightrope.bandit.policies.dual_descent import DualDescent
from tightrope.bandit.policies.lagrange import LagrangeCBwLC
from tightrope.bandit.policies.loe2d import LOE2D
from tightrope.bandit.policies.optimistic3 import Optimistic3
from tightrope.evaluation import trials
from tightrope.evaluation.experiments import Settings
from tightrope.evaluation.report.charts import Chart, Line
from tightrope.evaluation.report.page import Estimate, Table
from tightrope.evaluation.trials import Floats

NOISE = math.sqrt(0.05)  # the paper's N(0, 0.05), read as a variance
_POINTS = 100
_REPORTED, _SEARCHED = 0, 1  # keeps the search's random streams apart from the reported ones


@dataclass(frozen=True)
class Problem:
    """Tables are by round and action. `reward` and `cost` are scored, and the bandit sees only `observed`."""

    reward: Floats
    cost: Floats  # its sum should end at or below zero
    observed: Mapping[str, Floats]
    best: float  # the optimum's reward per round
    model: Any
    contexts: Any = None
    action_features: Any = None
    constraint: Constraint = field(default_factory=lambda: Average("cost", at_most=0))


World = Callable[[np.random.Generator, int], Problem]


def optimum(reward: Floats, cost: Floats) -> float:
    """The best mean reward at a mean cost of at most 0, over equally likely contexts: the least value of the dual."""
    low, high, rows = 0.0, 1e6, np.arange(len(reward))
    for _ in range(60):
        price = (low + high) / 2
        over = cost[rows, (reward - price * cost).argmax(1)].mean() > 1e-12
        low, high = (price, high) if over else (low, price)
    return float((reward - high * cost).max(1).mean())


def noisy(random: np.random.Generator, reward: Floats, cost: Floats) -> dict[str, Floats]:
    """One draw serves all of a round's actions, since only one of them is ever seen."""
    noise = random.normal(0, NOISE, (2, len(reward), 1))
    return {"reward": reward + noise[0], "cost": cost + noise[1]}


def arm_costs(random: np.random.Generator, arms: int) -> Floats:
    """The paper's uniform draw, repeated until some arm keeps the constraint."""
    while (costs := random.uniform(-0.5, 1, arms)).min() >= 0:
        pass
    return costs


@dataclass(frozen=True)
class Entrant:
    """A policy, with the values to search for each setting. A key such as "v/√T" sets `v` to the value times √T."""

    name: str
    kind: Callable[..., Policy]
    grid: Mapping[str, Sequence[float]] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)
    chosen: Mapping[str, float] = field(default_factory=dict)

    def candidates(self) -> list["Entrant"]:
        """Its own default settings, then the grid."""
        points = [dict(zip(self.grid, point, strict=True)) for point in itertools.product(*self.grid.values())]
        return [replace(self, chosen=point) for point in [{}, *points]]

    def policy(self, rounds: int) -> Policy:
        settings = dict(self.fixed)
        for key, value in self.chosen.items():
            power = {"/√T": 0.5, "·√T": -0.5}.get(key[-3:], 0)
            settings[key[:-3] if power else key] = value * rounds**power
        return self.kind(**settings)

    def describe(self) -> str:
        chosen = ", ".join(f"{key}={value:g}" for key, value in self.chosen.items()) or "its own"
        return f"{chosen} (best of {len(self.candidates())})" if self.grid else "not searched"


UNCAPPED = {"capped": False}
DEFAULT = Entrant("AutoOptimistic3 (default)", AutoOptimistic3)
CONTEXTS = np.eye(4)  # of the theorems' problems: a linear model of these can fit any table
EXACT = Entrant("Optimistic3, exact", Optimistic3, fixed=UNCAPPED | {"contexts": CONTEXTS})
RIVALS = (
    Entrant("LOE2D", LOE2D, {"v/√T": (0.1, 0.4, 1.5), "gamma/√T": (3, 10, 30, 100)}, UNCAPPED),
    Entrant("LagrangeCBwLC", LagrangeCBwLC, {"eta": (1.5, 4), "rate·√T": (0.5, 3), "gamma/√T": (6, 20, 70)}, UNCAPPED),
    Entrant("DualDescent", DualDescent, {"width": (0.5, 1, 2, 3), "step": (1, 3, 10)}),
)


def play(world: World, entrants: Sequence[Entrant], rounds: int, seed: Sequence[int]) -> Floats:
    """Cumulative reward, cost and regret on one draw of a world, by entrant, figure and shown round."""
    random = np.random.default_rng(seed)
    problem, draws, curves = world(random, rounds), int(random.integers(2**62)), []
    for entrant in entrants:
        bandit = Bandit(
            range(problem.reward.shape[1]),
            constraints=[problem.constraint],
            horizon=rounds,
            model=problem.model,
            policy=entrant.policy(rounds),
            seed=draws,
        )
        actions = bandit.replay(problem.contexts, problem.observed, action_features=problem.action_features).actions
        reward, cost = (table[np.arange(rounds), actions] for table in (problem.reward, problem.cost))
        curves.append(np.cumsum([reward, cost, problem.best - reward], axis=1)[:, shown(rounds) - 1])
    return np.array(curves)


def shown(rounds: int) -> Any:
    return np.unique(np.ceil(np.arange(1, _POINTS + 1) * rounds / _POINTS).astype(int))


def _run(tasks: Sequence[tuple[Any, ...]], settings: Settings) -> list[Floats]:
    return trials.run(play, tasks, jobs=settings.jobs, cluster=settings.cluster, progress=settings.progress)


def overshoot(curves: Floats) -> Floats:
    """The violation at the end. One trial's slack does not make up for another's excess."""
    return np.maximum(curves[..., 1, -1], 0)


def search(world: World, entrants: Sequence[Entrant], rounds: int, count: int, settings: Settings) -> list[Entrant]:
    """Give each entrant the settings that earn most while keeping the constraint, on draws that are not reported."""
    searched = [entrant.candidates() for entrant in entrants if entrant.grid]
    tasks = [(world, each, rounds, (settings.seed, _SEARCHED, n)) for each in searched for n in range(count)]
    results, best = _run(tasks, settings), {}
    for place, candidates in enumerate(searched):
        curves = np.array(results[place * count : (place + 1) * count])
        excess = np.maximum(overshoot(curves).mean(0), math.sqrt(rounds))
        best[candidates[0].name] = candidates[np.lexsort((curves[..., 2, -1].mean(0), excess))[0]]
    return [best.get(entrant.name, entrant) for entrant in entrants]


def contest(world: World, entrants: Sequence[Entrant], rounds: int, count: int, settings: Settings) -> Floats:
    """What `play` gives, for each of `count` draws."""
    return np.array(_run([(world, entrants, rounds, (settings.seed, _REPORTED, n)) for n in range(count)], settings))


def standings(title: str, entrants: Sequence[Entrant], curves: Floats, rounds: int) -> tuple[Table, list[Chart]]:
    """The table and the two charts of the paper's figures."""
    x, rows = shown(rounds), []
    for entrant, own in zip(entrants, curves.swapaxes(0, 1), strict=True):
        behind = own[:, 2, -1] - curves[:, 0, 2, -1]
        figures = [Estimate(*trials.interval(each)) for each in (own[:, 0, -1] / rounds, own[:, 2, -1], behind)]
        violation = Estimate(*trials.interval(overshoot(own)))
        rows.append([entrant.name, *figures, violation, violation.mean <= math.sqrt(rounds), entrant.describe()])
    columns = "Policy", "Mean reward", "Regret", "Above the default's", "Violation", "Kept", "Settings"
    charts = []
    for figure, words in enumerate(("reward", "cost")):
        lines = [Line(each.name, x, *trials.interval(curves[:, i, figure] / x)) for i, each in enumerate(entrants)]
        if figure:
            lines.append(Line("limit", x, 0 * x, reference=True))
        charts.append(Chart(f"{title}: {words}", "round", f"mean {words} so far", lines))
    return Table(title, columns, rows), charts


def rules(count: int, searches: int) -> list[str]:
    return [
        f"Means of {count} trials, with 95% intervals. In each trial, all the policies face the same draw.",
        "Violation is the part of the total cost above 0. Breaking the constraint lowers regret, so compare only "
        "policies that kept it: those whose mean violation is at most √T.",
        f"Settings were searched on {searches} other draws, for the least regret among those that kept the "
        "constraint, or else the least violation. The published policies' prices are not capped here.",
    ]

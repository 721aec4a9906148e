"""The backtest of an `Optimizer`: regret against the best fixed feasible point, with the violation beside it."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tightrope._utils.validation import whole
from tightrope.convex.constraints import listed
from tightrope.convex.methods.base import Method
from tightrope.convex.optimizer import Optimizer
from tightrope.convex.replaying import Loss, evaluate, replay
from tightrope.convex.status import Status
from tightrope.convex.vectors import Floats, finite
from tightrope.evaluation.backtest.best_point import best_point
from tightrope.evaluation.report.charts import Chart, Line
from tightrope.evaluation.report.page import Report, Result, Table, plain
from tightrope.files.tables import read_table

_POINTS = 400  # on a drawn curve
_ROWS = 20  # in the table of constraints


@dataclass(frozen=True, eq=False)
class Run:
    """One method's run. The arrays are cumulative, with an entry for each round."""

    losses: Floats
    regrets: Floats | None  # None if no fixed point is feasible
    violations: Floats  # of whichever limit has been exceeded most, as the papers define it
    excesses: Floats  # the same, where a round with room does not make up for one without
    status: Status

    @property
    def loss(self) -> float:
        return float(self.losses[-1])

    @property
    def regret(self) -> float | None:
        return None if self.regrets is None else float(self.regrets[-1])

    @property
    def violation(self) -> float:
        return float(self.violations[-1])

    @property
    def excess(self) -> float:
        return float(self.excesses[-1])

    @property
    def peak_violation(self) -> float:
        return max(float(self.violations.max()), 0.0)


@dataclass(frozen=True, eq=False, repr=False)
class OptimizerBacktest(Result, Run):
    """The optimizer's own run. `runs` holds it too, under its method's name, followed by those of its rivals."""

    runs: dict[str, Run]
    best: Floats | None
    best_loss: float | None

    def to_dict(self) -> dict[str, Any]:
        figures = "loss", "regret", "violation", "peak_violation", "excess"
        runs = {name: {figure: getattr(run, figure) for figure in figures} for name, run in self.runs.items()}
        hindsight = plain({"best": self.best, "best_loss": self.best_loss})
        return {"rounds": len(self.losses), **next(iter(runs.values())), **hindsight, "runs": runs}

    def report(self) -> Report:
        rows: list[list[Any]] = [
            [name, run.loss, run.regret, run.violation, run.peak_violation, run.excess]
            for name, run in self.runs.items()
        ]
        if self.best is None:
            notes = ["No fixed point was found that meets the constraints, so there is no regret to give."]
        else:
            rows.append(["Best fixed point", self.best_loss, 0.0, None, None, None])
            notes = [
                "Read regret beside violation: breaking a constraint lowers it. So does following a moving optimum."
            ]
        notes.append("Violation is a signed sum, in which a round with room makes up for one without. Excess is not.")
        tables = [Table("Methods", ["Method", "Total loss", "Regret", "Violation", "Peak violation", "Excess"], rows)]
        if len(self.status.states):
            tables.append(self._constraints())
        shown = sampled(len(self.losses))
        charts = []
        for title, field in ("Regret", "regrets"), ("Largest cumulative violation", "violations"):
            if getattr(self, field) is not None:
                lines = [Line(name, shown + 1, getattr(run, field)[shown]) for name, run in self.runs.items()]
                charts.append(Chart(title, "round", title.split()[-1].lower(), lines))
        return Report(f"Backtest of {len(self.losses):,} rounds", tables, charts, notes)

    def _constraints(self) -> Table:
        status, title = self.status, f"Constraints under {next(iter(self.runs))}"
        shown = np.sort(np.lexsort((-status.violations, status.states == "ok"))[:_ROWS])
        if len(shown) < len(status.states):
            title += f": the tightest {len(shown)} of {len(status.states):,}"
        rows = [status.constraints[i] for i in shown]
        columns = ["Constraint", "Limit", "Level", "Violation", "Shadow price", "State"]
        return Table(title, columns, [[c.name, c.limit, c.level, c.violation, c.shadow_price, c.state] for c in rows])


def sampled(rounds: int) -> Any:
    """The rounds that a chart shows."""
    return np.unique(np.linspace(0, rounds - 1, _POINTS).astype(int))


def backtest_optimizer(
    optimizer: Optimizer,
    losses: Any,
    *,
    constraints: Sequence[Any] | None = None,
    hints: Sequence[Any] | None = None,
    constraint_hints: Sequence[Any] | None = None,
    delay: int = 0,
    against: Sequence[Method] | Mapping[str, Method] = (),
    best: Any = None,
    progress: Callable[[float], object] | None = None,
) -> OptimizerBacktest:
    """Play `losses` through a copy of the optimizer, and through the methods in `against` from the same first point.

    `losses` has a row of coefficients for each linear loss, or a function for each that returns its value and gradient
    at a point. `constraints` has, for each round, those that it reveals. `hints` and `constraint_hints` have each
    round's forecasts for `decide`, and feedback comes `delay` rounds late. `best` replaces the solver's fixed point.
    """
    optimizer = copy.deepcopy(optimizer)
    domain, start, fixed = optimizer.domain, optimizer.decide(), optimizer.constraints
    losses = _checked("losses", losses, domain.dimension)
    delay = min(whole("delay", delay, at_least=0), len(losses))
    if hasattr(hints, "columns") or isinstance(hints, str | os.PathLike):
        hints = list(_checked("hints", hints, domain.dimension))
    for name, given in ("constraints", constraints), ("hints", hints), ("constraint_hints", constraint_hints):
        if given is not None and (not hasattr(given, "__len__") or len(given) != len(losses)):
            raise ValueError(f"{name} must be a list with an entry for each of the {len(losses)} rounds")
    keywords = {key: each for key, each in (("hint", hints), ("constraints", constraint_hints)) if each is not None}
    forecasts = [dict(zip(keywords, row, strict=True)) for row in zip(*keywords.values(), strict=True)]
    revealed = None if constraints is None else [listed(each) for each in constraints]
    best = None if best is None else finite("best", best, start.shape)

    players = {type(optimizer._tally.method).__name__: optimizer}
    for name, method in against.items() if isinstance(against, Mapping) else [(type(m).__name__, m) for m in against]:
        while name in players:
            name += "′"
        players[name] = Optimizer(domain, fixed, start=start, method=method)
    played = {}
    for name, player in players.items():
        played[name] = replay(player, losses, revealed, forecasts, delay)
        if progress:
            progress(len(played) / (len(players) + 1))

    if best is None:
        places = range(max(map(len, revealed or [[]])))
        histories = [[each[place] for each in revealed or [] if place < len(each)] for place in places]
        best = best_point(domain, losses, [[constraint] for constraint in fixed] + histories, start)
    ideal = None
    if best is not None:
        ideal = losses @ best if isinstance(losses, np.ndarray) else np.array([evaluate(f, best)[0] for f in losses])
    runs = {
        name: Run(
            values.cumsum(),
            None if ideal is None else (values - ideal).cumsum(),
            signed,
            excess,
            players[name].status(),
        )
        for name, (values, signed, excess) in played.items()
    }
    if progress:
        progress(1.0)
    own = next(iter(runs.values()))
    return OptimizerBacktest(**vars(own), runs=runs, best=best, best_loss=None if ideal is None else float(ideal.sum()))


def _checked(name: str, losses: Any, dimension: int) -> Floats | Sequence[Loss]:
    if isinstance(losses, list | tuple) and losses and all(map(callable, losses)):
        return losses
    if isinstance(losses, str | os.PathLike):
        losses = read_table(losses)
    table = finite(f"{name}, unless it is a list of functions,", losses)
    if table.ndim != 2 or table.shape[1] != dimension or not len(table):
        raise ValueError(f"{name} must have a row for each round and {dimension} columns, not shape {table.shape}")
    return np.require(table, requirements=("C", "W"))

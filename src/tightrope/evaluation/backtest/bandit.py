"""Replays a table that holds every action's outcomes, beside what simpler policies and hindsight would get."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from tightrope._utils.validation import number, unknown, whole
from tightrope.bandit.bandit import Bandit
from tightrope.evaluation.backtest import hindsight
from tightrope.evaluation.backtest.problem import Problem
from tightrope.evaluation.backtest.replay import Feed, Trial, is_compiled, replay
from tightrope.evaluation.comparison import ACTIONS_SHOWN, Comparison, seeds
from tightrope.evaluation.limits import limits_of
from tightrope.evaluation.limits.base import Rows
from tightrope.evaluation.limits.quantities import Series
from tightrope.evaluation.report.page import Report, Table, plain
from tightrope.evaluation.report.timeline import Timeline, running_mean, steps_of
from tightrope.evaluation.scores import REFUSALS, Score, Tally, score, side_by_side, spread
from tightrope.evaluation.trials import Floats, run
from tightrope.files.rounds import Rounds, read_rounds

_MOST_COPIED = 10**7  # with a delay each running trial copies the table, so those of a larger one take turns


def backtest(bandit: Any, table: Any, **options: Any) -> Any:
    """Run a copy of a `Bandit` over a table, or of an `Optimizer` over a sequence of losses.

    For a bandit, `table` is a path, a data frame or a mapping of columns, and the options are:

    trials: how many independent runs (10).
    seed: fixes them all. The default is the bandit's own seed, or 0.
    shuffle: whether each trial takes the rows in its own random order. By default it does, unless there is a clock.
    delay: how many rounds pass before a decision's outcomes are reported.
    time: the column that the bandit's clock reads.
    known: outcomes that the bandit is told for every action before it decides.
    scored: for outcomes such as a rating, the fraction of decisions in which they are reported.
    jobs, cluster: how many cores to use, or a Dask client or scheduler's address. Results depend on neither.
    progress: called with the fraction of the work that is done.
    """
    if isinstance(bandit, Bandit):
        return backtest_bandits([bandit], table, **options)[0]
    from tightrope.convex.optimizer import Optimizer  # not needed, and so not loaded, for a bandit
    from tightrope.evaluation.backtest.optimizer import backtest_optimizer

    if not isinstance(bandit, Optimizer):
        raise TypeError(f"backtest takes a Bandit or an Optimizer, not a {type(bandit).__name__}")
    return backtest_optimizer(bandit, table, **options)


@dataclass(frozen=True, repr=False)
class Backtest(Comparison):
    """`hindsight` and `best_mix` are None where no choices, or no fixed probabilities, keep the limits."""

    random: Score
    best_mix: Score | None
    hindsight: Score | None
    mix: dict[Any, float] | None  # the probabilities of `best_mix`
    trials: Sequence[Trial]
    _feed: Feed
    _is_solved: bool
    _timeline: Timeline
    _rivals: dict[str, Floats]

    @property
    def shuffled(self) -> bool:
        return self._feed.shuffle

    @property
    def delay(self) -> int:
        return self._feed.delay

    def to_dict(self) -> dict[str, Any]:
        data = {"shuffled": self.shuffled, "delay": self.delay, "scored": self._feed.scored, "trials": len(self.trials)}
        data |= {"shares": dict(zip(self.always, self._shares().mean(0)[:-1], strict=True)), "mix": self.mix}
        named = {name: getattr(self, name) for name in ("random", "best_mix", "hindsight")}
        return super().to_dict() | dict(plain(data | {name: each and each.to_dict() for name, each in named.items()}))

    def report(self) -> Report:
        scores = [self.bandit, *self.best_actions(), self.random, self.best_mix, self.hindsight]
        tables = side_by_side(self.goal, [each for each in scores if each], self.objective, self.limits)
        notes = self.notes()
        if not self.best_mix and self._is_solved:
            who = "No fixed mix of actions keeps" if self.hindsight else "Even in hindsight, no choices keep"
            notes.append(f"{who} all of the limits on these rows.")
        return Report(f"Backtest: {self.scope()}", [*tables, self._actions()], self._charts(), notes)

    def scope(self) -> str:
        return f"{self.rounds:,} rounds, {len(self.trials)} trial{'s' * (len(self.trials) > 1)}"

    def bounds(self) -> dict[str, Score | None]:
        return {"Best fixed mix": self.best_mix, "Hindsight (a bound)": self.hindsight}

    def notes(self) -> list[str]:
        order = "in a new random order in each trial" if self.shuffled else "in the table's order"
        late = f", and outcomes arrive {self.delay:,} rounds late" if self.delay else ""
        bands = (
            "Intervals are 95%, over trials on these rows." if len(self.trials) > 1 else "One trial has no interval."
        )
        notes = [f"Rows come {order}{late}. {bands}"]
        for name, fraction in self._feed.scored.items():
            notes.append(
                f"The bandit hears {name!r} for {100 * fraction:.3g}% of its decisions. Totals count them all."
            )
        if self.hindsight:
            notes.append(
                "The hindsight optimum knows every outcome before it chooses: it is a bound that no learner can be "
                "expected to reach. The best fixed mix ignores the context, and is also picked in hindsight."
            )
        if not self._is_solved:
            notes.append("The limits have too many keys and periods for a hindsight optimum to be computed.")
        if any(each and each.refused.mean for each in (self.bandit, self.best_mix, self.hindsight)):
            notes.append(REFUSALS)
        return notes + super().notes()

    def _shares(self) -> Floats:
        return np.array([trial.choices.sum(0) / self.rounds for trial in self.trials])

    def _actions(self) -> Table:
        shares, actions = 100 * self._shares(), list(self.always)
        shown = sorted(np.argsort(-shares.mean(0)[:-1], kind="stable")[:ACTIONS_SHOWN])
        rows = [[str(actions[k]), spread(shares[:, k]), self.mix and 100 * self.mix[actions[k]]] for k in shown]
        title = "Actions" if len(shown) == len(actions) else "Actions chosen most"
        return Table(f"{title} (% of rounds)", ["Action", "Bandit", "Best fixed mix"], rows)

    def _charts(self) -> list[Any]:
        timeline, trials = self._timeline, self.trials
        charts = [
            timeline.objective(self.objective, [trial.earned for trial in trials], self._rivals),
            timeline.mix(list(self.always), np.sum([trial.choices for trial in trials], 0)),
        ]
        for place, limit in enumerate(self.limits):
            prices = [trial.prices[:, limit.constraint] for trial in trials]
            charts.append(limit.chart(timeline, [trial.levels[place] for trial in trials]))
            charts.append(timeline.price(limit.name, prices, self.objective))
        return charts


def backtest_bandits(
    bandits: Sequence[Bandit],
    table: Any,
    *,
    trials: int = 10,
    seed: int | None = None,
    shuffle: bool | None = None,
    delay: int = 0,
    time: str | None = None,
    known: str | Sequence[str] = (),
    scored: Mapping[str, float] | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: Callable[[float], object] | None = None,
    **others: Any,
) -> list[Backtest]:
    """Backtest bandits that differ only in their limits, on the same orders of the rows."""
    for name in others:
        raise TypeError(str(unknown("option", name, backtest_bandits.__kwdefaults__ or ())))
    first = bandits[0]
    each_seed = seeds(first, seed, whole("trials", trials, at_most=100_000))
    delay, known = whole("delay", delay, at_least=0), [known] if isinstance(known, str) else list(known)
    if not isinstance(scored, Mapping | None):
        raise TypeError(f"scored must map an outcome to a fraction, as in {{'quality': 0.05}}, not be {scored!r}")
    scored = {name: number(f"scored[{name!r}]", part, at_least=0, at_most=1) for name, part in (scored or {}).items()}
    for option, names in ("known", known), ("scored", scored):
        for name in names:
            if name not in first.outcomes:
                raise unknown(f"outcome in {option}", name, first.outcomes)
    for name in scored.keys() & known:
        raise ValueError(f"{name!r} cannot be both known beforehand and seldom scored")
    rounds = read_rounds(table, first, time)
    if shuffle and rounds.times is not None:
        raise ValueError("rows that have times cannot be shuffled: leave out shuffle or time")
    feed = Feed(rounds.times is None if shuffle is None else bool(shuffle), delay, known, scored)
    problems = [problem_of(bandit, rounds) for bandit in bandits]
    tasks = [
        (bandit, rounds, problem, each, feed)
        for bandit, problem in zip(bandits, problems, strict=True)
        for each in each_seed
    ]
    numbers = len(rounds) * (rounds.contexts.width + len(rounds.actions) * len(rounds.outcomes))
    if delay and numbers > _MOST_COPIED and jobs is None and cluster is None:
        jobs = 1
    done = count(1)
    tick = progress and (lambda _: progress(next(done) / len(tasks)))
    runs = run(replay, tasks, jobs=jobs, cluster=cluster, progress=tick, threads=is_compiled(first))
    return [
        _compare(problem, rounds, runs[place * len(each_seed) :][: len(each_seed)], feed)
        for place, problem in enumerate(problems)
    ]


def problem_of(bandit: Bandit, rounds: Rounds) -> Problem:
    rows = Rows(rounds.actions, rounds.contexts, rounds.outcomes, rounds.times, bandit.horizon)
    limits = limits_of(bandit.constraints, rows)
    may_refuse = bandit.settings["fallback"] is None and any(limit.is_hard for limit in limits)
    return Problem(rounds.outcomes, bandit.objective, bandit.maximizes, limits, rounds.available, may_refuse)


def _compare(problem: Problem, rounds: Rounds, trials: Sequence[Trial], feed: Feed) -> Backtest:
    steps, curves, limits = steps_of(len(rounds)), {}, problem.limits

    def rival(label: str, series: Series, rounding: float = 1e-9) -> Score:
        result, earned = score(label, [Tally.of(series, limits)], limits, rounding), series[problem.objective]
        curve = np.full(steps[-1] + 1, earned.mean()) if feed.shuffle else running_mean(earned, steps)
        curves[label if result.kept else f"{label} (breaks a limit)"] = curve
        return result

    is_solved = hindsight.is_within_reach(problem)
    best, mix = (hindsight.optimum(problem), hindsight.best_mix(problem)) if is_solved else (None, None)
    singles = {name: Tally.of(problem.always(place), limits) for place, name in enumerate(rounds.actions)}
    return Backtest(
        rounds=len(rounds),
        objective=problem.objective,
        maximizes=problem.maximizes,
        bandit=score("Bandit", [trial.tally for trial in trials], limits),
        always={name: score(f"Always {name}", [tally], limits) for name, tally in singles.items()},
        limits=limits,
        hindsight=None if best is None else rival("Hindsight optimum (a bound)", best, hindsight.PRECISION),
        best_mix=None if mix is None else rival("Best fixed mix", problem.mixed(mix), hindsight.PRECISION),
        random=rival("Random choice", problem.random),
        mix=None if mix is None else dict(zip(rounds.actions, mix.tolist(), strict=True)),
        trials=trials,
        _feed=feed,
        _is_solved=is_solved,
        _timeline=Timeline(len(rounds), rounds.times),
        _rivals=curves,
    )

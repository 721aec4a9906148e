"""Replays a table that holds every action's outcomes, beside what simpler policies and hindsight would get."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from tightrope._utils.validation import unknown, whole
from tightrope.bandit.bandit import Bandit
from tightrope.evaluation import framing
from tightrope.evaluation.backtest import hindsight
from tightrope.evaluation.backtest.problem import Problem
from tightrope.evaluation.backtest.replay import Trial, is_compiled, replay, running_mean, steps_of
from tightrope.evaluation.limits import BudgetLimit, Limit
from tightrope.evaluation.report.page import Report, Result, Table, plain
from tightrope.evaluation.report.timeline import Timeline
from tightrope.evaluation.scores import REFUSALS, Score, comparison, fixed, score, spread
from tightrope.evaluation.trials import Floats, run
from tightrope.files.rounds import Rounds, read_rounds

_ACTIONS_SHOWN = 8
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
class Backtest(Result):
    """`hindsight` and `best_mix` are None where no choices, or no fixed probabilities, keep the limits."""

    rounds: int
    shuffled: bool
    delay: int
    objective: str
    maximizes: bool
    bandit: Score
    always: dict[Any, Score]
    random: Score
    best_mix: Score | None
    hindsight: Score | None
    mix: dict[Any, float] | None  # the probabilities of `best_mix`
    limits: Sequence[Limit]
    trials: Sequence[Trial]
    _timeline: Timeline
    _rivals: dict[str, Floats]

    @property
    def totals(self) -> dict[str, float]:
        """Each outcome's sum, averaged over the trials."""
        return {name: total.mean for name, total in self.bandit.totals.items()}

    @property
    def kept(self) -> bool:
        """Whether every trial kept every limit."""
        return bool(self.bandit.kept)

    def to_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`, and the same for the same seed."""
        named = {name: getattr(self, name) for name in ("bandit", "random", "best_mix", "hindsight")}
        data = {name: getattr(self, name) for name in ("rounds", "shuffled", "delay", "objective", "totals", "kept")}
        data |= {"trials": len(self.trials), "constraints": [limit.to_dict() for limit in self.limits]}
        data |= {"shares": dict(zip(self.always, self._shares().mean(0)[:-1], strict=True)), "mix": self.mix}
        data |= {name: each and each.to_dict() for name, each in named.items()}
        return dict(plain(data | {"always": {action: each.to_dict() for action, each in self.always.items()}}))

    def report(self) -> Report:
        scores = [self.bandit, *self.best_actions(), self.random, self.best_mix, self.hindsight]
        goal = f"{'Maximize' if self.maximizes else 'Minimize'} {self.objective}"
        tables = comparison(goal, [each for each in scores if each], self.objective, self.limits)
        return Report(f"Backtest: {self.scope()}", [*tables, self._actions()], self._charts(), self.notes())

    def scope(self) -> str:
        return f"{self.rounds:,} rounds, {len(self.trials)} trial{'s' * (len(self.trials) > 1)}"

    def best_actions(self) -> list[Score]:
        """All of the single actions if they are few. Otherwise the best, with those that keep the limits first."""
        scores, sign = list(self.always.values()), 1 if self.maximizes else -1
        if len(scores) > _ACTIONS_SHOWN:
            scores.sort(key=lambda each: (not each.kept, -sign * each.totals[self.objective].mean))
        return scores[:_ACTIONS_SHOWN]

    def notes(self) -> list[str]:
        order = "in a new random order in each trial" if self.shuffled else "in the table's order"
        late = f", and outcomes arrive {self.delay:,} rounds late" if self.delay else ""
        bands = (
            "Intervals are 95%, over trials on these rows." if len(self.trials) > 1 else "One trial has no interval."
        )
        notes = [f"Rows come {order}{late}. {bands}"]
        if self.hindsight:
            notes.append(
                "The hindsight optimum knows every outcome before it chooses: it is a bound that no learner can be "
                "expected to reach. The best fixed mix ignores the context, and is also picked in hindsight."
            )
        if not self.best_mix:
            who = "No fixed mix of actions keeps" if self.hindsight else "Even in hindsight, no choices keep"
            notes.append(f"{who} all of the limits on these rows.")
        if any(each and each.refused.mean for each in (self.bandit, self.best_mix, self.hindsight)):
            notes.append(REFUSALS)
        if len(self.always) > _ACTIONS_SHOWN:
            notes.append(f"The best {_ACTIONS_SHOWN} of the {len(self.always):,} single actions are shown.")
        return notes + framing.notes_on(self.limits)

    def _shares(self) -> Floats:
        return np.array([trial.choices.sum(0) / self.rounds for trial in self.trials])

    def _actions(self) -> Table:
        shares, actions = 100 * self._shares(), list(self.always)
        shown = sorted(np.argsort(-shares.mean(0)[:-1], kind="stable")[:_ACTIONS_SHOWN])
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
            charts.append(timeline.limit(limit, [trial.levels[place] for trial in trials]))
            charts.append(timeline.price(limit, [trial.prices[:, place] for trial in trials], self.objective))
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
    jobs: int | None = None,
    cluster: Any = None,
    progress: Callable[[float], object] | None = None,
    **others: Any,
) -> list[Backtest]:
    """Backtest bandits that differ only in their limits, on the same orders of the rows."""
    for name in others:
        raise TypeError(str(unknown("option", name, backtest_bandits.__kwdefaults__ or ())))
    seeds = framing.seeds(bandits[0], seed, whole("trials", trials, at_most=100_000))
    delay, known = whole("delay", delay, at_least=0), [known] if isinstance(known, str) else list(known)
    for name in known:
        if name not in bandits[0].outcomes:
            raise unknown("outcome in known", name, bandits[0].outcomes)
    rounds = read_rounds(table, bandits[0], time)
    if shuffle and rounds.times is not None:
        raise ValueError("rows that have times cannot be shuffled: leave out shuffle or time")
    shuffle = rounds.times is None if shuffle is None else bool(shuffle)
    problems = [problem_of(bandit, rounds) for bandit in bandits]
    tasks = [
        (bandit, rounds, problem, each, shuffle, delay, known)
        for bandit, problem in zip(bandits, problems, strict=True)
        for each in seeds
    ]
    numbers = len(rounds) * (rounds.contexts.width + len(rounds.actions) * len(rounds.outcomes))
    if delay and numbers > _MOST_COPIED and jobs is None and cluster is None:
        jobs = 1
    done = count(1)
    tick = progress and (lambda _: progress(next(done) / len(tasks)))
    runs = run(replay, tasks, jobs=jobs, cluster=cluster, progress=tick, threads=is_compiled(bandits[0]))
    return [
        _compare(problem, rounds, runs[place * len(seeds) :][: len(seeds)], shuffle, delay)
        for place, problem in enumerate(problems)
    ]


def problem_of(bandit: Bandit, rounds: Rounds) -> Problem:
    limits = framing.limits_of(bandit, rounds.actions, rounds.contexts, rounds.outcomes, rounds.times)
    may_refuse = bandit.settings["fallback"] is None and any(isinstance(limit, BudgetLimit) for limit in limits)
    return Problem(rounds.outcomes, bandit.objective, bandit.maximizes, limits, rounds.available, may_refuse)


def _compare(problem: Problem, rounds: Rounds, trials: Sequence[Trial], shuffled: bool, delay: int) -> Backtest:
    steps, curves = steps_of(len(rounds)), {}

    def rival(label: str, series: Any, solved: bool) -> Score:
        result, earned = fixed(label, series, problem, solved), series[problem.objective]
        curve = np.full(steps[-1] + 1, earned.mean()) if shuffled else running_mean(earned, steps)
        curves[label if result.kept else f"{label} (breaks a limit)"] = curve
        return result

    best, mix = hindsight.optimum(problem), hindsight.best_mix(problem)
    return Backtest(
        rounds=len(rounds),
        shuffled=shuffled,
        delay=delay,
        objective=problem.objective,
        maximizes=problem.maximizes,
        bandit=score("Bandit", [trial.tally for trial in trials], problem.limits),
        always={name: fixed(f"Always {name}", problem.always(k), problem) for k, name in enumerate(rounds.actions)},
        hindsight=None if best is None else rival("Hindsight optimum (a bound)", best, True),
        best_mix=None if mix is None else rival("Best fixed mix", problem.mixed(mix), True),
        random=rival("Random choice", problem.random, False),
        mix=None if mix is None else dict(zip(rounds.actions, mix.tolist(), strict=True)),
        limits=problem.limits,
        trials=trials,
        _timeline=Timeline(steps, rounds.times),
        _rivals=curves,
    )

"""Estimates what a bandit would have got, from the log of another policy's decisions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tightrope.bandit.bandit import Bandit
from tightrope.evaluation import framing
from tightrope.evaluation.backtest.replay import running_mean, steps_of
from tightrope.evaluation.limits import DECIDED, Limit, Quantity
from tightrope.evaluation.offpolicy import estimators, support
from tightrope.evaluation.offpolicy.estimators import Terms
from tightrope.evaluation.offpolicy.replay import rehearse
from tightrope.evaluation.report.charts import Chart, Line
from tightrope.evaluation.report.page import Estimate, Report, Result, plain
from tightrope.evaluation.report.timeline import Timeline
from tightrope.evaluation.scores import REFUSALS, Score, comparison, listed
from tightrope.files.logs import read_log


@dataclass(frozen=True, repr=False)
class Evaluation(Result):
    """Two estimates for the bandit, and what the logged decisions got. `kept` is None where it is unclear."""

    rounds: int
    effective_sample_size: float
    objective: str
    maximizes: bool
    doubly_robust: Score
    self_normalised: Score
    logged: Score
    limits: Sequence[Limit]
    _charts: Sequence[Chart]
    _notes: Sequence[str]

    @property
    def totals(self) -> dict[str, float]:
        """The doubly robust estimate of each outcome's sum."""
        return {name: total.mean for name, total in self.doubly_robust.totals.items()}

    def to_dict(self) -> dict[str, Any]:
        data = {name: getattr(self, name) for name in ("rounds", "effective_sample_size", "objective", "totals")}
        data |= {"constraints": [limit.to_dict() for limit in self.limits], "notes": self._notes}
        data |= {name: getattr(self, name).to_dict() for name in ("doubly_robust", "self_normalised", "logged")}
        return dict(plain(data))

    def report(self) -> Report:
        goal = f"{'Maximize' if self.maximizes else 'Minimize'} {self.objective}"
        scores = [self.doubly_robust, self.self_normalised, self.logged]
        notes = [
            f"The effective sample size is {self.effective_sample_size:,.0f}: the estimates are as precise as "
            "that many of the bandit's own decisions would be. Intervals are 95%.",
            "The bandit decides on each row, and only then learns from what was logged there.",
            *self._notes,
        ]
        title = f"Off-policy estimate: {self.rounds:,} logged decisions"
        return Report(title, comparison(goal, scores, self.objective, self.limits), self._charts, notes)


def evaluate(
    bandit: Bandit,
    log: Any,
    *,
    seed: int | None = None,
    time: str | None = None,
    action: str = "action",
    probability: str = "probability",
) -> Evaluation:
    """Estimate the objective and every constraint's level for a copy of the bandit, over the rows of a log.

    `log` is a path, a data frame or a mapping of columns; `time`, `action` and `probability` name its columns.
    A log that cannot support the estimate is refused with a ValueError that says why.
    """
    if not isinstance(bandit, Bandit):
        raise TypeError(f"evaluate takes a Bandit, not a {type(bandit).__name__}")
    seed = framing.seeds(bandit, seed, 1)[0]
    rows = read_log(log, bandit, time, action=action, probability=probability)
    actions = bandit.actions or ()
    limits = framing.limits_of(bandit, actions, rows.contexts, rows.outcomes, rows.times)
    opinions = rehearse(bandit, rows, seed, [limit.of for limit in limits if isinstance(limit.of, int)])
    support.check(actions, rows, opinions)

    weights, decided, ones = opinions.weights, opinions.chances[DECIDED], np.ones(len(rows))
    robust: dict[Quantity, Terms] = {}
    normalised, logged, notes = dict(robust), dict(robust), framing.notes_on(limits)
    for share, chances in opinions.chances.items():  # known exactly, so they need no weighting
        robust[share] = normalised[share] = Terms(chances, floor=0)
        logged[share] = Terms(ones if share == DECIDED else ones * (rows.actions == share))
    for name, values in rows.outcomes.items():
        stands_for = support.observation_weights(name, values, rows, weights)
        robust[name] = normalised[name] = estimators.self_normalised(values, weights * stands_for, decided)
        if (predicted := opinions.predicted[name]).any():  # an outcome that is only tracked has no model
            robust[name] = estimators.doubly_robust(values, weights * stands_for, opinions.expected[name], predicted)
        logged[name] = estimators.self_normalised(values, stands_for, ones)
        if missing := int(np.isnan(values).sum()):
            notes.append(f"{name!r} is missing in {missing:,} rows, which are taken to be like their action's others.")
    if not decided.all():
        notes.append(REFUSALS)

    scores = (
        _score("Bandit, doubly robust", robust, limits),
        _score("Bandit, self-normalised", normalised, limits),
        _score("As logged", logged, limits, happened=True),
    )
    steps = steps_of(len(rows))
    timeline = Timeline(steps, rows.times)
    earned = [running_mean(each[bandit.objective].values, steps) for each in (robust, logged)]
    charts = [
        *_intervals(scores, bandit.objective, limits),
        timeline.objective(bandit.objective, earned[:1], {"As logged": earned[1]}, scores[0].policy),
        timeline.mix(actions, opinions.choices),
    ]
    size = estimators.effective_size(weights)
    return Evaluation(len(rows), size, bandit.objective, bandit.maximizes, *scores, limits, charts, notes)


def _score(policy: str, scores: dict[Quantity, Terms], limits: Sequence[Limit], happened: bool = False) -> Score:
    totals = {name: each.total() for name, each in scores.items() if isinstance(name, str)}
    levels = {limit.name: estimators.level(limit, scores) for limit in limits}
    if happened:  # whether the log kept a limit is a fact, and no estimate
        levels = {name: Estimate(level.mean, level.mean, level.mean) for name, level in levels.items()}
    broken, unclear = [], []
    for limit in limits:
        mean, low, high = levels[limit.name]
        if limit.excess(low) > 0 or limit.excess(high) < 0:
            broken.append(limit.breach(mean))
        elif limit.excess(low) or limit.excess(high):
            unclear.append(limit.label)
    verdict = f"no: {listed(broken)}" if broken else f"unclear for {listed(unclear)}" if unclear else "yes"
    refused = float(np.sum(1 - scores[DECIDED].values))
    kept = False if broken else None if unclear else True
    return Score(policy, totals, levels, Estimate(refused, refused, refused), kept, verdict)


def _intervals(scores: Sequence[Score], objective: str, limits: Sequence[Limit]) -> list[Chart]:
    def chart(title: str, ylabel: str, estimates: Sequence[Estimate], bounds: Sequence[float]) -> Chart:
        lines = [
            Line(score.policy, [place], *np.array(estimate)[:, None])
            for place, (score, estimate) in enumerate(zip(scores, estimates, strict=True))
        ]
        lines += [Line("Limit", [-0.5, 2.5], [bound] * 2, reference=True) for bound in bounds if np.isfinite(bound)]
        return Chart(title, "", ylabel, lines)

    return [chart(f"Total {objective}", "Estimate and 95% interval", [s.totals[objective] for s in scores], ())] + [
        chart(f"{each.kind.capitalize()}: {each.name}", "Level", [s.levels[each.name] for s in scores], each.bounds)
        for each in limits
    ]

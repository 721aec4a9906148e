"""Estimates what a bandit would have got, from the log of another policy's decisions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from tightrope._utils.validation import unknown
from tightrope.bandit.bandit import Bandit
from tightrope.evaluation.comparison import Comparison, seeds
from tightrope.evaluation.limits import limits_of
from tightrope.evaluation.limits.base import Limit, Rows
from tightrope.evaluation.limits.quantities import DECIDED, ByAction, Quantity
from tightrope.evaluation.offpolicy import estimators, intervals, replay, support
from tightrope.evaluation.offpolicy.intervals import Terms
from tightrope.evaluation.report.charts import Chart, Line
from tightrope.evaluation.report.page import Estimate, Report, plain
from tightrope.evaluation.report.timeline import Timeline, running_mean, steps_of
from tightrope.evaluation.scores import REFUSALS, Score, listed, side_by_side
from tightrope.files.logs import Log, read_log

AFRESH = "The bandit had already learned from these rows, so a fresh one with its settings is judged in its place."
_MOST_SINGLE_ACTIONS = 50  # of more, those that the log took most often are estimated


@dataclass(frozen=True, repr=False)
class Evaluation(Comparison):
    """`bandit` is the doubly robust estimate. `always` and `rules` hold the policies that the log can support."""

    effective_sample_size: float
    self_normalised: Score
    logged: Score
    rules: dict[str, Score]
    baseline: Score
    _charts: Sequence[Chart]
    _notes: Sequence[str]

    @property
    def doubly_robust(self) -> Score:
        return self.bandit

    @property
    def lift(self) -> dict[str, Estimate]:
        """How much more of each outcome the bandit gets than the baseline."""
        return self.bandit.lift or {}

    def to_dict(self) -> dict[str, Any]:
        data = {"effective_sample_size": self.effective_sample_size, "notes": self._notes, "lift": self.lift}
        data |= {name: getattr(self, name).to_dict() for name in ("doubly_robust", "self_normalised", "logged")}
        data |= {"baseline": self.baseline.policy, "rules": {name: each.to_dict() for name, each in self.rules.items()}}
        return super().to_dict() | dict(plain(data))

    def scope(self) -> str:
        return f"{self.rounds:,} logged decisions"

    def notes(self) -> list[str]:
        return [*self._notes, *super().notes()]

    def report(self) -> Report:
        scores = [self.bandit, self.self_normalised, self.logged, *self.rules.values(), *self.best_actions()]
        scores += [] if self.baseline in scores else [self.baseline]
        precision = (
            f"The effective sample size is {self.effective_sample_size:,.0f}: the estimates are as precise as "
            "that many of the bandit's own decisions would be."
        )
        tables = side_by_side(self.goal, scores, self.objective, self.limits)
        charts = [*_intervals(scores, self.objective, self.limits), *self._charts]
        return Report(f"Off-policy estimate: {self.scope()}", tables, charts, [precision, *self.notes()])


def evaluate(
    bandit: Bandit,
    log: Any,
    *,
    baseline: Any = None,
    frozen: bool = False,
    rules: str | Sequence[str] = (),
    seed: int | None = None,
    time: str | None = None,
    action: str = "action",
    probability: str = "probability",
) -> Evaluation:
    """Estimate the objective and every constraint's level for a copy of the bandit, over the rows of a log.

    log: a path, a data frame or a mapping of columns. `time`, `action` and `probability` name its columns.
    baseline: the action or the rule over which lifts are measured. The default is the logged decisions.
    frozen: judge the bandit as it stands, which learns nothing from the log.
    rules: columns that each hold the action which some other policy would take, to be judged too.

    A log that cannot support the estimate is refused with a ValueError that says why.
    """
    if not isinstance(bandit, Bandit):
        raise TypeError(f"evaluate takes a Bandit, not a {type(bandit).__name__}")
    seed = seeds(bandit, seed, 1)[0]
    rows = read_log(log, bandit, time, action=action, probability=probability, rules=rules)
    judge = _Judge(bandit, rows, baseline)
    if is_familiar := bandit.has_learned_from(rows):
        bandit = afresh(bandit, frozen)
    target, choices = replay.rehearse(bandit, rows, seed, judge.quantities, frozen)
    support.check(rows, target, "the bandit")
    robust = estimators.terms(rows, target, judge.quantities)
    normalised = estimators.terms(rows, replace(target, predicted={}), judge.quantities)
    logged = judge.score("As logged", judge.logged, happened=True)
    by_rule = {name: judge.score(f"Rule {name}", judge.following(name, rule)) for name, rule in rows.rules.items()}
    always, unsupported = judge.single_actions() if bandit.actions else ({}, [])
    base = logged if baseline is None else (always | by_rule)[judge.baseline]

    learning = "learns nothing from the log" if frozen else "decides on each row, and only then learns from that row"
    notes = [f"The bandit {learning}. Intervals are 95%, and lifts are over the policy {base.policy!r}."]
    notes += (
        [AFRESH] * is_familiar + support.notes(rows, unsupported) + [REFUSALS] * (not target.expected[DECIDED].all())
    )
    timeline, steps = Timeline(len(rows), rows.times), steps_of(len(rows))
    earned = [running_mean(each[bandit.objective].values, steps) for each in (robust, judge.logged)]
    ours = judge.score("Bandit, doubly robust", robust)
    charts = [
        timeline.objective(bandit.objective, earned[:1], {logged.policy: earned[1]}, ours.policy),
        timeline.mix(rows.names, choices),
    ]
    return Evaluation(
        *(len(rows), bandit.objective, bandit.maximizes, ours, always, judge.limits),
        effective_sample_size=support.effective_size(target.weights),
        self_normalised=judge.score("Bandit, self-normalised", normalised),
        logged=logged,
        rules=by_rule,
        baseline=base,
        _charts=charts,
        _notes=notes,
    )


def afresh(bandit: Bandit, frozen: bool) -> Bandit:
    """What to judge in place of a bandit that has learned from the log, and so would fit its very noise."""
    if frozen:
        raise support.Unsupported(
            "the bandit has already learned from its rows, so it would look better on them than it is. "
            "Judge it on rows that were kept back, or leave out frozen"
        )
    return bandit.fresh()


def single_actions(bandit: Bandit, log: Log) -> tuple[Sequence[Limit], list[Score]]:
    """The bandit's limits on the log, and the scores of the single actions that it supports."""
    judge = _Judge(bandit, log, None)
    return judge.limits, list(judge.single_actions()[0].values())


class _Judge:
    """Scores policies on one log, each with its lift over the baseline."""

    def __init__(self, bandit: Bandit, log: Log, baseline: Any) -> None:
        limits = limits_of(bandit.constraints, Rows(log.names, log.contexts, log.outcomes, log.times, bandit.horizon))
        self.log, self.limits = log, limits
        limited = [quantity for limit in limits for quantity in (limit.of, limit.per) if quantity is not None]
        by_action = [ByAction(DECIDED)] * any(isinstance(quantity, ByAction) for quantity in limited)
        self.quantities: list[Quantity] = list(dict.fromkeys([DECIDED, *log.outcomes, *limited, *by_action]))
        self.available = None
        if log.offers and not (available := log.offers.available()).all():
            self.available = sparse.diags_array(1 / available.sum(1)) @ sparse.csr_array(available)
        self.logged = self.base = estimators.terms(log, replay.as_logged(log, self.quantities), self.quantities)
        policies = {str(name): name for name in (*log.names, *log.rules)}
        self.baseline: Any = policies.get(str(baseline))
        if baseline is not None:
            if self.baseline is None:
                raise unknown("action or rule for the baseline", baseline, policies)
            rule = log.rules.get(self.baseline)
            self.base = self.always(self.baseline) if rule is None else self.following(self.baseline, rule)

    def following(self, name: Any, rule: Any) -> dict[Quantity, Terms]:
        target = replay.following(rule, self.log, self.available, self.quantities)
        support.check(self.log, target, f"the policy {name!r}")
        return estimators.terms(self.log, target, self.quantities)

    def always(self, action: Any) -> dict[Quantity, Terms]:
        return self.following(action, np.full(len(self.log), self.log.names.index(action)))

    def single_actions(self) -> tuple[dict[Any, Score], list[Any]]:
        """Also return the actions that have no estimate."""
        names, scores = self.log.names, {}
        commonest = np.argsort(-np.bincount(self.log.actions + 1, minlength=len(names) + 1)[1:], kind="stable")
        wanted = {self.baseline, *(names[place] for place in commonest[:_MOST_SINGLE_ACTIONS])}
        for name in filter(wanted.__contains__, names):
            with suppress(support.Unsupported):
                scores[name] = self.score(f"Always {name}", self.always(name))
        return scores, [name for name in names if name not in scores]

    def score(self, policy: str, terms: dict[Quantity, Terms], happened: bool = False) -> Score:
        totals = {name: terms[name].total() for name in self.log.outcomes}
        lift = {name: intervals.difference(terms[name], self.base[name]) for name in totals}
        levels = {limit.name: intervals.level(limit, terms) for limit in self.limits}
        if happened:  # whether the log kept a limit is a fact, and no estimate
            levels = {name: Estimate(level.mean, level.mean, level.mean) for name, level in levels.items()}
        broken, unclear = [], []
        for limit in self.limits:
            mean, low, high = levels[limit.name]
            if limit.excess(low) > 0 or limit.excess(high) < 0:
                broken.append(limit.breach(mean))
            elif limit.excess(low) or limit.excess(high):
                unclear.append(str(limit))
        verdict = f"no: {listed(broken)}" if broken else f"unclear for {listed(unclear)}" if unclear else "yes"
        refused = float(np.sum(1 - terms[DECIDED].values))
        kept = False if broken else None if unclear else True
        return Score(policy, totals, levels, Estimate(refused, refused, refused), kept, verdict, lift)


def _intervals(scores: Sequence[Score], objective: str, limits: Sequence[Limit]) -> list[Chart]:
    def chart(title: str, ylabel: str, estimates: Sequence[Estimate], bounds: Sequence[float]) -> Chart:
        lines = [
            Line(score.policy, [place], *np.array(estimate)[:, None])
            for place, (score, estimate) in enumerate(zip(scores, estimates, strict=True))
        ]
        ends = [-0.5, len(scores) - 0.5]
        lines += [Line("Limit", ends, [bound] * 2, reference=True) for bound in bounds if np.isfinite(bound)]
        return Chart(title, "", ylabel, lines)

    lifts = [(score.lift or {})[objective] for score in scores]
    return [chart(f"Lift in {objective}", "Estimate and 95% interval", lifts, ())] + [
        chart(f"{each.kind.capitalize()}: {each.name}", "Level", [s.levels[each.name] for s in scores], each.bounds)
        for each in limits
    ]

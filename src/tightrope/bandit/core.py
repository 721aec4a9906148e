"""A bandit's parts, joined, and kept in step as actions, features, keys and constraints are added."""

import copy
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np

from tightrope._persist.schema import Invalid, dump, restore
from tightrope._persist.settings import is_built_in
from tightrope._utils import signals
from tightrope._utils.validation import unknown
from tightrope.bandit.constraints.base import Indicator, Limit
from tightrope.bandit.constraints.base import Layout as LimitLayout
from tightrope.bandit.engine import FREE, Engine
from tightrope.bandit.estimates import Estimates
from tightrope.bandit.ids import HIGHEST_BASE, LOWEST_BASE, Ids
from tightrope.bandit.inputs.columns import encode_many, values_of
from tightrope.bandit.inputs.features import Features
from tightrope.bandit.learned_rows import LearnedRows
from tightrope.bandit.ledger.contexts import Contexts
from tightrope.bandit.ledger.records import Records
from tightrope.bandit.ledger.totals import Totals
from tightrope.bandit.model_choice import needed_models
from tightrope.bandit.models.base import Layout, Model
from tightrope.bandit.overdue import Lateness
from tightrope.bandit.policies.auto import AutoOptimistic3
from tightrope.bandit.policies.base import Policy
from tightrope.bandit.round import Entry, Feedback, Observation, Round
from tightrope.bandit.rows import Rows
from tightrope.bandit.settings import Settings
from tightrope.bandit.shape import Shape

P = TypeVar("P", Model, Policy)


class Core:
    def __init__(self, settings: Settings, shape: Shape | None = None, ids: Sequence[int] | None = None) -> None:
        """Nothing has room for anything until `start`. `ids` are those of the constraints."""
        if not isinstance(settings.policy, Policy | None):
            raise TypeError(f"policy must be an instance of tr.Policy, not {settings.policy!r}")
        slots = {action: slot for slot, action in enumerate(settings.actions or ())}
        self.settings, self.shape = settings, shape or Shape(slots, settings.actions is None)
        self.features = Features(settings.features, settings.categorical, settings.text)
        self.version, self.warned, self.lacks_rows = 0, False, False  # `version` counts rearrangements
        self.models: list[Model] = []
        self.learned_rows = LearnedRows()

        engine = self.engine = Engine()
        self.records, self.totals, self.lateness, self.rows = Records(), Totals(), Lateness(), Rows()
        self.contexts = Contexts(self.records)
        self.estimates = Estimates(self.rows, -1 if settings.minimize else 1, settings.span)
        for name in ("records", "totals", "lateness", "rows", "contexts", "estimates"):
            setattr(engine, name, getattr(self, name))
        engine.round, engine.observation, engine.entry, engine.feedback = Round(), Observation(), Entry(), Feedback()
        engine.policy_round, engine.dictated, expiry = engine.round, FREE, settings.expiry
        engine.expiry_count = math.inf if isinstance(expiry, timedelta) else expiry
        engine.expiry_seconds = expiry.total_seconds() if isinstance(expiry, timedelta) else math.inf
        self.ids = Ids(int(self.reseed(settings.seed).integers(LOWEST_BASE, HIGHEST_BASE)), settings.seed is not None)
        self.records.resize(0, 0)
        numbers = range(len(settings.constraints)) if ids is None else ids
        self.limits = [self.new_limit(each, id) for each, id in zip(settings.constraints, numbers, strict=True)]

    def start(self) -> "Core":
        settings, estimates = self.settings, self.estimates
        policy = self.policy = copy.deepcopy(settings.policy) if settings.policy else AutoOptimistic3()
        self._list_keyed()
        self.shape = self.shape.grown(self.settings, self.limits)
        for limit in self.limits:
            limit.resize(self._limit_layout())
        policy.start(self._encode_fixed, estimates)
        estimates.optimism, estimates.cost_optimism, estimates.tapers = (
            policy.optimism,
            policy.cost_optimism,
            policy.tapers,
        )
        self.engine.explore = policy.floor(settings.span) if settings.explore is None else settings.explore
        self.engine.screens, self.engine.hears = policy.screens, policy.hears
        self.arrange()
        return self

    def restarted(self) -> "Core":
        """One that has spent nothing and has no prices. It takes over what this one learned of the outcomes."""
        settings = replace(
            self.settings, removed=self.shape.slots, constraints=[each.current() for each in self.limits]
        )
        core = Core(settings, replace(self.shape, constraints=0, row_owners=()))
        core.features, core.models, core.learned_rows = self.features, self.models, self.learned_rows
        for name in ("moments", "failures", "retrials", "zoom", "signed"):
            setattr(core.estimates, name, getattr(self.estimates, name))
        for limit, former in zip(core.limits, self.limits, strict=True):
            limit.moments = core.estimates.moments
            limit.carry_over(former)
        core.start().take_key_limits(self)
        return core

    def take_key_limits(self, other: "Core") -> None:
        """Give single keys the limits that they have under the other's constraints of the same names."""
        for former in other.limits:
            for key, limits in former.own_limits().items():
                if former.constraint.name in self.constraint_ids and (
                    limit := self.limit(former.constraint.name)
                ).takes(key):
                    limit.change_key(key, limits, -math.inf)

    def reseed(self, seed: int | None) -> np.random.Generator:
        generator = np.random.default_rng(seed)
        self.engine.random = int(generator.integers(2**63))
        return generator

    def part_from_twin(self) -> None:
        self.ids.part_from_twin(self.records.made, self.records.oldest)
        self.version += 1

    def new_limit(self, constraint: Any, id: int) -> Limit:
        limit: Limit = constraint.start_limit(self.records, self.settings.span)
        limit.id, limit.rows, limit.moments = id, self.rows, self.estimates.moments
        return limit

    def slot(self, action: Any) -> int:
        slot = self.shape.slots.get(action, -1) if isinstance(action, Hashable) else -1
        if slot < 0 or not self.active[slot]:
            raise unknown("action", action, self.settings.actions or ())
        return slot

    def limit(self, name: str) -> Limit:
        for limit in self.limits:
            if limit.constraint.name == name:
                return limit
        raise unknown("constraint", name, [limit.constraint.name for limit in self.limits])

    def account(self, limit: Limit, name: str | None) -> int:
        """The account of a key that may be new. A parity then needs more rows."""
        if name is not None and name not in limit.keys.index:
            self.lacks_rows |= limit.makes_rows_by_key
        return limit.account(name)

    def accounts(self, contexts: Any, count: int) -> np.ndarray:
        """Each context's account under each constraint, or nothing if none goes by a key of the context."""
        accounts, names = np.zeros((count * bool(self.keyed), self.shape.constraints), int), []
        for limit in self.keyed if count else ():
            if (values := values_of(contexts, limit.constraint.by)) is None:
                raise lacks_key(limit)
            names.append(
                [
                    value if type(value) is str and value in limit.keys.index else limit.key_name(value)
                    for value in values
                ]
            )
            limit.check_room(names[-1])
        for limit, column in zip(self.keyed, names, strict=False):
            found = {name: self.account(limit, name) for name in dict.fromkeys(column)}
            accounts[:, limit.id] = list(map(found.__getitem__, column))
        return accounts

    def accept(self, shared: bool, rows: int = 1) -> None:
        """Make room for what a request that has passed its checks has brought."""
        shape = self.shape
        is_wider = not shape.slots and rows > shape.rows_offered
        if self.features.columns != self.columns or self.lacks_rows or shared != shape.shared or is_wider:
            self.arrange(shape=replace(shape, shared=shared, rows_offered=rows if is_wider else shape.rows_offered))
        self.features.accept()

    def arrange(self, **changes: Any) -> None:
        """Take on new `settings`, `shape` or `limits`, and fit every part to them. If that fails, nothing changes."""
        signals.hold(self._arrange, changes)

    def _arrange(self, changes: dict[str, Any]) -> None:
        before = dict(vars(self))
        try:
            vars(self).update(changes)
            self.shape = self.shape.grown(self.settings, self.limits)
            round = self._new_round()
            self._resize_learners(round, before["shape"].indicators)
        except BaseException:
            vars(self).update(before)
            raise
        self._install(round)
        for name, indicator in self.shape.indicators.items():
            if before["shape"].indicators.get(name) != indicator:  # its past means something else
                self.estimates.moments.count[self.shape.outcomes.index(name)] = 0

    def _new_round(self) -> Round:
        shape, round, prices = self.shape, Round(), self.engine.round.price
        round.horizon, round.memory, round.shared = self.settings.horizon or math.inf, self.settings.span, shape.shared
        round.resize(
            shape.actions, len(shape.outcomes), len(shape.row_owners), self.features.columns, shape.constraints
        )
        round.price[: len(prices)] = prices
        round.price[~np.isin(shape.row_owners, [limit.id for limit in self.limits])] = 0
        round.seal()
        return round

    def _resize_learners(self, round: Round, indicators_before: dict[Hashable, Indicator]) -> None:
        """What may fail is tried on copies, and goes first."""
        shape, sizes = self.shape, self.sizes()
        arms = 1 if shape.shared else shape.actions
        layout = Layout(arms, *self.features.kinds(), self.settings.span, len(shape.slots))
        policy = copy.deepcopy(self.policy, {id(self.estimates): self.estimates})
        self.policy = _resized(policy, round if is_built_in(type(policy)) else self._new_round(), sizes)
        models = [
            model if is_built_in(type(model)) or type(model).resize is Model.resize else copy.deepcopy(model)
            for model in needed_models(self.settings, shape, self.models, indicators_before)
        ]
        for model in sorted(models, key=lambda model: is_built_in(type(model))):
            _resized(model, layout, {name: sizes[name] for name in ("actions", "columns")})
        self.models = models

    def _install(self, round: Round) -> None:
        engine, shape, settings = self.engine, self.shape, self.settings
        self.version, self.lacks_rows, self.columns = self.version + 1, False, self.features.columns
        self.features.accept()
        self._list_keyed()
        layout, names = self._limit_layout(), list(shape.slots) or list(range(shape.actions))
        self.active = engine.active = layout.active
        self.names = np.array(names) if {*map(type, names)} == {int} else np.fromiter(names, object, len(names))
        self.index = {name: o for o, name in enumerate(shape.outcomes) if isinstance(name, str)}
        self.records.resize(len(shape.outcomes), shape.constraints)
        self.contexts.resize(self.features.kinds()[0])
        self.totals.resize(shape.actions, len(shape.outcomes))
        self.rows.reset(list(shape.row_owners), shape.actions)
        self.estimates.resize(self.models, len(shape.outcomes), shape.actions)
        self.estimates.zoom.resize(names if self.policy.tapers and not shape.shared else [], layout.active)
        self._describe_outcomes()
        for limit, constraint in zip(self.limits, settings.constraints, strict=True):
            limit.constraint = constraint
        self.constraint_ids = {limit.constraint.name: limit.id for limit in self.limits}
        engine.running = sorted(self.limits, key=lambda limit: limit.constraint.priority)
        for limit in engine.running[::-1]:
            limit.own_rows = np.flatnonzero(self.rows.owner == limit.id)
            limit.resize(layout)
            limit.fill_rows(self.estimates.prior)
        engine._link()
        engine.is_copied, engine.is_clear, engine.policy = not is_built_in(type(self.policy)), False, self.policy
        engine.round, engine.policy_round = round, self._new_round() if engine.is_copied else round
        engine.fallback, engine.observation.x = shape.slots.get(settings.fallback, -1), np.zeros(self.columns)
        engine.feedback = Feedback()
        engine.feedback.cost = np.zeros(len(shape.row_owners))
        engine.feedback.seal()

    def _describe_outcomes(self) -> None:
        engine, settings, names, indicators = self.engine, self.settings, self.shape.outcomes, self.shape.indicators
        costs = [name for limit in settings.constraints for name in limit.costs]
        derived = [indicators.get(name, Indicator("", 0, 0.0)) for name in names]
        engine.origin = np.array([self.index.get(each.outcome, -1) for each in derived])
        engine.side, engine.threshold = np.array([each[1:] for each in derived]).T
        engine.asked = np.array([name in self.index for name in names])
        engine.modelled = np.array([name in settings.modelled or name in indicators for name in names])
        defaults = np.array([settings.defaults.get(name, math.nan) for name in names])
        engine.defaults, engine.any_derived = self.with_indicators(defaults), bool(indicators)
        engine.any_default, engine.refusals_age = (
            bool(settings.defaults),
            any(name in settings.defaults for name in costs),
        )
        engine.report, engine.observation.values, engine.observation.predicted = np.full((3, len(names)), np.nan)
        is_cost = np.array([name in costs for name in names])
        self.lateness.resize(np.isnan(engine.defaults) & engine.asked & ~is_cost)  # a flat fee of 1 is nothing odd
        self.estimates.failures.resize(self.shape.actions, engine.modelled & ~is_cost)

    def with_indicators(self, values: np.ndarray) -> np.ndarray:
        """Values by outcome, with those filled in that are worked out from others."""
        engine = self.engine
        gaps = engine.side * (values[engine.origin] - engine.threshold)
        return np.where(engine.origin < 0, values, np.where(np.isnan(gaps), np.nan, gaps > 0))

    def _list_keyed(self) -> None:
        self.keyed = [limit for limit in self.limits if limit.constraint.context_key]
        self.features.hidden = {limit.constraint.by for limit in self.keyed} - set(self.features.seen())

    def _limit_layout(self) -> LimitLayout:
        shape, active = self.shape, set(self.settings.actions or ())
        flags = np.array([action in active for action in shape.slots] or [True] * shape.actions)
        return LimitLayout(shape.slots, flags, shape.outcomes)

    def _encode_fixed(self, contexts: Any) -> tuple[np.ndarray, np.ndarray]:
        self.features.texts.learns = False  # such a context is known by its row, which must not change
        x = encode_many(self.features, contexts)
        return x, self.accounts(contexts, len(x))

    def sizes(self) -> dict[str, int]:
        shape = self.shape
        sizes = {"actions": shape.actions, "outcomes": len(shape.outcomes), "rows": len(shape.row_owners)}
        return sizes | {"columns": self.features.columns, "constraints": shape.constraints}

    @property
    def messages(self) -> list[Any]:
        return [self.engine.round, self.engine.policy_round, self.engine.observation, self.engine.feedback]

    @property
    def needs_clock(self) -> bool:
        return self.engine.expiry_seconds < math.inf or any(limit.needs_clock for limit in self.limits)


def lacks_key(limit: Limit) -> ValueError:
    constraint = limit.constraint
    return ValueError(f"the context has no {constraint.by!r}, which the constraint {constraint.name!r} goes by")


def _resized(part: P, argument: Any, sizes: dict[str, int]) -> P:
    """A user's subclass of a compiled part may have left arrays too short, which compiled code would read past."""
    if is_built_in(type(part)):
        part.resize(argument)
        return part
    signals.allow(part.resize, argument)
    try:
        restore(part, dump(part), dict(sizes))
    except (Invalid, AttributeError, KeyError) as error:
        raise TypeError(f"{type(part).__name__}.resize must call super().resize ({error})") from error
    return part

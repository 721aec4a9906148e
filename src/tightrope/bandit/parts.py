"""Everything that a bandit saves: its parts, joined and kept in step as actions, features and groups are added."""

import copy
import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from tightrope._persist.legacy import Saved
from tightrope._utils.validation import unknown
from tightrope.bandit.constraints import Parity
from tightrope.bandit.decisions import Decision, Ids
from tightrope.bandit.engine import Engine
from tightrope.bandit.estimates import Estimates
from tightrope.bandit.inputs.features import Features
from tightrope.bandit.ledger.books import Books
from tightrope.bandit.ledger.lateness import Lateness
from tightrope.bandit.ledger.records import CANCELLED, FALLBACK, position
from tightrope.bandit.models.base import Layout, Model
from tightrope.bandit.policies.auto import AutoOptimistic3
from tightrope.bandit.policies.base import Policy
from tightrope.bandit.round import Feedback, Observation, Round
from tightrope.bandit.settings import Settings


class Parts(Saved):
    def __init__(self, settings: Settings) -> None:
        if not isinstance(settings.policy, Policy | None):
            raise TypeError(f"policy must be an instance of tr.Policy, not {settings.policy!r}")
        self.settings = settings
        self.slots = {action: slot for slot, action in enumerate(settings.actions or ())}  # removed actions too
        self.rows_offered = 1  # the most rows of action features in one request
        self.features = Features(
            settings.features, settings.categorical, [p.by for p in settings.all(Parity)], settings.text
        )
        self.warned = False
        self.version = 0  # counts rearrangements
        self._start(settings.actions is None, None)

    def restart(self) -> None:
        """Begin again with empty books and no prices, keeping what was learned about the outcomes."""
        before = self.engine
        self._start(before.round.shared, before.estimates.models)
        self.engine.estimates.signed = before.estimates.signed
        for name in ("weight", "mean", "variance"):
            setattr(self.engine.books.tallies, name, getattr(before.books.tallies, name))
        for name in ("heard", "mean", "variance", "peak", "floor", "worst"):
            setattr(self.engine.books.budgets, name, getattr(before.books.budgets, name))

    def _start(self, shared: bool, models: list[Model] | None) -> None:
        settings = self.settings
        engine = self.engine = Engine()
        policy = engine.policy = copy.deepcopy(settings.policy) if settings.policy else AutoOptimistic3()
        explore = policy.floor(settings.span) if settings.explore is None else settings.explore
        books = engine.books = Books(settings, explore)
        engine.lateness = Lateness(books.defaults, books.budgets.outcome)
        engine.estimates = Estimates(settings, books.rows, books.budgets, models)
        engine.estimates.optimism, engine.estimates.cost_optimism = policy.optimism, policy.cost_optimism
        engine.estimates.tapers = policy.tapers
        engine.screens, engine.hears = policy.screens, policy.hears
        engine.round, engine.observation, engine.feedback = Round(), Observation(), Feedback()
        engine.round.horizon, engine.round.memory = settings.horizon or math.inf, settings.span
        engine.round.shared = shared
        engine.fallback, engine.dictated = self.slots.get(settings.fallback, -1), np.full(2, -1)
        engine.report, engine.observation.values = np.full((2, len(settings.outcomes)), np.nan)
        self.ids = Ids(int(self.reseed(settings.seed).integers(10**14, 9 * 10**14)))
        policy.start(self.features, engine.estimates)
        self.arrange()

    def reseed(self, seed: int | None) -> np.random.Generator:
        generator = np.random.default_rng(seed)
        self.engine.random = int(generator.integers(2**63))
        return generator

    def slot(self, action: Any) -> int:
        slot = self.slots.get(action, -1) if isinstance(action, Hashable) else -1
        if slot < 0 or not self.engine.active[slot]:
            raise unknown("action", action, self.settings.actions or ())
        return slot

    def accept(self, shared: bool, rows: int = 1) -> None:
        """Make room for what a request that has passed its checks has brought."""
        round, offered = self.engine.round, self.rows_offered
        self.features.texts.accept()
        if (
            self.features.size != self.features.accepted
            or shared != round.shared
            or (not self.slots and rows > offered)
        ):
            round.shared, self.rows_offered = shared, max(rows, offered)
            self.arrange()

    def arrange(self) -> None:
        engine, features, settings = self.engine, self.features, self.settings
        actions, columns = len(self.slots) or self.rows_offered, features.columns
        features.accept()
        self.version += 1
        vars(self).pop("names", None)
        active = set(settings.actions or ())
        engine.active = np.array([action in active for action in self.slots] or [True] * actions)
        engine.books.resize(settings, self.slots, actions, columns, features.groups)
        rows = len(engine.books.rows.kind)
        engine.round.resize(actions, len(settings.outcomes), rows, columns, len(features.by))
        engine.observation.x, engine.feedback.cost = np.zeros(columns), np.zeros(rows)
        engine.estimates.score = np.zeros(actions)
        arms = 1 if engine.round.shared else actions
        for model in engine.estimates.models:
            model.resize(Layout(arms, *features.kinds(), settings.span, len(self.slots)))
        engine.policy.resize(engine.round)

    def recall(self, key: int | str) -> Decision | None:
        """The standing decision with this id, if there is one."""
        records, number = self.engine.books.records, self.ids.number(key)
        at = position(records, number)
        if not records.oldest <= number < records.made or records.state[at] == CANCELLED:
            return None
        action = self.names.item(records.action[at])
        return Decision(key, action, records.probability.item(at), records.state.item(at) == FALLBACK)

    @property
    def needs_clock(self) -> bool:
        return bool(self.engine.books.budgets.calendars) or self.engine.books.expiry_seconds < math.inf

    @cached_property
    def names(self) -> np.ndarray:
        """The action in each slot."""
        names = list(self.slots) or list(range(self.rows_offered))
        return np.array(names) if all(type(name) is int for name in names) else np.fromiter(names, object, len(names))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "names"}

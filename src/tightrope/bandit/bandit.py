"""The `Bandit`: its public calls. `decide` and `learn` are in calls/session.py."""

import copy
import math
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from datetime import timedelta
from reprlib import repr as brief
from typing import Any, Self

from tightrope._persist import archive
from tightrope._utils.errors import BudgetExhausted
from tightrope._utils.validation import whole
from tightrope.bandit.calls import batches, changes, logs, replays, saving, status, warm_start
from tightrope.bandit.calls import outcomes as reporting
from tightrope.bandit.calls.session import Session
from tightrope.bandit.constraints.base import Constraint
from tightrope.bandit.core import Core
from tightrope.bandit.decisions import Decision, Decisions
from tightrope.bandit.ledger.clock import read_clock
from tightrope.bandit.log_offers import Offers
from tightrope.bandit.models.base import Model
from tightrope.bandit.policies.base import Policy
from tightrope.bandit.settings import Settings
from tightrope.bandit.status import Status


class Bandit(Session):
    """Chooses among actions, learns from named outcomes and keeps to long-term limits. Safe to share between threads.

    Args:
        actions: The actions' names, or None if each decision brings its own rows of `action_features`.
        maximize, minimize: The outcome that is the objective. The default maximises "reward".
        constraints: Any mix of `Budget`, `Average`, `Quantile`, `Share` and `Parity`.
        horizon: The expected number of decisions. A `Budget` that has no clock needs it.
        seed: Makes the choices repeatable.
        features: The keys of the context that the model sees. The default is all but those that a constraint goes by.
        categorical: The keys whose values are labels, though they may be numbers or look like text.
        text: The keys that hold free text. It is also detected, where values have four words or more and vary.
        model: A model, or a mapping from outcome to model. The default is `Kernel()`.
        policy: The default is `AutoOptimistic3()`.
        fallback: The action to take when nothing is affordable, instead of raising `BudgetExhausted`.
        expire_after: When a decision closes: a count of later decisions (100,000 by default) or a `timedelta`.
        defaults: What each outcome counts as if it is never reported.
        memory: How many decisions' evidence counts: by default all with a horizon, and 10,000 without.
        explore: The least probability, shared among the available actions and lowered for expensive ones.
        clock: Gives the time in epoch seconds.
        track: Further outcomes, which are only added up.
    """

    def __init__(
        self,
        actions: Iterable[Hashable] | None,
        *,
        maximize: str | None = None,
        minimize: str | None = None,
        constraints: Iterable[Constraint] = (),
        horizon: int | None = None,
        seed: int | None = None,
        features: Iterable[Hashable] | None = None,
        categorical: Iterable[Hashable] = (),
        text: Iterable[Hashable] = (),
        model: Model | Mapping[str, Model] | None = None,
        policy: Policy | None = None,
        fallback: Hashable = None,
        expire_after: int | timedelta | None = None,
        defaults: Mapping[str, float] | None = None,
        memory: float | None = None,
        explore: float | None = None,
        clock: Callable[[], float] | None = None,
        track: Iterable[str] = (),
    ) -> None:
        given = locals()
        self._attach(Core(Settings(**{field.name: given[field.name] for field in fields(Settings)})).start(), clock)

    def decide_many(
        self,
        contexts: Any,
        *,
        among: Any = None,
        action_features: Any = None,
        known: Any = None,
        max_cost: Any = None,
        ids: Any = None,
    ) -> Decisions:
        """Decide on each row of an array, a data frame or a list, or on a count of empty contexts.

        The keywords have an entry for each row. If the budget runs out partway, the whole batch is cancelled.
        """
        keywords = among, action_features, known, max_cost
        return self._call(lambda core, now: batches.decide_many(core, contexts, keywords, ids, now), held=False)

    def learn_many(self, /, decisions: Decisions | Sequence[Any], outcomes: Any = None, **more: Any) -> None:
        """Report a column of values for each outcome. If one is refused, none is taken."""
        self._call(lambda core, _: reporting.learn_many(core, decisions, outcomes, more), held=False)

    def fail(
        self, /, decision: Decision | int | str, outcomes: Mapping[str, float] | None = None, **more: float
    ) -> None:
        """The action failed, with these outcomes. Report every failure so, even if scores are rare."""
        self._call(lambda core, _: reporting.fail(core, decision, reporting.merged(outcomes, more)))
        if isinstance(decision, Decision):
            decision._failed = True

    def correct(
        self, /, decision: Decision | int | str, outcomes: Mapping[str, float] | None = None, **more: float
    ) -> None:
        """Replace reported outcomes, in the ledger and in what was learned."""
        self._call(lambda core, _: reporting.correct(core, decision, reporting.merged(outcomes, more)))

    def cancel(self, decision: Decision | int | str) -> None:
        """The decision was never carried out: release what it holds."""
        self._call(lambda core, _: reporting.cancel(core, decision))

    def adjust(self, name: str, amount: float, key: Hashable = None) -> None:
        """Book to a budget's present period spending, or a refund, that belongs to no decision."""
        self._call(lambda core, now: changes.adjust(core, name, amount, key, now))

    def add_action(self, name: Hashable, max_cost: float | Mapping[str, float] | None = None) -> None:
        """`max_cost` is needed by budgets that have one for each action: a number, or one for each budget's name."""
        self._call(lambda core, _: changes.add_action(core, name, max_cost))

    def remove_action(self, name: Hashable) -> None:
        """Its open decisions can still be settled, and adding it back restores what was learned."""
        self._call(lambda core, _: changes.remove_action(core, name))

    def add_constraint(self, constraint: Constraint) -> None:
        """It counts the decisions from now on."""
        self._call(lambda core, _: changes.add_constraint(core, constraint))

    def remove_constraint(self, name: str) -> None:
        self._call(lambda core, _: changes.remove_constraint(core, name))

    def set_limit(self, name: str, /, *, key: Hashable = None, **limits: Any) -> None:
        """Change a constraint's bounds, or a budget's `max_cost`, `horizon`, `until` or `default`; or one key's."""
        self._call(lambda core, _: changes.set_limit(core, name, key, limits, read_clock(self.clock)))

    def warm_start(self, log: Any) -> None:
        """Learn from a log of past decisions, or from a table of every action's outcomes. No budget is spent."""
        self._call(lambda core, _: warm_start.warm_start(core, log), held=False)

    def predict(self, contexts: Any, *, among: Any = None, action_features: Any = None) -> dict[str, Any]:
        """Each modelled outcome's predictions, as (contexts, available actions). It changes nothing."""
        return self._call(
            lambda core, _: batches.predict(core, contexts, among, action_features), held=False, expire=False
        )

    def status(self, key: Hashable = None) -> Status:
        """With a key, the constraints that go by key stand as they do for that one."""
        return self._call(lambda core, now: status.status(core, now, key), reads=True)

    def is_open(self, decision: Decision | int | str) -> bool:
        """Whether the decision stands and still awaits an outcome."""
        return self._call(lambda core, _: status.awaits_outcomes(core, decision), reads=True)

    def replay(
        self,
        contexts: Any,
        outcomes: Mapping[str, Any],
        *,
        available: Any = None,
        action_features: Any = None,
        known: Sequence[str] = (),
        times: Any = None,
        delay: int = 0,
        progress: Callable[[int], object] | None = None,
    ) -> "replays.Trace":
        """Play, in one compiled loop, rounds whose outcomes are given as (rounds, actions) arrays."""
        arguments = contexts, outcomes, available, action_features, known, times, delay, progress
        return self._call(lambda core, _: replays.replay(core, *arguments), held=False, expire=False)

    def rehearse(
        self,
        contexts: Any,
        actions: Any,
        outcomes: Mapping[str, Any],
        *,
        times: Any = None,
        offers: Offers | None = None,
        failed: Any = None,
        frozen: bool = False,
    ) -> "logs.Rehearsal":
        """Decide on each row of a log and then, unless `frozen`, learn from the action that the log took instead."""
        arguments = contexts, actions, outcomes, times, offers, failed, frozen
        return self._call(lambda core, _: logs.rehearse(core, *arguments), held=False, expire=False)

    def has_learned_from(self, log: Any) -> bool:
        """Whether rows of a `files.logs.Log` were in a warm start, or are this bandit's own decisions."""
        return self._call(lambda core, _: logs.has_learned_from(core, log), expire=False, reads=True)

    def redo(
        self,
        action: Hashable,
        context: Any = None,
        *,
        probability: float,
        is_fallback: bool = False,
        to_come: int = 0,
        **keywords: Any,
    ) -> Decision:
        """`decide` with the choice dictated, to rebuild a bandit from a record of its calls.

        For a row of `decide_many`, `to_come` is the number of rows after it.
        """
        return self._dictate((action, probability, is_fallback), context, to_come, keywords)

    def redo_refusal(self, context: Any = None, *, to_come: int = 0, **keywords: Any) -> None:
        """Repeat a request that raised `BudgetExhausted`, to rebuild a bandit from a record of its calls."""
        with suppress(BudgetExhausted):
            self._dictate(None, context, to_come, keywords)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state, open decisions included, for `tr.load`."""
        self._call(lambda core, _: archive.write(path, saving.document(core)), held=False, expire=False)

    def fresh(self, **changes: Any) -> Self:
        """A bandit with these settings, and any changes to them, that has learned and spent nothing."""
        bandit = type(self)(**self.settings | changes)
        if "constraints" not in changes:
            with self._lock:
                bandit._core.take_key_limits(self._core)
        return bandit

    def copy(self, seed: int | None = None, *, ledger: bool = True) -> Self:
        """An independent twin. A seed restarts its random choices. Without the `ledger` it has spent nothing."""
        twin = copy.copy(self)
        if not ledger:
            twin._attach(twin._core.restarted(), self.clock)
        if seed is not None:
            twin._core.reseed(whole("seed", seed, at_least=0, at_most=math.inf))
        return twin

    @property
    def settings(self) -> dict[str, Any]:
        """Arguments that build a bandit like this one as it stands now."""
        kept = tuple(each for each in self.constraints if each.applies_to(self.actions or ()))
        return self._core.settings.arguments | {"constraints": kept, "clock": self.clock}

    @property
    def actions(self) -> tuple[Any, ...] | None:
        return self._core.settings.actions  # type: ignore[no-any-return]

    @property
    def outcomes(self) -> tuple[str, ...]:
        return tuple(self._core.index)

    @property
    def objective(self) -> str:
        return self._core.settings.objective

    @property
    def maximizes(self) -> bool:
        return self._core.settings.minimize is None

    @property
    def constraints(self) -> tuple[Any, ...]:
        with self._lock:
            return tuple(limit.current() for limit in self._core.limits)

    @property
    def horizon(self) -> int | None:
        return self._core.settings.horizon

    def __repr__(self) -> str:
        goal, constraints = "maximize" if self.maximizes else "minimize", list(self._core.settings.constraints)
        return f"Bandit({brief(self.actions)}, {goal}={self.objective!r}, constraints={constraints})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling reads the state after this returns, so it gets a copy.
        core = self._call(lambda core, _: copy.deepcopy(core), held=False, expire=False)
        return object.__new__, (type(self),), (core, self.clock)

    def __setstate__(self, state: tuple[Core, Any]) -> None:
        self._attach(*state)

    @classmethod
    def _from_document(cls, document: Any, clock: Callable[[], float] | None = None) -> Self:
        bandit = object.__new__(cls)
        bandit._attach(saving.from_document(document), clock)
        return bandit

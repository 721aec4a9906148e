"""The `Bandit`: its public calls, under one lock, joined to the parts that do the work."""

import copy
import math
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from datetime import timedelta
from reprlib import repr as brief
from typing import Any, Self

import numpy as np

from tightrope._jit.compiling import direct
from tightrope._persist import legacy
from tightrope._utils.arrays import LARGEST
from tightrope._utils.errors import BudgetExhausted
from tightrope._utils.validation import whole
from tightrope.bandit import batches, changes, engine, replays, requests, settling, status
from tightrope.bandit.constraints import Constraint
from tightrope.bandit.decisions import Decision, Decisions, checked_id
from tightrope.bandit.ledger.calendar import read_clock
from tightrope.bandit.models.base import Model
from tightrope.bandit.parts import Parts
from tightrope.bandit.policies.base import Policy
from tightrope.bandit.refusals import check
from tightrope.bandit.settings import Settings

_FLOAT, _LOWEST = np.dtype(float), -LARGEST


class Bandit(legacy.Saved):
    """Chooses among actions, learns from named outcomes and keeps to long-term limits. Safe to share between threads.

    Args:
        actions: The actions' names, or None if each decision brings its own rows of `action_features`.
        maximize, minimize: The outcome that is the objective. The default maximises "reward".
        constraints: Any mix of `Budget`, `Average`, `Share` and `Parity`.
        horizon: The expected number of decisions. A `Budget` that has no clock needs it.
        seed: Makes the choices repeatable.
        features: The keys of the context that the model sees. The default is all but those a `Parity` groups by.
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
        parts = Parts(Settings(**{field.name: given[field.name] for field in fields(Settings)}))
        self.__setstate__({"parts": parts})
        self._reattach(clock)

    def decide(
        self,
        context: Any = None,
        *,
        among: Iterable[Hashable] | None = None,
        action_features: Any = None,
        known: Mapping[str, Any] | None = None,
        id: int | str | None = None,
        explain: bool = False,
    ) -> Decision:
        """Choose an action and charge its predicted cost.

        `action_features` and each entry of `known` have a row or a value for each available action, in the order of
        `among`. Repeating an `id` returns the first decision again and charges nothing.
        """
        parts, lock, decide = self._parts, self._lock, self._decide
        try:
            lock.acquire()  # `with`, here and in `learn`, would add a twentieth to a small round
            if id is not None and (earlier := parts.recall(id := checked_id(id))):
                earlier.context = copy.copy(context)
                return earlier
            now = read_clock(self.clock) if self._timed else 0.0
            plain = among is None and action_features is None and known is None
            if plain and context is None and self._blind:
                pass
            elif plain and type(context) is np.ndarray and context.shape == self._shape and context.dtype is _FLOAT:
                self._x[:] = context = context.copy()
            else:
                context = copy.copy(context)
                try:
                    offered = requests.load(parts, context, None if plain else (among, action_features, known))
                except BaseException:
                    parts.features.undo()
                    raise
                if parts.version != self._version:
                    self._link()
            made, slot, probability, is_fallback = decide(self._address, now)
            if made < 0:
                check(parts, made)
            decision = Decision(self._base + made, self._names[slot], probability, is_fallback, context)
            if id is not None:
                decision.id = id
                parts.ids.name(id, made, self._engine.books.records.oldest)
            if explain:
                decision.explanation = status.explanation(parts, 0 if action_features is None else offered)
            return decision
        finally:
            try:  # noqa: SIM105
                lock.release()
            except RuntimeError:  # an interrupt came before it was acquired
                pass

    def learn(
        self, /, decision: Decision | int | str, outcomes: Mapping[str, float] | None = None, **more: float
    ) -> None:
        """Report some or all of a decision's outcomes, in any order and at any time until it expires."""
        if outcomes is not None or not more:
            more = requests.merged(outcomes, more)
        lock, learn, key = self._lock, self._learn, decision.id if type(decision) is Decision else decision
        try:
            lock.acquire()
            if type(key) is int and not self._ids.named and 0 < key < 10**15:
                made = key - self._base
            else:
                made = self._ids.number(key)
            if self._timed:
                self._expire()
            report, index = self._report, self._index
            try:
                for name, value in more.items():
                    if isinstance(value, float) and _LOWEST <= value <= LARGEST and name in index:
                        report[index[name]] = value
                    else:
                        outcome, value = requests.outcome(self._parts, name, value)
                        report[outcome] = value
            except BaseException:
                self._engine.report[:] = math.nan
                raise
            if result := learn(self._address, made):
                check(self._parts, result, key)
        finally:
            try:  # noqa: SIM105
                lock.release()
            except RuntimeError:  # an interrupt came before it was acquired
                pass

    def decide_many(
        self, contexts: Any, *, among: Any = None, action_features: Any = None, known: Any = None, ids: Any = None
    ) -> Decisions:
        """Decide on each row of an array, a data frame or a list, or on a count of empty contexts.

        The keywords have an entry for each row. If the budget runs out partway, the whole batch is cancelled.
        """
        with self._changing() as parts:
            return batches.decide_many(parts, contexts, among, action_features, known, ids, self._now())

    def learn_many(self, /, decisions: Decisions | Sequence[Any], outcomes: Any = None, **more: Any) -> None:
        """Report a column of values for each outcome. If one is refused, none is taken."""
        with self._changing() as parts:
            batches.learn_many(parts, decisions, outcomes, more)

    def cancel(self, decision: Decision | int | str) -> None:
        """The decision was never carried out: release what it holds."""
        with self._changing() as parts:
            check(parts, settling.cancel(parts.engine, parts.ids.number(decision)), decision)

    def add_action(self, name: Hashable, max_cost: float | Mapping[str, float] | None = None) -> None:
        """`max_cost` is needed by budgets that have one for each action: a number, or one for each budget's name."""
        with self._changing() as parts:
            changes.add_action(parts, name, max_cost)

    def remove_action(self, name: Hashable) -> None:
        """Its open decisions can still be settled, and adding it back restores what was learned."""
        with self._changing() as parts:
            changes.remove_action(parts, name)

    def set_limit(self, name: str, /, **limits: Any) -> None:
        """Change a constraint's `total`, `max_cost`, `at_most`, `at_least` or `tolerance`."""
        with self._changing() as parts:
            changes.set_limit(parts, name, limits)

    def warm_start(self, log: Any) -> None:
        """Learn from past decisions, spending no budget. A row has the `action`, its features and its outcomes."""
        with self._changing() as parts:
            replays.warm_start(parts, log)

    def status(self) -> "status.Status":
        with self._changing() as parts:
            return status.status(parts, self._now())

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
        with self._changing(expire=False) as parts:
            return replays.replay(parts, contexts, outcomes, available, action_features, known, times, delay, progress)

    def rehearse(
        self, contexts: Any, actions: Any, outcomes: Mapping[str, Any], *, times: Any = None
    ) -> "replays.Rehearsal":
        """Decide on each row of a log, then learn from the action that the log took instead."""
        with self._changing(expire=False) as parts:
            return replays.rehearse(parts, contexts, actions, outcomes, times)

    def redo(
        self, action: Hashable, context: Any = None, *, probability: float, is_fallback: bool = False, **keywords: Any
    ) -> Decision:
        """`decide` with the choice dictated, to rebuild a bandit from a record of its calls."""
        with self._lock, requests.dictating(self._parts, (action, probability, is_fallback), keywords):
            return self.decide(context, **keywords)

    def redo_refusal(self, context: Any = None, **keywords: Any) -> None:
        """Repeat a request that raised `BudgetExhausted`, to rebuild a bandit from a record of its calls."""
        with self._lock, requests.dictating(self._parts, None, keywords), suppress(BudgetExhausted):
            self.decide(context, **keywords)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state, open decisions included, for `tr.load`."""
        with self._lock:
            legacy.write(path, self)

    def fresh(self, **changes: Any) -> Self:
        """A bandit with these settings, and any changes to them, that has learned and spent nothing."""
        return type(self)(**self.settings | changes)

    def copy(self, seed: int | None = None, *, ledger: bool = True) -> Self:
        """An independent twin. A seed restarts its random choices. Without the `ledger` it has spent nothing."""
        twin = copy.copy(self)
        if not ledger:
            twin._parts.restart()
            twin.__setstate__({"parts": twin._parts, "clock": self.clock})
        if seed is not None:
            twin._parts.reseed(whole("seed", seed, at_least=0, at_most=math.inf))
        return twin

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as they stand now."""
        return self._parts.settings.current() | {"clock": self.clock}

    @property
    def actions(self) -> tuple[Any, ...] | None:
        return self._parts.settings.actions  # type: ignore[no-any-return]

    @property
    def outcomes(self) -> tuple[str, ...]:
        return self._parts.settings.outcomes

    @property
    def objective(self) -> str:
        return self._parts.settings.objective

    @property
    def maximizes(self) -> bool:
        return self._parts.settings.minimize is None

    @property
    def constraints(self) -> tuple[Any, ...]:
        return self._parts.settings.constraints  # type: ignore[no-any-return]

    @property
    def horizon(self) -> int | None:
        return self._parts.settings.horizon

    def __repr__(self) -> str:
        goal = "maximize" if self.maximizes else "minimize"
        return f"Bandit({brief(self.actions)}, {goal}={self.objective!r}, constraints={list(self.constraints)})"

    def __getstate__(self) -> dict[str, Any]:
        return {"parts": self._parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._parts: Parts = state["parts"]
        self.clock: Callable[[], float] | None = state.get("clock")
        self._lock, self._engine, self._ids = threading.RLock(), self._parts.engine, self._parts.ids
        self._address = self._engine._address
        self._decide, self._learn = direct(engine.decide, self._engine, 0.0), direct(settling.learn, self._engine, 0)
        self._link()

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:  # pickling reads the state after this returns, so it gets a copy
            return object.__new__, (type(self),), {"parts": copy.deepcopy(self._parts), "clock": self.clock}

    def _reattach(self, clock: Callable[[], float] | None = None) -> None:
        if not (clock is None or callable(clock)):
            raise TypeError(f"clock must be a function that gives epoch seconds, not {brief(clock)}")
        self.clock = clock

    def _link(self) -> None:
        """Keep at hand what the single calls need, since each look-up is a measurable part of a round."""
        parts = self._parts
        self._version, self._base, self._timed = parts.version, parts.ids.base, parts.needs_clock
        self._names: Sequence[Any] = parts.names.tolist()
        self._x, self._report = self._engine.round.x[0], self._engine.report.data
        bare = not (self._engine.round.shared or parts.features.by)
        self._shape = (max(parts.features.array_length, -parts.features.columns),) if bare else None
        self._blind = self._shape == (0,)
        self._index = {name: o for o, name in enumerate(self.outcomes) if not requests.checking_model(parts, o)}

    def _now(self) -> float:
        return read_clock(self.clock) if self._timed else 0.0

    def _expire(self) -> None:
        if self._engine.books.expiry_seconds < math.inf:
            settling.expire(self._engine, self._now())
            self._engine.observation.raise_failure()

    @contextmanager
    def _changing(self, expire: bool = True) -> Iterator[Parts]:
        with self._lock:
            try:
                if expire:
                    self._expire()
                yield self._parts
            except BaseException:
                self._parts.features.undo()
                raise
            finally:
                if self._parts.version != self._version:
                    self._link()

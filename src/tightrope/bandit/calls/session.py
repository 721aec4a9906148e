"""How every call reaches the core: under one lock, whole or not at all. `decide` and `learn` take a shorter way."""

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from reprlib import repr as brief
from typing import Any, TypeVar

import numpy as np

from tightrope._jit.compiling import direct
from tightrope._utils import signals
from tightrope._utils.arrays import LARGEST
from tightrope._utils.locks import new_lock
from tightrope._utils.validation import number, whole
from tightrope.bandit import engine, feedback
from tightrope.bandit.calls import outcomes as reporting
from tightrope.bandit.calls import requests, status
from tightrope.bandit.calls.errors import check
from tightrope.bandit.core import Core
from tightrope.bandit.decisions import Decision
from tightrope.bandit.ids import MOST_DECISIONS, checked_id
from tightrope.bandit.ledger.clock import read_clock

T = TypeVar("T")
_FLOAT, _LOWEST, _HELD = np.dtype(float), -LARGEST, signals.pending


class Session:
    clock: Callable[[], float] | None

    def decide(
        self,
        context: Any = None,
        *,
        among: Iterable[Hashable] | None = None,
        action_features: Any = None,
        known: Mapping[str, Any] | None = None,
        max_cost: Mapping[str, Any] | None = None,
        id: int | str | None = None,
        explain: bool = False,
    ) -> Decision:
        """Choose an action and charge its predicted cost.

        `action_features` and each entry of `known` and `max_cost` have a row or a value for each available action, in
        the order of `among`. Repeating an `id` returns the first decision again and charges nothing.
        """
        core, lock = self._core, self._lock
        if lock._is_owned():
            self._check_idle()
        try:
            lock.acquire()  # `with`, here and in `learn`, would add a twentieth to a small round
            if id is not None and (earlier := status.recall(core, id := checked_id(id))):
                return self._repeated(earlier, context, (among, action_features, known, max_cost))
            if core.version != self._version or (self._ids.has_twin and not self._is_redoing):
                self._link(part=not self._is_redoing)
            now = read_clock(self.clock) if self._timed else 0.0
            offer: Any
            plain = among is None and action_features is None and known is None and max_cost is None
            if plain and context is None and self._blind:
                pass
            elif plain and type(context) is np.ndarray and context.shape == self._shape and context.dtype is _FLOAT:
                self._x[:] = context = context.copy()
            else:
                context = context.copy() if type(context) is dict else copy.copy(context)
                try:
                    offer = requests.load(
                        core, context, None if plain else (among, action_features, known, max_cost), now
                    )
                except BaseException:
                    core.features.undo()
                    raise
                if core.version != self._version:
                    self._link()
            if id is None:
                made, slot, probability, is_fallback, price = self._decide(self._address, now, plain, self._to_come)
            else:
                made, slot, probability, is_fallback, price = self._decide_named(id, now, plain)
            if made < 0:
                check(core, made)
            prices = status.prices_of(core, made) if self._only is None else {self._only: price}
            id = self._base + made if id is None else id
            decision = Decision(id, self._names[slot], probability, is_fallback, context, None, prices)
            decision._offer = offer = self._plain if plain else offer
            if now:
                decision._time = now
            if explain:
                decision.explanation = status.explanation(core, 0 if action_features is None else len(offer.slots))
            return decision
        finally:
            try:  # noqa: SIM105
                lock.release()
            except RuntimeError:  # an interrupt came before it was acquired
                pass
            if _HELD:
                signals.deliver()

    def learn(
        self, /, decision: Decision | int | str, outcomes: Mapping[str, float] | None = None, **more: float
    ) -> None:
        """Report some or all of a decision's outcomes, in any order and at any time until it expires."""
        if outcomes is not None or not more:
            more = reporting.merged(outcomes, more)
        core, lock, key = self._core, self._lock, decision.id if type(decision) is Decision else decision
        if lock._is_owned():
            self._check_idle()
        try:
            lock.acquire()
            if core.version != self._version:
                self._link()
            if type(key) is int and self._lowest_id <= key < self._highest_id and not self._ids.named:
                made = key - self._base
            else:
                made = self._ids.number(key)
            if self._expires:
                self._expire(read_clock(self.clock))
            report, index = self._report, self._index
            try:
                for name, value in more.items():
                    if isinstance(value, float) and _LOWEST <= value <= LARGEST and name in index:
                        report[index[name]] = value
                    else:
                        outcome, value = reporting.outcome(core, name, value)
                        report[outcome] = value
                result = self._learn(self._address, made)
            except BaseException:
                core.engine.report.fill(math.nan)
                raise
            if result:
                check(core, result, key)
        finally:
            try:  # noqa: SIM105
                lock.release()
            except RuntimeError:  # an interrupt came before it was acquired
                pass
            if _HELD:
                signals.deliver()

    def _repeated(self, earlier: Decision, context: Any, keywords: tuple[Any, Any, Any, Any]) -> Decision:
        """A retry is taken to bring what the first request did, so that it can be logged."""
        core = self._core
        earlier.context, earlier._time = copy.copy(context), read_clock(self.clock) if self._timed else 0.0
        features = core.features if keywords[1] is None else core.features.frozen()
        with suppress(ValueError, TypeError):  # the actions may have changed since
            earlier._offer = requests.read_offer(core, features, *keywords)
        return earlier

    def _decide_named(self, id: int | str, now: float, plain: bool) -> tuple[int, int, float, bool, float]:
        """Whatever happens, a decision that was made has its id, so that a retry finds it."""
        records = self._core.records
        made = records.made
        try:
            result = self._decide(self._address, now, plain, self._to_come)
            if result[0] >= 0:
                self._ids.name(id, made, records.oldest)
            return result
        finally:
            if records.made > made:
                self._ids.named[id] = made

    def _call(
        self, function: Callable[[Core, float], T], *, held: bool = True, expire: bool = True, reads: bool = False
    ) -> T:
        """Unless it is `held` throughout, the function must hold signals itself while it changes anything."""
        if (is_nested := self._lock._is_owned()) and not reads:
            self._check_idle()
        try:
            with self._lock:
                core = self._core
                if core.version != self._version:
                    self._link()
                now = read_clock(self.clock) if self._timed and expire else 0.0
                if self._expires and expire and not is_nested:
                    self._expire(now)
                try:
                    return signals.hold(function, core, now) if held and not reads else function(core, now)
                except BaseException:
                    if not reads:
                        core.features.undo()
                    raise
        finally:
            if _HELD and not is_nested:
                signals.deliver()

    def _dictate(
        self, choice: tuple[Any, float, bool] | None, context: Any, to_come: int, keywords: dict[str, Any]
    ) -> Decision:
        """Make a request end in this action, probability and fallback flag, or in a refusal."""

        def decide(core: Core, _: float) -> Decision:
            rounds, rows = core.engine, keywords.get("action_features")
            last = len(() if rows is None else rows) - 1
            try:
                self._to_come, self._is_redoing = whole("to_come", to_come, at_least=0), True
                if choice is None:
                    rounds.dictated = engine.REFUSED
                else:
                    rounds.dictated_probability = number("probability", choice[1], above=0, at_most=1)
                    rounds.dictated_state = bool(choice[2])
                    named = core.shape.slots
                    rounds.dictated = (
                        core.slot(choice[0]) if named else whole("action", choice[0], at_least=0, at_most=last)
                    )
                return self.decide(context, **keywords)
            finally:
                rounds.dictated, self._to_come, self._is_redoing = engine.FREE, 0, False

        return self._call(decide, expire=False)

    def _attach(self, core: Core, clock: Callable[[], float] | None) -> None:
        if not (clock is None or callable(clock)):
            raise TypeError(f"clock must be a function that gives epoch seconds, not {brief(clock)}")
        self._core, self.clock, self._ids, self._address, self._to_come = core, clock, core.ids, core.engine._address, 0
        self._lock, self._is_redoing = new_lock(), False
        self._decide = direct(engine.decide, core.engine, 0.0, True, 0)
        self._learn = direct(feedback.learn, core.engine, 0)
        self._expires = core.engine.expiry_seconds < math.inf
        self._link()

    def _link(self, part: bool = False) -> None:
        """Keep at hand what the single calls need, since each look-up is a measurable part of a round.

        A decision that is redone keeps the ids of the bandit that first made it. Any other must `part` from them.
        """
        core, ids, self._version = self._core, self._ids, -1
        if part and ids.has_twin:
            signals.hold(core.part_from_twin)
        self._base, self._timed = ids.bases.item(-1), core.needs_clock
        self._lowest_id, self._highest_id = self._base + ids.firsts.item(-1), self._base + MOST_DECISIONS
        self._names: Sequence[Any] = core.names.tolist()
        self._x, self._plain = core.engine.round.x[0], requests.plain_offer(core)
        self._report: Any = core.engine.report.data
        bare = not (core.shape.shared or core.keyed)
        self._shape = (max(core.features.array_length, -core.features.columns),) if bare else None
        self._blind = self._shape == (0,)
        self._index = {name: o for name, o in core.index.items() if not reporting.checking_model(core, o)}
        is_only = list(core.constraint_ids.values()) == [core.shape.constraints - 1]
        self._only = next(iter(core.constraint_ids)) if is_only else None
        self._version = core.version

    def _expire(self, now: float) -> None:
        rounds = self._core.engine
        rounds.now = now
        rounds.catch_up(rounds.observation)
        if rounds.observation.failed or rounds.feedback.failed:
            check(self._core, feedback.FAILED)

    def _check_idle(self) -> None:
        if any(message.lent for message in self._core.messages):
            raise RuntimeError("a bandit cannot be changed or copied from within its own model or policy")

"""The `Optimizer`: it joins a domain, constraints and a method, and guards them against bad input."""

import copy
import os
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tightrope._jit.compiling import direct
from tightrope._persist import archive
from tightrope._utils import locks, signals
from tightrope.convex.checkpoint import Checkpoint
from tightrope.convex.constraints import Tangent, is_linear, listed, tangent
from tightrope.convex.documents import document_of, from_document
from tightrope.convex.domains import Domain
from tightrope.convex.hints import read_hint
from tightrope.convex.methods.auto.method import AutoCOCO
from tightrope.convex.methods.base import Method
from tightrope.convex.recent import Match, Recent
from tightrope.convex.starting import approach, room
from tightrope.convex.status import Status, summarize
from tightrope.convex.tally import Tally, play
from tightrope.convex.vectors import Floats, finite, floats

Gradient = ArrayLike | Callable[[Floats], ArrayLike]


class Optimizer:
    """Chooses a point of `domain` in each round, to minimise a stream of convex losses.

    `constraints` are SciPy's `LinearConstraint` and `NonlinearConstraint`, and hold on average over the rounds.
    `start` is the first decision: by default the domain's center, moved towards meeting the constraints.
    `method` is `AutoCOCO()` unless given. It is safe to share an optimizer between threads.
    """

    _is_plain: bool  # every constraint is fixed and linear
    _checkpoint: Checkpoint | None  # kept from round to round, to spare allocations
    _is_busy: bool

    def __init__(
        self, domain: Domain, constraints: Any = (), *, start: ArrayLike | None = None, method: Method | None = None
    ) -> None:
        method = AutoCOCO() if method is None else method
        if not isinstance(domain, Domain):
            raise TypeError(f"the domain must be a Box, Ball, Simplex or Product, not a {type(domain).__name__}")
        if not isinstance(method, Method):
            raise TypeError(f"the method must be one such as tr.AutoCOCO(), not {method!r}")
        given = listed(constraints)
        self._fixed = len(given)
        self._curved = {number: copy.copy(each) for number, each in enumerate(given) if not is_linear(each)}

        self._tally, self._recent = Tally(domain, method), Recent()
        round, domain, method = self._tally.round, self._tally.round.domain, self._tally.method
        if start is not None:
            round.point = domain.checked("start", start)
        tangents = [tangent(self._name(number), each, domain, round.point) for number, each in enumerate(given)]
        self._add(tangents, [not is_linear(constraint) for constraint in given])
        self._write(dict(enumerate(tangents)))
        if start is None and given:
            approach(round, lambda: self._write(self._curves(round.point)))
        round.room = room(round, self._curves)
        method.start(round)
        method.prepare(round)
        self._connect()

    def decide(self, *, hint: Gradient | None = None, constraints: Any = None) -> Floats:
        """This round's decision. It stays the same until `learn`, or until another forecast is given.

        `hint` forecasts this round's gradient, as values or as a function of the point, and `constraints` forecasts
        those that the round will reveal. Forecasts are followed as far as they have proved useful.
        """
        with self._lock:
            if hint is not None or constraints is not None or (self._recent.is_kept and not self._is_busy):
                self._alone(self._decide_fully, hint, constraints)
            return self._tally.round.point.copy()

    def learn(self, gradient: Gradient, constraints: Any = None, *, at: ArrayLike | None = None) -> None:
        """End the round, given the loss's gradient at the decision, or a function from a point to the gradient.

        `constraints` are those of this round alone. Each place in the list stands for one constraint over time, so
        it keeps its number of rows. `at` is the earlier decision that late feedback is about. If anything raises, the
        optimizer is left as it was.
        """
        with self._lock:
            if self._is_plain and constraints is None and at is None and not (callable(gradient) or self._is_busy):
                self._take(gradient)  # one compiled call, which no signal can split
            else:
                self._alone(self._learn_fully, gradient, constraints, at)

    @property
    def domain(self) -> Domain:
        """A copy of the domain."""
        return copy.deepcopy(self._tally.round.domain)

    @property
    def constraints(self) -> list[Any]:
        """Copies of the constructor's constraints, with sparse matrices where those were sparse."""
        from scipy.optimize import LinearConstraint

        rows, functions = self._tally.round.rows, self._curved
        result = []
        for number, matrix in enumerate(rows.matrices[: self._fixed]):
            if number in functions:
                result.append(copy.copy(functions[number]))
            else:
                upper, lower = rows.limits.reshape(-1, 2)[matrix.first : matrix.first + matrix.height].T
                entries = matrix.sparse(self._tally.round.domain.dimension) if matrix.is_sparse else matrix.dense
                result.append(LinearConstraint(entries.copy(), -lower, upper.copy()))
        return result

    def status(self) -> Status:
        """The number of rounds, the gradient variation, and each row's violation, shadow price and state."""
        with self._lock:
            numbers = range(len(self._tally.round.rows.matrices))
            return summarize(self._tally, [self._name(number) for number in numbers])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state to a file, which `tr.load` opens."""
        with self._lock:  # so that of two saves to one path, the later state stays
            archive.write(path, self._document())

    def _alone(self, change: Callable[..., None], *arguments: Any) -> None:
        """Make a change that calls users' functions, which must not make another meanwhile."""
        if self._is_busy:
            raise RuntimeError("this optimizer was called from within another call of its decide or learn")
        try:
            self._is_busy = True
            change(*arguments)
        finally:
            self._is_busy = False
            signals.deliver()

    def _decide_fully(self, hint: Any, constraints: Any) -> None:
        round, hinted = self._tally.round, None
        if hint is not None or constraints is not None:
            places = dict(enumerate(listed(constraints), self._fixed))
            flat = self._tangents({number: each for number, each in places.items() if is_linear(each)}, round.point)
            curved = self._curved | {number: each for number, each in places.items() if number not in flat}
            hint = round.gradient if hint is None else hint
            hinted = read_hint(
                round, self._tally.method.steady_point(round), hint, lambda point: flat | self._tangents(curved, point)
            )
        signals.hold(self._hand_out, hinted)

    def _hand_out(self, hinted: tuple[Floats, Floats] | None) -> None:
        round = self._tally.round
        if hinted and round.count and not round.has_no_unit:
            round.hinted_point[:], round.hinted_slope[:], round.is_hinted = *hinted, True
            self._tally.method.follow(round)
        if self._recent.is_kept:
            self._recent.add(round)

    def _learn_fully(self, gradient: Any, constraints: Any, at: ArrayLike | None) -> None:
        late = None if at is None else self._recent.match(self._tally.round, at)
        point = late.point if late else self._tally.round.point
        function = gradient if callable(gradient) else None
        gradient = function(point.copy()) if function else gradient
        gradient = finite("the gradient", gradient, point.shape).copy()  # a constraint may reuse its memory
        revealed = self._tangents(dict(enumerate(listed(constraints), self._fixed)), point)
        tangents = self._curves(point) | revealed if self._curved else revealed
        if self._is_plain and not (tangents or late):  # one compiled call, so spare the cost of holding signals
            self._commit(gradient, {}, 0, function, None)
        else:
            signals.hold(self._commit, gradient, tangents, len(revealed), function, late)

    def _commit(
        self,
        gradient: Floats,
        tangents: dict[int, Tangent],
        revealed: int,
        function: Callable[[Floats], ArrayLike] | None,
        late: Match | None,
    ) -> None:
        tally, rows = self._tally, self._tally.round.rows
        new = [each for number, each in tangents.items() if number >= len(rows.matrices)]
        # All input is checked by now. Only a method that meets new rows, or the second call of `function`, can fail.
        checkpoints = []
        if new or function:
            kept = self._checkpoint
            whole = kept.refresh() if kept else Checkpoint(tally, tally.round, tally.method, rows)
            checkpoints, self._checkpoint = [whole], None if new else whole
            if tangents:
                changing = [rows.matrices[number] for number in tangents if number < len(rows.matrices)]
                checkpoints.append(Checkpoint(*changing, shallow=True))
        try:
            if new:
                self._add(new, [True] * len(new))
                self._is_plain = False
            if (given := self._fixed + revealed) < len(rows.matrices):  # the others do not apply this round
                rows.limits[2 * rows.matrices[given].first :] = np.inf
            self._write(tangents)
            if new:
                tally.method.prepare(tally.round)
            if late:
                late.report(tally.round)
            self._take(gradient)
            if late:
                tally.round.report_current()
            if function:
                answer = signals.allow(function, tally.round.point.copy())
                tally.expected[:] = finite("the gradient at the next decision", answer, gradient.shape)
        except BaseException:
            for checkpoint in checkpoints:
                signals.hold(checkpoint.restore)
            raise
        if late:
            self._recent = late.accept()

    def _take(self, gradient: Any) -> None:
        incoming = self._tally.incoming
        if type(gradient) is not np.ndarray or gradient.dtype is not incoming.dtype or gradient.shape != incoming.shape:
            gradient = floats("the gradient", gradient, incoming.shape)
        incoming[...] = gradient
        if not self._play():
            finite("the gradient", incoming)

    def _name(self, number: int) -> str:
        return f"constraints[{number}]" if number < self._fixed else f"revealed[{number - self._fixed}]"

    def _tangents(self, constraints: dict[int, Any], point: Floats) -> dict[int, Tangent]:
        round, result = self._tally.round, {}
        for number, constraint in constraints.items():
            height = round.rows.matrices[number].height if number < len(round.rows.matrices) else None
            result[number] = tangent(self._name(number), constraint, round.domain, point, height)
        return result

    def _curves(self, point: Floats) -> dict[int, Tangent]:
        return self._tangents(self._curved, point)

    def _add(self, tangents: list[Tangent], varies: list[bool]) -> None:
        self._tally.round.rows.extend([len(each.limits) for each in tangents], varies)
        self._tally.make_room()

    def _write(self, tangents: dict[int, Tangent]) -> None:
        for number, each in tangents.items():
            self._tally.round.rows.write(number, *each)

    def _connect(self) -> None:
        self._lock = locks.new_lock()
        self._checkpoint, self._is_busy = None, False
        self._tally.round.report_current()
        self._play = partial(direct(play, self._tally), self._tally._address)
        self._is_plain = not self._tally.round.rows.any_varies

    def _document(self) -> dict[str, Any]:
        """A copy of all that is saved, taken in one piece."""
        with self._lock:
            try:
                return signals.hold(document_of, self._tally, self._recent, self._fixed, list(self._curved))
            finally:
                signals.deliver()

    @classmethod
    def _from_document(cls, document: Any, /, constraints: Any = (), **others: Any) -> Self:
        """Raises `Invalid` if the document is. `constraints` holds the nonlinear ones, which a file cannot."""
        self = cls.__new__(cls)
        self._tally, self._recent, self._fixed, curved = from_document(document)
        if others:
            raise TypeError(f"an optimizer is loaded with constraints= only, not with {', '.join(others)}=")
        functions = [copy.copy(each) for each in listed(constraints) if not is_linear(each)]
        if len(functions) != len(curved):
            raise ValueError(
                f"the optimizer was saved with {len(curved)} nonlinear constraints, and {len(functions)} "
                "were given; a file holds no functions, so pass the same ones to tr.load(path, constraints=[...])"
            )
        self._curved = dict(zip(curved, functions, strict=True))
        self._curves(self._tally.round.point)
        self._connect()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Unlike a file, a pickle keeps the functions."""
        return self._from_document, (self._document(), list(self._curved.values()))

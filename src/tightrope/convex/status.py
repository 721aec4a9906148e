"""What `Optimizer.status` returns, and how a row's state is judged."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightrope._jit.compiling import compiled
from tightrope.convex.methods.base import Round
from tightrope.convex.rows import responses
from tightrope.convex.tally import Tally
from tightrope.convex.vectors import Floats

_TOLERANCE = 1e-3  # of the mean excess, as a share of how much the row's value can vary over the domain


@dataclass(frozen=True)
class ConstraintStatus:
    """One row of a constraint. Of two limits, the figures describe the one with the larger violation."""

    name: str
    limit: float  # its mean, if it changes
    level: float  # the row's mean value
    violation: float  # the sum of what the value exceeded the limit by; negative if there is room
    peak_violation: float  # the most that this sum has been, on either side
    shadow_price: float  # loss a round that loosening the limit by one unit would save; signed for an equality
    state: str  # "ok", "binding", "violated" or "infeasible"


@dataclass(frozen=True, eq=False)
class Status:
    """The arrays have an entry for each row, and `constraints` gives the same as objects."""

    decisions: int
    gradient_variation: float
    violations: Floats
    peak_violations: Floats
    shadow_prices: Floats
    states: NDArray[np.str_]
    limits: Floats
    levels: Floats
    _heights: dict[str, int] = field(repr=False)

    @cached_property
    def constraints(self) -> list[ConstraintStatus]:
        names = [name if rows == 1 else f"{name}[{i}]" for name, rows in self._heights.items() for i in range(rows)]
        columns = self.limits, self.levels, self.violations, self.peak_violations, self.shadow_prices, self.states
        return [ConstraintStatus(*row) for row in zip(names, *(column.tolist() for column in columns), strict=True)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Status) and all(
            np.array_equal(getattr(self, name), getattr(other, name)) for name in self.__dataclass_fields__
        )


def summarize(tally: Tally, names: list[str]) -> Status:
    round, rows = tally.round, tally.round.rows
    seen, counts = tally.counts > 0, np.maximum(tally.counts, 1)
    limits = np.where(seen, tally.limits / counts, rows.limits)
    rank = np.where(np.isfinite(limits), round.violations, -np.inf)
    is_lower = rank[1::2] > rank[::2]
    side, sign = 2 * np.arange(len(is_lower)) + is_lower, np.where(is_lower, -1.0, 1.0)

    excess = (round.violations / counts)[side]
    prices = tally.prices[::2] - tally.prices[1::2]
    is_equality = limits[::2] == -limits[1::2]
    states = np.full(len(side), "ok", "U10")
    if seen.any():
        jacobian = rows.jacobian(round.domain.dimension)
        spreads = _spreads(round)
        tolerance = _TOLERANCE * spreads + 1e-12 * np.abs(limits[side])
        # Under noise a price comes and goes, so its recent mean counts too if it is felt beside the gradient.
        is_felt = np.abs(prices) * spreads > 0.01 * (np.linalg.norm(round.gradient * round.domain.extents) or np.inf)
        states[seen[side] & ((excess > -tolerance) | (round.prices[side] > 0) | is_felt)] = "binding"
        states[excess > tolerance] = "violated"
        doubtful = np.repeat((excess > tolerance) | ~rows.varies, 2)  # one bad draw of a changing row proves nothing
        scales = np.where(spreads, spreads, 1.0)
        overrun, shares = np.maximum(round.violations, 0) / np.repeat(scales**2, 2), excess / scales
        for weights in round.prices, overrun, overrun * np.repeat(spreads == 0, 2):
            if (proven := _contradiction(round, jacobian, weights * doubtful) & (excess > 0)).any():
                states[proven & (shares >= 0.05 * shares[proven].max())] = "infeasible"  # the others merely bind
    return Status(
        decisions=round.count,
        gradient_variation=round.variation,
        violations=round.violations[side],
        peak_violations=np.maximum(tally.peaks[::2], tally.peaks[1::2]),
        shadow_prices=np.where(is_equality, prices, np.abs(prices)),
        states=states,
        limits=sign * limits[side],
        levels=sign * np.where(seen[side], limits[side] + excess, 0.0),
        _heights={name: matrix.height for name, matrix in zip(names, rows.matrices, strict=True)},
    )


def _spreads(round: Round) -> Floats:
    """How far each row's value moves when the point crosses the domain."""
    norms = np.zeros(len(round.excess) // 2)
    _responses(round, round.domain.extents**2, np.ones_like(round.excess), norms)
    return np.sqrt(norms)


def _contradiction(round: Round, jacobian: Any, weights: Floats) -> NDArray[np.bool_]:
    """The rows with weight, if the weighted sum of their g is positive all over the domain: a proof of infeasibility.

    It holds for nonlinear rows too, because a convex function lies above its tangent.
    """
    rows = round.rows
    used = np.isfinite(rows.limits) & (weights > 0)
    weights = np.where(used, weights, 0.0)
    signed = weights[::2] - weights[1::2]
    slope = jacobian.T @ signed
    terms = np.concatenate(
        [slope * round.domain.lowest(slope), signed * rows.offsets, -weights[used] * rows.limits[used]]
    )
    return np.asarray((used[::2] | used[1::2]) & (terms.sum() > 1e-7 * np.abs(terms).sum()))


@compiled
def _responses(round: Round, steps: Floats, wanted: Floats, result: Floats) -> None:
    responses(round.rows, round.domain, steps, wanted, result)

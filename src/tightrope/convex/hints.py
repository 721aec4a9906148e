"""Turns a user's forecasts into what a method reads: a point, and the forecast gradient of the Lagrangian there."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tightrope._jit.compiling import compiled
from tightrope.convex.constraints import Tangent
from tightrope.convex.domains import flatten, project
from tightrope.convex.methods.base import Round
from tightrope.convex.rows import pull
from tightrope.convex.vectors import Floats, finite, weighted_squares

MOST_CALLS = 12  # of a hint that is a function, for one decision
_FIRST_MOVE = 0.1  # of the room
_SETTLED = 1e-3  # a move this small, as a share of the longest, ends the search
_MOST_GROWTH = 10.0  # of the rate from one move to the next, where the loss is flat


def read_hint(
    round: Round, start: Floats, hint: Any, tangents: Callable[[Floats], dict[int, Tangent]]
) -> tuple[Floats, Floats]:
    """Values are taken as they are. A function is followed downhill from `start`, to about its least point.

    `tangents` gives, at a point, the constraints for which the last round's rows should not stand in.
    """

    def slope_at(point: Floats) -> Floats:
        slope = finite("the hint", hint(point.copy()) if callable(hint) else hint, point.shape).copy()
        prices = round.prices.copy()
        for number, tangent in tangents(point).items():
            if number < len(round.rows.matrices):  # the others have no price yet
                first = 2 * round.rows.matrices[number].first
                own = prices[first : first + tangent.limits.size]
                slope += _signed(own, tangent.limits) @ tangent.jacobian
        _add_pull(round, prices, slope)
        return slope

    point = start.copy()
    slope = slope_at(point)
    if not callable(hint):
        return point, slope
    ahead, move, change, metric = np.empty_like(point), np.zeros_like(point), np.zeros_like(point), round.room**2
    rate = longest = 0.0
    for _ in range(MOST_CALLS - 1):
        rate, length = _descend(round, metric, point, slope, change, rate, move, ahead)
        longest = max(longest, length)
        if not length > _SETTLED * longest:
            break
        try:
            with np.errstate(all="ignore"):
                found = slope_at(ahead)
        except (ValueError, ArithmeticError):  # it is undefined there, as a logarithm is on the boundary
            break
        point, ahead, slope, change = ahead, point, found, found - slope
    return point, slope


def _signed(prices: Floats, limits: Floats) -> Floats:
    """Take one constraint's prices out of `prices`, and return a weight for each of its rows."""
    weights = np.empty(len(limits))
    _take_prices(prices, limits, weights)
    return weights


@compiled
def _take_prices(prices: Floats, limits: Floats, weights: Floats) -> None:
    for i in range(len(weights)):
        weights[i] = prices[2 * i] * (limits[i, 0] < math.inf) - prices[2 * i + 1] * (limits[i, 1] < math.inf)
    prices[:] = 0.0


@compiled
def _add_pull(round: Round, prices: Floats, slope: Floats) -> None:
    pull(round.rows, prices, slope)
    flatten(round.domain, slope)


@compiled
def _descend(
    round: Round, metric: Floats, point: Floats, slope: Floats, change: Floats, rate: float, move: Floats, ahead: Floats
) -> tuple[float, float]:
    """A projected step from `point` to `ahead`, at the rate of Barzilai and Borwein. Return the rate and its length.

    `move` holds the last step, over which the slope changed by `change`.
    """
    if rate == 0.0:
        size = weighted_squares(slope, metric)
        rate = _FIRST_MOVE * math.sqrt(len(point) / size) if size > 0.0 else 0.0
    else:
        squares, bend = 0.0, 0.0
        for j in range(len(point)):
            squares += move[j] ** 2 / metric[j] if metric[j] > 0.0 else 0.0
            bend += move[j] * change[j]
        rate = min(squares / bend, _MOST_GROWTH * rate) if bend > 0.0 else _MOST_GROWTH * rate
    for j in range(len(point)):
        ahead[j] = point[j] - rate * metric[j] * slope[j]
    project(round.domain, ahead)
    squares = 0.0
    for j in range(len(point)):
        move[j] = ahead[j] - point[j]
        squares += move[j] ** 2 / metric[j] if metric[j] > 0.0 else 0.0
    return rate, math.sqrt(squares)

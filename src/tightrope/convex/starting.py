"""What the constraints tell before the first round: where to start, and how much room there is to move."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tightrope._jit.compiling import compiled
from tightrope.convex.constraints import Tangent
from tightrope.convex.domains import flatten, project
from tightrope.convex.methods.base import Round
from tightrope.convex.rows import measure, pull, responses
from tightrope.convex.vectors import Floats, weighted_squares

_TRIES = 50


def approach(round: Round, evaluate: Callable[[], None]) -> None:
    """Move `round.point` towards the feasible set. `evaluate` rewrites the nonlinear rows at that point.

    In a domain much larger than that set, the center's violation alone could take most of a run to pay back.
    """
    steps = (round.domain.high - round.domain.low) ** 2
    norms, weights, slope = np.zeros(len(round.excess) // 2), np.zeros_like(round.excess), np.zeros_like(steps)
    best, least = round.point.copy(), math.inf
    for _ in range(_TRIES):
        point = round.point.copy()
        distance = _step(round, steps, norms, weights, slope)
        if distance < least:
            best, least = point, distance
        if np.allclose(point, round.point, rtol=1e-12, atol=0):
            break
        evaluate()
    round.point = best
    round.excess[:] = 0.0
    evaluate()


def room(round: Round, curves: Callable[[Floats], dict[int, Tangent]]) -> Floats:
    """Each coordinate's extent, or less for an interval whose bounds are looser than the constraints.

    `curves` gives the nonlinear constraints' tangents at a point.
    """
    domain = round.domain
    result = np.minimum(_linear_room(round), _curved_room(round, curves))
    for _, first, end in domain.blocks:
        result[first:end] = np.inf
    return np.clip(result, 1e-15 * domain.extents, domain.extents)


def _linear_room(round: Round) -> Floats:
    """The width that the tightest fixed row leaves, stretched to hold the start."""
    rows, domain = round.rows, round.domain
    result = np.full(domain.dimension, np.inf)
    if not len(rows.offsets):
        return result
    entries = rows.jacobian(domain.dimension).tocoo()
    entries.eliminate_zeros()
    (i, j), height = entries.coords, len(rows.offsets)
    for sign, limits in (1, rows.limits[::2]), (-1, rows.limits[1::2]):
        slopes = sign * entries.data
        least = np.bincount(i, slopes * np.where(slopes > 0, domain.low[j], domain.high[j]), height)
        slack = np.maximum(limits, np.bincount(i, slopes * round.point[j], height)) - least
        with np.errstate(over="ignore"):
            np.minimum.at(result, j, np.where(rows.varies | (slack <= 0), np.inf, slack)[i] / np.abs(slopes))
    return result


def _curved_room(round: Round, curves: Callable[[Floats], dict[int, Tangent]]) -> Floats:
    """Halve each width until the nonlinear rows, across it, bend by little more than their slope or slack."""
    domain, point = round.domain, round.point
    spans, here = domain.high - domain.low, curves(point)
    for _ in range(50 if here else 0):
        is_too_far = np.zeros(len(point), bool)
        for sign in 1, -1:
            try:
                with np.errstate(all="ignore"):
                    there = curves(domain.project(point + sign * spans / 2))
            except (ValueError, ArithmeticError):  # it overflowed
                is_too_far[:] = True
                break
            for number, near in here.items():
                is_too_far[_bent(near, there[number], point, spans / 2)] = True
        if not is_too_far.any():
            break
        spans[is_too_far] /= 2
    return spans


def _bent(near: Tangent, far: Tangent, point: Floats, distances: Floats) -> Any:
    from scipy.sparse import coo_array

    values = near.jacobian @ point + near.offsets
    allowed = np.abs(near.limits - values[:, None] * [1, -1]).min(axis=1)
    slopes, bends = coo_array(near.jacobian), coo_array(far.jacobian - near.jacobian)
    np.maximum.at(allowed, slopes.row, np.abs(slopes.data) * distances[slopes.col])
    return bends.col[np.abs(bends.data) * distances[bends.col] > 4 * allowed[bends.row]]


@compiled
def _step(round: Round, steps: Floats, norms: Floats, weights: Floats, slope: Floats) -> float:
    """Take Polyak's step on the sum of squared distances to the violated rows, and return that sum as it was."""
    measure(round.rows, round.point, round.excess)
    responses(round.rows, round.domain, steps, round.excess, norms)
    distance = 0.0
    for side in range(len(weights)):
        weights[side] = max(round.excess[side], 0.0) / norms[side // 2] if norms[side // 2] > 0.0 else 0.0
        distance += weights[side] * round.excess[side]
    slope[:] = 0.0
    pull(round.rows, weights, slope)
    flatten(round.domain, slope)
    low, high, point = round.domain.low, round.domain.high, round.point
    for j in range(len(slope)):
        if round.domain.simplex_of[j] < 0 and (point[j] <= low[j] if slope[j] > 0.0 else point[j] >= high[j]):
            slope[j] = 0.0  # it cannot move, so the others must make up the whole distance
    length = weighted_squares(slope, steps)
    if length > 0.0:
        for j in range(len(slope)):
            point[j] -= distance / length * steps[j] * slope[j]
        project(round.domain, point)
    return distance

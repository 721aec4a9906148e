"""The half of `AutoCOCO` that looks at the loss: the hint of the next gradient, and each coordinate's step.

The comments use the symbols of docs/algorithms/optimistic-coco.md, which gives the reasons at more length.
"""

import math
from typing import ClassVar

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import summing
from tightrope._jit.state import Real, Reals
from tightrope._persist.schema import reals
from tightrope.convex.domains import flatten, pool
from tightrope.convex.methods.base import Method, Round
from tightrope.convex.vectors import dot, recency

_FIRST_REACH = 0.025  # of the room that a coordinate has
_MOST_REACH = 0.4  # of its extent, on the evidence of distance alone
_TRENDING_REACH = 0.7  # of its room, while its moves keep one direction
_SHARED_REACH = 0.5  # every coordinate may reach this share of what the typical one does
_SHARED_SURPRISE = 0.15  # and bears this share of the mean surprise, so that one without a gradient has a finite step


class Adapting(Method):
    """Each array has an entry for each coordinate."""

    slope: Reals  # this round's optimistic gradient, along the domain
    mean: Reals
    swing: Reals  # the last gradient less the mean
    hint: Reals  # h
    persistence: Real  # Σ swing × next swing
    swinging: Real  # Σ swing²

    origin: Reals
    extents: Reals
    stride: Reals  # the last move
    drift: Reals  # the recent mean of x − origin
    trend: Reals  # the sum of the latest moves
    wobble: Reals  # what its square would be if they were a random walk
    needed: Reals  # the reach that this coordinate's own moves call for
    reach: Reals  # r

    surprises: Reals  # S: Σ (gradient − hint)²
    sizes: Reals  # the largest that the mean squared gradient has been
    steps: Reals  # η
    work: Reals

    by_coordinate: tuple[str, ...] = (
        *("slope", "mean", "swing", "hint", "stride", "drift", "trend", "wobble", "reach"),
        *("surprises", "sizes", "steps", "work"),
    )
    _schema: ClassVar = {
        **dict.fromkeys(("mean", "swing", "hint", "origin", "stride", "drift", "trend"), reals("coordinates")),
        **dict.fromkeys(("wobble", "needed", "surprises", "sizes"), reals("coordinates", at_least=0)),
        "persistence": reals(),
        "swinging": reals(at_least=0),
    }

    def allocate(self, round: Round) -> None:
        super().allocate(round)
        self.extents = round.domain.extents

    def start(self, round: Round) -> None:
        self.origin, self.needed = round.point.copy(), _FIRST_REACH * round.room


@summing
def predict(self: Adapting, round: Round) -> None:
    """Update the hint, and leave g + (new hint − old hint) in `slope`.

    The paper's hint is the last gradient, which doubles pure noise. This one keeps as much of the last swing about
    the mean as has lasted so far, by least squares.
    """
    slope, mean, swing, hint, surprises, room = self.slope, self.mean, self.swing, self.hint, self.surprises, round.room
    copy(round.gradient, slope)
    flatten(round.domain, slope)
    persistence, swinging, share = 0.0, 0.0, 1 / round.count
    for j in range(len(slope)):
        persistence += room[j] ** 2 * swing[j] * (slope[j] - mean[j])
        swinging += (room[j] * swing[j]) ** 2
    self.persistence += persistence
    self.swinging += swinging
    kept = min(max(self.persistence / self.swinging, 0.0), 1.0) if self.swinging > 0.0 else 1.0
    for j in range(len(slope)):
        mean[j] += (slope[j] - mean[j]) * share
        swing[j] = slope[j] - mean[j]
    for j in range(len(slope)):
        surprise = slope[j] - hint[j]
        surprises[j] += surprise**2
        hint[j] = mean[j] + kept * swing[j]
        slope[j] = surprise + hint[j]
    pool(round.domain, surprises)


@summing
def follow_trends(self: Adapting, round: Round) -> None:
    """Lengthen the reach where the latest 3√t or so moves went three times as far as a random walk would."""
    trend, wobble, stride, work, needed, room = self.trend, self.wobble, self.stride, self.work, self.needed, round.room
    fading = 1 / (3 * math.sqrt(round.count))
    for j in range(len(trend)):
        moved = (1 - fading) * trend[j] + stride[j]
        trend[j] = moved if abs(moved) > 1e-100 else 0.0  # subnormal numbers are slow
        work[j] = trend[j] ** 2
    for j in range(len(trend)):
        wobble[j] = (1 - fading) ** 2 * wobble[j] + stride[j] ** 2 + fading * (1e-4 * needed[j]) ** 2
    pool(round.domain, work)
    pool(round.domain, wobble)
    for j in range(len(trend)):
        longer = min(needed[j] * (1 + 10 * fading), _TRENDING_REACH * room[j])
        needed[j] = max(needed[j], longer if work[j] > 9 * wobble[j] else 0.0)


@summing
def measure_reach(self: Adapting, round: Round) -> None:
    """How far the decisions have had to go. It stands in for the diameter, which may be far too large."""
    point, origin, drift, work = round.point, self.origin, self.drift, self.work
    needed, room, reach, extents = self.needed, round.room, self.reach, self.extents
    share, squares, movable = recency(round.count), 0.0, 0
    for j in range(len(point)):
        drift[j] += (point[j] - origin[j] - drift[j]) * share
        work[j] = drift[j] ** 2
    pool(round.domain, work)
    for j in range(len(point)):
        needed[j] = max(needed[j], min(math.sqrt(work[j]), _MOST_REACH * extents[j]))
    for j in range(len(point)):
        squares += (needed[j] / room[j]) ** 2 if room[j] > 0.0 else 0.0
        movable += 1 if room[j] > 0.0 else 0
    shared = min(_SHARED_REACH * math.sqrt(squares / max(movable, 1)), _MOST_REACH)
    for j in range(len(point)):
        reach[j] = max(needed[j], shared * room[j])


@summing
def size_steps(self: Adapting, round: Round) -> float:
    """Set η, and return Σ η × gradient²: the loss's size, measured as a row's response is."""
    reach, surprises, steps, work = self.reach, self.surprises, self.steps, self.work
    sizes, mean = self.sizes, self.mean
    summed, movable, share = 0.0, 0, 1 / round.count
    for j in range(len(steps)):
        work[j] = reach[j] * math.sqrt(surprises[j])
        summed += work[j]
        movable += 1 if reach[j] > 0.0 else 0
    round.has_no_unit = summed == 0.0
    if round.has_no_unit:  # without a loss, any unit gives the same moves
        for j in range(len(steps)):
            steps[j] = reach[j] ** 2
        return float(movable)
    shared = _SHARED_SURPRISE * summed / movable
    for j in range(len(steps)):
        steps[j] = reach[j] ** 2 / (work[j] + shared)
    for j in range(len(steps)):
        sizes[j] = max(sizes[j], mean[j] ** 2 + surprises[j] * share)
    return dot(steps, sizes)

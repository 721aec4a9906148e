"""The default method: Optimistic-COCO with every constant measured as it goes.

The comments use the symbols of docs/algorithms/optimistic-coco.md, which gives the reasons at more length.
"""

import math
from typing import ClassVar

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import routine, summing
from tightrope._jit.state import Real, Reals, step
from tightrope._persist.schema import reals
from tightrope.convex.domains import flatten, pool, project
from tightrope.convex.methods.adapting import Adapting, follow_trends, measure_reach, predict, size_steps
from tightrope.convex.methods.base import Round
from tightrope.convex.rows import is_present, measure, pull, responses
from tightrope.convex.vectors import recency, weighted_squares

_NOISE_DAMPING = 0.7  # more lowers regret and raises violation where the constraints are random


class AutoCOCO(Adapting):
    """Needs no constants and no horizon, and decides alike whatever the units of the loss, the rows and the domain."""

    queues: Reals  # Q
    debts: Reals  # [Q + g]+
    wanted: Reals  # positive on a row's upper side if it is active, and on its lower side if it varies
    forecast: Reals  # g at this point, had the rows stayed as they were
    last_excess: Reals
    noise: Reals  # W: Σ (g − forecast)²
    responses: Reals  # n
    usual_responses: Reals
    coupling: Real  # κ
    pull: Reals  # Jᵀλ, along the domain
    bends: Reals  # B: Σ (change in the pull that no change of price explains)²

    by_coordinate = (*Adapting.by_coordinate, "pull", "bends")
    by_row = ("responses", "usual_responses")
    by_side = ("queues", "debts", "wanted", "forecast", "last_excess", "noise")
    _schema: ClassVar = {
        **dict.fromkeys(("queues", "noise"), reals("sides", at_least=0)),
        **dict.fromkeys(("forecast", "last_excess"), reals("sides")),
        "usual_responses": reals("rows", at_least=0),
        "coupling": reals(at_least=1),
        "pull": reals("coordinates"),
        "bends": reals("coordinates", at_least=0),
    }

    def __init__(self) -> None:
        self.coupling = 1.0

    @step
    def move(self, round: Round) -> None:
        predict(self, round)
        follow_trends(self, round)
        measure_reach(self, round)
        if round.rows.any_varies:
            _watch_rows(self, round)
        had_no_unit = round.has_no_unit
        loss_size = size_steps(self, round)
        if had_no_unit and not round.has_no_unit:  # these were measured in an arbitrary one
            self.bends[:] = 0.0
            self.usual_responses[:] = 0.0
        _queue(self, round)
        _gauge(self, round)
        _price(self, round, loss_size)
        _descend(self, round)


@routine
def _watch_rows(self: AutoCOCO, round: Round) -> None:
    """Add up what curved or changing rows did that the last round's tangents did not foresee."""
    if round.count == 1:
        return
    for side in range(len(round.excess)):
        if round.rows.varies[side // 2]:
            self.noise[side] += (round.excess[side] - self.forecast[side]) ** 2
    work, bends, before = self.work, self.bends, self.pull
    kept = round.count / (round.count + 1)  # the first prices can be wild, and must not slow the steps for ever
    work[:] = 0.0
    pull(round.rows, round.prices, work)
    flatten(round.domain, work)
    for j in range(len(work)):
        bends[j] = kept * bends[j] + 2 * (work[j] - before[j]) ** 2
    pool(round.domain, bends)


@routine
def _queue(self: AutoCOCO, round: Round) -> None:
    queues, debts, excess, varies = self.queues, self.debts, round.excess, round.rows.varies
    for up in range(0, len(queues), 2):
        low = up + 1
        # Two limits share one signed queue. Were both in debt at once, a narrow band would set them swinging.
        shared = 1.0 if is_present(round.rows, up) and is_present(round.rows, low) else 0.0
        for result in queues, debts:
            above, below = queues[up] - shared * queues[low], queues[low] - shared * queues[up]
            result[up], result[low] = max(above + excess[up], 0.0), max(below + excess[low], 0.0)
        # A row that was priced last round counts as active too: two that oppose each other can take turns.
        self.wanted[up] = debts[up] + debts[low] + round.prices[up] + round.prices[low]
        self.wanted[low] = varies[up // 2]


@routine
def _gauge(self: AutoCOCO, round: Round) -> None:
    """Measure how strongly the active rows respond to a price, alone and together."""
    now, usual, varies = self.responses, self.usual_responses, round.rows.varies
    responses(round.rows, round.domain, self.steps, self.wanted, now)
    for row in range(len(now)):
        if varies[row]:  # a tangent may be nearly flat, and that must not make its price leap
            usual[row] += (now[row] - usual[row]) * (recency(round.count) if usual[row] > 0.0 else 1.0)
            now[row] = max(now[row], usual[row])
    # Rows that point the same way push together. The last move shows by how much, unless it was mere rounding.
    length, size, shifted = _stride(self), 0.0, 0.0
    moved = self.forecast if round.rows.any_varies else round.excess
    for row in range(len(now)):
        side = 2 * row if is_present(round.rows, 2 * row) else 2 * row + 1
        if now[row] > 0.0 and self.wanted[2 * row] > 0.0:
            shifted += (moved[side] - self.last_excess[side]) ** 2 / now[row]
            size += 1.0
    if length > 0.0:
        self.coupling = max(self.coupling, min(shifted / length, size))


@summing
def _stride(self: AutoCOCO) -> float:
    stride, steps, reach = self.stride, self.steps, self.reach
    length, relative = 0.0, 0.0
    for j in range(len(stride)):
        length += stride[j] ** 2 / steps[j] if steps[j] > 0.0 else 0.0
        relative += (stride[j] / reach[j]) ** 2 if reach[j] > 0.0 else 0.0
    return length if relative > 1e-12 else 0.0


@routine
def _price(self: AutoCOCO, round: Round, loss_size: float) -> None:
    """λ = φ × debt, with φ such that one step would about cancel the debt, or less where the row is noisy."""
    prices = round.prices
    for _ in range(2):
        apart = 0.0
        for side in range(len(prices)):
            response, prices[side] = self.responses[side // 2], 0.0
            if response > 0.0 and self.debts[side] > 0.0:
                noise = math.sqrt(self.noise[side]) * math.sqrt(self.usual_responses[side // 2] / loss_size)
                prices[side] = self.debts[side] / (self.coupling * response + _NOISE_DAMPING * noise)
                apart += prices[side] * response * prices[side]
        self.pull[:] = 0.0
        pull(round.rows, prices, self.pull)
        flatten(round.domain, self.pull)
        together = weighted_squares(self.pull, self.steps)
        if together <= self.coupling * apart or apart == 0.0:
            break
        self.coupling = together / apart  # these prices would overshoot, so set them again


@routine
def _descend(self: AutoCOCO, round: Round) -> None:
    point, stride, steps, slope, pulled = round.point, self.stride, self.steps, self.slope, self.pull
    if round.rows.any_varies:
        bends, reach = self.bends, self.reach
        for j in range(len(point)):
            steps[j] /= 1 + (steps[j] * math.sqrt(bends[j]) / reach[j] if reach[j] > 0.0 else 0.0)
    copy(point, stride)
    for j in range(len(point)):
        point[j] -= steps[j] * (slope[j] + pulled[j])
    project(round.domain, point)
    for j in range(len(point)):
        stride[j] = point[j] - stride[j]
    copy(round.excess, self.last_excess)
    if round.rows.any_varies:
        measure(round.rows, point, self.forecast)

"""The part of `AutoCOCO` that looks at the constraints: their queues, and the prices that follow from them."""

import math
from typing import ClassVar

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import inlined, routine, summing
from tightrope._jit.state import Real, Reals
from tightrope._persist.schema import reals
from tightrope.convex.domains import flatten, pool
from tightrope.convex.methods.auto.steps import Steps
from tightrope.convex.methods.base import Round
from tightrope.convex.rows import is_present, measure, pull, responses
from tightrope.convex.vectors import recency, weighted_squares

_SWING_DAMPING = 25.0  # rounds; more keeps a price steadier through a cycle, and raises the peak violation
_MOST_LATE_DAMPING = 0.07  # of the rounds so far; below _MOST_TIGHTENING, so that repayment outpaces the queue
_REPAYMENT = 4.0  # a violation or a surplus is spread over 1 / this of the rounds so far
_LEAST_ROUNDS = 20
_MOST_TIGHTENING = 0.1  # of a row's usual fluctuation; more would wind up the queue of one that cannot be met


class Prices(Steps):
    """The arrays have an entry for each side, unless they say otherwise."""

    excess: Reals  # g, as the queues take it
    queues: Reals  # Q
    next_queues: Reals  # if the next round were like this one
    wanted: Reals  # positive on a row's upper side if it is active, and on its lower side if it varies
    at_anchor: Reals  # g at the anchor
    at_last_anchor: Reals
    foreseen: Reals  # g at the anchor, had the rows stayed as they were
    noise: Reals  # W: Σ (g at the anchor − foreseen)²
    swing: Reals  # U: the recent mean of (g − g at the anchor)²
    responses: Reals  # n, for each row
    usual_responses: Reals
    coupling: Real  # κ
    pull: Reals  # Jᵀλ along the domain, for each coordinate
    curvature: Reals  # B: Σ (change in the pull that no change of price explains)², for each coordinate

    by_coordinate = (*Steps.by_coordinate, "pull", "curvature")
    by_row = ("responses", "usual_responses")
    by_side = ("excess", "queues", "next_queues", "wanted", "at_anchor", "at_last_anchor", "foreseen", "noise", "swing")
    _schema: ClassVar = {
        **dict.fromkeys(("queues", "noise", "swing"), reals("sides", at_least=0)),
        **dict.fromkeys(("at_last_anchor", "foreseen"), reals("sides")),
        "usual_responses": reals("rows", at_least=0),
        "coupling": reals(at_least=1),
        "pull": reals("coordinates"),
        "curvature": reals("coordinates", at_least=0),
    }

    def start(self, round: Round) -> None:
        super().start(round)
        self.coupling = 1.0


@routine
def watch_rows(self: Prices, round: Round) -> None:
    """Add up what the last round's tangents did not foresee, and what following forecasts did to the rows."""
    if round.count == 1:
        return
    share = recency(round.count)
    for side in range(len(round.excess)):
        if round.rows.varies[side // 2]:
            self.noise[side] += (self.at_anchor[side] - self.foreseen[side]) ** 2
        self.swing[side] += ((self.excess[side] - self.at_anchor[side]) ** 2 - self.swing[side]) * share
    if not round.rows.any_varies:
        return
    work, curvature, before = self.work, self.curvature, self.pull
    kept = round.count / (round.count + 1)  # the first prices can be wild, and must not slow the steps for ever
    work[:] = 0.0
    pull(round.rows, round.prices, work)
    flatten(round.domain, work)
    for j in range(len(work)):
        curvature[j] = kept * curvature[j] + 2 * (work[j] - before[j]) ** 2
    pool(round.domain, curvature)


@inlined
def set_prices(self: Prices, round: Round, loss_size: float) -> None:
    _update_queues(self, round)
    _measure_responses(self, round)
    _price(self, round, loss_size)


@inlined
def look_ahead(self: Prices, round: Round) -> None:
    """Note what the rows would be at the anchor, now that it has moved."""
    copy(self.at_anchor, self.at_last_anchor)
    if round.rows.any_varies:
        measure(round.rows, self.anchor, self.foreseen)


@routine
def _update_queues(self: Prices, round: Round) -> None:
    queues, ahead, excess, rows = self.queues, self.next_queues, self.excess, round.rows
    # Each limit is moved by a share of its violation so far, which spends unused room and pays back an overrun.
    share = _REPAYMENT / (round.count + _LEAST_ROUNDS)
    for side in range(len(excess)):
        if is_present(rows, side):
            shift = share * round.violations[side]
            if shift > 0.0:
                shift = min(shift, _MOST_TIGHTENING * math.sqrt(self.noise[side] / round.count + self.swing[side]))
            excess[side] += shift
    for up in range(0, len(queues), 2):
        low = up + 1
        # Two limits share one signed queue. Were both in debt at once, a narrow band would set them swinging.
        shared = 1.0 if is_present(rows, up) and is_present(rows, low) else 0.0
        for result in queues, ahead:
            above, below = queues[up] - shared * queues[low], queues[low] - shared * queues[up]
            result[up], result[low] = max(above + excess[up], 0.0), max(below + excess[low], 0.0)
        # A row that was priced last round counts as active too: two that oppose each other can take turns.
        self.wanted[up] = ahead[up] + ahead[low] + round.prices[up] + round.prices[low]
        self.wanted[low] = rows.varies[up // 2]


@routine
def _measure_responses(self: Prices, round: Round) -> None:
    """Measure how strongly the active rows respond to a price, alone and together."""
    now, usual, varies = self.responses, self.usual_responses, round.rows.varies
    responses(round.rows, round.domain, self.steps, self.wanted, now)
    for row in range(len(now)):
        # A tangent may be nearly flat, and that must not make its price leap.
        usual[row] += (now[row] - usual[row]) * (recency(round.count) if varies[row] and usual[row] > 0.0 else 1.0)
        now[row] = max(now[row], usual[row])
    # Rows that point the same way push together. The last move shows by how much, unless it was mere rounding.
    length, size, shifted = _last_length(self), 0.0, 0.0
    moved = self.foreseen if round.rows.any_varies else self.at_anchor
    for row in range(len(now)):
        side = 2 * row if is_present(round.rows, 2 * row) else 2 * row + 1
        if now[row] > 0.0 and self.wanted[2 * row] > 0.0:
            shifted += (moved[side] - self.at_last_anchor[side]) ** 2 / now[row]
            size += 1.0
    if length > 0.0:
        self.coupling = max(self.coupling, min(shifted / length, size))


@summing
def _last_length(self: Prices) -> float:
    move, steps, radius = self.last_move, self.steps, self.radius
    length, relative = 0.0, 0.0
    for j in range(len(move)):
        length += move[j] ** 2 / steps[j] if steps[j] > 0.0 else 0.0
        relative += (move[j] / radius[j]) ** 2 if radius[j] > 0.0 else 0.0
    return length if relative > 1e-12 else 0.0


@routine
def _price(self: Prices, round: Round, loss_size: float) -> None:
    """λ = φ × queue, with φ such that one step would about cancel the queue, or less if the row is unsteady."""
    prices = round.prices
    # Late feedback calls for a steadier price. But the queue that holds it up is overrun, which must be paid back.
    damping = _SWING_DAMPING + min(_SWING_DAMPING * self.delay, self.delay + _MOST_LATE_DAMPING * round.count)
    for _ in range(2):
        apart = 0.0
        for side in range(len(prices)):
            response, prices[side] = self.responses[side // 2], 0.0
            if response > 0.0 and self.next_queues[side] > 0.0:
                noise = math.sqrt(self.noise[side]) + damping * math.sqrt(self.swing[side])
                noise *= math.sqrt(self.usual_responses[side // 2] / loss_size)
                prices[side] = self.next_queues[side] / (self.coupling * response + noise)
                apart += prices[side] * response * prices[side]
        self.pull[:] = 0.0
        pull(round.rows, prices, self.pull)
        flatten(round.domain, self.pull)
        together = weighted_squares(self.pull, self.steps)
        if together <= self.coupling * apart or apart == 0.0:
            break
        self.coupling = together / apart  # these prices would overshoot, so set them again

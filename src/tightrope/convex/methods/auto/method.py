"""The default method: Optimistic-COCO with every constant measured as it goes."""

import math

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import routine
from tightrope._jit.state import step
from tightrope.convex.domains import project
from tightrope.convex.methods.auto.forecasts import ANCHOR, Forecasts, forecast, take_hint
from tightrope.convex.methods.auto.prices import look_ahead, set_prices, watch_rows
from tightrope.convex.methods.auto.steps import adapt_steps
from tightrope.convex.methods.base import Round
from tightrope.convex.rows import measure


class AutoCOCO(Forecasts):
    """Needs no constants and no horizon, and decides alike whatever the units of the loss, the rows and the domain."""

    def __init__(self) -> None:
        pass

    @step
    def move(self, round: Round) -> None:
        _read_rows(self, round)
        watch_rows(self, round)
        had_no_unit = round.has_no_unit
        loss_size = adapt_steps(self, round)
        if had_no_unit and not round.has_no_unit:  # these were measured in an arbitrary one
            for values in self.curvature, self.usual_responses:
                values[:] = 0.0
        set_prices(self, round, loss_size)
        _descend(self, round)
        look_ahead(self, round)
        forecast(self, round)

    @step
    def follow(self, round: Round) -> None:
        take_hint(self, round)
        self.propose(round)


@routine
def _read_rows(self: AutoCOCO, round: Round) -> None:
    """Measure g for the queues, and at the anchor.

    Late feedback is moved by as much as the anchor has moved since. Otherwise the prices would go on pushing against
    an excess that is already gone.
    """
    copy(round.excess, self.excess)
    copy(round.excess, self.at_anchor)
    if round.is_late:
        then = round.reported_memo[ANCHOR]
        if not round.has_memo:
            copy(round.reported, then)
        for j in range(len(then)):
            self.work[j] = round.reported[j] - then[j] + self.anchor[j]
        measure(round.rows, self.work, self.excess)
    if round.is_late or self.trust > 0.0:
        measure(round.rows, self.anchor, self.at_anchor)


@routine
def _descend(self: AutoCOCO, round: Round) -> None:
    anchor, move, steps, slope, pulled = self.anchor, self.last_move, self.steps, self.optimistic, self.pull
    if round.rows.any_varies:
        curvature, radius = self.curvature, self.radius
        for j in range(len(anchor)):
            steps[j] /= 1 + (steps[j] * math.sqrt(curvature[j]) / radius[j] if radius[j] > 0.0 else 0.0)
    copy(anchor, move)
    for j in range(len(anchor)):
        anchor[j] -= steps[j] * (slope[j] + pulled[j])
    project(round.domain, anchor)
    for j in range(len(anchor)):
        move[j] = anchor[j] - move[j]

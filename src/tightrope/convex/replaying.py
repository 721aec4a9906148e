"""Plays a whole sequence of losses through an optimizer: in compiled code, where nothing needs Python."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tightrope._jit.compiling import compiled
from tightrope.convex.methods.base import padded
from tightrope.convex.optimizer import Optimizer
from tightrope.convex.tally import Tally, advance
from tightrope.convex.vectors import Floats, dot, finite

Loss = Callable[[Floats], tuple[float, Floats]]


def replay(
    optimizer: Optimizer,
    losses: Floats | Sequence[Loss],
    constraints: Sequence[Any] | None = None,
    forecasts: Sequence[dict[str, Any]] | None = None,
    delay: int = 0,
) -> Floats:
    """Return three rows: each round's loss and, of any side after it, the largest sum of g and of its positive part.

    `losses` holds checked gradients of linear losses, or functions that return a value and a gradient. `forecasts`
    holds each round's keywords for `decide`.
    """
    tally, curves = optimizer._tally, np.zeros((3, len(losses)))
    before, excesses = tally.round.violations.copy(), np.zeros_like(tally.round.violations)
    if isinstance(losses, np.ndarray) and optimizer._is_plain and not (constraints or forecasts or delay):
        _replay(tally, np.ascontiguousarray(losses), before, excesses, curves)
        return curves
    waiting: deque[Floats] = deque()
    for now in range(len(losses) + delay):
        try:
            if (t := now) < len(losses):
                waiting.append(optimizer.decide(**forecasts[t] if forecasts else {}))
            if (t := now - delay) < 0:
                continue
            point, loss = waiting.popleft(), losses[t]
            curves[0, t], gradient = evaluate(loss, point) if callable(loss) else (loss @ point, loss)
            optimizer.learn(gradient, constraints[t] if constraints else None, at=point if delay else None)
        except (TypeError, ValueError) as error:
            error.add_note(f"in round {t} of the backtest")
            raise
        if len(before) < (sides := len(tally.counts)):
            before, excesses = padded(before, sides), padded(excesses, sides)
        _score(tally, before, excesses, curves, t)
    return curves


def evaluate(loss: Loss, point: Floats) -> tuple[float, Floats]:
    """Call a loss, and check what it returns."""
    answer = loss(point.copy())
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise TypeError("a loss function must return a pair: its value and its gradient")
    return float(finite("a loss's value", answer[0], ())), finite("a loss's gradient", answer[1], point.shape)


@compiled
def _score(tally: Tally, before: Floats, excesses: Floats, curves: Floats, t: int) -> None:
    round, violation, excess = tally.round, -math.inf, 0.0
    for side in range(len(before)):
        if tally.counts[side] > 0:
            excesses[side] += max(round.excess[side], 0.0)
            violation, excess = max(violation, round.violations[side] - before[side]), max(excess, excesses[side])
    curves[1, t], curves[2, t] = violation if violation > -math.inf else 0.0, excess


@compiled
def _replay(tally: Tally, gradients: Floats, before: Floats, excesses: Floats, curves: Floats) -> None:
    for t in range(len(gradients)):
        curves[0, t] = dot(gradients[t], tally.round.point)
        advance(tally, gradients[t])
        _score(tally, before, excesses, curves, t)

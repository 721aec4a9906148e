"""Plays a whole sequence of losses through an optimizer: in compiled code, where nothing needs Python."""

import math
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
    optimizer: Optimizer, losses: Floats | Sequence[Loss], constraints: Sequence[Any] | None = None
) -> tuple[Floats, Floats]:
    """Return each round's loss, and the largest cumulative violation of any side after it.

    `losses` holds checked gradients of linear losses, or functions that return a value and a gradient.
    """
    tally = optimizer._tally
    values, violations, before = np.zeros(len(losses)), np.zeros(len(losses)), tally.violations.copy()
    if isinstance(losses, np.ndarray) and constraints is None and optimizer._is_plain:
        _replay(tally, np.ascontiguousarray(losses), before, values, violations)
        return values, violations
    for t, loss in enumerate(losses):
        try:
            point = optimizer.decide()
            values[t], gradient = evaluate(loss, point) if callable(loss) else (loss @ point, loss)
            optimizer.learn(gradient, None if constraints is None else constraints[t])
        except (TypeError, ValueError) as error:
            error.add_note(f"in round {t} of the backtest")
            raise
        if len(before) < len(tally.violations):
            before = padded(before, len(tally.violations))
        violations[t] = _largest(tally, before)
    return values, violations


def evaluate(loss: Loss, point: Floats) -> tuple[float, Floats]:
    """Call a loss, and check what it returns."""
    answer = loss(point.copy())
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise TypeError("a loss function must return a pair: its value and its gradient")
    return float(finite("a loss's value", answer[0], ())), finite("a loss's gradient", answer[1], point.shape)


@compiled
def _largest(tally: Tally, before: Floats) -> float:
    largest = -math.inf
    for side in range(len(before)):
        if tally.counts[side] > 0:
            largest = max(largest, tally.violations[side] - before[side])
    return largest if largest > -math.inf else 0.0


@compiled
def _replay(tally: Tally, gradients: Floats, before: Floats, values: Floats, violations: Floats) -> None:
    for t in range(len(gradients)):
        values[t] = dot(gradients[t], tally.round.point)
        advance(tally, gradients[t])
        violations[t] = _largest(tally, before)

"""Among many amounts, such as bids, explore the dear ones on a coarse grid, and refine it where it is used.

This is the zooming of Kleinberg, Slivkins and Upfal. It assumes that neighbours are alike, so it is used only where
trials of every action would use up a budget. An action off the grid is then judged by its pessimistic bounds.
"""

from collections.abc import Hashable, Sequence
from numbers import Integral, Real
from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Flag, Flags, Ints, Ints2, State, python_step
from tightrope._persist.schema import Sizes, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.round import Observation, Round

_FEWEST = 12  # actions; fewer can all be explored
_FIRST_CELLS = 4
_USED = 32  # values of one action in a cell, before the cell is halved. One of n cells also needs n².


class Zoom(State):
    values: Ints  # (actions,): of the objective
    ends: Ints2  # (actions, 2): of each action's cell, or the action itself if it is on the grid
    any: Flag  # whether any action is off the grid
    held: Flags  # in this round

    order: np.ndarray  # of the active actions by their amounts, or empty if they are names

    _schema: ClassVar = {"values": wholes("actions")}

    def resize(self, names: Sequence[Hashable], active: np.ndarray) -> None:
        self.values, self.order = grown(self.values, len(active)), np.zeros(0, int)
        self.held = np.zeros(len(active), bool)
        if are_amounts(names):
            self.order = np.flatnonzero(active)[np.argsort(np.array(names, object)[active])]
        self._draw_grid()

    def _restored(self, sizes: Sizes) -> None:
        self._draw_grid()

    @python_step
    def refine(self, _: Observation) -> None:
        self._draw_grid()

    def _draw_grid(self) -> None:
        """The grid depends only on the last power of 2 that each count has reached."""
        order, ends = self.order, np.arange(len(self.values)).repeat(2).reshape(-1, 2)
        reached, cells = 2.0 ** np.floor(np.log2(self.values[order] + 0.5)), [(0, len(order) - 1, 1)]
        while cells:
            low, high, n = cells.pop()
            if high - low <= 1:
                continue
            if n < _FIRST_CELLS or reached[low : high + 1].max() >= max(_USED, n * n):
                cells += (low, (low + high) // 2, 2 * n), ((low + high) // 2, high, 2 * n)
            else:
                ends[order[low + 1 : high]] = order[low], order[high]
        self.ends, self.any = ends, bool(np.diff(ends).any())


def are_amounts(names: Sequence[Hashable]) -> bool:
    """Whole numbers may be mere names, unless they are evenly spaced in steps above 1."""
    if len(names) < _FEWEST or not all(isinstance(name, Real) for name in names):
        return False
    if not all(isinstance(name, Integral) for name in names):
        return True
    steps = np.diff(np.sort(np.array(names, object)))
    return bool((steps[1:] == steps[:-1]).mean() > 0.5 > (steps == 1).mean())


@inlined
def count_value(zoom: Zoom, observation: Observation) -> None:
    if not np.isnan(observation.values[0]):
        count = zoom.values[observation.action] = zoom.values[observation.action] + 1
        if zoom.any and count >= _USED and count & (count - 1) == 0:
            zoom.refine(observation)


@inlined
def _is_cheap(zoom: Zoom, round: Round, a: int) -> bool:
    return bool(round.offered[a] & (round.explore[a] == 1) & (zoom.values[a] >= _USED))


@routine
def keep_to_grid(zoom: Zoom, round: Round) -> bool:
    """While an action on the grid is dear, turn around the others' bounds. Returns whether it did.

    An action is dear if the constraints have lowered its floor. A cell whose ends are known to be cheap is left open,
    and so is every cell if the request allows nothing else.
    """
    ends, explore, held, least, has_choice = zoom.ends, round.explore, zoom.held, 1.0, False
    for a in range(len(held)):
        low, high = ends[a, 0], ends[a, 1]
        held[a] = (low != a) & ~(_is_cheap(zoom, round, low) & _is_cheap(zoom, round, high))
        least = min(least, explore[a] if (low == a) & round.offered[a] else 1.0)
        has_choice |= round.allowed[a] & ~held[a]
    for a in range(len(held) if has_choice and least < 1 else 0):
        if held[a]:
            round.narrowing[a], explore[a] = -1.0, least
    return has_choice and least < 1

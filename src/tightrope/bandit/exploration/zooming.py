"""Among many amounts, such as bids or prices, explore a coarse grid and refine it where it is used.

This is the zooming of Kleinberg, Slivkins and Upfal. An action off the grid is judged by its pessimistic bounds, so
it is taken only if the floor's trials have shown it to be better.
"""

from collections.abc import Hashable, Sequence
from numbers import Integral, Real
from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Flag, Flags, Ints, State, python_step
from tightrope._persist.schema import Sizes, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.round import Observation, Round

_FEWEST = 12  # actions; fewer can all be explored
_FIRST_CELLS = 4
_USED = 32  # values of one action in a cell, before the cell is halved. One of n cells also needs n².


class Zoom(State):
    values: Ints  # (actions,): of the objective
    off_grid: Flags
    any: Flag

    order: np.ndarray  # of the active actions by their amounts, or empty if they are names

    _schema: ClassVar = {"values": wholes("actions")}

    def resize(self, names: Sequence[Hashable], active: np.ndarray) -> None:
        self.values, self.order = grown(self.values, len(active)), np.zeros(0, int)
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
        off_grid, last = np.zeros(len(self.values), bool), len(self.order) - 1
        off_grid[self.order[1:-1]] = True
        reached, cells = 2.0 ** np.floor(np.log2(self.values[self.order] + 0.5)), [(0, last, 1)]
        while cells:
            low, high, n = cells.pop()
            if high - low > 1 and (n < _FIRST_CELLS or reached[low : high + 1].max() >= max(_USED, n * n)):
                middle = (low + high) // 2
                off_grid[self.order[middle]] = False
                cells += (low, middle, 2 * n), (middle, high, 2 * n)
        self.off_grid, self.any = off_grid, bool(off_grid.any())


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


@routine
def keep_to_grid(zoom: Zoom, round: Round) -> None:
    """Turn the bounds of the actions off the grid around, unless the request offers no others."""
    has_choice = False
    for a in range(len(zoom.off_grid)):
        has_choice |= round.allowed[a] & ~zoom.off_grid[a]
    for a in range(len(zoom.off_grid)):
        round.narrowing[a] = -1.0 if has_choice & zoom.off_grid[a] else round.narrowing[a]

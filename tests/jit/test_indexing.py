import gc

import numpy as np
import pytest

from tightrope._jit.compiling import compiled, routine
from tightrope._jit.state import Flags2, Real, Reals, Reals3, Shorts, State


class Tables(State):
    total: Real
    cube: Reals3
    flags: Flags2
    order: Shorts
    one: Reals
    other: Reals


@routine
def total_of(plane):
    total = 0.0
    for row in plane:
        for value in row[1:]:
            total += value
    return total


@compiled
def shuffle(tables, out):
    for i in tables.order:
        tables.total += total_of(tables.cube[i])
        for j in range(out.shape[1]):
            tables.flags[i, j] = tables.cube[i, j][2] > 0
            out[i][j] = tables.cube[i, j, 3] * tables.flags[i, j]


@compiled
def double_twice(first, second):
    for j in range(len(first.one)):
        first.one[j] += second.other[j]
        first.total += first.one[j]
        second.total += second.other[j]


@pytest.mark.parametrize("layout", ["C", "F"])
def test_elements_and_rows_are_those_of_numpy(layout):
    tables, cube, out = Tables(), np.random.default_rng(0).normal(size=(3, 5, 4)), np.zeros((3, 5), order=layout)
    tables.cube, tables.flags, tables.order = cube, np.ones((3, 5), bool), [2, 0, 1]
    shuffle(tables, out)
    assert tables.total == pytest.approx(cube[..., 1:].sum())
    assert (tables.flags == (cube[..., 2] > 0)).all()
    assert (out == cube[..., 3] * (cube[..., 2] > 0)).all()
    assert gc.isenabled()


def test_a_write_is_seen_under_every_name_of_an_array_or_a_state():
    tables = Tables()
    tables.one = tables.other = np.arange(20.0)
    double_twice(tables, tables)
    assert tables.total == 4 * 190

import gc
import itertools
import math

import numpy as np
import pytest
from numba.core.config import reload_config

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


@compiled
def walks(start, stop, step):
    """The numbers of each kind of range, as the digits of one number."""
    up_to = between = stepped = 0
    for i in range(stop):
        up_to = 100 * up_to + 50 + i
    for i in range(start, stop):
        between = 100 * between + 50 + i
    for i in range(start, stop, step):
        stepped = 100 * stepped + 50 + i
    return up_to, between, stepped


@compiled
def weigh(table, start, stop):
    total = 0.0
    for i, value in enumerate(table[1, start:stop]):
        total += (i + 1) * value
    for value in table[0][start:]:
        total += value
    return total, len(table[start:stop]), table[:stop].shape[1]


@compiled
def arithmetic(a, b):
    return min(a, b), max(a, b), max(b, 0, a), a**2, b**3, a / 4, (a > b) + (a < b)


@pytest.mark.parametrize("step", [1, 2, 5, -1, -3])
def test_ranges_are_those_of_python(step):
    for start, stop in itertools.product(range(-3, 5), repeat=2):
        assert walks(start, stop, step) == walks.py_func(start, stop, step)


def test_slices_and_loops_over_them_are_those_of_numpy():
    table = np.arange(15.0).reshape(3, 5)
    for start, stop in itertools.product(range(8), repeat=2):
        assert weigh(table, start, stop) == weigh.py_func(table, start, stop)


@pytest.mark.parametrize("pair", [(3, -2), (1.5, 2), (-0.5, 2.5), (math.nan, 1.0), (1.0, math.nan)], ids=str)
def test_arithmetic_is_that_of_python(pair):
    np.testing.assert_equal(arithmetic(*pair), arithmetic.py_func(*pair))


@routine
def element(values, start, i):
    return values[start:][i]


@pytest.mark.parametrize(("start", "i"), [(-1, 0), (3, 0), (0, -1), (1, 2)])
def test_with_checks_a_routines_bad_index_raises_in_its_caller(start, i, monkeypatch):
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    reload_config()
    try:
        checked = compiled(lambda values, start, i: element(values, start, i))
        assert checked(np.arange(3.0), 1, 1) == 2
        with pytest.raises(IndexError):
            checked(np.zeros(3), start, i)
    finally:
        monkeypatch.undo()
        reload_config()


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

import pickle
from copy import deepcopy

import numpy as np
import pytest

from tightrope._jit.compiling import compiled, direct
from tightrope._jit.state import Flag, Int, Message, Real, Reals2, State, step


class Reading(Message):
    value: Real


class Tally(State):
    count: Int
    used: Flag
    sums: Reals2

    @step
    def add(self, reading: Reading) -> None:
        self.count += 1
        self.used = True
        self.sums[1, 2] += reading.value


class Doubling(Tally):
    def add(self, reading):
        self.sums[1, 2] += 2 / reading.value


class Holder(State):
    tally: Tally
    reading: Reading


@compiled
def feed(holder, value):
    holder.reading.value = value
    holder.tally.add(holder.reading)
    return holder.tally.sums[1, 2]


def holding(tally):
    holder = Holder()
    holder.tally, holder.reading, tally.sums = tally, Reading(), np.ones((2, 3))
    return holder


def test_compiled_code_and_python_share_fields():
    holder = holding(Tally())
    assert feed(holder, 2.0) == 3.0
    assert direct(feed, holder, 0.0)(holder, 4.0) == 7.0
    assert (holder.tally.count, holder.tally.used, holder.reading.value) == (2, True, 4.0)


def test_a_python_override_is_called_and_its_error_kept():
    holder = holding(Doubling())
    assert feed(holder, 4.0) == 1.5
    feed(holder, 0.0)
    with pytest.raises(ZeroDivisionError):
        holder.reading.raise_failure()


def test_copies_are_whole_and_independent():
    holder = holding(Tally())
    feed(holder, 2.0)
    for copy in (deepcopy(holder), pickle.loads(pickle.dumps(holder))):
        assert feed(copy, 1.0) == 4.0
        assert copy.tally.count == 2
    assert holder.tally.sums[1, 2] == 3.0


class Sheet(Reading):
    cells: Reals2


class Replacing(Tally):
    def add(self, sheet):
        sheet.cells = np.ones((int(sheet.value), 3))


def test_a_python_step_cannot_change_the_size_of_an_array_that_it_is_lent():
    holder = holding(Replacing())
    holder.reading = Sheet()
    cells = holder.reading.cells = np.zeros((2, 3))
    feed(holder, 2.0)
    assert cells.sum() == 6
    feed(holder, 5.0)
    with pytest.raises(ValueError, match="shape"):
        holder.reading.raise_failure()

"""Slow work as a generator, so that its caller can spread it over many calls."""

from collections.abc import Generator
from typing import TypeVar, cast

T = TypeVar("T")

# After each piece, it yields about how many multiply-adds that took. It changes nothing, and returns its result.
Work = Generator[float, None, T]
PASS = 10  # multiply-adds that take as long as one pass over a number in memory
CALLS = 3e6  # the same for a few dozen calls of NumPy on small arrays
CELLS = 2**17  # the numbers in a piece that is a block of a table


def finish(work: Work[T]) -> T:
    while True:
        try:
            next(work)
        except StopIteration as end:
            return cast(T, end.value)


def blocks(length: int, width: int) -> list[slice]:
    """Cut a table's `length` into pieces."""
    step = max(CELLS // max(width, 1), 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]

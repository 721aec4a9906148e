"""Each decision that is still remembered, in a ring, and the features of those that still await outcomes."""

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Bytes, Bytes2, Int, Ints, Ints2, Message, Reals, Reals2, Shorts, State, python_step
from tightrope._utils.arrays import grown

# Where the value booked for an outcome came from.
PREDICTED = 0
BLIND = 1  # predicted before any cost of that action had been heard
PRESUMED = 2  # the default, taken because the report is overdue
KNOWN = 3
REPORTED = 4

STANDING, FALLBACK, CANCELLED = 0, 1, 2

_RING = ("action", "state", "awaited", "uses", "shelf", "probability", "time", "arrival")
_WIDE_RING = ("groups", "source", "value", "held")


class Records(State):
    """Decision number n is at position n modulo the ring's length, which is a power of two."""

    made: Int
    oldest: Int
    open: Int  # decisions with an outcome still to come

    action: Shorts
    state: Bytes
    awaited: Shorts  # outcomes still to come
    uses: Shorts  # observations that may yet need the features
    shelf: Shorts  # where the features are
    probability: Reals
    time: Reals
    arrival: Ints  # requests so far, refused ones too
    groups: Ints2
    source: Bytes2  # (ring, outcomes)
    value: Reals2  # (ring, outcomes)
    held: Reals2  # (ring, budgets): the max_cost reserved, or NaN

    shelves: Reals2
    free: Ints  # a stack of unused shelves, so that prompt feedback keeps to a few that stay in cache
    unused: Int

    def __init__(self, outcomes: int, budgets: int, parities: int) -> None:
        for name in _RING:
            setattr(self, name, np.zeros(16))
        for name, width in zip(_WIDE_RING, (parities, outcomes, outcomes, budgets), strict=True):
            setattr(self, name, np.zeros((16, width)))

    def resize(self, columns: int) -> None:
        self.shelves = grown(self.shelves, len(self.shelves), columns, fill=np.nan)

    @python_step
    def make_room(self, _: Message) -> None:
        if self.made - self.oldest == len(self.action):
            for name in _RING + _WIDE_RING:  # once doubled, each number is at its old position or one length further
                setattr(self, name, np.concatenate([getattr(self, name)] * 2))
        if not self.unused:
            before, columns = self.shelves.shape
            after = max(2 * before, 4)
            self.shelves = grown(self.shelves, after, columns, fill=np.nan)
            self.free, self.unused = np.arange(after - 1, -1, -1), after - before


@inlined
def position(records: Records, number: int) -> int:
    return number & max(len(records.action) - 1, 0)  # plainly not negative, which saves a check at each use


@inlined
def is_full(records: Records) -> bool:
    return records.made - records.oldest == len(records.action) or records.unused == 0


@inlined
def release(records: Records, at: int, uses: int) -> None:
    """Count off uses of a decision's features, and free its shelf after the last."""
    if uses > 0 and records.uses[at] > 0:
        records.uses[at] -= uses
        if records.uses[at] == 0:
            records.free[records.unused] = records.shelf[at]
            records.unused += 1

"""Each decision that is still remembered, in a ring."""

from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Bytes, Bytes2, Int, Ints, Ints2, Reals, Reals2, Shorts, State
from tightrope._persist.schema import Sizes, expect, reals, wholes
from tightrope._utils.arrays import grown

# Where the value booked for an outcome came from.
UNASKED = 0  # there is none: the outcome was added after the decision
PREDICTED = 1
PRESUMED = 2  # the default, taken because the report is overdue
KNOWN = 3
REPORTED = 4

STANDING, FALLBACK, CANCELLED = range(3)
LEARNED, WITHHELD = 1, 2  # whether a value went to the models, or is never to go
_FIRST_LENGTH = 16


class Records(State):
    """Decision number n is at position n modulo the ring's length, which is a power of two."""

    made: Int
    oldest: Int

    action: Shorts
    state: Bytes
    probability: Reals
    time: Reals
    request: Ints  # requests so far, refused ones too
    accounts: Ints2  # (ring, constraints)
    prices: Reals2  # (ring, constraints)
    source: Bytes2  # (ring, outcomes)
    value: Reals2  # (ring, outcomes)
    observed: Bytes2  # (ring, outcomes): LEARNED, WITHHELD or 0

    _RING: ClassVar = {
        "action": wholes("ring", below="actions"),
        "state": wholes("ring", below=CANCELLED + 1),
        "probability": reals("ring", at_least=0),
        "time": reals("ring"),
        "request": wholes("ring"),
        "accounts": wholes("ring constraints"),
        "prices": reals("ring constraints"),
        "source": wholes("ring outcomes", below=REPORTED + 1),
        "value": reals("ring outcomes"),
        "observed": wholes("ring outcomes", below=(LEARNED | WITHHELD) + 1),
    }
    _schema: ClassVar = {"made": wholes(), "oldest": wholes(), **_RING}

    def resize(self, outcomes: int, constraints: int) -> None:
        length = len(self.action) or _FIRST_LENGTH
        widths = dict.fromkeys(("accounts", "prices"), constraints)
        for name in self._RING:
            array = getattr(self, name)
            if array.shape != (shape := (length, widths.get(name, outcomes))[: array.ndim]):
                setattr(self, name, grown(array, *shape))

    def _restored(self, sizes: Sizes) -> None:
        expect(sizes["ring"].bit_count() == 1, "a ring whose length is a power of two")
        expect(0 <= self.made - self.oldest <= sizes["ring"], "the remembered decisions to fit in the ring")


def double(part: State, names: list[str], length: int) -> None:
    """Double arrays that run along the ring. Each number is then at its old position or one length further."""
    doubled = [np.concatenate([getattr(part, name)[:length]] * 2) for name in names]
    for name, array in zip(names, doubled, strict=True):
        setattr(part, name, array)


@inlined
def position(records: Records, number: int) -> int:
    return number & max(len(records.action) - 1, 0)  # plainly not negative, which saves a check at each use


@inlined
def is_open(source: int) -> bool:
    return PREDICTED <= source <= PRESUMED

"""Notice that an arm's outcome has changed, so that its old evidence can be dropped at once."""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.arrays import add_up
from tightrope._jit.compiling import inlined
from tightrope._jit.state import Flags2, Reals2, Reals3, State
from tightrope._persist.schema import Entry, flags, reals
from tightrope._utils.arrays import grown

# An arm has changed when its errors lean one way by more than this, beyond an allowance, in standard deviations.
_ALARM, _ALLOWANCE = 30.0, 0.3
_CERTAIN = 14.0  # nats
_STREAK = 2
RETRIALS = 4  # decisions; waiting for the retrial's outcome instead would repeat it until then


class Changes(State):
    """Arrays are by outcome, then by arm. Times are on the history's clock."""

    cusum: Reals3  # CUSUM statistics, upward and downward
    drops: Reals2  # runs of values far below their prediction
    streak: Reals2  # how unlikely the current run is, in nats
    retrial: Reals2  # the count of decisions up to which the arm's level is in doubt
    since: Reals3  # when each statistic, and the streak, last stood at zero
    restart: Reals2  # the time from which the arm's evidence counts
    restarted: Flags2  # since the last refit

    _schema: ClassVar[dict[str, Entry]] = {
        "cusum": reals("outcomes arms 2", at_least=0),
        "since": reals("outcomes arms 3"),
        "restarted": flags("outcomes arms"),
    } | dict.fromkeys(("drops", "streak", "retrial", "restart"), reals("outcomes arms"))

    def resize(self, *shape: int) -> None:
        for name in ("drops", "streak", "retrial", "restart", "restarted"):
            setattr(self, name, grown(getattr(self, name), *shape))
        self.cusum, self.since = grown(self.cusum, *shape, 2), grown(self.since, *shape, 3)


@inlined
def watch_errors(changes: Changes, i: int, arm: int, surprise: float, time: int) -> None:
    """Page's test for a lasting change."""
    cusum = changes.cusum[i, arm]
    for side in range(2):
        if cusum[side] == 0:
            changes.since[i, arm, side] = time
        cusum[side] = max(cusum[side] + min(max(surprise if side else -surprise, -3.0), 3.0) - _ALLOWANCE, 0.0)
        if cusum[side] > _ALARM:
            changes.restart[i, arm], changes.restarted[i, arm], cusum[side] = changes.since[i, arm, side], True, 0.0


@inlined
def watch_drops(
    changes: Changes, i: int, arm: int, value: float, predicted: float, counts: np.ndarray, time: int, t: int
) -> None:
    """Catch a price that has collapsed. A dear arm is tried too seldom for Page's test, so one drop earns a retrial."""
    drops, dropped = changes.drops[i], 0 <= 4 * value < predicted
    if dropped and changes.streak[i, arm] == 0:
        changes.since[i, arm, _STREAK] = time
        drops[arm] += 1
    # Where drops are common, under this arm or under all of them, they mean nothing.
    if not dropped or value == 0 or drops[arm] > 2 or counts[arm] < 3 or add_up(drops) > 2 + 0.05 * add_up(counts):
        changes.streak[i, arm] = changes.retrial[i, arm] = 0.0
        return
    changes.streak[i, arm] += math.log((counts[arm] + 2) / max(drops[arm], 1.0))
    changes.retrial[i, arm] = t + RETRIALS
    if changes.streak[i, arm] > _CERTAIN:
        changes.restart[i, arm], changes.restarted[i, arm] = changes.since[i, arm, _STREAK], True
        changes.streak[i, arm] = changes.retrial[i, arm] = 0.0

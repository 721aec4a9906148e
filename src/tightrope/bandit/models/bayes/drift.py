"""Notice that an arm's outcome has changed, so that old evidence can be dropped at once."""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.arrays import add_up
from tightrope._jit.compiling import inlined
from tightrope._jit.state import Ints2, Reals, Reals2, Reals3, State
from tightrope._persist.schema import Entry, reals, wholes
from tightrope._utils.arrays import grown

# An arm has changed when its errors lean one way by more than this, beyond an allowance, in standard deviations.
_ALARM, _ALLOWANCE = 30.0, 0.3
_FAVOUR = 1.5  # standard errors
_LARGEST_SURPRISE = 3.0
_RECENT = 100  # errors over which an arm's present noise is measured
# A value under this share of its prediction is a drop. A run of drops that is this unlikely, in nats, is a change.
_DROP, _CERTAIN = 0.25, 14.0
_RARE, _COMMON = 2, 0.05  # drops mean nothing under an arm with more runs than this, or where this share of values drop
_STREAK = 2
RETRIALS = 4  # decisions; waiting for the retrial's outcome instead would repeat it until then


class Changes(State):
    """Arrays are by outcome, then by arm. Times are counted in the history's rows."""

    alarms: Reals  # (outcomes,): the changes so far, faded
    cusum: Reals3  # upward and downward
    recent: Reals2  # mean square of the surprises
    drops: Reals2  # runs of values far below their prediction
    streak: Reals2  # how unlikely the current run is, in nats
    retrial: Reals2  # the count of decisions up to which the arm's level is in doubt
    since: Reals3  # when each statistic, and the streak, last stood at zero
    found: Ints2  # when a change came that the next refit must act on, or -1

    _schema: ClassVar[dict[str, Entry]] = {
        "alarms": reals("outcomes", at_least=0),
        "cusum": reals("outcomes arms 2", at_least=0),
        "since": reals("outcomes arms 3", at_least=0, below=2.0**62),
        "found": wholes("outcomes arms", at_least=-1),
    } | dict.fromkeys(("recent", "drops", "streak", "retrial"), reals("outcomes arms"))

    def resize(self, *shape: int) -> None:
        for name in ("recent", "drops", "streak", "retrial"):
            setattr(self, name, grown(getattr(self, name), *shape))
        self.cusum, self.since = grown(self.cusum, *shape, 2), grown(self.since, *shape, 3)
        self.alarms, self.found = grown(self.alarms, shape[0]), grown(self.found, *shape, fill=-1)


@inlined
def watch_errors(changes: Changes, i: int, arm: int, surprise: float, doubt: float, time: int) -> None:
    """Page's test for a lasting change. An arm may be noisier where it is used now than it has been on average.

    It is also chosen where its fit errs in its favour, so errors may lean by as much as the fit is uncertain.
    `doubt` is the variance of the fit over that of the noise.
    """
    allowance = max(_ALLOWANCE, _FAVOUR * math.sqrt(doubt / (1 + doubt)))
    cusum, recent = changes.cusum[i, arm], changes.recent[i, arm]
    changes.recent[i, arm] += (surprise * surprise - recent) / _RECENT
    surprise = min(max(surprise / math.sqrt(max(recent, 1.0)), -_LARGEST_SURPRISE), _LARGEST_SURPRISE)
    for side in range(2):
        if cusum[side] == 0:
            changes.since[i, arm, side] = time
        cusum[side] = max(cusum[side] + (surprise if side else -surprise) - allowance, 0.0)
        if cusum[side] > _ALARM * (1 + changes.alarms[i]):  # where alarms are common, most are passing swings
            changes.alarms[i] += 1
            changes.found[i, arm], cusum[side] = changes.since[i, arm, side], 0.0


@inlined
def watch_drops(
    changes: Changes, i: int, arm: int, value: float, predicted: float, counts: np.ndarray, time: int, t: int
) -> None:
    """Catch a price that has collapsed. A dear arm is tried too seldom for Page's test, so one drop earns a retrial."""
    drops, dropped = changes.drops[i], 0 <= value < _DROP * predicted
    if dropped and changes.streak[i, arm] == 0:
        changes.since[i, arm, _STREAK] = time
        drops[arm] += 1
    common = drops[arm] > _RARE or add_up(drops) > _RARE + _COMMON * add_up(counts) if dropped else True
    if common or value == 0 or counts[arm] < 3:
        changes.streak[i, arm] = changes.retrial[i, arm] = 0.0
        return
    changes.streak[i, arm] += math.log((counts[arm] + 2) / max(drops[arm], 1.0))
    changes.retrial[i, arm] = t + RETRIALS
    if changes.streak[i, arm] > _CERTAIN:
        changes.found[i, arm] = changes.since[i, arm, _STREAK]
        changes.streak[i, arm] = changes.retrial[i, arm] = 0.0

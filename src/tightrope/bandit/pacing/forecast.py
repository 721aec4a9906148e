"""How many requests a period has still to bring.

Each earlier stretch of traffic that is like this one (the last period, yesterday, a week ago) gives a few forecasts.
They are averaged by their precision, which is judged by how well that stretch has matched so far and in the past.
"""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tightrope._persist.schema import Sizes, Stored, expect, reals

_DAY, _WEEK = 86400.0, 7 * 86400.0
_TICK = 1e-5  # seconds between calls that read the same time, so that they keep their order
_KNOTS = 4096
_FIRST_GUESS, _GUESS_WEIGHT = 1000.0, 1.0  # requests in a day or a shorter period, and how many that is worth
_UNTESTED = 0.02  # the squared relative error of a forecast with no record
_TESTS = np.arange(8)[:, None]  # earlier stretches on which a lag is tested
_LOOKS = np.linspace(0, 1, 9)[:, None]  # through the present stretch, where its shape is compared
_DEVIATIONS = 3.0
_CREDIBLE = 0.02  # a forecast with this share of the weight counts toward the upper one


class Forecast(NamedTuple):
    expected: float
    upper: float
    learned: bool  # from earlier traffic or a horizon, and so more than a guess


class Traffic(Stored):
    """The count of requests over time, as a piecewise linear curve. A batch is a vertical step."""

    _schema: ClassVar = {"times": reals("knots"), "counts": reals("knots", at_least=0)}

    def __init__(self) -> None:
        self.times, self.counts = np.zeros((2, 0))

    def _restored(self, sizes: Sizes) -> None:
        expect((np.diff(self.times) >= 0).all() and (np.diff(self.counts) >= 0).all(), "a rising curve")

    def rewind(self, now: float) -> None:
        """The clock was ahead: what came later came by now."""
        self.times = np.minimum(self.times, now)

    def record(self, last: float, before: int, now: float, arriving: int) -> None:
        """`before` requests had come by the time `last`, and `arriving` more come now."""
        times, counts = self.times, np.minimum(self.counts, before)  # a batch may have ended early
        last = max(last, times[-1] + _TICK * (before - counts[-1])) if len(times) else now - _TICK
        now = max(now, last + _TICK)
        self.times, self.counts = (
            np.append(times, (last, now, now)),
            np.append(counts, (before, before, before + arriving)),
        )
        if len(self.times) > _KNOTS:
            self._thin()

    def forecast(self, start: float, end: float, length: float, horizon: float) -> Forecast:
        """The requests after the latest, up to `end`. The period began at `start`, and `horizon` were promised."""
        now, began = self.times[-1], self.times[0]
        start, left = max(start, began), max(end - now, 0.0)
        so_far = float(self.counts[-1] - self._count(start - _TICK))
        lags = np.unique([length, 2 * length, 3 * length, _DAY, 2 * _DAY, 3 * _DAY, _WEEK, 2 * _WEEK])
        lags = lags[end - lags > began] if length <= _DAY else lags[now - lags > began]
        guesses = [self._at_this_rate(start, left, min(length, _DAY), so_far, bool(len(lags)))]
        if len(lags):
            guesses += self._as_before(lags, start, end, length, so_far)
        if so_far <= horizon < math.inf:
            earlier = start - length * _TESTS[:4, 0]
            totals = -np.diff(self._count(earlier[earlier >= began])) if length < math.inf else ()
            guesses.append(([horizon - so_far], [1e-3 + np.sum((np.asarray(totals) - horizon) ** 2)]))
            guesses = guesses if len(totals) else guesses[-1:]
        values, variances = (np.concatenate(each) for each in zip(*guesses, strict=True))
        weights = variances**-2.0  # the errors are far from independent, so the best forecast counts for more
        weights /= weights.sum()
        expected, noise = weights @ values, math.sqrt(weights @ variances)
        upper = max(expected + _DEVIATIONS * noise, values[weights > _CREDIBLE].max())
        return Forecast(float(expected), float(upper), bool(len(lags)) or so_far <= horizon < math.inf)

    def _at_this_rate(self, start: float, left: float, unit: float, so_far: float, has_rivals: bool) -> Any:
        elapsed = self.times[-1] - start
        value = left * (so_far + _GUESS_WEIGHT) / (elapsed + _GUESS_WEIGHT * unit / _FIRST_GUESS)
        doubt = 1.0 if has_rivals else min(_UNTESTED * left / max(elapsed, _TICK), _UNTESTED)
        return [value], [1 + value + value**2 * (doubt + 1 / max(so_far, 1)) + has_rivals * (0.1 * so_far) ** 2]

    def _as_before(self, lags: np.ndarray, start: float, end: float, length: float, so_far: float) -> list[Any]:
        now, began = self.times[-1], self.times[0]
        record = self._record(lags, start if length <= _DAY else now, min(length, _DAY))
        guesses = [self._scaled(lags, lags, start, end, record)]
        # A job that starts early or late is compared from its own start.
        whole = (lags >= end - start) & (self._count(end - lags) > self._count(start - lags))
        if whole.any():
            lags, record = lags[whole], record[whole]
            shifted = self._first_after(start) - self._first_after(start - lags)
            guesses.append(self._scaled(lags, shifted, start, end, record))
            # A job that runs fast or slow has the same size all the same.
            total = self._count(end - lags) - self._count(start - lags)
            excess = np.maximum(so_far - total, 0)
            cut_short = (start - lags < began) * _UNTESTED
            guesses.append((total + excess - so_far, 1 + (record + cut_short) * total**2 + excess**2))
        return guesses

    def _scaled(self, lags: np.ndarray, shifted: np.ndarray, start: float, end: float, record: np.ndarray) -> Any:
        """What followed at each lag, scaled by how the traffic lately compares with that before it."""
        now = self.times[-1] + _TICK / 2
        since = np.maximum(max(start, now - max(end - now, (end - start) / 3)), self.times[0] + shifted)
        looks = np.minimum(since, now) * (1 - _LOOKS) + now * _LOOKS
        ours, theirs = self._count(looks), self._count(looks - shifted)
        ours, theirs = ours - ours[0], theirs - theirs[0]
        cycles, rest = np.divmod(max(end - now, 0.0), lags)
        then = self._count(now - shifted)
        coming = cycles * (self.counts[-1] - then) + np.maximum(self._count(now - lags + rest) - then, 0)
        prior = 1 / (record + _UNTESTED) + 0.01 * coming  # requests that the belief in an unchanged level is worth
        level = (ours[-1] + prior) / (theirs[-1] + prior)
        misfit = np.mean((ours - theirs * ours[-1] / np.maximum(theirs[-1], 1)) ** 2, 0)
        surprise = (level - 1) ** 2 / level
        value = level * coming
        relative = (record + surprise) / 4 + misfit / (ours[-1] + prior) ** 2 + 2 / (ours[-1] + prior)
        relative += since > now  # the record does not reach back so far
        unlike = surprise / (surprise + 100 * record + _UNTESTED) * surprise * ours[-1] * theirs[-1] / 4
        return value, 1 + value + misfit + unlike + relative * np.maximum(value, coming) ** 2

    def _record(self, lags: np.ndarray, until: float, stretch: float) -> np.ndarray:
        """Each lag's mean squared relative error, in foretelling the counts of the last few stretches."""
        edges = until - stretch * _TESTS
        ours, theirs = -np.diff(self._count(edges), axis=0), -np.diff(self._count(edges - lags), axis=0)
        tested = (edges[:-1] - lags > self.times[0]) & (ours + theirs > 0)
        errors = (2 * (ours - theirs) / np.maximum(ours + theirs, 1)) ** 2
        tests = tested.sum(0)
        return np.asarray(np.where(tests > 0, (errors * tested).sum(0) / np.maximum(tests, 1), _UNTESTED))

    def _count(self, times: Any) -> np.ndarray:
        return np.asarray(np.interp(times, self.times, self.counts))

    def _first_after(self, times: Any) -> np.ndarray:
        after = self.counts.searchsorted(self._count(np.asarray(times) - _TICK) + 0.5)
        return np.asarray(self.times[np.minimum(after, len(self.times) - 1)])

    def _thin(self) -> None:
        """Of every second knot, drop the half that the curve misses least. Older knots go first."""
        times, counts = self.times, self.counts
        middle = np.arange(1, len(times) - 4, 2)
        share = (times[middle] - times[middle - 1]) / np.maximum(times[middle + 1] - times[middle - 1], _TICK)
        miss = abs(counts[middle - 1] + share * (counts[middle + 1] - counts[middle - 1]) - counts[middle])
        dropped = middle[np.argsort(miss * np.exp(4 * middle / len(times)), kind="stable")[: len(middle) // 2]]
        self.times, self.counts = np.delete(times, dropped), np.delete(counts, dropped)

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
_FIRST_GUESS = 1000.0  # requests in a day or a shorter period; it is worth one request
_FIRST_BATCHES = 4  # and batches like the first
_LATELY = 8  # the latest rate is measured over this fraction of the time that it is taken to last
_UNTESTED = 0.02  # the squared relative error of a forecast with no record
_TRUSTED = 1e-4  # and of a horizon that has yet to prove wrong
_TESTS = np.arange(8)[:, None]  # earlier stretches on which a lag is tested
_LOOKS = np.linspace(0, 1, 9)[:, None]  # through the present stretch, where its shape is compared
_SURGE = 5.0  # times the requests so far that a first day is ready for
_OUTGROWN, _FEW = 1.5, 10  # traffic that passes an earlier stretch's by this factor and count is not like it
_JOB = 1 / 12  # of a period
_BURST = 0.25  # of a period's traffic, within a quarter of the time of a job
_DEVIATIONS = 3.0
_SPARE = 0.05  # on top of the least that the upper forecast must allow for
_CREDIBLE = 0.02  # a forecast with this share of the weight counts toward the upper one


class Forecast(NamedTuple):
    expected: float
    upper: float
    learned: bool  # from earlier traffic or a horizon, and so more than a guess


class _Guesses(NamedTuple):
    """Forecasts whose variance is absolute + relative·value²."""

    value: Any
    absolute: Any
    relative: Any


def _remainder(rest: np.ndarray, total: np.ndarray, record: np.ndarray) -> _Guesses:
    """What is left of an earlier total. It is as unsure as the whole, and more so once it has been passed."""
    return _Guesses(np.maximum(rest, 0), record * total**2 + np.minimum(rest, 0) ** 2, 0.0)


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

    def forecast(self, start: float, end: float, length: float, horizon: float, miss: float) -> Forecast:
        """The requests after the latest, up to `end`. The period began at `start`.

        `horizon` were promised, and `miss` is the squared relative error of such promises so far.
        """
        now, began = self.times[-1], self.times[0]
        length = end - start if _WEEK < length < math.inf else length  # so that the months' ends line up
        start = max(start, began)
        so_far = float(self.counts[-1] - self._count(start - _TICK))
        lags = np.unique([length, 2 * length, 3 * length, _DAY, 2 * _DAY, 3 * _DAY, _WEEK, 2 * _WEEK])
        lags, is_promised = lags[(end if length <= _DAY else now) - lags > began], so_far <= horizon < math.inf
        promise = _Guesses(horizon - so_far, (miss + _TRUSTED) * horizon**2, 0.0)
        guesses, least_upper = self._as_before(lags, start, end, length, so_far) if len(lags) else ([], 0.0)
        has_past = any(len(each.value) for each in guesses)
        if is_promised and not (miss and has_past):
            guesses, least_upper = [promise], 0.0
        elif has_past:
            guesses += [promise] * is_promised
        else:
            guesses, least_upper = self._at_this_rate(start, end, min(length, _DAY), so_far)
        columns = zip(*(np.broadcast_arrays(np.atleast_1d(each.value), *each[1:]) for each in guesses), strict=True)
        values, absolute, relative = map(np.concatenate, columns)
        # On one scale, or a forecast would seem precise merely by being small. Their errors are far from
        # independent, so the best counts for more than its precision alone would give it.
        weights = (1 + absolute + relative * np.maximum(values, values.mean()) ** 2) ** -2.0
        weights /= weights.sum()
        expected, noise = weights @ values, math.sqrt(weights @ (1 + values + absolute + relative * values**2))
        upper = max(expected + _DEVIATIONS * noise, values[weights > _CREDIBLE].max())
        spare = _DEVIATIONS * math.sqrt(2 * max(least_upper, 0.0)) + _SPARE * least_upper
        upper = max(upper, least_upper + has_past * spare)
        return Forecast(float(expected), float(upper), has_past or is_promised)

    def _at_this_rate(self, start: float, end: float, unit: float, so_far: float) -> tuple[list[_Guesses], float]:
        """A guess for want of a past, and what busy hours that are yet to come might bring."""
        now = self.times[-1]
        left, lately = max(end - now, 0.0), max(min(end - now, now - start) / _LATELY, _TICK)
        in_batch = (self.counts[-1] - self.counts[-2] - 1) / so_far  # a batch shows no rate
        value = left * (so_far + 1) / (now - start + unit * (1 / _FIRST_GUESS + in_batch / _FIRST_BATCHES))
        at_latest_rate = (self.counts[-1] - self._count(now - lately)) * min(left / lately, _LATELY) * (1 - in_batch)
        to_go = min(left, _DAY) / min(max(end - start, _TICK), _DAY)
        surge = _SURGE * so_far * (1 - in_batch) * min(math.sqrt(to_go), 3 * to_go)
        return [_Guesses(value, 0.0, 1 / so_far)], float(at_latest_rate + surge)

    def _as_before(
        self, lags: np.ndarray, start: float, end: float, length: float, so_far: float
    ) -> tuple[list[_Guesses], float]:
        """Guesses from the traffic at these lags, and the least that the upper forecast must allow for."""
        record = self._record(lags, start if length <= _DAY else self.times[-1], min(length, _DAY))
        before = self._count(start - lags - _TICK)
        total = self._count(end - lags) - before
        # Traffic that came in a short stretch is a job. It may start early or late, and run fast or slow.
        lasted = self._time_of(before + 0.9 * total) - self._time_of(before + 0.1 * total)
        is_job = (lags >= end - start) & (total > 0) & (lasted < _JOB * (end - start))
        is_job &= (start - lags >= self.times[0]) | (
            self._time_of(before + 0.9 * total) < end - lags - _JOB * (end - start)
        )
        is_job &= 2 * is_job.sum() >= (total > 0).sum()  # a lone short stretch is an outage
        if not is_job.any() and len((burst := self._around_bursts(lags, start, end, record)).value):
            return [burst], float(np.median(burst.value))
        guesses = [usual := self._scaled(lags, lags, start, end, record, is_job)]
        if (nearest := self._nearest_batches(lags, _JOB * (end - start))) is not None:
            guesses.append(usual := self._scaled(lags, nearest, start, end, record, is_job))
        if not is_job.any():  # a long period has few like it, and must be ready for any of them
            return guesses, float((np.max if length > _DAY else np.median)(usual.value)) if len(usual.value) else 0.0
        shifted = self._time_of(self.counts[-1] - so_far + 0.5) - self._time_of(before + 0.5)
        guesses.append(self._scaled(lags[is_job], shifted[is_job], start, end, record[is_job], True))
        has_pace = is_job & (lasted > 0) & (so_far < _OUTGROWN * total + _FEW)  # a job that is one call has none
        rest, total = (total - so_far)[has_pace], total[has_pace]
        guesses.append(_remainder(rest, total, record[has_pace]))
        return guesses, float(np.median(rest)) if len(rest) else 0.0

    def _around_bursts(self, lags: np.ndarray, start: float, end: float, record: np.ndarray) -> _Guesses:
        """A burst amid other traffic may be early or late. So near one, count from before it could have begun."""
        now = self.times[-1]
        reach = min(_JOB * (end - start) / 2, now - start, end - now)
        last, around = self._count(end - lags), self._count(now + reach * (2 * _LOOKS - 1) - lags)
        total, rest = last - self._count(start - lags), last - around[0] - (self.counts[-1] - self._count(now - reach))
        is_near = (lags >= end - start) & ((around[2:] - around[:-2]).max(0) > _BURST * total)
        is_near &= 2 * is_near.sum() >= ((lags >= end - start) & (total > 0)).sum()
        return _remainder(rest[is_near], total[is_near], record[is_near])

    def _nearest_batches(self, lags: np.ndarray, reach: float) -> np.ndarray | None:
        """If the latest call was a batch, each lag as lengthened or shortened to meet a like one within reach."""
        now, sizes = self.times[-1], np.diff(self.counts) * (np.diff(self.times) == 0)
        ago = now - self.times[1:][sizes > max(sizes[-1] / 4, 1)][:-1]
        if sizes[-1] <= 1 or not len(ago):
            return None
        nearest = ago[abs(ago - lags[:, None]).argmin(1)]
        return np.where(abs(nearest - lags) < reach, nearest, lags)

    def _scaled(
        self, lags: np.ndarray, shifted: np.ndarray, start: float, end: float, record: np.ndarray, is_job: Any
    ) -> _Guesses:
        """What followed at each lag, scaled by how the traffic lately compares with that `shifted` seconds before."""
        now = self.times[-1] + _TICK / 2
        since = np.maximum(max(start - _TICK, now - max(end - now, (end - start) / 3)), self.times[0] + shifted - _TICK)
        looks = np.minimum(since, now) * (1 - _LOOKS) + now * _LOOKS
        ours, theirs = self._count(looks), self._count(looks - shifted)
        ours, theirs = ours - ours[0], theirs - theirs[0]
        cycles, rest = np.divmod(max(end - now, 0.0), lags)
        then = self._count(now - shifted)
        coming = cycles * (self.counts[-1] - then) + np.maximum(self._count(now - lags + rest) - then, 0)
        prior = 1 / (record + _UNTESTED) + 0.01 * coming  # requests that the belief in an unchanged level is worth
        evidence = ours[-1] + prior
        level = evidence / (theirs[-1] + prior)
        misfit = np.mean((ours - theirs * ours[-1] / np.maximum(theirs[-1], 1)) ** 2, 0)
        surprise = (level - 1) ** 2 / level
        # A job of a steady size that seems larger or smaller than usual is more likely faster or slower.
        mistimed = is_job * surprise**2 / (surprise + 100 * record + _UNTESTED) * ours[-1] ** 2
        relative = (record + surprise) / 4 + misfit / evidence**2 + 2 / evidence
        # A stretch tells nothing if it is before the record, is over, or has long been silent while this one has not.
        unmatched = self.counts[-1] - self._count(np.maximum(self._time_of(then - 0.5) + shifted + _TICK, since))
        tells = (since <= now) & (theirs[-1] + coming > 0) & (unmatched < (_OUTGROWN - 1) * theirs[-1] + _FEW)
        tells &= now - shifted <= max(end, now) - lags
        return _Guesses((level * coming)[tells], mistimed[tells], relative[tells])

    def _record(self, lags: np.ndarray, until: float, stretch: float) -> np.ndarray:
        """Each lag's mean squared relative error, in foretelling recent stretches from ones mostly on record."""
        edges = until - stretch * _TESTS
        ours, theirs = -np.diff(self._count(edges), axis=0), -np.diff(self._count(edges - lags), axis=0)
        tested = (edges[:-1] - stretch / 2 - lags > self.times[0]) & (ours + theirs > 0)
        errors = (2 * (ours - theirs) / np.maximum(ours + theirs, 1)) ** 2
        tests = tested.sum(0)
        return np.asarray(np.where(tests > 0, (errors * tested).sum(0) / np.maximum(tests, 1), _UNTESTED))

    def _count(self, times: Any) -> np.ndarray:
        return np.asarray(np.interp(times, self.times, self.counts))

    def _time_of(self, counts: Any) -> np.ndarray:
        return np.asarray(np.interp(counts, self.counts, self.times))

    def _thin(self) -> None:
        """Of every second knot, drop the half that the curve misses least. Older knots go first."""
        times, counts = self.times, self.counts
        middle = np.arange(1, len(times) - 4, 2)
        share = (times[middle] - times[middle - 1]) / np.maximum(times[middle + 1] - times[middle - 1], _TICK)
        miss = abs(counts[middle - 1] + share * (counts[middle + 1] - counts[middle - 1]) - counts[middle])
        dropped = middle[np.argsort(miss * np.exp(4 * middle / len(times)), kind="stable")[: len(middle) // 2]]
        self.times, self.counts = np.delete(times, dropped), np.delete(counts, dropped)

"""The constraints of versions 1 and 2, which kept their state together in a few tables."""

import math
from datetime import datetime
from typing import Any

import numpy as np

from tightrope._persist.archive import Instance
from tightrope._utils.calendar import Calendar

Fields = dict[str, Any]

_PREDICTED, _BLIND, _PRESUMED, _KNOWN, _REPORTED = range(5)  # the old sources
_CANCELLED, _NO_PERIOD, _HOUR = 2, -(2**60), 3600.0


def constraint_setting(old: Instance) -> Instance:
    return Instance(old.name.removeprefix("bandit."), {"arguments": old.fields, "attributes": {}})


def moments(count: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> Fields:
    reach = 3 * np.sqrt(variance)  # it was not kept
    return {"count": count, "mean": mean, "variance": variance, "reach": reach, "second_reach": reach.copy()}


def constraint_state(c: int, parts: Fields, outcomes: list[str]) -> Fields:
    stated, books = parts["settings"].fields["constraints"], parts["engine"].fields["books"].fields
    kind, rows = stated[c].name, books["rows"].fields
    own, place = rows["constraint"] == c, [each.name for each in stated[:c]].count(stated[c].name)
    if kind == "bandit.Budget":
        unpriced = _booked(books)[0, rows["outcome"][own]] - rows["allowance"][own] - rows["sum"][own]
        return {"first": 0, "keys": {"names": [None]}} | _budget(stated[c].fields, place, books, unpriced)
    groups = parts["features"].fields["groups"][place] if kind == "bandit.Parity" else {}
    names, tallies = sorted(groups, key=groups.__getitem__), books["tallies"].fields
    cells = [0, *(groups[name] + 1 for name in names)]
    state = {"first": 0, "keys": {"names": [None, *names]}, "seen": rows["sum"][own], "forgiven": rows["pardoned"][own]}
    if kind == "bandit.Share":
        chosen = np.full((1, 1), float(tallies["chosen"][rows["subject"][own][0]]))
        sums = {"booked": chosen, "observed": 0 * chosen, "n_observed": 0 * chosen}
        state["baseline"] = books["share_base"][own]
    else:
        at = np.ix_(cells, [outcomes.index(name) for key in ("outcome", "per") if (name := stated[c].fields.get(key))])
        observed, n_observed = (tallies[name][..., _PRESUMED:].sum(2)[at] for name in ("sums", "counts"))
        sums = {"booked": _booked(books)[at], "observed": observed, "n_observed": n_observed}
    return state | {"sums": sums | {"decisions": tallies["decisions"][cells]}}


def _booked(books: Fields) -> np.ndarray:
    return np.asarray(books["tallies"].fields["sums"].sum(2))


def _budget(stated: Fields, b: int, books: Fields, unpriced: np.ndarray) -> Fields:
    old, records = books["budgets"].fields, books["records"].fields
    ring, clock = len(records["action"]), old["calendars"][b].fields if b in old["calendars"] else None
    calendar, now = (
        Calendar(stated["period"], stated["timezone"], None, stated["until"]),
        clock["now"] if clock else -math.inf,
    )
    period = 0 if stated["period"] is None else calendar.period(now) if now > -math.inf else _NO_PERIOD

    number = records["oldest"] + (np.arange(ring) - records["oldest"]) % ring
    stands = (number < records["made"]) & (records["state"] != _CANCELLED)
    source, value = records["source"][:, old["outcome"][b]], records["value"][:, old["outcome"][b]]
    count, mean, variance, peak = (old[name][b] for name in ("heard", "mean", "variance", "peak"))
    arm = records["action"] * (len(count) > 1)
    is_bound = (source == _KNOWN) | ~np.isnan(records["held"][:, b])
    guess = np.where(count > 0, mean, np.fmax(old["worst"][b], old["pace"][b]))[arm]
    held = np.where(
        source == _KNOWN, value, np.where(is_bound, records["held"][:, b], np.where(source == _BLIND, guess, value))
    )
    held, variances = np.maximum(held, 0), variance[arm] * ~is_bound
    errors = np.sqrt(variances / np.maximum(count[arm], 1))
    is_current = stands & (number >= old["first"][b])
    is_open = is_current & (source != _REPORTED)
    is_estimate = is_open & (source <= _BLIND)
    made = records["made"] - old["first"][b] if clock else books["tallies"].fields["decisions"][0]
    unbounded = (is_current & (~is_bound | ((source == _REPORTED) & (value > held)))).sum() + (not old["guaranteed"][b])
    counts = {"decisions": made, "open": is_open.sum(), "unbounded": unbounded}
    sums = {"spent": old["spent"][b], "reserved": held[is_open].sum(), "on_trials": 0.0}
    sums |= {"variance": variances[is_estimate].sum(), "error": errors[is_estimate].sum()}
    current = {name: np.array([each]) for name, each in (counts | sums).items()}
    traffic, highest = _traffic(clock, calendar, int(made)), np.maximum(peak, 0)
    requests = int(traffic["counts"][-1]) if len(traffic["counts"]) else int(made)
    floor = old["floor"][b] if "floor" in old else np.full(len(count), np.nan)  # version 1 had none
    expected = made + old["left"][b] - 1 if clock else old["horizon"]
    return {
        "accounts": {
            "total": old["total"][b : b + 1],
            "carry": np.zeros(1),
            "in_use": np.ones(1, bool),
            "open": np.array([(stands & (source != _REPORTED)).sum()]),
            "current": current | {"period": period},
            "former": {name: 0 * each for name, each in current.items()} | {"period": _NO_PERIOD - 1},
            "held": held,
            "variance": variances,
            "error": errors,
            "basis": (~is_bound).astype(int),
            "booked_in": np.where(number >= old["first"][b], period, _NO_PERIOD),
        },
        "costs": {
            "moments": moments(count, mean, variance),
            **dict.fromkeys(("highest", "second", "peak", "surprise", "tail"), highest),
            "bias": np.zeros(len(count)),
            "residual": variance,
            "floor": np.where(np.isnan(floor), np.maximum(mean - np.sqrt(variance), 0) * count / (count + 3), floor),
            "open": np.bincount(arm[stands & (source <= _BLIND)], minlength=len(count)),
            "worst": highest.max(),
            "ordinary": highest.max(),
            "skew": 1.0,
        },
        "pace": {
            "requests": requests,
            "period_began": requests - int(made),
            "announced": requests,
            "left": old["left"][b],
            "upper": old["left"][b],
            "even": old["pace"][b],
            **dict.fromkeys(("horizon_miss", "recent_cost", "recent_overhang"), 0.0),
            "learned": not clock,
            "traffic": traffic,
            "last_time": now,
            "next_time": -math.inf,
            "next_request": 0.0,
            "count": np.array([made]),
            "first": np.array([requests - made + 1]),
            **dict.fromkeys(("former_share", "former_count", "most_open"), np.zeros(1)),
            "horizon": np.full(1, math.inf),
            **dict.fromkeys(("by_part", "usual_by_part"), np.zeros((0, 12))),
            "cheapest": np.array([max(mean[count > 0].min(), 0) if count.any() else 0], float),
            "unpriced": unpriced,
        },
        "present": {"now": now} | dict.fromkeys(("leapt_from", "leapt_to", "behind"), -math.inf),
        "now": now,
        "period_end": calendar.bounds(period)[1] if now > -math.inf else math.inf,
        "until": np.array([calendar.until]),
        "expected": np.array([max(expected, 0)], float),
        "needed": np.zeros(1),
        "was_plain": np.ones(1, bool),
        "first_trial": np.zeros(len(count), int),
        "paced_total": 0.0,
        "paced_decisions": 0.0,
    }


def _traffic(clock: Fields | None, calendar: Calendar, made: int) -> Fields:
    """The daily shape that was learned, as the traffic of the days just gone."""
    if clock is None or clock["now"] == -math.inf:
        return dict.fromkeys(("times", "counts"), np.zeros(0))
    if not (clock["seconds"] > 0).all():
        return {"times": np.array([clock["start"], clock["now"]]), "counts": np.array([0.0, made])}
    times = clock["now"] + _HOUR * np.arange(-48, 1)
    hours = [datetime.fromtimestamp(time + _HOUR / 2, calendar.zone).hour for time in times[:-1]]
    counts = np.append(0, np.cumsum(_HOUR * (clock["counts"] / clock["seconds"])[hours])).round()
    return {"times": times, "counts": counts + max(made - counts[-1], 0)}

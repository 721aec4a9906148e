from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tightrope.evaluation.limits import limits_of
from tightrope.evaluation.limits.base import Rows
from tightrope.evaluation.limits.quantities import DECIDED
from tightrope.evaluation.scores import Tally, score

SERIES = {
    "reward": np.ones(4),
    "usd": np.array([1.0, 3, 8, 0]),
    "click": np.array([0.0, 1, 1, 0]),
    "refill": np.array([5.0, 4, -6, 1]),
    0: np.array([1.0, 0, 0, 0]),
    DECIDED: np.array([1.0, 1, 1, 0]),
}


def limit_of(constraint, times=None, horizon=4):
    bandit = tr.Bandit(["a", "b"], constraints=[constraint], horizon=horizon)
    outcomes = SERIES if times is None else {"reward": times}
    contexts = pl.DataFrame({"sex": ["f", "m", "m", "f"]})
    return limits_of(bandit.constraints, Rows(bandit.actions, contexts, outcomes, times, horizon))[0]


@pytest.mark.parametrize(
    ("constraint", "level", "verdict"),
    [
        (tr.Budget("usd", total=12), 12, "yes"),
        (tr.Budget("usd", total=10), 12, "no: usd over by 20%"),
        (tr.Budget("usd", total=2), 12, "no: usd at 6.0 times its limit"),
        (tr.Budget("refill", total=6), 9, "no: refill over by 50%"),
        (tr.Average("usd", at_most=4), 4, "yes"),
        (tr.Average("usd", at_least=5, at_most=6), 4, "no: usd under by 20%"),
        (tr.Average("usd", at_most=0), 4, "no: usd over by 4.000"),
        (tr.Average("usd", per="click", at_most=5, name="cpc"), 6, "no: cpc over by 20%"),
        (tr.Share("a", at_least=0.5), 1 / 3, "no: a share under by 33%"),
        (tr.Parity("usd", by="sex", tolerance=0.9), 2.5 / 3, "yes"),
    ],
)
def test_hand_worked_levels(constraint, level, verdict):
    limit = limit_of(constraint)
    result = score("policy", [Tally.of(SERIES, [limit])], [limit])
    assert result.levels[limit.name].mean == pytest.approx(level)
    assert (result.verdict, result.kept, result.refused.mean) == (verdict, verdict == "yes", 1)


def test_one_broken_trial_shows_though_the_mean_is_within_the_limit():
    result = score("policy", [Tally({}, [spent], 0) for spent in (5, 5, 11)], [limit_of(tr.Budget("usd", total=10))])
    assert (result.kept, result.verdict) == (False, "in 2 of 3 trials; at worst usd over by 10%")


def test_spending_without_a_click_breaks_a_limit_on_the_cost_per_click():
    limit = limit_of(tr.Average("usd", per="click", at_most=5))
    assert score("policy", [Tally.of(SERIES | {"click": np.zeros(4)}, [limit])] * 2, [limit]).kept is False
    assert score("policy", [Tally.of(SERIES | {"click": np.zeros(4), "usd": np.zeros(4)}, [limit])], [limit]).kept


def test_rows_that_cover_part_of_the_horizon_get_that_part_of_the_budget():
    assert limit_of(tr.Budget("usd", total=100), horizon=40).high == 10


@pytest.mark.parametrize("zone", ["America/New_York", "America/Sao_Paulo", "Asia/Kolkata"])
@pytest.mark.parametrize(
    ("period", "key"), [("hour", "%F %H %z"), ("day", "%F"), ("week", "%G %V"), ("month", "%Y %m")]
)
def test_periods_follow_the_local_calendar_through_daylight_saving(zone, period, key):
    times = datetime(2018, 10, 28, tzinfo=UTC).timestamp() + 900.0 * np.arange(1000)
    labels = np.array([datetime.fromtimestamp(time, ZoneInfo(zone)).strftime(key) for time in times])
    limit = limit_of(tr.Budget("usd", total=1, period=period, timezone=zone), times)
    assert np.array_equal(np.diff(limit.groups), labels[1:] != labels[:-1])

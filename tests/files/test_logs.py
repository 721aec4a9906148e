import json
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.files.samples import LOG, MARCH, changed, columns, spec
from tightrope.files.drafts import draft_spec
from tightrope.files.logs import read_log
from tightrope.files.specs import Spec

DAILY = '[[constraints]]\nkind = "budget"\noutcome = "usd"\ntotal = 1\nperiod = "day"\ntimezone = "Europe/Berlin"'


def time_of(cells, setting=""):
    return read_log(columns(LOG[:2]) | {"time": cells}, spec(setting), "time").times[0]


def test_a_log(save):
    log = read_log(save(LOG), spec())
    assert log.contexts.to_dict(as_series=False) == {"topic": ["math", "chat", "math"]}
    assert_array_equal(log.actions, [0, 1, 0])
    assert_array_equal(log.probabilities, [0.5, 0.25, 1])
    assert_array_equal(log.outcomes["quality"], [0.25, np.nan, 1])
    assert log.times is None


def test_an_unreported_outcome_takes_its_default(save):
    assert_array_equal(read_log(save(LOG), spec("defaults = {quality = 0}")).outcomes["quality"], [0.25, 0, 1])


def test_a_budget_on_the_clock_finds_the_time_column_and_rows_are_sorted_by_it(save):
    log = read_log(save([LOG[0], *LOG[:0:-1]]), spec(DAILY))
    assert_array_equal(log.times - MARCH, [0, 10, 60])
    assert_array_equal(log.probabilities, [0.5, 0.25, 1])


def test_columns_with_other_names(save):
    path = save("item,p,click,age\n3,0.5,TRUE,40\n1.0,0.5,false,30\n")
    items = Spec(actions=[1, 3], maximize="click")
    with pytest.raises(ValueError, match="--action"):
        read_log(path, items)
    log = read_log(path, items, action="item", probability="p")
    assert (log.contexts.columns, [*log.actions], [*log.outcomes["click"]]) == (["age"], [1, 0], [1, 0])


@pytest.mark.parametrize(
    ("actions", "cells"),
    [
        (["1.1", "1.10"], ["1.10", "1.1"]),
        (["a", "A"], ["A", "a"]),
        (["x", "y"], ["Y", " x"]),
        (["NA", "-"], ["-", "NA"]),
    ],
)
def test_actions_are_matched_exactly_and_then_loosely(save, actions, cells):
    path = save([["action", "probability", "reward"], *([cell, 0.5, 1] for cell in cells)])
    assert_array_equal(read_log(path, Spec(actions=actions)).actions, [1, 0])


@pytest.mark.parametrize(
    ("column", "value"), [("probability", 0), ("probability", 25), ("probability", ""), ("action", ""), ("usd", "inf")]
)
def test_a_bad_cell_is_reported_by_row_and_column(save, column, value):
    with pytest.raises(ValueError, match=f"row 3, column '{column}'"):
        read_log(save(changed(LOG, 2, column, value)), spec())


@pytest.mark.parametrize("name", ["quality", "action", "probability", "is_fallback"])
def test_what_follows_a_decision_is_no_feature(save, name):
    with pytest.raises(ValueError, match="known only after"):
        read_log(save(LOG), spec(f'features = ["{name}"]'))


@pytest.mark.parametrize(
    "cells",
    [
        [MARCH],
        [str(MARCH)],
        ["2026-03-01"],
        ["2026/03/01 00:00"],
        ["2026-03-01 00:00:00.000 UTC"],
        ["2026-03-01T05:30+05:30"],
        ["2026-02-28 19:00:00 -0500"],
        ["2026-03-01 01:00:00.000000+01"],
        ["1 Mar 2026 00:00"],
        ["Sunday, March 1st, 2026 12:00 AM"],
        ["Sun, 01 Mar 2026 01:00:00 +0100"],
        ["1-Mar-26"],
        ["01.03.2026 00:00"],
        [MARCH * 1000],
        [date(2026, 3, 1)],
        [datetime(2026, 3, 1, tzinfo=UTC)],
        np.array(["2026-03-01"], "datetime64[s]"),
        pd.Series(pd.to_datetime(["2026-03-01 09:00"]).tz_localize("Asia/Tokyo")),
    ],
    ids=str,
)
def test_ways_to_write_a_time(cells):
    assert time_of(cells) == MARCH


@pytest.mark.parametrize("cells", [["01/03/2026", "31/03/2026"], ["3/1/26 0:00", "3/31/26 0:00"]])
def test_one_late_day_tells_the_order_of_a_whole_column(cells):
    times = read_log(columns(LOG[:3]) | {"time": cells}, spec(), "time").times
    assert_array_equal(times - MARCH, [0, 30 * 86_400])


@pytest.mark.parametrize("zone", ["America/Vancouver", "Africa/Casablanca", "Australia/Lord_Howe"])
def test_local_times_follow_the_zone_data_that_budgets_use(zone):
    for day in datetime(2027, 1, 15, 12), datetime(2027, 7, 15, 12), datetime(2027, 12, 1, 12):
        aware, setting = day.replace(tzinfo=ZoneInfo(zone)), DAILY.replace("Europe/Berlin", zone)
        assert {time_of([cell], setting) for cell in (day, day.isoformat(), aware)} == {aware.timestamp()}


def test_nested_keys_go_by_their_paths_and_init_leaves_out_what_is_no_feature(save):
    request = {"id": 7, "user": {"id": 8, "plan": "pro"}, "tools": [{"name": "x"}], "usd": 5}
    row = {"request": request, "context": {"topic": "a"}, "action": "small", "probability": 1, "quality": 1, "usd": 2}
    path = save(json.dumps(row))
    log = read_log(path, spec('features = ["request.user.plan", "topic"]'))
    assert (log.contexts.rows(), log.outcomes["usd"]) == ([("pro", "a")], [2])
    assert read_log(path, spec()).contexts.columns == ["request.usd", "request.user.id", "request.user.plan", "topic"]
    assert len(read_log(path, Spec.from_toml(draft_spec(path)))) == 1
    with pytest.raises(ValueError, match=r"'request\.tools' holds lists"):
        read_log(path, spec('features = ["request.tools"]'))


def offered(**more):
    among = ['["llama3:8b","small"]', '["llama3:8b","gone"]', None]
    return read_log(columns(LOG) | {"decision.among": among} | more, spec())


def test_what_was_on_offer_is_put_in_the_order_of_the_bandits_actions():
    features = ['[{"size":8.0},{"size":1.0}]', [{"size": 8.0}, {"size": 3.0}], '[{"size":1.0},{}]']
    more = {"decision.known": ['{"usd":[4,1]}', None, None], "decision.max_cost": [None, '{"usd":9}', None]}
    offers = offered(**more, **{"decision.action_features": features}).offers
    assert_array_equal(offers.available(), [[1, 1], [0, 1], [1, 1]])
    assert_array_equal(offers.positions, [1, 0, 1, -1, 0, 1])
    assert_array_equal(offers.action_features["size"], [8, 1, 8, 3, 1, np.nan])
    assert_array_equal(offers.known["usd"][:3], [4, 1, np.nan])
    assert_array_equal(offers.max_cost["usd"][1:4], [np.nan, 9, 9])
    assert_array_equal(offered(action=["small", "gone", "small"]).actions, [0, -1, 0])


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"action": ["small"] * 3}, "row 2, column 'action': 'small' is not among"),
        ({"action": ["smal", "gone", "small"]}, "row 1, column 'action': 'smal' is not among"),
        ({"decision.among": [None, "small", None]}, "row 2, column 'decision.among': 'small' is not JSON"),
        ({"decision.known": [None, None, '{"usd":[1]}']}, "row 3, column 'decision.known'"),
    ],
)
def test_an_offer_that_does_not_fit_its_row_is_named(more, message):
    with pytest.raises(ValueError, match=message):
        offered(**more)


def test_a_time_without_a_zone_is_in_the_budgets():
    assert time_of(["2026-03-01 01:00"], DAILY) == time_of(["2026-03-01 00:00Z"], DAILY) == MARCH


@pytest.mark.parametrize(
    "cell",
    [
        "01/03/2026",
        "01-03-26",
        "2026-02-30",
        "1/3/26 10:05",
        "1 Mar 2026 13:05 PM",
        MARCH * 100,
        46082.5,
        20260301,
        None,
    ],
)
def test_a_time_that_could_be_misread_is_refused(cell):
    with pytest.raises(ValueError, match="row 1, column 'time'"):
        time_of([cell])


@pytest.mark.parametrize(("cells", "labels"), [(["1.1", "1.10"], ["1.1", "1.10"]), (["3.0", "4"], ["3", "4"])])
def test_labels_that_look_like_numbers(save, cells, labels):
    rows = changed(changed(LOG[:3], 1, "topic", cells[0]), 2, "topic", cells[1])
    assert read_log(save(rows), spec('categorical = ["topic"]')).contexts["topic"].to_list() == labels

"""The logs of Vowpal Wabbit and of Azure Personalizer."""

import gzip
import json

import pytest
from numpy.testing import assert_array_equal

from tightrope.files.drafts import draft_spec
from tightrope.files.logs import read_log
from tightrope.files.specs import Spec
from tightrope.files.tables import read_table

PLAIN = """\
2:-1:0.25 first| mobile price:3.5 |user:2 age:20 |geo city=Lyon
1:0.5:0.75 'second | price:-1 cost:7 |geo city:Porto

1 3:0:1e-2 | mobile mobile
"""

WITH_FEATURES = """\
shared |user plan=pro
|item genre=jazz new
7:-1:0.6 |item genre=folk

shared |user plan=free
0:0:0.2 |item genre=folk
|item genre=rock minutes:4
|item genre=jazz
"""


def event(chosen, cost, names=("tea", "cola", "soup"), **more):
    """As Personalizer writes it: the chosen action leads `a`, which counts from 1."""
    actions = [{"_tag": name, "i": {"constant": 1, "id": name}, "j": [{"hot": name != "cola"}]} for name in names]
    ranking = [chosen + 1, *(k + 1 for k in range(len(names)) if k != chosen)]
    label = {"_label_cost": cost, "_label_probability": 0.5, "_label_Action": chosen + 1, "_labelIndex": chosen}
    context = {"FromUrl": [{"weather": "rain"}, {"hour": 9}], "_session": "x", "_multi": actions}
    rest = {"Timestamp": "2026-03-01T00:00:00.2460000Z", "EventId": "e1", "a": ranking, "c": context}
    return json.dumps(label | rest | {"p": [0.5, 0.25, 0.25], "o": [{"v": -cost}], "VWState": {"m": "N/A"}} | more)


DSJSON = "\n".join(
    [
        event(1, -1),
        json.dumps({"RewardValue": 1, "EventId": "e0"}),
        event(0, 0, names=("soup", "tea")),
        event(2, 0, _skipLearn=True),
    ]
)


def drafted(path):
    spec = Spec.from_toml(draft_spec(path))
    return spec, read_log(path, spec)


@pytest.mark.parametrize("form", [str.encode, lambda text: gzip.compress(text.replace("\n", "\r\n").encode("utf-16"))])
def test_plain_examples(save, form):
    spec, log = drafted(save(form(PLAIN)))
    assert (spec.actions, spec.minimize, spec.constraints) == ([1, 2, 3], "cost", [])
    assert log.contexts.to_dict(as_series=False) == {
        "mobile": [1, 0, 2],
        "price": [3.5, -1, 0],
        "geo.city": ["Lyon", "Porto", None],
        "user.age": [40, 0, 0],
        "context.cost": [0, 7, 0],
    }
    assert_array_equal([log.actions, log.probabilities], [[1, 0, 2], [0.25, 0.75, 0.01]])
    assert_array_equal(log.outcomes["cost"], [-1, 0.5, 0])
    assert_array_equal(log.offers.available(), [[1, 1, 1], [1, 1, 1], [1, 0, 1]])


def test_examples_with_action_features(save):
    spec, log = drafted(save(WITH_FEATURES))
    assert (spec.actions, log.contexts.rows(), [*log.actions]) == (None, [("pro",), ("free",)], [1, 0])
    assert_array_equal(log.offers.available(), [[1, 1, 0], [1, 1, 1]])
    assert {name: [*values] for name, values in log.offers.action_features.items()} == {
        "item.genre": ["jazz", "folk", "folk", "rock", "jazz"],
        "item.new": [1, 0, 0, 0, 0],
        "item.minutes": [0, 0, 0, 4, 0],
    }


def test_actions_without_features_are_known_by_their_places(save):
    spec, log = drafted(save("| \n0:1:0.5 |\n\n0:2:0.25 |\n|\n|\n"))
    assert (spec.actions, [*log.actions], log.offers.action_features) == ([0, 1, 2], [1, 0], None)


def test_a_label_with_several_values_in_a_line_keeps_them_all(save):
    frame = read_table(save("1:0:0.5 | tag=a tag=b\n2:1:0.5 | tag=b\n"))
    assert frame.select("tag=a", "tag=b").rows() == [(1, 1), (0, 1)]


@pytest.mark.filterwarnings("ignore:1 events are marked")
def test_personalizer(save):
    spec, log = drafted(path := save(DSJSON))
    assert (spec.actions, spec.maximize) == (["tea", "cola", "soup"], "reward")
    assert log.contexts.to_dicts() == [{"FromUrl.weather": "rain", "FromUrl.hour": 9}] * 2
    assert_array_equal([log.actions, log.outcomes["reward"]], [[1, 2], [1, 0]])
    assert_array_equal(log.offers.action_features["j.hot"][:3], [1, 0, 1])
    assert_array_equal(log.offers.available(), [[1, 1, 1], [1, 0, 1]])
    unnamed = read_log(path, Spec.from_toml('actions = "any"'), "time")
    assert ([*unnamed.actions], unnamed.times[0]) == ([1, 0], 1_772_323_200.246)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN + "1:2 | a\n", "line 5: the label must be one action:cost:probability"),
        (PLAIN + "1:2:0.5 a\n", "line 5 has no '|'"),
        (PLAIN + "1:2:50 | a\n", "row 5, column 'probability'"),
        (WITH_FEATURES.replace("\n\n", "\n"), "line 4 belongs to a new example"),
        (WITH_FEATURES.replace("pro\n", "pro\n\n"), "line 1 is shared"),
        (WITH_FEATURES.replace("shared", "Shared"), "line 1: the label must be 'shared'"),
        (event(0, 0) + "\n" + event(5, 0), "line 2: an event needs"),
        (event(0, 0, c={"_multi": [{}], "_slots": [{}]}), "several slots"),
    ],
)
def test_a_fault_is_named_by_its_line(save, content, message):
    with pytest.raises(ValueError, match=message):
        drafted(save(content))


def test_a_table_with_bars_is_still_a_table(save):
    assert read_table(save("|at|usd\n0|10:05:00|1\n")).columns == ["at", "usd"]

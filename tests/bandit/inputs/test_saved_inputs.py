from pathlib import Path

import numpy as np
import pytest

from tests.bandit.inputs.prompts import prompts, topics
from tightrope._persist import archive
from tightrope._persist.migrations.inputs import inputs_state
from tightrope._persist.schema import Invalid, dump, restore
from tightrope.bandit.inputs.features import Features
from tightrope.bandit.inputs.words import code

KEPT = sorted(Path(__file__).parents[1].glob("kept/version-[12]/*.tightrope"))
CONTEXT = {"size": 2.0, "topic": "law", "vector": [1.0, 2.0, 3.0], ("action", "price"): 7}


def restored(document, sizes=None):
    features = Features(None, (), ())
    restore(features, document, {} if sizes is None else sizes)
    return features


def document():
    features = Features(None, (), ())
    features.encode(CONTEXT)
    return dump(features)


def test_restored_keys_keep_their_columns_and_outlast_an_undo(tmp_path):
    archive.write(tmp_path / "saved", document())
    with (tmp_path / "saved").open("rb") as file:
        features = restored(archive.read(file)[1], sizes := {})
    features.undo()
    assert sizes["columns"] == 6
    assert list(features.encode(dict(reversed(CONTEXT.items())))) == [2, code("law"), 1, 2, 3, 7]


@pytest.mark.parametrize(
    "damage",
    [
        {"columns": 5},
        {"columns": 7},
        {"columns": 10**9},
        {"labels": {"topic": 0}},
        {"labels": {"topic": -5}},
        {"labels": {"topic": 1.0}},
        {"labels": {"size": 1}},
        {"labels": ["topic"]},
        {"arrays": {"vector": (2, 4)}},
        {"arrays": {"vector": (2, 10**12)}},
        {"arrays": {"vector": (2, 3), "empty": (9, 0)}},
        {"arrays": {"vector": 2}},
    ],
    ids=str,
)
def test_columns_that_overlap_or_lie_out_of_bounds_are_refused(damage):
    with pytest.raises(Invalid):
        restored(document() | damage)


def test_the_columns_must_be_as_many_as_other_parts_have():
    with pytest.raises(Invalid, match="expected 4 columns"):
        restored(document(), {"columns": 4})


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.stem)
def test_the_keys_of_released_files_keep_their_columns(path):
    with path.open("rb") as file:
        features = restored(inputs_state(archive.read(file)[1].fields["parts"].fields["features"]))
    if path.stem == "trees":
        assert list(features.encode({"z": 4, "y": 3, "x": 2, "w": 1})) == [1, 2, 3, 4]
    else:
        np.testing.assert_array_equal(features.encode({"topic": "a", "size": 3})[:2], [3, code("a")])


def with_text():
    features = Features(None, (), ())
    for text in prompts(topics(150)):
        features.encode({"prompt": text})
    return features


def test_text_is_read_alike_after_restoring(tmp_path):
    archive.write(tmp_path / "saved", dump(features := with_text()))
    with (tmp_path / "saved").open("rb") as file:
        twin = restored(archive.read(file)[1])
    twin.undo()
    for text in prompts(topics(100), seed=1):
        assert twin.encode({"prompt": text}) == features.encode({"prompt": text})


@pytest.mark.parametrize(
    ("field", "damage"),
    [
        ("count", lambda count: 0.0),
        ("count", lambda count: 1.0),
        ("frequency", lambda frequency: frequency[:-1]),
        ("directions", lambda directions: directions[:, 1:]),
        ("directions", lambda directions: directions * np.nan),
        ("mixing", np.float32),
        ("codes", lambda codes: codes[1:]),
        ("waiting", lambda waiting: [terms + 9000 for terms in waiting]),
    ],
)
def test_damaged_topics_are_refused(field, damage):
    saved = dump(with_text())
    fit = saved["texts"]["topics"]["prompt"]
    fit[field] = damage(fit[field])
    with pytest.raises(Invalid):
        restored(saved)

"""Every model's saved document: it carries on bit for bit, comes from old files, and is checked when edited."""

import copy
import io
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import tightrope as tr
from tightrope._persist import archive
from tightrope._persist.migrations.models import model_setting, model_state
from tightrope._persist.schema import Invalid, dump, restore
from tightrope._persist.settings import build, describe
from tightrope.bandit.models.base import Layout
from tightrope.bandit.models.bayes import refit
from tightrope.bandit.round import Observation, Round

ARMS, COLUMNS = 3, 6
LAYOUT = Layout(ARMS, np.arange(COLUMNS) == 5, np.zeros(COLUMNS, bool), 5000.0, ARMS)
MODELS = [tr.Mean(), tr.Linear(), tr.Kernel(), tr.Logistic(), tr.Trees(depth=3), tr.Regressor(Ridge(0.5))]
every_model = pytest.mark.parametrize("prototype", MODELS, ids=lambda model: type(model).__name__)


def started(prototype, layout=LAYOUT, outcomes=(0,)):
    model = copy.deepcopy(prototype)
    model.outcomes = np.array(outcomes)
    model.resize(layout)
    return model


def teach(model, numbers, wrong=None):
    """Edges that call for trees, a skewed column, a column with gaps and a label."""
    observation = Observation()
    for number in numbers:
        random = np.random.default_rng(number)
        x = np.r_[random.random(3), random.lognormal(0, 2), np.nan if number % 4 else random.random(), number % 5]
        value = float((x[0] > 0.3) ^ (x[1] > 0.6)) + (model.__class__ is not tr.Logistic) * 0.1 * random.random()
        observation.x, observation.values = x, np.array([(wrong or {}).get(number, value)])
        observation.t = observation.number = number
        observation.action = observation.arm = number % ARMS
        model.update_from(observation)
        observation.raise_failure()
    return value


def beliefs(model, arms=ARMS, columns=COLUMNS):
    round = Round()
    round.x, round.allowed = np.full((1, columns), 0.5), np.ones(arms, bool)
    round.mean, round.width = np.zeros((2, 8, arms))
    round.trials = np.zeros(arms)
    round.direction, round.memory = 1, 5000
    model.predict_round(round)
    for round.focus in range(arms):
        model.exact_width(round)
    return np.array([round.mean[model.outcomes], round.width[model.outcomes]])


def loaded(prototype, document):
    model = started(prototype)
    restore(model, document, {"actions": ARMS, "columns": COLUMNS})
    return model


@every_model
@pytest.mark.parametrize("rows", [0, 5, 700])
def test_a_loaded_model_carries_on_bit_for_bit(prototype, rows, tmp_path):
    model = started(prototype)
    if rows:
        teach(model, range(rows))
    archive.write(tmp_path / "saved", {"setting": describe(prototype), "state": dump(model)})
    _, saved = archive.read(io.BytesIO((tmp_path / "saved").read_bytes()))
    twin = loaded(build(saved["setting"]), saved["state"])
    for start in range(rows, rows + 600, 200):
        np.testing.assert_array_equal(beliefs(twin), beliefs(model))
        teach(model, range(start, start + 200)), teach(twin, range(start, start + 200))


def test_stored_rows_keep_their_order_once_the_oldest_are_dropped():
    model = started(tr.Linear())
    model.history.capacity = 100
    teach(model, range(333))
    twin = loaded(tr.Linear(), copy.deepcopy(dump(model)))
    teach(twin, range(333, 340))
    assert twin.history.since(0).number.tolist() == list(range(240, 340))


def places(document):
    for key, value in document.items() if isinstance(document, dict) else enumerate(document):
        yield from places(value) if isinstance(value, dict | list) else [(document, key)]


@pytest.mark.parametrize("prototype", MODELS[2::2], ids=["Kernel", "Trees"])
def test_an_edited_document_is_refused_or_harmless(prototype):
    model = started(prototype)
    teach(model, range(700))
    document = dump(model)
    for holder, key in list(places(document)):
        value = holder[key]
        if value is None:
            continue
        cut = [np.delete(value, 0, axis) for axis in range(np.ndim(value)) if np.size(value)]
        for edited in (*cut, value + 10**6, value - 10**6, None):
            holder[key] = edited
            try:
                twin = loaded(prototype, copy.deepcopy(document))
            except Invalid:
                continue
            assert np.shape(edited) == np.shape(value) or key in ("usual", *range(ARMS)), key
            beliefs(twin)
        holder[key] = value


@every_model
def test_a_corrected_value_leaves_no_trace(prototype):
    right, wrong = started(prototype), started(prototype)
    value = teach(started(prototype), [301])
    mistake = 1 - value if isinstance(prototype, tr.Logistic) else 1000.0
    teach(right, range(600)), teach(wrong, range(600), {301: mistake})
    wrong.revise(301, 0, 301 % ARMS, mistake, value)
    teach(right, range(600, 900)), teach(wrong, range(600, 900))
    np.testing.assert_allclose(beliefs(wrong), beliefs(right), atol=0.15)


@pytest.mark.parametrize("step", ["accumulate", "_solve", "grow_arm"])
def test_a_refit_that_fails_loses_nothing(step, monkeypatch):
    def fail(*_):
        raise MemoryError

    model, failures = started(tr.Kernel()), 0
    for number in range(300):
        with monkeypatch.context() as patch:
            if number % 10:
                patch.setattr(refit, step, fail)
            try:
                teach(model, [number])
            except MemoryError:
                failures += 1
        if number % 10 == 9:
            loaded(tr.Kernel(), copy.deepcopy(dump(model)))
    assert failures > 5
    assert model.history.kept.number.tolist() == list(range(300))
    assert model.count.sum() == pytest.approx(300, rel=0.05)


def find(value, name):
    """The fields of the first object of a class."""
    if isinstance(value, archive.Instance):
        return value.fields if value.name == f"bandit.{name}" else find(value.fields, name)
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return next(filter(None, (find(item, name) for item in items)), None)


@pytest.mark.parametrize("name", ["version-1/default", "version-1/models", "version-2/trees"])
def test_an_old_model_keeps_what_it_had_learned(name):
    path = Path(__file__).parents[1] / "kept" / f"{name}.tightrope"
    with path.open("rb") as file:
        _, root = archive.read(file)
    engine = find(root, "Engine")
    clicks, x = json.loads(path.with_suffix(".json").read_text())["clicks"], engine["round"].fields["x"]
    for old in find(root, "Estimates")["models"]:
        fields = old.fields
        layout = fields.get("layout") or (
            fields["count"].shape[1],
            fields["labels"],
            fields["of_action"],
            fields["memory"],
        )
        model = started(build(model_setting(old)), Layout(*layout), fields["outcomes"])
        restore(model, model_state(old), {"actions": layout[0], "columns": len(layout[1])})
        assert np.isfinite(beliefs(model, layout[0], len(layout[1]))).all()
        if 0 in fields["outcomes"]:
            round = Round()
            round.x, round.allowed = x, np.ones(layout[0], bool)
            round.mean, round.width = np.zeros((2, 8, layout[0]))
            round.trials = np.zeros(layout[0])
            model.predict_round(round)
            assert round.mean[0, : len(clicks)] == pytest.approx(clicks, abs=1e-3)

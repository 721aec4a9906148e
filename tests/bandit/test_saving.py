import json
import os
import zipfile
from datetime import date, timedelta
from enum import Enum

import numpy as np
import pytest

import tightrope as tr
from tests.bandit.worlds import Clock, play


@pytest.fixture
def saved(tmp_path):
    bandit = tr.Bandit(["a", "b"], seed=0)
    play(bandit, 30, lambda d: {"reward": d.context["x"] / 2}, lambda t: {"x": t})
    bandit.save(tmp_path / "bandit.tr")
    return bandit, tmp_path / "bandit.tr"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["tightrope.json"])
    change(document)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"tightrope.json": json.dumps(document)}).items():
            archive.writestr(name, data)


def test_every_setting_and_open_decision_comes_back(tmp_path):
    clock, actions = Clock(), ["a", 2, ("c", 3)]
    budget = tr.Budget("usd", 9, [1, 2, 3], "week", "Asia/Tokyo", date(2040, 1, 1))
    bandit = tr.Bandit(
        actions,
        minimize="seconds",
        constraints=[budget, tr.Share(("c", 3), at_most=0.5)],
        fallback=2,
        expire_after=timedelta(hours=1),
        memory=float("inf"),
        track=["tokens"],
        clock=clock,
    )
    decision = bandit.decide({"topic": "\ud800 odd text"}, id="\ud800")
    bandit.save(tmp_path / "saved")
    loaded = tr.load(tmp_path / "saved", clock=clock)
    assert loaded.settings == bandit.settings
    loaded.learn(decision, usd=1, seconds=2, tokens=3)
    assert loaded.status().totals == {"seconds": 2, "usd": 1, "tokens": 3}


def test_a_damaged_file_is_refused_by_name_or_loses_nothing(saved):
    bandit, path = saved
    data, rng, expected = path.read_bytes(), np.random.default_rng(0), bandit.decide({"x": 1}, explain=True)
    for damaged in (b"", b"actions = []", data[:100], data[:-30]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"bandit\.tr: it is damaged"):
            tr.load(path)
    for at in rng.integers(len(data), size=40):
        path.write_bytes(data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :])
        try:
            loaded = tr.load(path)
        except ValueError as error:
            assert "bandit.tr: it is damaged" in str(error)
        else:  # the bit was in a date or some such field of the zip
            assert loaded.decide({"x": 1}, explain=True).explanation == expected.explanation


def test_a_newer_version_is_refused_by_name(saved):
    rewrite(saved[1], lambda document: document.update(version=99))
    with pytest.raises(ValueError, match=r"bandit\.tr: it has format version 99.*upgrade"):
        tr.load(saved[1])


def test_a_file_cannot_name_a_foreign_class(saved):
    rewrite(
        saved[1],
        lambda document: document["root"]["fields"]["settings"]["fields"].update(
            model={"class": "collections.Counter", "state": {}}
        ),
    )
    with pytest.raises(ValueError, match=r"holds a collections\.Counter"):
        tr.load(saved[1])


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    bandit, path = saved
    before = path.read_bytes()
    bandit.decide()

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        bandit.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_what_cannot_be_saved_is_named(tmp_path):
    with pytest.raises(TypeError, match=r"cannot save the learner\.settings\.actions, a Size"):
        tr.Bandit(Enum("Size", "small large")).save(tmp_path / "saved")

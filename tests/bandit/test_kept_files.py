"""What a release saved opens, whole, in every later one. These files are never made again."""

import json
from pathlib import Path

import numpy as np
import pytest

import tightrope as tr
from tightrope._persist.archive import VERSION

FOLDER = Path(__file__).parent / "kept"
KEPT = sorted(FOLDER.glob("*/*.tightrope"))


def test_there_are_files_of_every_earlier_version():
    assert {path.parent.name for path in KEPT} == {f"version-{v + 1}" for v in range(VERSION - 1)}


@pytest.mark.parametrize("path", KEPT, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_kept_file_opens_as_it_was_and_carries_on(path):
    saved = json.loads(path.with_suffix(".json").read_text())
    bandit = tr.load(path, clock=lambda: saved["now"])
    status = bandit.status()
    assert (status.decisions, status.open, status.totals) == (saved["decisions"], 1, pytest.approx(saved["totals"]))
    assert [entry.level for entry in status.constraints] == pytest.approx(saved["levels"])

    explanation = bandit.decide(saved["context"], explain=True).explanation
    assert [entry["predictions"]["click"] for entry in explanation.values()] == pytest.approx(saved["clicks"], abs=1e-3)
    bandit.learn("still open", click=1, usd=0.25, seconds=1)
    assert bandit.status().totals["usd"] == pytest.approx(saved["totals"]["usd"] + 0.25)
    for _ in range(100):
        bandit.learn(bandit.decide(saved["context"]), click=0, usd=0.1, seconds=1)
    assert bandit.status().decisions == saved["decisions"] + 101
    assert np.max(bandit._core.limits[0].costs.floor) > 0


def test_a_monthly_budget_saved_before_its_first_decision_opens():
    bandit = tr.load(FOLDER / "unused-version-2.tightrope", clock=lambda: 1.8e9)
    bandit.learn(bandit.decide(), reward=1, usd=0.25)
    (budget,) = bandit.status().constraints
    assert (budget.spent, budget.remaining) == (0.25, 4.75)

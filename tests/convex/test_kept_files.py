"""Files that earlier releases saved. Never rewrite one: add a folder for a new version."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint

import tightrope as tr
from tests.convex.problems import disc, play

KEPT = Path(__file__).parent / "kept"
DOMAIN = tr.Product(tr.Simplex(2), tr.Box([0], [1]), tr.Ball([0, 0], 1))
FIXED = [LinearConstraint([1, 0, 1, 0, 0], ub=0.5), LinearConstraint(sparse.csr_array([[0, 0, 0, 1, -1]]), 0, 0)]
FIXED += [disc(1.2)]
ROUNDS = [lambda x: x - 1] * 40, [[LinearConstraint([0, 0, 0, 1, 1], ub=0.4)]] * 40


@pytest.mark.parametrize("path", sorted(KEPT.glob("*/*.tightrope")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_kept_file_opens_as_it_was_and_carries_on(path):
    """Each holds an optimizer of DOMAIN and FIXED after ROUNDS. The JSON has what it showed then, and 40 rounds on."""
    optimizer, expected = tr.load(path, constraints=FIXED), json.loads(path.with_suffix(".json").read_text())
    assert optimizer.domain.project(np.arange(5)) == pytest.approx(DOMAIN.project(np.arange(5)))
    assert optimizer.decide().tolist() == expected["decision"]
    assert optimizer.status().decisions == 40
    assert optimizer.status().violations.tolist() == expected["violations"]
    play(optimizer, *ROUNDS)
    # The default method improves between releases. The published ones stay as they are.
    assert optimizer.decide() == pytest.approx(expected["later"], abs=5e-3 if path.stem == "AutoCOCO" else 1e-6)

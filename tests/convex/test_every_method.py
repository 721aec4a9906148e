"""One set of checks for every method that the package exports."""

import copy
import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint

import tightrope as tr
from tests.convex.problems import METHODS, build, cube, disc, play

pytestmark = pytest.mark.parametrize("kind", METHODS)

DOMAIN = tr.Product(tr.Simplex(3), tr.Box([0, 2], [1, 2]), tr.Ball([0, 0], 1))
RANDOM = np.random.default_rng(0)
A, LOSSES = RANDOM.normal(size=(3, 7)) * (RANDOM.random((3, 7)) < 0.7), RANDOM.normal(0.3, 1, (60, 7))
LIMITS = A @ DOMAIN.center + [[-np.inf, -0.1, 0], [0.1, 0.1, 0]]
FIXED = [LinearConstraint(A, *LIMITS), disc(2.3)]
# Revealed constraints start late, and are sometimes left out.
REVEALED = [[LinearConstraint(RANDOM.random(7), ub=1.5)] if t > 5 and t % 7 else None for t in range(60)]


def run(method, constraints=FIXED):
    return play(tr.Optimizer(DOMAIN, constraints, method=method), LOSSES, REVEALED)


def test_decisions_stay_in_the_domain(kind):
    for point in run(build(kind)):
        assert DOMAIN.project(point) == pytest.approx(point, abs=1e-12)


def test_it_nears_the_optimum_and_its_price(kind):
    optimizer = tr.Optimizer(cube(2), [LinearConstraint([1, 1], ub=0.5)], method=build(kind))
    play(optimizer, [lambda x: x - [0.9, 0.5]] * 2000)
    slack = 0.15 if kind is tr.baselines.Mahdavi else 0.01  # its regulariser keeps the price too low
    assert optimizer.decide() == pytest.approx([0.45, 0.05], abs=slack)
    assert optimizer.status().constraints[0].shadow_price == pytest.approx(0.45, abs=slack)


def test_sparse_rows_act_as_dense_ones(kind):
    for form in sparse.csr_array, sparse.coo_matrix:
        assert run(build(kind), [LinearConstraint(form(A), *LIMITS), FIXED[1]]) == pytest.approx(run(build(kind)))


def test_optimizers_share_no_state(kind):
    method = build(kind)
    first, second = (tr.Optimizer(DOMAIN, FIXED, method=method) for _ in range(2))
    expected = play(first, LOSSES, REVEALED)
    assert np.array_equal(play(second, LOSSES, REVEALED), expected)
    assert np.array_equal(run(method), expected)


def test_saving_pickling_and_copying_change_no_bit(kind, tmp_path):
    def reloaded(optimizer):
        optimizer.save(tmp_path / "file")
        return tr.load(tmp_path / "file", constraints=FIXED)

    steady, optimizer = (tr.Optimizer(DOMAIN, FIXED, method=build(kind)) for _ in range(2))
    for t in range(0, 60, 5):
        optimizer = (reloaded, copy.deepcopy)[t % 2](optimizer)
        rounds = LOSSES[t : t + 5], REVEALED[t : t + 5]
        assert np.array_equal(play(optimizer, *rounds), play(steady, *rounds))
    assert optimizer.status() == steady.status()

    linear = tr.Optimizer(DOMAIN, FIXED[0], method=build(kind))
    play(linear, LOSSES)
    assert np.array_equal(play(pickle.loads(pickle.dumps(linear)), LOSSES), play(linear, LOSSES))


@pytest.mark.parametrize("loss", [0, 1])
def test_infeasible_constraints_are_named_and_stay_finite(kind, loss):
    rows = LinearConstraint([[1, 1, 0], [2, 2, 0], [0, 0, 1]], [-np.inf, 1, -np.inf], [-0.5, np.inf, 0.5])
    optimizer = tr.Optimizer(cube(3), rows, method=build(kind))
    assert np.isfinite(play(optimizer, np.tile([0, 0, -loss], (2000, 1)))).all()
    status = optimizer.status()
    assert np.isfinite([status.shadow_prices, status.violations]).all()
    assert "infeasible" in status.states[:2]
    if kind is not tr.baselines.Mahdavi:  # which overruns the third row for good, so that it joins the proof
        assert status.states[2] != "infeasible"

"""The default method, on problems whose answers are known."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint

import tightrope as tr
from tests.convex.problems import cube, disc, paper, play


def test_a_fixed_loss_has_little_regret_and_violation():
    runs = [tr.backtest(tr.Optimizer(cube(2), rows), np.tile(c, (5000, 1))) for rows, c in map(paper, range(40))]
    assert np.mean([run.regret for run in runs]) <= 8
    assert np.mean([run.peak_violation for run in runs]) <= 1


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("seed", range(5))
def test_units_of_the_loss_the_rows_and_the_domain_do_not_matter(seed, noise):
    rows, c = paper(seed)
    losses = c + noise * np.random.default_rng(seed).normal(size=(1000, 2))
    expected = play(tr.Optimizer(cube(2), rows), losses)
    scaled = LinearConstraint(rows.A * 1e-3, ub=rows.ub * 1e-3)
    assert play(tr.Optimizer(cube(2), scaled), losses * 1e4) == pytest.approx(expected, abs=1e-9)

    each, unit, shift = np.array([1e-6, 3, 1e5]), np.array([1e-4, 1e7]), np.array([2e-4, -5e7])
    A = each[:, None] * rows.A / unit
    moved = tr.Optimizer(tr.Box(shift - unit, shift + unit), LinearConstraint(A, ub=each * rows.ub + A @ shift))
    assert (play(moved, losses * 1e-12 / unit) - shift) / unit == pytest.approx(expected, abs=1e-8)


def test_units_do_not_matter_with_revealed_rows_or_after_rounds_without_a_loss():
    random = np.random.default_rng(0)
    losses, A = random.normal(-1, 1, (200, 4)) * (np.arange(200) > 20)[:, None], random.random((200, 2, 4))
    domain = tr.Product(tr.Simplex(2), tr.Ball([0, 0], 1))

    def run(loss, row):
        revealed = [[LinearConstraint(each * row, ub=0.3 * row)] for each in A]
        return play(tr.Optimizer(domain, disc(1.1)), losses * loss, revealed)

    assert run(1e6, 1e-5) == pytest.approx(run(1, 1), abs=1e-7)


def test_what_a_simplex_cannot_change_is_ignored():
    random = np.random.default_rng(0)
    losses, row = random.normal(size=(300, 5)), random.random(5)
    expected = play(tr.Optimizer(tr.Simplex(5), LinearConstraint(row, ub=0.2)), losses)
    constraints = [LinearConstraint(row + 30, ub=30.2), LinearConstraint(np.ones(5), 1, 1)]
    assert play(tr.Optimizer(tr.Simplex(5), constraints), losses + 100) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("curvature", [1e-3, 1, 1e6])
def test_a_curved_loss_under_equalities_reaches_the_closed_form(curvature):
    random = np.random.default_rng(0)
    A, target = random.normal(size=(3, 10)), random.uniform(-0.5, 0.5, 10)
    multipliers = np.linalg.solve(A @ A.T, A @ target - 0.1)
    optimizer = tr.Optimizer(cube(10), LinearConstraint(A, 0.1, 0.1))
    for _ in range(2000):
        optimizer.learn(curvature * (optimizer.decide() - target))
    status = optimizer.status()
    assert optimizer.decide() == pytest.approx(target - A.T @ multipliers, abs=1e-6)
    assert status.shadow_prices == pytest.approx(curvature * multipliers, rel=1e-3)
    assert status.peak_violations.max() < 2


@pytest.mark.parametrize("jac", [{}, {"jac": "2-point"}])
def test_a_curved_constraint_reaches_the_closed_form(jac):
    optimizer = tr.Optimizer(tr.Box([-5, -5], [5, 5]), disc(1, center=2.0, **jac))
    play(optimizer, [[3, 4]] * 1000)
    (row,) = optimizer.status().constraints
    assert optimizer.decide() == pytest.approx([1.4, 1.2], abs=1e-4)
    assert (row.shadow_price, row.state) == (pytest.approx(2.5, rel=1e-2), "binding")
    assert row.peak_violation < 5


def test_under_noise_regret_grows_as_a_root_and_violation_not_at_all():
    random = np.random.default_rng(0)
    rows = LinearConstraint(random.random((10, 50)), ub=random.uniform(5, 8, 10))
    losses = random.normal(size=(40_000, 50)) - random.random(50)
    run = tr.backtest(tr.Optimizer(tr.Box(np.zeros(50), 1), rows), losses)
    assert run.regret < 0.3 * np.sqrt(50 * run.status.gradient_variation)  # the diameter is sqrt(50)
    assert run.violations[1000:].max() < run.peak_violation < 5


def test_two_opposed_rows_settle_as_an_equality_does():
    optimizer = tr.Optimizer(cube(2), LinearConstraint([[1, 2], [-1, -2]], ub=[0.501, -0.499]))
    for _ in range(500):
        optimizer.learn(30 * (optimizer.decide() - [0.02, -0.01]))
    assert optimizer.decide() == pytest.approx([0.12, 0.19], abs=1e-3)


def test_many_parallel_rows_do_not_overshoot():
    optimizer = tr.Optimizer(cube(2), LinearConstraint(np.ones((200, 2)), ub=0.5))
    play(optimizer, [[-1, -2]] * 300)
    assert optimizer.decide() == pytest.approx([-0.5, 1], abs=1e-6)


def test_bounds_far_looser_than_the_constraints_cost_nothing():
    optimizer = tr.Optimizer(tr.Box([0, 0, 0], [1, 1e3, 1e7]), LinearConstraint([1, 1, 1], ub=2))
    run = tr.backtest(optimizer, np.tile([-3, -2, -1], (1000, 1)))
    assert run.best == pytest.approx([1, 1, 0], abs=1e-6)
    assert abs(run.regret) < 30
    assert run.peak_violation < 5


@pytest.mark.parametrize("width", [10, 1e3, 1e6])
def test_nor_do_they_with_a_steep_curved_constraint(width):
    steep = NonlinearConstraint(lambda x: np.exp(x).sum(), -np.inf, 3, jac=np.exp)
    for constraint, best in (steep, np.log([1, 2])), (disc(5**0.5), [1, 2]):
        optimizer = tr.Optimizer(tr.Box([-width, -10], [width, 10]), constraint)
        play(optimizer, [[-1, -2]] * 1000)
        assert optimizer.decide() == pytest.approx(best, abs=1e-3)
        assert optimizer.status().peak_violations[0] < 20


def test_random_constraints_hold_on_average():
    random = np.random.default_rng(0)
    revealed = [LinearConstraint(random.exponential(size=2), ub=random.random()) for _ in range(3000)]
    optimizer = tr.Optimizer(tr.Box([0, 0], 1))
    decisions = play(optimizer, [lambda x: x - [1, 0.8]] * 3000, revealed)
    assert decisions[1000:].mean(axis=0) == pytest.approx([0.35, 0.15], abs=0.03)
    assert optimizer.status().peak_violations[0] < 2 * np.sqrt(3000)


def test_without_a_loss_it_only_meets_the_constraints():
    assert not play(tr.Optimizer(cube(2)), np.zeros((5, 2))).any()
    optimizer = tr.Optimizer(cube(2), LinearConstraint([1, 2], 1, 1), start=[-1, -1])
    play(optimizer, np.zeros((200, 2)))
    assert optimizer.decide() @ [1, 2] == pytest.approx(1)
    assert optimizer.status().shadow_prices == [0]


def test_a_large_sparse_problem_converges():
    d = 20_000
    costs = -np.random.default_rng(0).permuted(np.tile([1.0, 2.0], (d // 2, 1)), axis=1).ravel()
    pairs = sparse.csr_array((np.ones(d), np.arange(d), np.arange(0, d + 1, 2)))
    optimizer = tr.Optimizer(tr.Box(np.zeros(d), 1), LinearConstraint(pairs, ub=1))
    for _ in range(100):
        optimizer.learn(costs)
    assert np.abs(optimizer.decide() - (costs == -2)).max() < 1e-6


@pytest.mark.parametrize("size", [1e-40, 1e40])
def test_extreme_sizes_stay_finite(size):
    rows = LinearConstraint([[size, size], [1 / size, 0]], [size**2 if size < 1 else size, 3], np.inf)
    optimizer = tr.Optimizer(tr.Box([-size, -size], size), rows)
    losses = np.random.default_rng(0).normal(size=(500, 2)) * np.logspace(-40, 40, 500)[:, None]
    assert np.isfinite(play(optimizer, losses)).all()
    assert np.isfinite(optimizer.status().shadow_prices).all()


@pytest.mark.parametrize("jac", [lambda x: -np.log(x) - 1, "2-point"])
def test_an_entropy_constraint_gives_the_softmax(jac):
    costs = np.arange(4.0)
    best = np.exp(-costs) / np.exp(-costs).sum()
    entropy = NonlinearConstraint(lambda x: -x @ np.log(x), -best @ np.log(best), np.inf, jac=jac)
    run = tr.backtest(tr.Optimizer(tr.Simplex(4), entropy), np.tile(costs, (2000, 1)))
    assert run.best == pytest.approx(best, abs=1e-5)
    assert run.loss == pytest.approx(run.best_loss, rel=0.1)
    assert run.status.levels == pytest.approx(entropy.lb, rel=0.01)

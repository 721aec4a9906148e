import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint, minimize

import tightrope as tr

BOX, BALL, SIMPLEX = tr.Box([0, -2, 3], [1, 5, 3]), tr.Ball([1, -1, 2], 1.5), tr.Simplex(4, total=2)
PRODUCT = tr.Product(SIMPLEX, tr.Product(BOX, BALL))


def solved(objective, gradient):
    """The minimum over PRODUCT, written out for a solver."""
    bounds = [(0, None)] * 4 + [(0, 1), (-2, 5), (3, 3)] + [(None, None)] * 3
    ball = NonlinearConstraint(lambda x: np.sum((x[7:] - [1, -1, 2]) ** 2), -np.inf, 1.5**2)
    constraints = [LinearConstraint([1] * 4 + [0] * 6, 2, 2), ball]
    return minimize(objective, np.ones(10), jac=gradient, bounds=bounds, constraints=constraints, tol=1e-13).x


@pytest.mark.parametrize("seed", range(12))
def test_projections_and_lowest_points_agree_with_a_solver(seed):
    point = PRODUCT.center + np.random.default_rng(seed).normal(size=10) * 0.3 * (1 + seed % 6)
    nearest = solved(lambda x: np.sum((x - point) ** 2) / 2, lambda x: x - point)
    assert PRODUCT.project(point) == pytest.approx(nearest, abs=1e-5)
    parts = SIMPLEX.project(point[:4]), BOX.project(point[4:7]), BALL.project(point[7:])
    assert np.concatenate(parts) == pytest.approx(nearest, abs=1e-5)
    assert PRODUCT.lowest(point) == pytest.approx(solved(lambda x: point @ x, lambda x: point), abs=1e-4)


@pytest.mark.parametrize("scale", [1e-9, 1e-3, 1, 1e3])
def test_a_large_simplex_agrees_with_sorting(scale):
    point = np.random.default_rng(0).standard_cauchy(5000) * scale
    ordered = np.sort(point)[::-1]
    threshold = ((ordered.cumsum() - 1) / np.arange(1, 5001)).max()
    assert tr.Simplex(5000).project(point) == pytest.approx(np.maximum(point - threshold, 0), abs=1e-9)


def test_far_points_ties_and_single_points():
    assert tr.Simplex(3).project([1e40, 1e40, -1e40]).tolist() == [0.5, 0.5, 0]
    assert tr.Simplex(1).project([-7]).tolist() == [1]
    assert tr.Simplex(2, total=0).project([3, 1]).tolist() == [0, 0]
    assert tr.Ball([1, 2], 0).project([5, 5]).tolist() == [1, 2]
    assert tr.Ball([0, 0], 1).project([3e40, 4e40]) == pytest.approx([0.6, 0.8])


def test_the_farthest_point():
    assert PRODUCT.farthest**2 == pytest.approx((1.5**2 + 3 * 0.5**2) + (0.5**2 + 3.5**2) + 1.5**2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tr.Box([0, 2], [1, 1]), "empty: at position 1"),
        (lambda: tr.Box([], []), "empty"),
        (lambda: tr.Box([0, 0], [1, 1, 1]), "shape"),
        (lambda: tr.Box([[0]], [[1]]), "one dimension"),
        (lambda: tr.Box([0, 0], np.inf), "finite"),
        (lambda: tr.Box(["0"], ["1"]), "real numbers"),
        (lambda: tr.Ball([0, np.nan], 1), "finite"),
        (lambda: tr.Ball([0], -1), "radius"),
        (lambda: tr.Simplex(0), "at least 1"),
        (lambda: tr.Simplex(2.5), "whole"),
        (lambda: tr.Simplex(2, total=-1), "total"),
        (lambda: tr.Product(), "empty"),
        (lambda: tr.Product([BOX, BALL]), "its own argument"),
        (lambda: BOX.project([1, 2]), "shape"),
    ],
)
def test_bad_domains_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()

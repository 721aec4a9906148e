import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

import tightrope as tr
from tests.convex.problems import cube, disc, paper, play

ROW = LinearConstraint([1, 1], ub=0.5)
LOSSES = np.random.default_rng(0).normal(-1, 1, (50, 2))


def test_status_agrees_with_a_tally_of_the_decisions():
    A = np.array([[1, 1], [1, -1], [0, 1]])
    optimizer = tr.Optimizer(cube(2), [LinearConstraint(A, [-np.inf, 0.2, -5], [0.5, np.inf, 4]), disc(3)])
    limits = np.linspace(1, 2, 400)
    losses = np.tile([-1, -2], (400, 1)) + np.random.default_rng(0).normal(0, 0.01, (400, 2))
    x = play(optimizer, losses, [LinearConstraint([1, 0], ub=limit) for limit in limits])
    values = np.column_stack([x @ A.T, (x**2).sum(axis=1), x[:, 0]])
    excess = values * [1, -1, 1, 1, 1] - np.column_stack([np.tile([0.5, -0.2, 4, 9], (400, 1)), limits])
    status = optimizer.status()
    assert status.decisions == 400
    assert status.gradient_variation == pytest.approx((np.diff(losses, axis=0) ** 2).sum())
    assert status.violations == pytest.approx(excess.sum(axis=0))
    assert status.peak_violations == pytest.approx(np.maximum(excess.cumsum(axis=0).max(axis=0), 0))
    assert status.levels == pytest.approx(values.mean(axis=0))
    assert status.limits == pytest.approx([0.5, 0.2, 4, 9, 1.5])
    assert status.shadow_prices == pytest.approx([1.5, 0.5, 0, 0, 0], abs=0.01)
    assert [(row.name, row.state) for row in status.constraints] == [
        ("constraints[0][0]", "binding"),
        ("constraints[0][1]", "binding"),
        ("constraints[0][2]", "ok"),
        ("constraints[1]", "ok"),
        ("revealed[0]", "ok"),
    ]


def test_a_binding_row_does_not_flicker_under_noise():
    optimizer = tr.Optimizer(tr.Simplex(3), LinearConstraint([1, 0, 0], ub=0.4))
    for losses in np.random.default_rng(0).normal([-0.3, -0.1, 0], 1, (20, 200, 3)):
        play(optimizer, losses)
        assert optimizer.status().states == ["binding"]


def test_status_before_the_first_round():
    (row,) = tr.Optimizer(cube(2), LinearConstraint([1, 1], lb=0.5)).status().constraints
    assert (row.limit, row.violation, row.shadow_price, row.state) == (0.5, 0, 0, "ok")
    assert tr.Optimizer(cube(2)).status().constraints == []


@pytest.mark.parametrize(
    ("constraints", "states"),
    [
        ([LinearConstraint([1, 1], lb=2.5), LinearConstraint([1, 0], ub=5)], ["infeasible", "ok"]),
        ([LinearConstraint([0, 0], ub=-1), ROW], ["infeasible", "binding"]),
        ([disc(0.5, center=3.0)], ["infeasible"]),
        ([disc(0.3), LinearConstraint([1, 1], lb=1)], ["infeasible", "infeasible"]),
        ([LinearConstraint([1, 1], lb=2)], ["binding"]),
    ],
)
def test_infeasibility_is_reported_only_where_it_is_proved(constraints, states):
    optimizer = tr.Optimizer(cube(2), constraints)
    assert np.isfinite(play(optimizer, [[-1, -2]] * 600)).all()
    assert optimizer.status().states.tolist() == states


def test_a_bad_start_is_violated_not_infeasible():
    optimizer = tr.Optimizer(cube(2), ROW, start=[1, 1])
    optimizer.learn([-1, -1])
    assert optimizer.status().states == ["violated"]


def test_the_default_start_meets_the_constraints():
    start = tr.Optimizer(tr.Box([0, 0], 100), [LinearConstraint([1, 2], 3, 3), disc(2)]).decide()
    assert start @ [1, 2] == pytest.approx(3, abs=1e-2)
    assert start @ start < 4.01


def test_a_function_gives_the_papers_variation_and_is_not_kept():
    optimizer, calls = tr.Optimizer(cube(2), ROW), []
    for t, c in enumerate(LOSSES):
        optimizer.learn(lambda x, t=t, c=c: calls.append(t) or 5 * x + c)
    assert calls == np.repeat(range(50), 2).tolist()
    assert optimizer.status().gradient_variation == pytest.approx((np.diff(LOSSES, axis=0) ** 2).sum())


def test_it_shares_no_array_with_the_caller():
    (rows, _), domain, start = paper(0), cube(2), np.zeros(2)
    rows.ub = rows.ub.copy()
    expected = play(tr.Optimizer(domain, rows), LOSSES)
    optimizer = tr.Optimizer(domain, rows, start=start)
    for array in (
        rows.A,
        rows.ub,
        domain.high,
        start,
        optimizer.decide(),
        optimizer.constraints[0].A,
        optimizer.domain.high,
    ):
        array[:] = -0.7
    assert np.array_equal(play(optimizer, LOSSES), expected)


def test_a_gradient_may_be_any_real_vector():
    forms = [[1, -2], np.float32([1, -2]), np.array([1, 0, -2.0])[::2], np.array([1, -2], ">f8"), (1.0, -2.0)]
    expected = play(tr.Optimizer(cube(2), ROW), np.tile([1.0, -2.0], (5, 1)))
    assert np.array_equal(play(tr.Optimizer(cube(2), ROW), forms), expected)


def fails_on_the_second_call():
    answers = iter([[5, 5], [np.nan, 0]])
    return lambda x: next(answers)


BAD_ROUNDS = [
    ([np.nan, 0], None, "gradient must be finite.*nan at position 0"),
    (np.array([0, -np.inf]), None, "inf at position 1"),
    (np.array([1e200, 0]), None, "at most 1e\\+50"),
    (np.zeros(3), None, "shape \\(2,\\)"),
    (np.zeros((1, 2)), None, "shape \\(2,\\)"),
    (1.0, None, "shape \\(2,\\)"),
    (None, None, "real numbers"),
    (["1", "2"], None, "real numbers"),
    ([1j, 0], None, "real numbers"),
    ([1, [2]], None, "real numbers"),
    (np.ma.array([1.0, 2.0], mask=[0, 1]), None, "real numbers"),
    (lambda x: x[:1], None, "shape"),
    (fails_on_the_second_call, [ROW, ROW, disc(1)], "at the next decision"),
    ([np.nan, 0], [ROW, ROW], "gradient must be finite"),
    ([1, 1], [LinearConstraint([1, 1, 1], ub=0)], "2 coordinates"),
    ([1, 1], [LinearConstraint([1, np.nan], ub=0)], "matrix of revealed\\[0\\] must be finite"),
    ([1, 1], [LinearConstraint(sparse.csr_array([[1, np.inf]]), ub=0)], "must be finite"),
    ([1, 1], [ROW, LinearConstraint([1, 1], ub=np.nan)], "no value lies between"),
    ([1, 1], [ROW, "x < 1"], "LinearConstraint or NonlinearConstraint"),
]


@pytest.mark.parametrize("revealing", [None, [[ROW]] * 50])
@pytest.mark.parametrize(("gradient", "constraints", "message"), BAD_ROUNDS)
def test_a_bad_round_is_refused_and_changes_nothing(gradient, constraints, message, revealing):
    optimizer, twin = tr.Optimizer(cube(2), ROW), tr.Optimizer(cube(2), ROW)
    for each in optimizer, twin:
        play(each, LOSSES[:5], revealing)
    with pytest.raises((ValueError, TypeError), match=message):
        optimizer.learn(gradient() if gradient is fails_on_the_second_call else gradient, constraints)
    assert optimizer.status() == twin.status()
    assert np.array_equal(play(optimizer, LOSSES[:9], revealing), play(twin, LOSSES[:9], revealing))


@pytest.mark.parametrize(
    ("form", "field", "place", "value"),
    [
        *((form, "indices", 0, value) for form in ("csr", "csc", "bsr") for value in (10**9, 2, -1)),
        *((form, "indptr", 1, value) for form in ("csr", "csc") for value in (10**9, -1)),
        ("coo", "row", 0, 10**9),
        ("coo", "col", 0, -5),
        ("lil", "rows", 0, [0, 10**9]),
    ],
)
def test_a_sparse_index_out_of_range_is_refused(form, field, place, value):
    rows = LinearConstraint(sparse.csr_array([[1.0, 2], [3, 4]]).asformat(form), ub=1)
    getattr(rows.A, field)[place] = value
    for call in lambda: tr.Optimizer(cube(2), rows), lambda: tr.Optimizer(cube(2)).learn([1, 1], rows):
        with pytest.raises(ValueError, match="not a valid sparse matrix"):
            call()


def test_sparse_entries_may_be_unsorted_or_repeated():
    jumbled = sparse.csr_array(([0.25, 1, 0.75], [1, 0, 1], [0, 3]), (1, 2))
    expected = play(tr.Optimizer(cube(2), ROW), LOSSES)
    assert play(tr.Optimizer(cube(2), LinearConstraint(jumbled, ub=0.5)), LOSSES) == pytest.approx(expected)
    assert jumbled.indices.tolist() == [1, 0, 1]


def test_a_revealed_constraint_keeps_its_number_of_rows():
    optimizer = tr.Optimizer(cube(2))
    optimizer.learn([1, 1], constraints=[ROW])
    with pytest.raises(ValueError, match="has 2 rows, but had 1"):
        optimizer.learn([1, 1], constraints=[LinearConstraint(np.eye(2), ub=1)])


def test_a_revealed_constraint_applies_only_in_its_round():
    optimizer = tr.Optimizer(cube(2), start=[1, 1])
    optimizer.learn([-1, -1], constraints=[ROW])
    play(optimizer, [[-1, -1]] * 100)
    assert optimizer.decide().tolist() == [1, 1]
    assert optimizer.status().violations == [1.5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"domain": [(0, 1)]}, "Box, Ball, Simplex or Product"),
        ({"method": tr.AutoCOCO}, "such as tr.AutoCOCO\\(\\)"),
        ({"start": [0, 1.1]}, "outside the domain: position 1"),
        ({"start": [0]}, "shape"),
        ({"constraints": Bounds(0, 1)}, "as a Box"),
        ({"constraints": LinearConstraint([1, 1], ub=0, keep_feasible=True)}, "hold on average"),
        ({"constraints": LinearConstraint([1, 1], 1, 0)}, "lb = 1 and ub = 0"),
        ({"constraints": NonlinearConstraint(lambda x: x, 0, [1, 2, 3])}, "2 rows"),
        ({"constraints": NonlinearConstraint(lambda x: np.nan, -np.inf, 1)}, "value of constraints\\[0\\]"),
        ({"constraints": NonlinearConstraint(lambda x: np.nan if x.any() else 0, 0, 1)}, "Jacobian is estimated"),
        ({"constraints": disc(1, jac=lambda x: None)}, "Jacobian of constraints\\[0\\]"),
        ({"constraints": disc(1, jac=lambda x: np.eye(2))}, "Jacobian has 2 rows"),
        ({"constraints": disc(1, jac="2-point"), "domain": cube(1001)}, "needs a function as jac"),
    ],
)
def test_a_bad_problem_is_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tr.Optimizer(**{"domain": cube(2)} | arguments)


def test_threads_lose_no_round_and_see_only_whole_ones():
    shared, alone = tr.Optimizer(cube(2), ROW), tr.Optimizer(cube(2), ROW)

    def work(number):
        for _ in range(10):
            play(shared, [lambda x: x - 1] * 20, [[ROW]] * 20)
            with pytest.raises(ValueError, match="next decision"):
                shared.learn(fails_on_the_second_call(), [ROW])
            status = pickle.loads(pickle.dumps(shared)).status()
            assert status.violations[0] == status.violations[1]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    play(alone, [lambda x: x - 1] * 800, [[ROW]] * 800)
    assert shared.status() == alone.status()


def test_a_file_asks_for_its_functions_and_a_pickle_keeps_them(tmp_path):
    optimizer = tr.Optimizer(cube(2), [ROW, NonlinearConstraint(np.linalg.norm, -np.inf, 0.3)])
    play(optimizer, LOSSES)
    optimizer.save(tmp_path / "file")
    with pytest.raises(ValueError, match="saved with 1 nonlinear constraints, and 0"):
        tr.load(tmp_path / "file")
    with pytest.raises(ValueError, match="has 2 rows, but had 1"):
        tr.load(tmp_path / "file", constraints=[NonlinearConstraint(np.square, -np.inf, 1)])
    with pytest.raises(TypeError, match="not with clock="):
        tr.load(tmp_path / "file", clock=None)
    assert np.array_equal(play(pickle.loads(pickle.dumps(optimizer)), LOSSES), play(optimizer, LOSSES))

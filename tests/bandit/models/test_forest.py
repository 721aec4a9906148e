"""The default model's trees against plain walks of them, and against known truths."""

import numpy as np
import pytest

import tightrope as tr
from tests.bandit.models.test_bayes import belief, error, taught
from tightrope.bandit.models.forest.grow import grow
from tightrope.bandit.models.forest.predict import ERROR, HESSIAN, JUMP, TERM, THRESHOLD
from tightrope.bandit.models.work import finish


def steps(rows, seed=0):
    """Sharp edges along 3 of 12 features, which a kernel blurs."""
    random = np.random.default_rng(seed)
    x = random.random((rows, 12))
    truth = 1.0 * ((x[:, 0] > 0.3) ^ (x[:, 1] > 0.6)) + (x[:, 2] // 0.25 % 2)
    return x, truth, truth + 0.1 * random.normal(size=rows)


def trust(bandit):
    return bandit._core.engine.estimates.first.forest.trust[0]


def leaf_of(nodes, node, row):
    while nodes[node, JUMP]:
        node += int(nodes[node, JUMP]) + (row[int(nodes[node, TERM])] > nodes[node, THRESHOLD])
    return node


def test_a_leaf_holds_the_sums_of_the_rows_that_reach_it():
    random = np.random.default_rng(0)
    x = random.integers(5, size=(200, 16)).astype(np.float32)  # with many ties
    errors, hessians = random.normal(size=200), random.random(200)
    nodes, _ = finish(grow(x, errors, hessians, 0.5, 3, random))
    reached = set()
    for tree in range(3):
        leaves = np.array([leaf_of(nodes, tree, row) for row in x])
        reached |= set(leaves)
        for leaf in set(leaves):
            assert nodes[leaf, ERROR] == pytest.approx(errors[leaves == leaf].sum(), abs=1e-5)
            assert nodes[leaf, HESSIAN] == pytest.approx(hessians[leaves == leaf].sum() + 0.5)
    assert reached == set(np.flatnonzero(nodes[:, JUMP] == 0)) and len(reached) > 60


def test_unseen_predictions_know_a_step_and_nothing_of_noise():
    random = np.random.default_rng(0)
    x, noise = random.random((4000, 16), np.float32), random.normal(size=4000)
    for errors, low, high in ((noise, -0.06, 0.06), (np.sign(x[:, 3] - 0.5), 0.95, 1)):
        assert low < np.corrcoef(finish(grow(x, errors, np.ones(4000), 1, 32, random))[1], errors)[0, 1] < high


def test_trees_learn_edges_that_the_kernel_blurs():
    x, truth, y = steps(4_300)
    bandit = taught(None, x[300:], y[300:])
    corrected = error(bandit, x[:300], truth[:300])
    bandit._core.engine.estimates.first.forest.clear()
    assert corrected < 0.75 * error(bandit, x[:300], truth[:300])


@pytest.mark.parametrize("noise", [0, 1])
def test_a_linear_outcome_gets_no_trees(noise):
    random = np.random.default_rng(0)
    x = random.normal(size=(5_000, 8))
    assert trust(taught(None, x, x @ np.arange(8) + noise * random.normal(size=len(x)))) == 0


@pytest.mark.parametrize("unit", [2.0**-80, 2.0**80])
def test_the_trees_do_not_depend_on_units(unit):
    x, _, y = steps(1_500)
    plain, scaled = taught(None, x, y), taught(None, x, unit * y)
    assert trust(plain) > 0
    assert [belief(scaled, row)[0] / unit for row in x[:20]] == pytest.approx(
        [belief(plain, row)[0] for row in x[:20]], abs=0.01
    )


@pytest.mark.parametrize("memory", [None, 1_000])
def test_the_trees_let_go_of_edges_that_have_gone(memory):
    (x, _, y), (later, _, _) = steps(3_000), steps(3_000, seed=1)
    bandit = taught(None, x, y, memory=memory)
    assert trust(bandit) > 0
    flat = 5 + 0.1 * np.random.default_rng(2).normal(size=3_000)
    bandit.warm_start({"context": later, "action": np.zeros(3_000, int), "reward": flat})
    assert error(bandit, x[:100], np.full(100, 5)) < 0.1


def test_a_bandit_with_trees_carries_on_alike_after_loading(tmp_path):
    x, _, y = steps(3_000)
    table = {"reward": np.column_stack([y, 2 - y])}
    bandit = tr.Bandit([0, 1], seed=0)
    bandit.replay(x[:1_500], {"reward": table["reward"][:1_500]})
    bandit.save(tmp_path / "trees")
    assert trust(bandit) > 0
    first, second = (
        b.replay(x[1_500:], {"reward": table["reward"][1_500:]}) for b in (bandit, tr.load(tmp_path / "trees"))
    )
    np.testing.assert_array_equal(first.probabilities, second.probabilities)
    np.testing.assert_array_equal(first.actions, second.actions)


@pytest.mark.parametrize("shared", [False, True])
def test_an_exact_width_leaves_the_corrected_prediction_as_it_was(shared):
    x, _, y = steps(4_000)
    bandit = tr.Bandit([0, 1], seed=0)
    given = {"action_features": x.reshape(-1, 2, 12)} if shared else {}
    bandit.replay(
        None if shared else x[:2_000], {"reward": y.reshape(-1, 2) if shared else np.tile(y[:2_000], (2, 1)).T}, **given
    )
    engine, model = bandit._core.engine, bandit._core.engine.estimates.first
    assert trust(bandit) > 0
    model.predict_round(engine.round)
    rough = engine.round.mean.copy()
    for engine.round.focus in (0, 1):
        model.exact_width(engine.round)
    np.testing.assert_allclose(engine.round.mean, rough, atol=1e-6)

"""A refit that is spread over many calls."""

import pickle

import numpy as np
import pytest
from scipy.linalg import lapack

import tightrope as tr
from tightrope.bandit.models import work
from tightrope.bandit.models.base import Layout
from tightrope.bandit.models.basis import expansion, nystroem
from tightrope.bandit.models.basis.selection import linear_basis
from tightrope.bandit.models.bayes import job
from tightrope.bandit.models.history import Sample


def play(bandit, x, rewards):
    decision = bandit.decide(x)
    bandit.learn(decision, reward=rewards[decision.action])
    return decision.action, decision.probability


def test_each_call_does_a_bounded_part_of_a_refit(monkeypatch):
    random, expand, factorise = np.random.default_rng(0), expansion._expand_rows, lapack.dpotrf
    monkeypatch.setattr(expansion, "_expand_rows", lambda *given: rows.append(len(given[-1])) or expand(*given))
    monkeypatch.setattr(lapack, "dpotrf", lambda a, **more: cubes.append(len(a) ** 3) or factorise(a, **more))
    rows, cubes, most = [], [], np.zeros(2)
    bandit = tr.Bandit(range(4), horizon=5000, seed=0)
    for x in random.normal(size=(5000, 200)):
        rows, cubes = [], []
        play(bandit, x, x[:4])
        most = np.maximum(most, [sum(rows), sum(cubes)])
    assert 0 < most[0] < 2500
    assert 0 < most[1] < 2 * 240**3


@pytest.mark.parametrize("way", ["file", "pickle"])
@pytest.mark.parametrize("memory", [None, 200])
def test_a_copy_made_during_a_refit_goes_on_like_the_original(way, memory, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "_TASK", 3e5)
    random, during = np.random.default_rng(0), 0
    bandit, twin = (tr.Bandit(range(3), horizon=700, memory=memory, seed=0) for _ in range(2))
    for t, x in enumerate(random.normal(size=(700, 6))):
        rewards = 1.0 * (x[:3] * x[3:] > 0)
        assert play(bandit, x, rewards) == play(twin, x, rewards)
        if twin._core.models[0].job and t % 7 == 0:
            during += 1
            twin.save(tmp_path / "twin")
            twin = tr.load(tmp_path / "twin") if way == "file" else pickle.loads(pickle.dumps(twin))
    assert during > 5


def test_rows_that_come_during_a_refit_count_once(monkeypatch):
    monkeypatch.setattr(job, "_TASK", 1)
    bandit, values = tr.Bandit([0, 1], model=tr.Mean(), horizon=1000, seed=0), np.random.default_rng(0).normal(size=300)
    for count, value in enumerate(values, 1):
        bandit.learn(bandit.redo(0, probability=1), reward=value)
        model = bandit._core.models[0]
        if model.absorbed == count:
            mean = model.origin[0, 0] + model.weights[0, 0, 0]
            assert (model.count[0, 0], mean) == pytest.approx((count, values[:count].mean()), abs=0.01)
    assert model.solved > 12
    assert model.absorbed == 300


def test_a_basis_chosen_in_blocks_of_columns_is_that_chosen_at_once(monkeypatch):
    random = np.random.default_rng(0)
    x = np.tile(np.c_[random.normal(size=500), random.lognormal(size=500), random.integers(4, size=500)], 3)
    x[::9, 3:6] = np.nan
    rows, layout = Sample(x, *[None] * 5), Layout(2, np.arange(9) % 3 == 2, np.zeros(9, bool), np.inf)
    whole = work.finish(linear_basis(rows, np.arange(500), layout, 512))
    monkeypatch.setattr(work, "CELLS", 500)
    np.testing.assert_allclose(work.finish(linear_basis(rows, np.arange(500), layout, 512)).matrix(x), whole.matrix(x))


@pytest.mark.parametrize("seed", [497, 564, 602, 717])
def test_the_kernel_finds_its_directions_among_equally_rare_labels(seed):
    """Their eigenvalues repeat, on which LAPACK's solvers for a subset of them can fail."""
    random, basis = np.random.default_rng(seed), expansion.Basis()
    z = np.eye(60, dtype=np.float32)[random.integers(60, size=random.choice([40, 80, 160]))]
    z = z[:, z.any(0)] - z[:, z.any(0)].mean(0)
    basis.kinds, basis.columns = np.full(z.shape[1] + 1, expansion.LABEL), np.zeros(z.shape[1] + 1, int)
    variances = (z @ work.finish(nystroem._metric(basis, z)).T).var(0)
    expected = np.linalg.eigvalsh(np.cov(z.T))[::-1][: len(variances)]
    np.testing.assert_allclose(variances / variances[0], expected / expected[0], rtol=1e-3)

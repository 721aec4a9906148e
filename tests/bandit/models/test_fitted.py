import json
import pickle
import sys
import zipfile

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

import tightrope as tr
from tightrope._utils.errors import MissingExtra
from tightrope.bandit.models import fitted


def taught(model, rows=300, **settings):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3))
    y = 2.0 * (x[:, 0] > 0) * (x[:, 1] > 0) + 0.1 * rng.normal(size=rows)
    bandit = tr.Bandit(["a"], model=model, seed=0, **settings)
    bandit.warm_start({"action": ["a"] * rows, "context": x, "reward": y})
    return bandit


def belief(bandit, context):
    told = bandit.decide(context, explain=True).explanation["a"]
    return told["predictions"]["reward"], told["widths"]["reward"]


def inner(bandit):
    return bandit._core.engine.estimates.models[0]


@pytest.mark.parametrize("depth", [1, 4, 7])
def test_the_compiled_walk_gives_lightgbms_predictions(depth):
    model = inner(taught(tr.Trees(depth=depth), 1000))
    design, values = model.training(0)
    model.fit(0, design, values)
    unit = np.sqrt(min(fitted.noise(model, 0), values.var()))
    booster = model.boost(design, (values - values.mean()) / unit)
    assert booster.num_trees() > 5
    assert model.fitted(0, design) == pytest.approx(values.mean() + unit * booster.predict(design), abs=1e-9)


def test_trees_learn_a_corner():
    bandit = taught(tr.Trees(), 1000)
    means = [belief(bandit, np.array([a, b, 0.0]))[0] for a, b in [(1, 1), (1, -1), (-1, 1), (-1, -1)]]
    assert means == pytest.approx([2, 0, 0, 0], abs=0.15)


def test_a_regressor_gives_least_squares():
    bandit = taught(tr.Regressor(LinearRegression()))
    rows = inner(bandit).rows[0]
    weights = np.linalg.lstsq(np.column_stack([np.ones(len(rows)), rows[:, 2:]]), rows[:, 1])[0]
    assert belief(bandit, np.array([0.5, -1.0, 0.2]))[0] == pytest.approx(weights @ [1, 0.5, -1, 0.2], abs=1e-5)


def test_widths_shrink_with_data_and_grow_away_from_it():
    few, many = taught(tr.Trees(), 50), taught(tr.Trees(), 2000)
    assert belief(many, np.zeros(3))[1] < belief(few, np.zeros(3))[1] / 4
    assert belief(many, np.full(3, 3.0))[1] > 3 * belief(many, np.zeros(3))[1]


def test_refits_are_amortised_and_memory_is_bounded(monkeypatch):
    sizes = []
    monkeypatch.setattr(tr.Trees, "fit", lambda self, arm, design, values: sizes.append(len(values)))
    model = inner(taught(tr.Trees(), 40_000, horizon=10))
    assert sum(sizes) < 6 * 40_000
    assert len(model.rows[0]) == len(model.history.x) == 8192


def test_an_estimator_that_needs_more_rows_waits_for_them():
    model = tr.Regressor(KNeighborsRegressor(30))
    assert belief(taught(model, 25), np.ones(3))[0] < 1 < belief(taught(model), np.ones(3))[0]


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(PolynomialFeatures(2), Ridge(alpha=0.5)),
        ExtraTreesRegressor(3),
        GaussianProcessRegressor(RBF(2.0) + WhiteKernel(0.1), optimizer=None),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_an_estimator_is_rebuilt_from_its_parameters_and_rows(estimator, tmp_path):
    bandit = taught(tr.Regressor(estimator), 100)
    bandit.save(tmp_path / "saved")
    assert belief(tr.load(tmp_path / "saved"), np.ones(3)) == belief(bandit, np.ones(3))


class Own(Ridge):
    pass


@pytest.mark.parametrize("estimator", [Own(), make_pipeline(FunctionTransformer(np.tanh), Ridge())])
def test_code_cannot_be_saved_but_can_be_pickled(estimator, tmp_path):
    bandit = taught(tr.Regressor(estimator), 50)
    with pytest.raises(TypeError, match=r"cannot save .*holds no code"):
        bandit.save(tmp_path / "saved")
    assert not list(tmp_path.iterdir())
    assert belief(pickle.loads(pickle.dumps(bandit)), np.ones(3)) == belief(bandit, np.ones(3))


@pytest.mark.parametrize(
    ("old", "new"),
    [("Ridge", "ridge_regression"), ("linear_model", "os"), ("linear_model", "clone"), ("tol", "memory")],
)
def test_a_file_can_name_only_estimators(old, new, tmp_path):
    tr.Bandit(["a"], model=tr.Regressor(Ridge())).save(tmp_path / "saved")
    with zipfile.ZipFile(tmp_path / "saved") as source, zipfile.ZipFile(tmp_path / "edited", "w") as target:
        for name in source.namelist():
            data = source.read(name)
            target.writestr(name, data.replace(json.dumps(old).encode(), json.dumps(new).encode()))
    with pytest.raises(ValueError, match="not a scikit-learn estimator"):
        tr.load(tmp_path / "edited")


@pytest.mark.parametrize("given", [LogisticRegression(), Ridge, "ridge"])
def test_only_regressors_are_taken(given):
    with pytest.raises(TypeError, match="needs a scikit-learn regressor"):
        tr.Regressor(given)


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(MissingExtra, match=r"lightgbm is not installed.*\[trees\]"):
        tr.Trees()

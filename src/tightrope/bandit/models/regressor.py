"""Any scikit-learn regressor as a model."""

from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from tightrope._jit.compiling import compiled
from tightrope._persist.schema import Sizes
from tightrope._utils.errors import require
from tightrope.bandit.models.fitted import Fitted, look_at, outline
from tightrope.bandit.models.recipes import Recipe
from tightrope.bandit.round import Round

_PLENTY = 200  # with fewer rows than this, an estimator that refuses them is taken to want more


class Regressor(Fitted):
    """A copy of a scikit-learn regressor or pipeline for each action, or one under action features.

    It is given standardised numbers and one-hot labels with nothing missing, and outcomes divided by their standard
    deviation. An unset `random_state` becomes 0. Needs the `trees` extra.
    """

    estimator: Any
    fits: dict[int, Any]  # by arm

    def __init__(self, estimator: Any) -> None:
        estimator = estimator.make() if isinstance(estimator, Recipe) else estimator
        base = require("sklearn.base", "trees")
        if not (isinstance(estimator, base.BaseEstimator) and base.is_regressor(estimator)):
            raise TypeError(f"Regressor needs a scikit-learn regressor, such as Ridge(), not {estimator!r}")
        unseeded = [k for k, v in estimator.get_params().items() if k.split("__")[-1] == "random_state" and v is None]
        self.estimator, self.fits = base.clone(estimator).set_params(**dict.fromkeys(unseeded, 0)), {}

    @property
    def _arguments(self) -> Any:
        return {"estimator": Recipe.of(self.estimator)}

    def _restored(self, sizes: Sizes) -> None:
        super()._restored(sizes)
        self.fits = {}

    def fit(self, arm: int, design: np.ndarray, values: np.ndarray) -> None:
        self.fits[arm] = None
        if not len(values):
            return
        estimator, x = require("sklearn.base", "trees").clone(self.estimator), _inputs(design)
        try:
            with _threads().limit(limits=1):
                estimator.fit(x, values / values.std()).predict(x[:1])
        except ValueError:
            if len(values) < _PLENTY:
                return
            raise
        self.fits[arm] = estimator, values.std()

    def fitted(self, arm: int, design: np.ndarray) -> np.ndarray:
        with _threads().limit(limits=1):
            return self._fitted(arm, design)

    def predict_round(self, round: Round) -> None:
        _outline_all(self, round)
        allowed, mean = np.flatnonzero(round.allowed), round.mean[self.outcomes[0]]
        with _threads().limit(limits=1):
            if round.shared:
                if self.count[0]:
                    mean[allowed] = self._fitted(0, self.basis.matrix(round.x[allowed]))
            else:
                for arm in allowed[self.count[allowed] > 0].tolist():
                    mean[arm] = self._fitted(arm, self.phi[None, : len(self.basis.kinds)])[0]

    def _fitted(self, arm: int, design: np.ndarray) -> np.ndarray:
        if arm not in self.fits:  # a saved file holds the rows, and not the fit
            self.fit(arm, *self.training(arm))
        if (fit := self.fits[arm]) is None:
            return np.full(len(design), self.level[arm])
        values = np.ravel(fit[0].predict(_inputs(design))) * fit[1]
        return np.asarray(np.where(np.isfinite(values), values, self.level[arm]))


def _inputs(design: np.ndarray) -> np.ndarray:
    return design[:, 1:].astype(float)  # without the constant


@cache
def _threads() -> ThreadpoolController:
    """On one thread, small fits are quicker and their rounding is repeatable."""
    return ThreadpoolController()


@compiled
def _outline_all(model: Regressor, round: Round) -> None:
    for a in range(len(round.allowed)):
        if look_at(model, round, a):
            outline(model, round, a)

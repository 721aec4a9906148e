"""Logistic regression."""

import numpy as np

from tightrope.bandit.models.bayes.model import Bayes


class Logistic(Bayes):
    """Bayesian logistic regression, by Laplace's approximation, for clicks and conversions."""

    link = "logistic"

    def check(self, outcome: str, values: np.ndarray) -> None:
        if len(other := values[(values != 0) & (values != 1) & ~np.isnan(values)]):
            raise ValueError(f"{outcome!r} has a Logistic model, so it must be 0 or 1, not {other[0]:g}")

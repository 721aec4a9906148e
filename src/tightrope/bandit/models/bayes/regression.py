"""One outcome's moments under each arm, in double precision, and the posterior that they give."""

from typing import ClassVar, NamedTuple

import numpy as np
from scipy.linalg import lapack

from tightrope._jit.state import State
from tightrope._persist.schema import Entry, flags, reals
from tightrope._utils.arrays import grown
from tightrope.bandit.models.basis.expansion import CONSTANT, KINDS, LABEL, SMOOTH
from tightrope.bandit.models.work import CALLS, PASS, Work

# Prior variances are in units of the noise. At the first guess, each kind of entry explains about this much.
_FIRST_GUESS = 0.1
_OWN = 0.15  # an arm's own variance, relative to what arms have in common: at first, and at least
_APART = 3.0  # the same at first, for arms that share nothing
_LOG_ODDS = 4.0  # the noise of a fair coin, in log-odds
_CONSTANT = 0.01  # the precision of an arm's level, which is nearly free
_LEVEL_ROWS, _LEAST_LEVEL = 8.0, 0.7  # in log-odds: that of so many rows at the common level, and at least this
_LEAST_NOISE = 1e-3  # as a share of an arm's variation, so that one exact fit does not set every arm's prior
_LEAST_VARIANCE, _MOST_VARIANCE = 1e-3, 1e5
_TOO_TIGHT, _MOST_PASSES = 3.0, 3

# Arms share slopes while the running mean of the cosines between them is above a limit, which is lower for few arms.
_ALIKE, _BENEFIT_OF_DOUBT, _COSINE_RATE, _FIRST_COSINE = 0.05, 0.35, 0.2, 0.1


class Posterior(NamedTuple):
    weights: np.ndarray  # (arms, size)
    root: np.ndarray  # (arms, size, size): the covariance, in units of the noise, is rootᵀ·root
    diagonal: np.ndarray
    residual: np.ndarray  # (arms,): the sum of squares left unexplained


class Regression(State):
    """Bayesian linear regression for each arm, around weights that the arms share.

    The prior's variances, one for each kind of basis entry, are those under which the data are most likely.
    """

    _schema: ClassVar[dict[str, Entry]] = {
        "logistic": flags(),
        "moments": reals("arms augmented augmented"),
        "count": reals("arms", at_least=0),
        "own": reals(str(KINDS), at_least=1e-6),
        "common": reals(str(KINDS), at_least=1e-6),
        "cosine": reals(),
    }

    def __init__(self, logistic: bool) -> None:
        self.logistic = logistic
        self.moments = np.zeros((0, 2, 2))  # of the basis with the outcome as one more entry
        self.count = np.zeros(0)
        self.own, self.common = np.outer([_OWN, 1], np.ones(KINDS))  # prior variances, relative to a first guess
        self.cosine = _FIRST_COSINE  # the running mean cosine between two arms' slopes

    def resize(self, arms: int) -> None:
        self.moments, self.count = grown(self.moments, arms, *self.moments.shape[1:]), grown(self.count, arms)

    def clear(self, size: int) -> None:
        self.moments, self.count = np.zeros((len(self.count), size + 1, size + 1)), np.zeros(len(self.count))

    def fade(self, factor: float | np.ndarray) -> None:
        self.moments, self.count = self.moments * np.reshape(factor, (-1, 1, 1)), self.count * factor

    def convert(self, change: np.ndarray) -> Work[None]:
        """Carry the moments over to a new basis, given as a linear function (old size, new size) of the old one."""
        whole = grown(change, len(change) + 1, change.shape[1] + 1)
        whole[-1, -1] = 1
        before, self.moments = self.moments, np.empty((len(self.count), whole.shape[1], whole.shape[1]))
        for old, new in zip(before, self.moments, strict=True):
            half = whole.T @ old
            yield whole.size * len(whole)
            new[:] = half @ whole
            yield whole.size * len(new)

    def solve(self, kinds: np.ndarray) -> Work[Posterior]:
        """This also improves the prior. If that proves far too tight, as with little noise, it solves again."""
        for _ in range(_MOST_PASSES):
            before, posterior = self.own + self.common, (yield from self._solve(kinds))
            if (self.own + self.common < _TOO_TIGHT * before).all():
                break
        return posterior

    def _solve(self, kinds: np.ndarray) -> Work[Posterior]:
        guess = _first_guess(kinds) * (_LOG_ODDS if self.logistic else 1)
        precision = 1 / (guess * self.own[kinds])
        precision[0] = _CONSTANT
        if self.logistic:
            chance = (1 + np.tanh(self._common_level() / 2)) / 2
            precision[0] = max(_LEVEL_ROWS * chance * (1 - chance), _LEAST_LEVEL)
        posterior, common, common_used = yield from self._posterior(precision, 1 / (guess * self.common[kinds]))
        noise = self._noise(posterior.residual)
        useful = noise > 0
        sharing = common_used.sum() > 0
        excess = (posterior.weights[useful] / noise[useful, None] - common) ** 2
        used = (1 - precision * posterior.diagonal[useful]).sum(0)
        self.own = _likeliest(kinds, excess.sum(0) / guess, used, (_OWN if sharing else _APART) * self.own)
        self.common = _likeliest(kinds, common**2 / guess, common_used, self.common)
        # An arm that is assumed to be just like the others is never tried where it is not.
        self.own = np.maximum(self.own, _OWN * self.common * sharing)
        return posterior

    def _common_level(self) -> float:
        """Of a logistic outcome, in log-odds."""
        return float(self.moments[:, 0, -1].sum() / (self.moments[:, 0, 0].sum() + 0.25))

    def _worth_sharing(self, slopes: np.ndarray) -> bool:
        """Whether arms fitted apart have alike slopes. Arms that each win their own region must not share."""
        lengths = np.linalg.norm(slopes, axis=1)
        squares = lengths @ lengths
        if (pairs := lengths.sum() ** 2 - squares) <= 1e-9 * squares:
            return False
        cosine = (slopes.sum(0) @ slopes.sum(0) - squares) / pairs
        self.cosine += _COSINE_RATE * (cosine - self.cosine)
        return bool(self.cosine > _ALIKE - _BENEFIT_OF_DOUBT / (len(slopes) - 1))

    def _noise(self, residual: np.ndarray) -> np.ndarray:
        """Each arm's standard deviation, or 0 if its data say nothing about slopes."""
        varies = (self.moments[:, -1, -1] > 0) & (self.count >= 3)
        if self.logistic:
            return varies.astype(float)
        return np.asarray(
            varies
            * np.sqrt(np.maximum(residual, _LEAST_NOISE * self.moments[:, -1, -1]) / np.maximum(self.count - 1, 1))
        )

    def _posterior(self, precision: np.ndarray, shared: np.ndarray) -> Work[tuple[Posterior, np.ndarray, np.ndarray]]:
        gram, products, squares = self.moments[:, :-1, :-1], self.moments[:, :-1, -1], self.moments[:, -1, -1]
        root = yield from _inverse_roots(gram, precision)

        def around(prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            half = root @ (products + precision * prior)[..., None]
            residual = squares + (precision * prior**2).sum(-1) - (half**2).sum((1, 2))
            return (half.transpose(0, 2, 1) @ root)[:, 0], np.maximum(residual, 0)

        prior = np.zeros(products.shape)
        if self.logistic:
            prior[:, 0] = self._common_level()
        weights, residual = around(prior)
        yield PASS * root.size + CALLS
        noise, common, used = self._noise(residual), *np.zeros((2, len(precision)))
        useful = noise > 0
        if self._worth_sharing(weights[useful, 1:] * np.sqrt(precision[1:]) / noise[useful, None]):
            covariance = np.zeros(root.shape[1:])
            for arm in np.flatnonzero(useful):
                covariance += root[arm].T @ root[arm]
                yield len(precision) ** 3 / 2
            information = useful.sum() * np.diag(precision) - np.outer(precision, precision) * covariance
            (half,) = yield from _inverse_roots(information[None, 1:, 1:], shared[1:])
            common[1:] = half.T @ (half @ (precision * (weights[useful] / noise[useful, None]).sum(0))[1:])
            used[1:] = 1 - shared[1:] * (half**2).sum(0)
            weights, residual = around(prior + noise[:, None] * common)
        return Posterior(weights, root, np.einsum("aij,aij->aj", root, root), residual), common, used


def _inverse_roots(gram: np.ndarray, precision: np.ndarray) -> Work[np.ndarray]:
    """For each matrix, a root of the inverse of gram + precision."""
    root, size = np.empty(gram.shape), len(precision)
    # The relative term keeps collinear entries positive definite against rounding.
    diagonals = np.maximum(gram.diagonal(0, 1, 2), 0) * (1 + 1e-10) + precision
    for matrix, original, diagonal in zip(root, gram, diagonals, strict=True):
        matrix[:] = original
        matrix.flat[:: size + 1] = diagonal
        has_failed = lapack.dpotrf(matrix.T, overwrite_a=True)[1]  # LAPACK works in place on the transpose
        yield size**3 / 2 + PASS * size**2
        if has_failed:
            matrix[:] = np.diag((abs(original).sum(0) + precision) ** -0.5)
        else:
            lapack.dtrtri(matrix.T, overwrite_c=True)
        yield size**3 / 2
    return root


def _first_guess(kinds: np.ndarray) -> np.ndarray:
    """Prior variances. A row has one label a column, and kernel features whose squares add up to at most 1."""
    guess = _FIRST_GUESS / np.where((kinds == LABEL) | (kinds >= SMOOTH), 1, np.bincount(kinds)[kinds])
    return np.where(kinds == CONSTANT, 1, guess)


def _likeliest(kinds: np.ndarray, squares: np.ndarray, used: np.ndarray, before: np.ndarray) -> np.ndarray:
    """MacKay's update, held toward the first guess by a little prior weight."""
    total, count = (np.bincount(kinds, values, KINDS) for values in (squares, np.maximum(used, 0)))
    return np.asarray(np.clip((total + np.sqrt(before)) / (count + 1), _LEAST_VARIANCE, _MOST_VARIANCE))

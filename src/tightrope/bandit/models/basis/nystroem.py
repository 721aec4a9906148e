"""Add Nyström features to a basis: similarity to sampled rows."""

import numpy as np
from scipy.linalg import eigh

from tightrope._jit.simd import aligned, padded
from tightrope.bandit.models.basis.expansion import LABEL, MEDIUM, NUMBER, ROUGH, SMOOTH, Basis, rational_quadratic
from tightrope.bandit.models.work import CALLS, PASS, Work

_DIMENSIONS = 32
_LANDMARKS, _LANDMARKS_A_DIMENSION = 1.25, 16  # for each feature wanted; at most
_NEGLIGIBLE = 1e-4  # an eigenvalue, relative to the largest
_SPREAD = 0.7  # the points' variance
_FINER = 3.0  # it is this much more in one dimension, where data are dense enough to show detail


def add_kernel(basis: Basis, linear: np.ndarray, most: int) -> Work[None]:
    """`linear` is the basis so far at some rows."""
    z = linear[:, 1:].astype(float)
    mean = z.mean(0)
    z -= mean
    yield PASS * 3 * z.size
    metric = yield from _metric(basis, z)
    points = z @ metric.T
    count = min(len(z) // 2, int(_LANDMARKS * most), _LANDMARKS_A_DIMENSION * len(metric))
    if count < 4:
        return
    landmarks = points[np.linspace(0, len(z) - 1, count).astype(int)]
    norms = (landmarks**2).sum(1)
    similarity = rational_quadratic((points**2).sum(1)[:, None] + norms - 2 * points @ landmarks.T)
    values, vectors = np.linalg.eigh(rational_quadratic(norms[:, None] + norms - 2 * landmarks @ landmarks.T))
    kept = values > _NEGLIGIBLE * values[-1]
    whitening = vectors[:, kept] / np.sqrt(values[kept])
    features = (similarity - similarity.mean(0)) @ whitening
    variance, axes = np.linalg.eigh(features.T @ features / len(z))
    size = min(most, int((variance > _NEGLIGIBLE * variance[-1]).sum()))
    yield 2 * CALLS
    if variance[-1] < 1e-9:
        return
    whitening = (whitening @ axes[:, ::-1][:, :size]).T

    to_terms = np.column_stack([-metric @ mean, metric])
    basis.metric = _padded(to_terms @ basis.components if len(basis.components) else to_terms)
    basis.landmarks, basis.norms = _padded(landmarks), norms
    basis.whitening, basis.middle = _padded(whitening), similarity.mean(0)
    basis.point, basis.similarity = aligned(padded(len(metric))), aligned(padded(count))
    rank = np.arange(size)
    basis.kinds = np.append(basis.kinds, np.where(rank < size / 8, SMOOTH, np.where(rank < size / 2.5, MEDIUM, ROUGH)))


def _metric(basis: Basis, z: np.ndarray) -> Work[np.ndarray]:
    """The leading principal directions (dimensions, terms), scaled so that points lie about 1 apart."""
    kinds = basis.kinds[1:]
    weight = np.where(kinds == LABEL, 0.5, 1.0)
    if not len(basis.components):  # a skewed column counts by its rank
        weight[(kinds == NUMBER) & np.isin(basis.columns[1:], basis.rank_column)] = 0
    z = (z * weight).astype(np.float32)  # which halves the longest task of a refit
    covariance, size = z.T @ z / len(z), z.shape[1]
    yield z.size * size
    variance, axes = eigh(covariance, driver="evd")  # those for a subset can fail where eigenvalues repeat
    yield size**3 + CALLS
    kept = np.flatnonzero(variance > _NEGLIGIBLE * variance[-1])[::-1][:_DIMENSIONS]
    total = max(variance[kept].sum(), 1e-12)
    spread = _SPREAD * (1 + _FINER * (variance[-1] / total) ** 2)
    return np.asarray(axes[:, kept].T * weight * np.sqrt(spread / total))


def _padded(matrix: np.ndarray) -> np.ndarray:
    out = aligned(len(matrix), padded(matrix.shape[1]))
    out[:, : matrix.shape[1]] = matrix
    return out

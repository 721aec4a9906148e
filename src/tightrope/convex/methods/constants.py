"""Works out the constants that a published method needs and the user left out."""

from typing import Any

import numpy as np

from tightrope._utils.validation import number
from tightrope.convex.methods.base import Method, Round
from tightrope.convex.vectors import LARGEST, Floats


def fixed_sides(round: Round, method: Method, constant: str) -> tuple[Any, Floats, Floats]:
    """For working out a constant: the sides' sparse Jacobian, the norms of its rows, and bounds on each |g|."""
    rows, domain = round.rows, round.domain
    if rows.any_varies:
        raise ValueError(
            f"{type(method).__name__} needs {constant} to be given, as a constraint is nonlinear or changes"
        )
    sides = np.flatnonzero(np.isfinite(rows.limits))
    matrix = rows.jacobian(domain.dimension)[sides // 2].multiply(np.where(sides % 2, -1.0, 1.0)[:, None]).tocsr()
    norms = np.sqrt(matrix.power(2).sum(axis=1))
    swings = np.minimum(norms * domain.farthest, abs(matrix) @ (domain.high - domain.center))
    return matrix, norms, np.abs(matrix @ domain.center - rows.limits[sides]) + swings


def spectral_norm(matrix: Any) -> float:
    from scipy.sparse.linalg import svds

    if min(matrix.shape) < 2 or not matrix.count_nonzero():
        return float(np.linalg.norm(matrix.data))
    return float(svds(matrix, 1, v0=np.random.default_rng(0).normal(size=min(matrix.shape)), tol=1e-6)[1][0])


def optional(name: str, value: Any) -> float | None:
    """A constant that the method can work out if the user leaves it out."""
    return None if value is None else number(name, value, at_least=0, at_most=LARGEST)

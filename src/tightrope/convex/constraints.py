"""Checks SciPy's constraints, and reads each as its tangent at a point."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tightrope._jit.compiling import compiled, direct
from tightrope.convex.domains import Domain
from tightrope.convex.rows import BROKEN, SORTED, index_order
from tightrope.convex.vectors import LARGEST, Floats, finite, floats

MOST_DIFFERENCES = 1000  # coordinates; each costs a call of the constraint in every round
_INSIDE = 1e-6  # of the way to the center


class Tangent(NamedTuple):
    """A constraint near one point: `lower <= jacobian @ x + offsets <= upper`. It shares nothing with the user."""

    jacobian: Any
    offsets: Floats | float
    limits: Floats  # for each row: the upper limit, and minus the lower one


def listed(constraints: Any) -> list[Any]:
    """The constraints as a list. One may be given by itself."""
    items = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    if constraints is None or not items:
        return []
    known = _scipy()
    kinds = known.LinearConstraint, known.NonlinearConstraint
    for item in items:
        if not isinstance(item, kinds):
            hint = "; give bounds as a Box" if isinstance(item, known.Bounds) else ""
            raise TypeError(
                f"a constraint must be SciPy's LinearConstraint or NonlinearConstraint, not {type(item).__name__}{hint}"
            )
    return items


@cache
def _scipy() -> Any:
    import scipy.optimize  # slow, and needed only where there are constraints

    return scipy.optimize


def is_linear(constraint: Any) -> bool:
    return hasattr(constraint, "A")


def tangent(name: str, constraint: Any, domain: Domain, point: Floats, height: int | None = None) -> Tangent:
    """Check a constraint and evaluate it at `point`. `height` is its number of rows, once that is known."""
    if np.count_nonzero(constraint.keep_feasible):
        raise ValueError(
            f"{name} has keep_feasible=True, but constraints hold on average; only the domain always holds"
        )
    offsets: Floats | float = 0.0
    if is_linear(constraint):
        jacobian = _matrix(f"the matrix of {name}", constraint.A, len(point))
    else:
        with np.errstate(divide="ignore", invalid="ignore"):
            try:
                jacobian, offsets = _linearize(name, constraint, domain, point)
            except (ValueError, ZeroDivisionError):
                if not ((point == domain.low) | (point == domain.high)).any():
                    raise
                # Entropy, a root or a logarithm has no finite slope on the boundary, but has one just inside.
                jacobian, offsets = _linearize(name, constraint, domain, point + _INSIDE * (domain.center - point))
    if height not in (None, jacobian.shape[0]):
        raise ValueError(f"{name} has {jacobian.shape[0]} rows, but had {height} before")
    return Tangent(jacobian, offsets, _limits(name, constraint, jacobian.shape[0]))


def _linearize(name: str, constraint: Any, domain: Domain, point: Floats) -> tuple[Any, Floats]:
    values, derivative = _values(name, constraint, point), constraint.jac
    slopes = derivative(point.copy()) if callable(derivative) else _differences(name, constraint, domain, point)
    jacobian = _matrix(f"the Jacobian of {name}", slopes, len(point))
    if jacobian.shape[0] != len(values):
        raise ValueError(f"{name} has {len(values)} values, but its Jacobian has {jacobian.shape[0]} rows")
    return jacobian, values - jacobian @ point


def _matrix(name: str, value: Any, width: int) -> Any:
    if hasattr(value, "tocsr"):
        matrix = _compressed(name, value)
        matrix.data = finite(f"the stored entries of {name}", matrix.data)
    else:
        matrix = np.array(finite(name, value), order="C", ndmin=2)
    if matrix.ndim != 2 or matrix.shape[1] != width:
        raise ValueError(f"{name} must have a column for each of the {width} coordinates, not shape {matrix.shape}")
    return matrix


def _compressed(name: str, value: Any) -> Any:
    """A copy in compressed rows. The indices are checked first, since neither SciPy's conversions nor our code do."""
    try:
        matrix = value.copy()  # which checks the arrays' lengths, and all of a COO matrix
        if matrix.format in ("csc", "bsr"):
            _is_sorted(matrix)
        matrix = matrix.tocsr()
        if not _is_sorted(matrix):
            matrix.has_sorted_indices = matrix.has_canonical_format = False
            matrix.sum_duplicates()
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from None
    return matrix if matrix.ndim == 2 else matrix.reshape(1, -1).tocsr()


def _is_sorted(matrix: Any) -> bool:
    width = matrix.shape[0 if matrix.format == "csc" else -1] // (matrix.blocksize[1] if matrix.format == "bsr" else 1)
    if (order := index_order(matrix.indices, matrix.indptr, width)) == BROKEN:
        raise ValueError(f"an index is out of range for its shape {matrix.shape}")
    return order == SORTED


def _values(name: str, constraint: Any, point: Floats) -> Floats:
    values = np.array(finite(f"the value of {name}", constraint.fun(point.copy())), ndmin=1)
    if values.ndim > 1:
        raise ValueError(f"the value of {name} must be a number or a vector, not of shape {values.shape}")
    return values


def _differences(name: str, constraint: Any, domain: Domain, point: Floats) -> Floats:
    """One-sided differences towards the center, so that the function is never called outside the domain's box."""
    if len(point) > MOST_DIFFERENCES:
        raise ValueError(
            f"{name} needs a function as jac: differences are taken in at most {MOST_DIFFERENCES} coordinates"
        )
    widths = domain.high - domain.low
    steps = np.minimum(1e-8 * np.maximum(widths / 100, np.abs(point)), widths / 2)
    steps[point > domain.low + widths / 2] *= -1
    label = f"{name} near the decision, where its Jacobian is estimated because jac is not a function,"
    values = _values(name, constraint, point)
    slopes = np.zeros((len(values), len(point)))
    for j in np.flatnonzero(point + steps != point):
        near = point.copy()
        near[j] += steps[j]
        slopes[:, j] = (_values(label, constraint, near) - values) / (near[j] - point[j])
    return slopes


def _limits(name: str, constraint: Any, height: int) -> Floats:
    limits = np.empty((height, 2))
    for side, label, value in (0, "the ub of " + name, constraint.ub), (1, "the lb of " + name, constraint.lb):
        given = floats(label, value)
        if given.shape not in ((height,), (), (1,)):
            raise ValueError(f"{label} has shape {given.shape}, but there are {height} rows")
        limits[:, side] = given
    if (i := _side_writer()(limits)) >= 0:
        raise ValueError(f"no value lies between lb = {limits[i, 1]:g} and ub = {limits[i, 0]:g} in row {i} of {name}")
    return limits


@cache
def _side_writer() -> Callable[[Floats], int]:
    return direct(_to_sides, np.zeros((1, 2)))


@compiled
def _to_sides(limits: Floats) -> int:
    """Rewrite pairs of ub and lb as `Rows` keeps them. Return the first row whose limits allow nothing, or -1."""
    for i in range(len(limits)):
        upper, lower = limits[i, 0], limits[i, 1]
        if not (lower <= upper and lower <= LARGEST and upper >= -LARGEST):
            return i
        limits[i, 0] = upper if upper <= LARGEST else np.inf  # as solvers read a huge limit
        limits[i, 1] = -lower if lower >= -LARGEST else np.inf
    return -1

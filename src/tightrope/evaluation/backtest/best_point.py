"""The best fixed point in hindsight: by HiGHS for a linear program, else by SLSQP."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

from tightrope.convex.constraints import is_linear, tangent
from tightrope.convex.domains import BALL, Domain
from tightrope.convex.replaying import Loss, evaluate
from tightrope.convex.vectors import Floats

MOST_CURVED = 1000  # coordinates; SLSQP is dense, and its time grows with their cube


class _Rows(NamedTuple):
    """`values <= 0`, or `values == 0` for the equalities, and their Jacobian."""

    values: Floats
    jacobian: Any
    is_equality: Any


def best_point(
    domain: Domain, losses: Floats | Sequence[Loss], histories: Sequence[Sequence[Any]], start: Floats
) -> Floats | None:
    """The point with the least total loss among those that meet every constraint on average, or None if none does.

    Each history holds one constraint as it was in each round, or just once if it is fixed.
    """
    histories = [*histories, *([constraint] for constraint in _domain_constraints(domain))]
    widths = np.where(domain.high > domain.low, domain.high - domain.low, 1.0)
    bounds = np.column_stack([domain.low - start, domain.high - start]) / widths[:, None]
    # Solvers have absolute tolerances, so they are given a problem without units: x = start + widths × u.
    rows = [_scaled(history, domain, start, widths) for history in histories]
    if isinstance(losses, np.ndarray) and all(is_linear(each) for history in histories for each in history):
        found = _linear(losses.sum(axis=0) * widths, [at(np.zeros(len(start))) for at in rows], bounds)
    else:
        found = _curved(_total(losses, domain, start, widths), rows, bounds)
    return None if found is None else domain.project(start + widths * found)


def _domain_constraints(domain: Domain) -> list[Any]:
    constraints, inside = [], np.flatnonzero(domain.simplex_of >= 0)
    if len(inside):
        blocks, rows = np.unique(domain.simplex_of[inside], return_inverse=True)
        sums = sparse.csr_array((np.ones(len(inside)), (rows, inside)), (len(blocks), domain.dimension))
        constraints.append(optimize.LinearConstraint(sums, domain.sizes[blocks], domain.sizes[blocks]))
    for (kind, first, end), radius in zip(domain.blocks, domain.sizes, strict=True):
        if kind == BALL and radius:
            mask = np.isin(np.arange(domain.dimension), np.arange(first, end)) / radius**2
            constraints.append(
                optimize.NonlinearConstraint(
                    lambda x, mask=mask: mask @ (x - domain.center) ** 2,
                    -np.inf,
                    1.0,
                    jac=lambda x, mask=mask: 2 * mask * (x - domain.center),
                )
            )
    return constraints


def _mean_rows(history: Sequence[Any], domain: Domain, point: Floats) -> _Rows:
    """Each side's g, averaged over the history. In a round without that limit, it counts as zero."""
    tangents = [tangent("a constraint", constraint, domain, point) for constraint in history]
    upper, lower = np.moveaxis(np.array([each.limits for each in tangents]) * [1, -1], -1, 0)
    is_dense = all(isinstance(each.jacobian, np.ndarray) for each in tangents)
    jacobians = [each.jacobian if is_dense else sparse.csr_array(each.jacobian) for each in tangents]
    stacked = (np.vstack if is_dense else sparse.vstack)(jacobians)
    levels = (stacked @ point).reshape(lower.shape) + [each.offsets + np.zeros(len(each.limits)) for each in tangents]
    is_equality = (lower == upper).all(axis=0)
    parts = []
    for sign, limits, wanted in (1, upper, True), (-1, lower, ~is_equality):
        rounds, rows = np.nonzero(np.isfinite(limits) & wanted)
        kept, place = np.unique(rows, return_inverse=True)
        weights = np.full(len(rows), sign / len(history))
        mean = sparse.csr_array((weights, (place, rounds * lower.shape[1] + rows)), (len(kept), lower.size))
        excess = np.where(np.isfinite(limits), levels - limits, 0.0).ravel()
        parts.append(_Rows(mean @ excess, sparse.csr_array(mean @ stacked), is_equality[kept]))
    return _joined(parts, len(point))


def _joined(parts: Sequence[_Rows], width: int) -> _Rows:
    values, jacobians, kinds = zip(
        _Rows(np.zeros(0), sparse.csr_array((0, width)), np.zeros(0, bool)), *parts, strict=True
    )
    return _Rows(np.concatenate(values), sparse.vstack(jacobians, format="csr"), np.concatenate(kinds))


def _scaled(history: Sequence[Any], domain: Domain, start: Floats, widths: Floats) -> Callable[[Floats], _Rows]:
    first = _mean_rows(history, domain, start)
    scales = np.maximum(np.sqrt(first.jacobian.power(2) @ widths**2), np.abs(first.values))
    scales[scales == 0] = 1.0
    is_flat = all(map(is_linear, history))

    def at(u: Floats) -> _Rows:
        if is_flat:
            rows = first._replace(values=first.values + first.jacobian @ (widths * u))
        else:
            rows = _mean_rows(history, domain, np.clip(start + widths * u, domain.low, domain.high))
        jacobian = sparse.diags_array(1 / scales) @ rows.jacobian @ sparse.diags_array(widths)
        return _Rows(rows.values / scales, jacobian, rows.is_equality)

    return at


def _total(losses: Floats | Sequence[Loss], domain: Domain, start: Floats, widths: Floats) -> Loss:
    def total(u: Floats) -> tuple[float, Floats]:
        point = np.clip(start + widths * u, domain.low, domain.high)
        values, gradients = zip(*(evaluate(loss, point) for loss in functions), strict=True)
        return sum(values), np.sum(gradients, axis=0) * widths

    if isinstance(losses, np.ndarray):
        summed = losses.mean(axis=0)
        functions: Sequence[Loss] = [lambda x: (float(summed @ x), summed)]
    else:
        functions = losses
    return total


def _linear(costs: Floats, parts: Sequence[_Rows], bounds: Floats) -> Floats | None:
    values, jacobian, equal = _joined(parts, len(costs))
    costs = costs / (np.abs(costs).max() or 1.0)
    exact = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    result = optimize.linprog(
        costs, jacobian[~equal], -values[~equal], jacobian[equal], -values[equal], bounds, options=exact
    )
    if result.status not in (0, 2):  # 2 means infeasible
        raise RuntimeError(f"HiGHS found no best fixed point ({result.message}); pass one as best=")
    return result.x if result.success else None


def _curved(total: Loss, rows: Sequence[Callable[[Floats], _Rows]], bounds: Floats) -> Floats | None:
    if len(bounds) > MOST_CURVED:
        raise ValueError(
            f"a curved problem is solved in at most {MOST_CURVED} coordinates; pass its best point as best="
        )
    origin = np.zeros(len(bounds))
    known: dict[bytes, _Rows] = {}
    base, slope = total(origin)
    scale = np.linalg.norm(slope) or 1.0

    def objective(u: Floats) -> tuple[float, Floats]:
        value, gradient = total(u)
        return (value - base) / scale, gradient / scale

    def at(u: Floats) -> _Rows:
        if u.tobytes() not in known:  # SLSQP asks for each part separately
            known.clear()
            known[u.tobytes()] = _joined([each(u) for each in rows], len(u))
        return known[u.tobytes()]

    first = at(origin)
    constraints = [
        {"type": kind, "fun": lambda u, i=i: -at(u).values[i], "jac": lambda u, i=i: -at(u).jacobian[i].toarray()}
        for kind, i in (("eq", _independent(first, bounds)), ("ineq", ~first.is_equality))
        if i.any()
    ]
    for tolerance in 1e-13, 1e-7:  # the first is out of reach where a slope is infinite, as entropy's is
        settings = {"method": "SLSQP", "options": {"ftol": tolerance, "maxiter": 1000}}
        result = optimize.minimize(objective, origin, jac=True, bounds=bounds, constraints=constraints, **settings)
        if result.status in (0, 8):
            break
    values, _, equal = at(result.x)
    if np.where(equal, np.abs(values), values).max(initial=0) > 1e-7:
        return None
    if result.status not in (0, 8):  # 8: no step lowers the loss, which is how a run ends at the limit of precision
        raise RuntimeError(f"SLSQP found no best fixed point ({result.message}); pass one as best=")
    return np.asarray(result.x)


def _independent(rows: _Rows, bounds: Floats) -> Any:
    """Which equalities to keep: SLSQP fails on one that follows from the others, as in flow conservation."""
    kept, (equalities,) = np.zeros_like(rows.is_equality), rows.is_equality.nonzero()
    free = rows.jacobian[equalities].toarray()[:, bounds[:, 0] < bounds[:, 1]]
    if free.size:
        triangle, order = linalg.qr(free.T, mode="r", pivoting=True)
        sizes = np.abs(triangle.diagonal())
        kept[equalities[order[: np.sum(sizes > 1e-10 * sizes[0])]]] = True
    return kept

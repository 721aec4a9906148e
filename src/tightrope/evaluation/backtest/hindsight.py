"""The best that could have been done within the limits, knowing every outcome beforehand.

The plain linear program has a variable for each round and action, too many for a long table. So the rounds are pooled
into cells, and HiGHS only mixes a few plans for each cell. Its prices suggest a better plan, which is to take the best
action at those prices in each round, and this repeats until no plan is better (Dantzig and Wolfe's column generation).
That is slow to find a price for each of many actions, so such limits get the plain program after all.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from tightrope.evaluation.backtest.problem import Problem
from tightrope.evaluation.limits.base import Ints
from tightrope.evaluation.limits.quantities import ByAction, Quantity, Series
from tightrope.evaluation.trials import Floats

_CELLS = 64  # more cells take fewer passes over the table, and longer to mix
_GAP = 1e-8
_CHUNK = 2**16  # entries of the table that are priced at once, to stay in the cache
_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-9, "presolve": False}
_INFEASIBLE = 2
PRECISION = 1e-6  # how closely a solution keeps to the limits that it sits on
# Beyond these, the programs would take far longer than the backtest.
_MOST_ACCOUNTS, _MOST_VARIABLES, _MOST_POOLED_WIDTH = 20_000, 500_000, 8


def is_within_reach(problem: Problem) -> bool:
    choices = np.prod(problem.shape) if problem.available is None else problem.available.sum()
    if _has_many_prices(problem):
        return bool(choices <= _MOST_VARIABLES)
    return sum(len(limit.sizes) for limit in problem.limits) <= _MOST_ACCOUNTS


def best_mix(problem: Problem) -> Floats | None:
    """The best fixed probabilities for the actions, or None if none keep the limits."""
    pools = _Pools(problem, 1)
    plans = [pools.sums(problem.always(action)).ravel() for action in range(problem.shape[1])]
    plans += [0 * plans[0]] * problem.may_skip
    rows, gains = np.column_stack([pools.rows @ plan for plan in plans]), np.array(plans) @ pools.gain
    gains[problem.shape[1] :] -= 1e-8  # an action that does nothing is preferred to a refusal
    mixed = _solve(-gains, rows, pools.room, np.ones((1, len(plans))))
    return np.maximum(mixed.x[: problem.shape[1]], 0) if mixed.success else None


def optimum(problem: Problem) -> Series | None:
    """What the best choices get, spread evenly within each cell, or None if no choices keep the limits."""
    if _has_many_prices(problem):
        return _plain_optimum(problem)
    pools = _Pools(problem, _CELLS)
    cells = np.arange(pools.count)
    plans = pools.columns(pools.best_plans(pools.gain), cells)
    # First look for plans that keep the limits, and only then for the best of those.
    for seeking in (True, False):
        gain = 0 * pools.gain if seeking else pools.gain
        while True:
            mixed = _mix(pools, plans, cells, gain, seeking)
            if not mixed.success:
                return None
            if seeking and mixed.fun <= 1e-10:
                break
            worth = gain + pools.rows.T @ mixed.ineqlin.marginals
            sums = pools.best_plans(worth)
            advantage = (worth.reshape(sums.shape) * sums).sum(0) + mixed.eqlin.marginals
            better = np.flatnonzero(advantage > _GAP)
            if not len(better):
                break
            plans, cells = sparse.hstack([plans, pools.columns(sums, better)], "csc"), np.r_[cells, better]
    return pools.series(plans @ mixed.x)


def _has_many_prices(problem: Problem) -> bool:
    return any(limit.width > _MOST_POOLED_WIDTH for limit in problem.limits)


def _plain_optimum(problem: Problem) -> Series | None:
    rounds, actions = np.nonzero(np.ones(problem.shape, bool) if problem.available is None else problem.available)
    values = {quantity: table[rounds, actions] for quantity, table in problem.tables.items()}
    blocks, rooms = [], []
    for limit in problem.limits:
        of, per, room = limit.rows()
        accounts = limit.groups[rounds].astype(int) * limit.width + actions % limit.width
        parts = [(of, limit.of)] + ([] if limit.per is None else [(per, limit.per)])
        blocks.append(sum(sparse.csc_array(m)[:, accounts] @ sparse.diags_array(values[name]) for m, name in parts))
        rooms.append(room)
    rows, room = _scaled(sparse.vstack(blocks, "csr"), np.concatenate(rooms), np.ones(len(rounds)))
    gains, count = problem.sign * values[problem.objective], problem.shape[0]
    ones = sparse.csr_array((np.ones(len(rounds)), (rounds, np.arange(len(rounds)))))
    skips = count * problem.may_skip
    rows = sparse.hstack([rows, sparse.csr_array((len(room), skips))])
    costs = np.r_[-gains / (abs(gains).mean() or 1), np.full(skips, 1e-6)]
    solved = _solve(costs, rows, room, sparse.hstack([ones, sparse.eye_array(count, skips)]), "highs-ipm")
    if not solved.success:
        return None
    shares = np.maximum(solved.x[: len(rounds)], 0)
    got = {name: sparse.csr_array((shares * each, (rounds, actions)), problem.shape) for name, each in values.items()}
    return {name: each if isinstance(name, ByAction) else each.sum(1) for name, each in got.items()}


def _scaled(rows: Any, room: Floats, sizes: Floats) -> tuple[Any, Floats]:
    """The solver's tolerances are absolute, so each row is brought to a size near 1."""
    scale = np.where(room != 0, abs(room), abs(rows) @ sizes)
    scale[scale == 0] = 1
    return sparse.diags_array(1 / scale) @ rows, room / scale


def _mix(pools: "_Pools", plans: Any, cells: Ints, gain: Floats, seeking: bool) -> Any:
    """Weigh each cell's plans. While `seeking`, a row may be broken, at a cost."""
    slacks = len(pools.room) * seeking
    rows = sparse.hstack([pools.rows @ plans, -sparse.eye_array(len(pools.room), slacks)])
    ones = sparse.csc_array((np.ones(len(cells)), (cells, np.arange(len(cells)))), (pools.count, len(cells) + slacks))
    costs = np.r_[-(plans.T @ gain), np.ones(slacks)]
    return _solve(costs, rows, pools.room, ones)


def _solve(costs: Floats, rows: Any, room: Floats, ones: Any, method: str = "highs") -> Any:
    result = linprog(costs, rows, room, ones, np.ones(ones.shape[0]), method=method, options=_OPTIONS)
    if not result.success and result.status != _INFEASIBLE:  # which must not be reported as limits that cannot be kept
        raise ValueError(f"the hindsight optimum could not be computed: {result.message}")
    return result


class _Pools:
    """Cells whose rounds are in the same group of every limit. A plan is a cell's sum of each quantity."""

    def __init__(self, problem: Problem, wanted: int) -> None:
        self.problem, self.tables = problem, problem.tables
        rounds = problem.shape[0]
        cells: Ints = np.zeros(rounds, np.int64)
        for limit in problem.limits:
            if limit.groups.any():
                cells = _renumber(cells * len(limit.sizes) + limit.groups)
        parts = max(1, wanted // (int(cells.max()) + 1))
        self.cells = _renumber(cells * parts + np.arange(rounds) * parts // rounds)
        self.count = int(self.cells.max()) + 1
        self.member = np.zeros(self.count, np.int64)
        self.member[self.cells] = np.arange(rounds)
        self.widths = {name: problem.shape[1] if isinstance(name, ByAction) else 1 for name in self.tables}

        sizes = [np.tile(np.bincount(self.cells, _size(self.tables[q])) / w, w) for q, w in self.widths.items()]
        gains = [np.full(self.count * w, problem.sign * (q == problem.objective)) for q, w in self.widths.items()]
        size, self.gain = np.concatenate(sizes), np.concatenate(gains)
        self.gain = self.gain * self.count / (abs(self.gain) @ size or 1.0)
        blocks, rooms = [sparse.csr_array((1, len(size)))], [np.zeros(1)]  # the solver wants at least one row
        for limit in problem.limits:
            of, per, room = limit.rows()
            accounts = (limit.groups[self.member].astype(int) * limit.width + np.arange(limit.width)[:, None]).ravel()
            terms = {name: sparse.csc_array((len(room), self.count * width)) for name, width in self.widths.items()}
            for name, matrix in (limit.of, of), (limit.per, per):
                if name is not None:
                    terms[name] = terms[name] + sparse.csc_array(matrix)[:, accounts]
            blocks.append(sparse.hstack(list(terms.values())))
            rooms.append(room)
        self.rows, self.room = _scaled(sparse.vstack(blocks, "csr"), np.concatenate(rooms), size)

    def sums(self, series: Series) -> Floats:
        """(quantities, cells). A quantity by action takes a row for each action."""
        return np.vstack([self._sums(series[quantity]) for quantity in self.tables])

    def series(self, plans: Floats) -> Series:
        """The reverse: each cell's sums are spread over its rounds or, if by action, given to one of them."""
        series: dict[Quantity, Any] = {}
        for quantity, sums in self._split(plans).items():
            if isinstance(quantity, ByAction):
                actions, cells = sums.nonzero()
                places = self.member[cells], actions
                series[quantity] = sparse.csr_array((sums[actions, cells], places), self.problem.shape)
            else:
                series[quantity] = (sums[0] / np.bincount(self.cells))[self.cells]
        return series

    def columns(self, sums: Floats, cells: Ints) -> Any:
        """These cells' plans, as the columns of a matrix that `rows` and `gain` apply to."""
        places = np.arange(len(sums))[:, None] * self.count + cells
        numbers = np.broadcast_to(np.arange(len(cells)), places.shape)
        filled = sums[:, cells] != 0
        return sparse.csc_array((sums[:, cells][filled], (places[filled], numbers[filled])), (sums.size, len(cells)))

    def best_plans(self, worth: Floats) -> Floats:
        """Each cell's plan if every round takes the action that is worth most."""
        rounds, actions = self.problem.shape
        prices = [(price.T, self.tables[name]) for name, price in self._split(worth).items() if price.any()]
        choices, length = np.empty(rounds, np.int64), _CHUNK // actions + 1
        for start in range(0, rounds, length):
            part = slice(start, start + length)
            scores = np.zeros((len(choices[part]), actions))
            for price, table in prices:
                scores += price[self.cells[part]] * table[part]
            if self.problem.available is not None:
                scores[~self.problem.available[part]] = -np.inf
            best = scores.argmax(1)
            if self.problem.may_skip:
                best[scores[np.arange(len(best)), best] < 0] = -1
            choices[part] = best
        return self.sums(self.problem.chosen(choices))

    def _sums(self, values: Any) -> Floats:
        if not sparse.issparse(values):
            return np.bincount(self.cells, values)[None].astype(float)
        values, width = values.tocoo(), values.shape[1]
        places = values.col.astype(np.int64) * self.count + self.cells[values.row]
        return np.bincount(places, values.data, width * self.count).reshape(width, -1).astype(float)

    def _split(self, plans: Floats) -> dict[Quantity, Floats]:
        parts = np.split(plans.reshape(-1, self.count), np.cumsum(list(self.widths.values()))[:-1])
        return dict(zip(self.widths, parts, strict=True))


def _renumber(labels: Ints) -> Ints:
    return np.unique(labels, return_inverse=True)[1]


def _size(table: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("tk,tk->t", table, table) / table.shape[1]))

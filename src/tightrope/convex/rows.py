"""The constraints of one round as compiled code sees them: `lower <= J x + offsets <= upper`, a row at a time.

A row has two *sides*, each a constraint g(x) <= 0 of the papers. Side 2i is row i's upper limit and side 2i + 1 its
lower one. A side whose limit is infinite is absent: its excess is zero, and it pulls on nothing.
"""

import math
from typing import Any, ClassVar

import numpy as np

from tightrope._jit.compiling import compiled, inlined, routine
from tightrope._jit.state import Flag, Flags, Int, Ints, Reals, Reals2, State
from tightrope._jit.tables import state_at
from tightrope._persist.schema import Each, Sizes, expect, expect_fields, flags, reals, wholes
from tightrope.convex.domains import SIMPLEX, Domain
from tightrope.convex.vectors import LARGEST, Floats, dot, total, weighted_squares

BROKEN, UNSORTED, SORTED = range(3)


class Matrix(State):
    """The rows of J that one constraint gives: dense, or compressed by row with sorted columns."""

    first: Int
    height: Int
    is_sparse: Flag
    dense: Reals2
    entries: Reals
    columns: Ints
    starts: Ints

    def fill(self, matrix: Any) -> None:
        self.is_sparse = is_sparse = not isinstance(matrix, np.ndarray)
        if is_sparse:
            self.entries, self.columns, self.starts = matrix.data, matrix.indices, matrix.indptr
        else:
            self.dense = matrix

    def sparse(self, width: int) -> Any:
        from scipy.sparse import csr_array

        source = (self.entries, self.columns, self.starts) if self.is_sparse else self.dense
        return csr_array(source, shape=(self.height, width))


class _SavedMatrix:
    """The schema of a `Matrix`: an array, or the three arrays of its compressed rows."""

    def dump(self, value: Matrix) -> Any:
        return (
            {"entries": value.entries, "columns": value.columns, "starts": value.starts}
            if value.is_sparse
            else value.dense
        )

    def load(self, saved: Any, current: Any, sizes: Sizes) -> Matrix:
        matrix = Matrix()
        if isinstance(saved, np.ndarray):
            matrix.dense = reals("height coordinates").load(saved, None, sizes)
            matrix.height = len(matrix.dense)
            return matrix
        fields = {"entries": reals("entries"), "columns": wholes("entries"), "starts": wholes("starts")}
        expect_fields(saved, *fields)
        for name, entry in fields.items():
            setattr(matrix, name, entry.load(saved[name], None, sizes))
        matrix.is_sparse, matrix.height = True, len(matrix.starts) - 1
        expect(index_order(matrix.columns, matrix.starts, sizes["coordinates"]) == SORTED, "compressed, sorted rows")
        return matrix


class Rows(State):
    """Every constraint's rows, in order."""

    addresses: Ints  # of `matrices`
    template: Matrix  # tells compiled code what is at those addresses
    offsets: Reals
    limits: Reals  # for each side: the upper limit, or minus the lower one
    varies: Flags  # the row is not a fixed linear one
    any_varies: Flag

    _schema: ClassVar = {
        "matrices": Each("constraints", _SavedMatrix()),
        "offsets": reals("rows"),
        "limits": reals("sides", at_least=-LARGEST, infinite=True),
        "varies": flags("rows"),
    }

    def __init__(self) -> None:
        self.matrices: list[Matrix] = []
        self._index()

    def extend(self, heights: list[int], varies: list[bool]) -> None:
        """Add absent rows for further constraints."""
        added, first = [], len(self.offsets)
        for height in heights:
            added.append(matrix := Matrix())
            matrix.first, matrix.height, matrix.is_sparse = first, height, True
            matrix.starts = np.zeros(height + 1, np.int64)
            first += height
        self.matrices = self.matrices + added
        self.offsets = np.append(self.offsets, np.zeros(sum(heights)))
        self.limits = np.append(self.limits, np.full(2 * sum(heights), np.inf))
        self.varies = np.append(self.varies, np.repeat(np.array(varies, bool), heights))
        self._index()

    def write(self, number: int, jacobian: Any, offsets: Floats | float, limits: Floats) -> None:
        """Set one constraint's rows. They keep `jacobian`, which must be nobody else's."""
        matrix = self.matrices[number]
        matrix.fill(jacobian)
        first = matrix.first
        end = first + jacobian.shape[0]
        self.offsets[first:end] = offsets
        self.limits[2 * first : 2 * end] = limits.ravel()

    def jacobian(self, width: int) -> Any:
        """J as a SciPy sparse array."""
        from scipy.sparse import csr_array, vstack

        return vstack([csr_array((0, width)), *(matrix.sparse(width) for matrix in self.matrices)], format="csr")

    def _restored(self, sizes: Sizes) -> None:
        first = 0
        for matrix in self.matrices:
            matrix.first, first = first, first + matrix.height
        expect(first == sizes["rows"] and 2 * first == sizes["sides"], "an offset and two limits for each row")
        self._index()

    def _index(self) -> None:
        self.any_varies = bool(self.varies.any())
        self.template, self.addresses = Matrix(), np.array([matrix._address for matrix in self.matrices])


@compiled
def index_order(columns: Any, starts: Any, width: int) -> int:
    """Whether the indices of compressed rows are in range, and if so, whether each row's columns rise."""
    if len(starts) == 0 or starts[0] != 0 or starts[len(starts) - 1] > len(columns):
        return BROKEN
    for i in range(1, len(starts)):
        if starts[i] < starts[i - 1]:
            return BROKEN
    order = SORTED
    for i in range(1, len(starts)):
        for k in range(starts[i - 1], starts[i]):
            if not 0 <= columns[k] < width:
                return BROKEN
            if k > starts[i - 1] and columns[k] <= columns[k - 1]:
                order = UNSORTED
    return order


@inlined
def is_present(rows: Rows, side: int) -> bool:
    return bool(rows.limits[side] < math.inf)


@inlined
def _sparse_row(matrix: Matrix, i: int) -> tuple[Floats, Ints]:
    """Its entries and columns. Indexing with a column as unsigned spares numba's test for a negative index."""
    first, end = matrix.starts[i], matrix.starts[i + 1]
    return matrix.entries[first:end], matrix.columns[first:end]


@routine
def measure(rows: Rows, point: Floats, excess: Floats) -> None:
    """g(point) for every side."""
    limits = rows.limits
    for address in rows.addresses:
        matrix = state_at(address, rows.template)
        for i in range(matrix.height):
            if matrix.is_sparse:
                value, (entries, columns) = 0.0, _sparse_row(matrix, i)
                for k in range(len(entries)):
                    value += entries[k] * point[columns[k]]
            else:
                value = dot(matrix.dense[i], point)
            row = matrix.first + i
            value += rows.offsets[row]
            excess[2 * row] = value - limits[2 * row] if is_present(rows, 2 * row) else 0.0
            excess[2 * row + 1] = -value - limits[2 * row + 1] if is_present(rows, 2 * row + 1) else 0.0


@routine
def pull(rows: Rows, prices: Floats, slope: Floats) -> None:
    """Add to `slope` the gradient of Σ price × g."""
    for address in rows.addresses:
        matrix = state_at(address, rows.template)
        for i in range(matrix.height):
            side = 2 * (matrix.first + i)
            weight = prices[side] * is_present(rows, side) - prices[side + 1] * is_present(rows, side + 1)
            if weight == 0.0:
                continue
            if matrix.is_sparse:
                entries, columns = _sparse_row(matrix, i)
                for k in range(len(entries)):
                    slope[columns[k]] += weight * entries[k]
            else:
                entries = matrix.dense[i]
                for j in range(len(slope)):
                    slope[j] += weight * entries[j]


@routine
def responses(rows: Rows, domain: Domain, steps: Floats, wanted: Floats, result: Floats) -> None:
    """For each row, Σ step × entry² along the domain: how far its value moves when its price rises by one.

    A row is skipped, and gets zero, unless `wanted` is positive for one of its sides.
    """
    for address in rows.addresses:
        matrix = state_at(address, rows.template)
        for i in range(matrix.height):
            row = matrix.first + i
            whole, common = 0.0, 0.0
            if wanted[2 * row] > 0.0 or wanted[2 * row + 1] > 0.0:
                if matrix.is_sparse:
                    whole, common = _sparse_response(matrix, i, domain, steps)
                else:
                    whole, common = _dense_response(matrix.dense[i], domain, steps)
            result[row] = whole - common if whole - common > 1e-13 * whole else 0.0  # less is only rounding


@inlined
def _dense_response(entries: Floats, domain: Domain, steps: Floats) -> tuple[float, float]:
    common = 0.0
    for block in range(len(domain.sizes)):
        if domain.blocks[block, 0] == SIMPLEX:
            common += _common(domain, block, steps, total(entries[domain.blocks[block, 1] : domain.blocks[block, 2]]))
    return weighted_squares(entries, steps), common


@inlined
def _sparse_response(matrix: Matrix, i: int, domain: Domain, steps: Floats) -> tuple[float, float]:
    whole, common, within = 0.0, 0.0, 0.0
    entries, columns = _sparse_row(matrix, i)
    for k in range(len(entries)):
        whole += steps[columns[k]] * entries[k] ** 2
    for k in range(len(entries) if len(domain.sizes) else 0):
        block = domain.simplex_of[columns[k]]
        if block >= 0:
            within += entries[k]
            if k + 1 == len(entries) or columns[k + 1] >= domain.blocks[block, 2]:
                common += _common(domain, block, steps, within)
                within = 0.0
    return whole, common


@inlined
def _common(domain: Domain, block: int, steps: Floats, within: float) -> float:
    """The part of a response that comes from what `flatten` removes, given the row's sum over a simplex."""
    first, end = domain.blocks[block, 1], domain.blocks[block, 2]
    return float(steps[first] * within**2 / (end - first))

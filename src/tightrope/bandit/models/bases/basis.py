"""From a raw row to the numbers that a linear model is linear in. `choosing.py` picks the basis."""

import math
from typing import Any

import numpy as np

from tightrope._jit.compiling import compiled, inlined, routine
from tightrope._jit.simd import aligned, dot, padded
from tightrope._jit.state import Int, Ints, Ints2, Reals, Reals2, Singles, Singles2, State

# What each entry of the basis is. Entries of one kind share a prior.
CONSTANT, NUMBER, RANK, FLAG, LABEL, PAIR, COMPONENT, SMOOTH, MEDIUM, ROUGH = range(10)
KINDS = 10


class Basis(State):
    """The terms are, in order: 1, standardised numbers, ranks, flags, labels and products of two terms.

    The basis is the terms (or, if there are too many, their principal components), then any kernel features.
    """

    number_column: Ints
    centre: Reals
    scale: Reals
    reach: Reals  # standardised values are clipped here, so that one wild value cannot ruin a fit
    rank_column: Ints
    knots: Reals2  # quantiles of each skewed column
    scores: Reals2  # the rank term at each knot
    flag_column: Ints  # the term is 1 where the column is missing, or where it is present
    flag_missing: Ints
    label_column: Ints
    label_start: Ints  # each column's range in `codes`
    codes: Reals  # sorted within each column
    pairs: Ints2

    components: Singles2
    metric: Singles2  # from the terms to the space in which the kernel measures distance
    landmarks: Singles2
    norms: Singles
    whitening: Singles2
    middle: Singles  # the mean similarity to each landmark

    linear: Int  # entries before the kernel features
    terms: Singles
    point: Singles
    similarity: Singles

    def __init__(self) -> None:
        self.kinds = np.array([CONSTANT])
        self.columns = np.array([-1])  # the raw column behind each term
        self.usual = np.zeros((2, 0))  # each raw column's range when the basis was chosen
        self.linear, self.terms = 1, aligned(padded(1))

    def matrix(self, x: np.ndarray) -> np.ndarray:
        """The basis at each row of `x`."""
        out = aligned(len(x), padded(len(self.kinds)))
        _expand_rows(self, np.ascontiguousarray(x), out)
        return out[:, : len(self.kinds)]


@routine
def expand(basis: Basis, x: np.ndarray, out: np.ndarray) -> None:
    terms = basis.terms if len(basis.components) else out
    _fill_terms(basis, x, terms)
    for i in range(len(basis.components)):
        out[i] = dot(terms, basis.components[i])
    if len(basis.whitening):
        point, similarity = basis.point, basis.similarity
        for i in range(len(basis.metric)):
            point[i] = dot(basis.metric[i], terms)
        for j in range(len(basis.landmarks)):
            similarity[j] = dot(point, basis.landmarks[j])
        norm, norms, middle = dot(point, point), basis.norms, basis.middle
        for j in range(len(basis.landmarks)):
            similarity[j] = likeness(norm + norms[j] - similarity[j] - similarity[j]) - middle[j]
        for i in range(len(basis.whitening)):
            out[basis.linear + i] = dot(similarity, basis.whitening[i])


@inlined
def likeness(squared_distance: Any) -> Any:
    """The rational quadratic kernel: a mixture of bell curves of all widths."""
    base = np.float32(1) + np.float32(0.5) * squared_distance
    return np.float32(1) / (base * base)


@inlined
def _fill_terms(basis: Basis, x: np.ndarray, terms: np.ndarray) -> None:
    terms[0], at = 1, 1
    columns, centre, scale, reach = basis.number_column, basis.centre, basis.scale, basis.reach
    if len(columns) == len(x):  # the usual case, which needs no look-up and so is vectorised
        for i in range(len(columns)):
            terms[1 + i] = _standardised(x[i], centre[i], scale[i], reach[i])
    else:
        for i, column in enumerate(columns):
            terms[1 + i] = _standardised(x[column], centre[i], scale[i], reach[i])
    at += len(columns)
    if at == basis.linear and not len(basis.components):
        return
    for i, column in enumerate(basis.rank_column):
        terms[at + i] = 0.0 if math.isnan(x[column]) else _interpolate(basis.knots[i], basis.scores[i], x[column])
    at += len(basis.rank_column)
    for i, column in enumerate(basis.flag_column):
        terms[at + i] = math.isnan(x[column]) == basis.flag_missing[i]
    at += len(basis.flag_column)
    for i in range(len(basis.codes)):
        terms[at + i] = 0
    for i, column in enumerate(basis.label_column):
        found = _search(basis.codes, basis.label_start[i], basis.label_start[i + 1], x[column])
        if basis.codes[found] == x[column]:
            terms[at + found] = 1
    at += len(basis.codes)
    for i in range(len(basis.pairs)):
        terms[at + i] = terms[basis.pairs[i, 0]] * terms[basis.pairs[i, 1]]


@inlined
def _standardised(value: float, centre: float, scale: float, reach: float) -> float:
    clipped = min(max((value - centre) * scale, -reach), reach)
    return 0.0 if math.isnan(value) else clipped


@inlined
def _search(values: np.ndarray, low: int, high: int, value: float) -> int:
    """The last position in [low, high) that holds at most `value`, or `low`."""
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if values[middle] <= value else (low, middle)
    return low


@inlined
def _interpolate(knots: np.ndarray, scores: np.ndarray, value: float) -> float:
    i = _search(knots, 0, len(knots), value)
    if value <= knots[i] or i == len(knots) - 1:
        return float(scores[i])
    return float(scores[i] + (scores[i + 1] - scores[i]) * (value - knots[i]) / (knots[i + 1] - knots[i]))


@compiled
def _expand_rows(basis: Basis, x: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(x)):
        expand(basis, x[row], out[row])

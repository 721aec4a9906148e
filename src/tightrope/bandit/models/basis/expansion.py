"""From a raw row to the numbers that a linear model is linear in. `selection.py` picks the basis."""

import math
from typing import Any, ClassVar

import numpy as np

from tightrope._jit.compiling import compiled_loop, inlined, routine
from tightrope._jit.simd import aligned, dot, padded
from tightrope._jit.state import Int, Ints, Ints2, Reals, Reals2, Singles, Singles2, State
from tightrope._persist.schema import Entry, Sizes, expect, reals, wholes
from tightrope.bandit.models.saving import as_vectors
from tightrope.bandit.models.work import PASS, Work, blocks, finish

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

    _schema: ClassVar[dict[str, Entry]] = {
        "kinds": wholes("entries", below=KINDS),
        "usual": reals("2 seen_inputs", missing=True),
        "number_column": wholes("numbers", below="inputs"),
        "centre": reals("numbers"),
        "scale": reals("numbers"),
        "reach": reals("numbers", at_least=0),
        "rank_column": wholes("ranks", below="inputs"),
        "knots": reals("ranks knots"),
        "scores": reals("ranks knots"),
        "flag_column": wholes("flags", below="inputs"),
        "flag_missing": wholes("flags", below=2),
        "label_column": wholes("label_columns", below="inputs"),
        "label_start": wholes("label_bounds"),
        "codes": reals("codes"),
        "pairs": wholes("pairs 2"),
        "components": reals("components component_length"),
        "metric": reals("dimensions metric_length"),
        "landmarks": reals("landmarks landmark_length"),
        "norms": reals("landmarks", at_least=0),
        "middle": reals("landmarks"),
        "whitening": reals("kernel_features whitening_length"),
    }

    def __init__(self) -> None:
        self.kinds = np.array([CONSTANT])
        self.columns = np.array([-1])  # the raw column behind each term, while the basis is being chosen
        self.usual = np.zeros((2, 0))  # each raw column's range when the basis was chosen
        self.linear, self.terms = 1, aligned(padded(1))
        self.label_start, self.pairs = np.zeros(1, int), np.zeros((0, 2), int)

    def _restored(self, sizes: Sizes) -> None:
        single = 1 + sizes["numbers"] + sizes["ranks"] + sizes["flags"] + sizes["codes"]
        terms, bounds = single + sizes["pairs"], self.label_start
        self.linear = sizes["components"] or terms
        expect(sizes["entries"] == self.linear + sizes["kernel_features"], "a kind for each entry")
        expect(sizes["knots"] or not sizes["ranks"], "knots for each rank")
        expect(len(bounds) == sizes["label_columns"] + 1 and (np.diff(bounds) > 0).all(), "codes for each label column")
        expect(bounds[0] == 0 and bounds[-1] == sizes["codes"], "a column for each code")
        expect((self.pairs < single).all(), "pairs of single terms")
        self.components = as_vectors(self.components, terms, "components")
        self.metric = as_vectors(self.metric, terms, "directions")
        self.landmarks = as_vectors(self.landmarks, sizes["dimensions"], "landmarks")
        self.whitening = as_vectors(self.whitening, sizes["landmarks"], "kernel features")
        self.terms, self.point = aligned(padded(terms)), aligned(padded(sizes["dimensions"]))
        self.similarity = aligned(padded(sizes["landmarks"]))

    def matrix(self, x: np.ndarray) -> np.ndarray:
        """The basis at each row of `x`."""
        return finish(self.matrix_at(np.ascontiguousarray(x), np.arange(len(x))))

    def matrix_at(self, x: np.ndarray, places: np.ndarray) -> Work[np.ndarray]:
        """The basis at these rows of `x`."""
        out = aligned(len(places), padded(len(self.kinds)))
        each = 2 * PASS * len(self.terms) + (self.components.size + self.metric.size) / 2
        for block in blocks(len(places), 2 * len(self.terms)):
            _expand_rows(self, x, places[block], out[block])
            yield each * len(out[block])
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
            similarity[j] = rational_quadratic(norm + norms[j] - similarity[j] - similarity[j]) - middle[j]
        for i in range(len(basis.whitening)):
            out[basis.linear + i] = dot(similarity, basis.whitening[i])


@inlined
def rational_quadratic(squared_distance: Any) -> Any:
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


@compiled_loop
def _expand_rows(basis: Basis, x: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(places)):
        expand(basis, x[places[row]], out[row])

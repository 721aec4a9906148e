"""Choose a basis from a sample of raw rows, so that the user scales and encodes nothing."""

from statistics import NormalDist

import numpy as np

from tightrope._jit.simd import aligned, padded
from tightrope._utils.arrays import grown
from tightrope.bandit.models.base import Layout
from tightrope.bandit.models.basis.expansion import COMPONENT, CONSTANT, FLAG, LABEL, NUMBER, PAIR, RANK, Basis
from tightrope.bandit.models.history import Sample
from tightrope.bandit.models.work import CALLS, PASS, Work, blocks

_LEVELS = np.linspace(-2.5, 2.5, 21)
_QUANTILES = np.array([NormalDist().cdf(level) for level in _LEVELS])
_MOST_LABELS, _RARE = 256, 0.001  # of a key; the share of the rows below which a label is not worth a term
_MOST_PAIRS = 256
_PASSES = 8  # over the rows, to describe their columns
_ENOUGH = 2048  # rows for the costlier statistics
_SKEWED, _HEAVY_TAILED = 0.7, 6.0  # the skewness or kurtosis, beyond chance, at which a column's rank is a term too
# A basis is stale once this share of the rows lies outside a column's range, or holds a new key or label.
_OUTSIDE, _NEW = 0.3, 0.005


def linear_basis(ring: Sample, places: np.ndarray, layout: Layout, most: int) -> Work[Basis]:
    """A basis of at most `most` entries, for the rows at these places."""
    pieces = []
    for block in blocks(len(layout.labels), len(places) // 2) or [slice(0, 0)]:
        pieces.append(_describe(x := ring.x[places, block], layout.labels[block]))
        yield _PASSES * PASS * x.size + CALLS
    basis = _joined(pieces)
    parts = {
        CONSTANT: [-1],
        NUMBER: basis.number_column,
        RANK: basis.rank_column,
        FLAG: basis.flag_column,
        LABEL: np.repeat(basis.label_column, np.diff(basis.label_start)),
    }
    _set_terms(basis, parts)
    if layout.of_action.any():
        basis.pairs = yield from _telling_pairs(basis, ring, places, layout)
        _set_terms(basis, parts | {PAIR: [-1] * len(basis.pairs)})
    if basis.linear > most:
        yield from _reduce(basis, (yield from basis.matrix_at(ring.x, places[-_ENOUGH:])), min(most, 256))
    return basis


def is_stale(basis: Basis, x: np.ndarray, rows: np.ndarray, layout: Layout) -> bool:
    """Whether these rows of `x` hold something that the basis cannot express: a new key, label or range of values."""
    low, high = grown(basis.usual, 2, len(layout.labels), fill=np.nan)
    varied = low < high
    # A large share of the rows shows in a few hundred of them. An odd stride sees both of two alternating sources.
    for columns, step, share, fewest in ((varied, len(rows) // 256 | 1, _OUTSIDE, 8), (~varied, 1, _NEW, 4)):
        columns = np.flatnonzero(columns & ~layout.labels)
        values = x[rows[::step, None], columns]
        outside = ~np.isnan(values) & ~((low[columns] <= values) & (values <= high[columns]))
        if (outside.sum(0) >= max(share * len(values), fewest)).any():
            return True
    for column in np.flatnonzero(layout.labels):
        values = x[rows, column]
        new = values[
            ~np.isnan(values) & ~np.isin(values, basis.codes) & ~((values == low[column]) & (values == high[column]))
        ]
        if len(new) and np.unique(new, return_counts=True)[1].max() >= max(_NEW * len(rows), 4):
            return True
    return False


def _describe(x: np.ndarray, is_label: np.ndarray) -> Basis:
    """What a basis needs to know of some columns."""
    basis, present = Basis(), (~np.isnan(x)).mean(0)
    basis.usual = np.array([np.fmin.reduce(x), np.fmax.reduce(x)])
    basis.number_column = np.flatnonzero(~is_label & (basis.usual[0] < basis.usual[1]))
    _standardise(basis, x if np.isnan(x[-_ENOUGH:]).any() else x[-_ENOUGH:])
    basis.flag_column = np.flatnonzero(~is_label & (present > 0) & (present < 1))
    basis.flag_missing = present[basis.flag_column] > 0.5
    _choose_labels(basis, x, np.flatnonzero(is_label))
    return basis


def _joined(pieces: list[Basis]) -> Basis:
    basis = pieces[0]
    for piece in pieces[1:]:
        for name in ("number_column", "rank_column", "flag_column", "label_column"):
            setattr(basis, name, np.r_[getattr(basis, name), getattr(piece, name) + basis.usual.shape[1]])
        basis.label_start = np.r_[basis.label_start, piece.label_start[1:] + len(basis.codes)]
        for name in ("centre", "scale", "reach", "knots", "scores", "flag_missing", "codes"):
            setattr(basis, name, np.concatenate([getattr(basis, name), getattr(piece, name)]))
        basis.usual = np.c_[basis.usual, piece.usual]
    return basis


def _standardise(basis: Basis, x: np.ndarray) -> None:
    low, high = basis.usual[:, basis.number_column]
    x = x[:, basis.number_column]
    present = ~np.isnan(x)
    count = np.maximum(present.sum(0), 1)
    basis.centre = low + np.where(present, x - low, 0).sum(0) / count
    z = np.where(present, (x - basis.centre) / (high - low), 0)
    squares = z * z
    deviation = np.sqrt(np.maximum(squares.sum(0) / count, 0.25 / max(len(x), 1)))
    basis.scale, basis.reach = 1 / (deviation * np.maximum(high - low, 1e-290)), 2 / deviation + 2
    skew, kurtosis = (squares * z).sum(0) / count / deviation**3, (squares**2).sum(0) / count / deviation**4
    chance = np.sqrt(6 / count)
    skewed = np.flatnonzero((abs(skew) > _SKEWED + 2 * chance) | (kurtosis > _HEAVY_TAILED + 4 * chance))
    ordered = {i: np.sort(x[present[:, i], i]) for i in skewed.tolist()}
    ordered = {i: values for i, values in ordered.items() if np.count_nonzero(np.diff(values)) > 2}
    basis.rank_column = basis.number_column[list(ordered)]
    basis.knots, basis.scores = np.zeros((2, len(ordered), len(_LEVELS)))
    for row, values in enumerate(ordered.values()):
        knots = basis.knots[row] = np.interp(_QUANTILES * (len(values) - 1), np.arange(len(values)), values)
        scores = np.interp(values, knots, _LEVELS)
        basis.scores[row] = (_LEVELS - scores.mean()) / max(scores.std(), 0.3)


def _choose_labels(basis: Basis, x: np.ndarray, columns: np.ndarray) -> None:
    chosen = {}
    for column in columns:
        codes, counts = np.unique(x[~np.isnan(x[:, column]), column], return_counts=True)
        order = np.argsort(-counts, kind="stable")[:_MOST_LABELS]
        if len(kept := np.sort(codes[order][(counts[order] > max(_RARE * len(x), 1)) & (counts[order] < len(x))])):
            chosen[column] = kept
    basis.label_column = np.array(list(chosen), int)
    basis.label_start = np.cumsum([0, *map(len, chosen.values())])
    basis.codes = np.concatenate([[], *chosen.values()])


def _set_terms(basis: Basis, parts: dict[int, object]) -> None:
    columns = [np.asarray(part, int) for part in parts.values()]
    basis.kinds, basis.columns = np.repeat(list(parts), list(map(len, columns))), np.concatenate(columns)
    basis.linear, basis.terms = len(basis.kinds), aligned(padded(len(basis.kinds)))


def _telling_pairs(basis: Basis, ring: Sample, places: np.ndarray, layout: Layout) -> Work[np.ndarray]:
    """Products of a context's term and an action's. Without them, every context ranks the actions alike."""
    terms, of_action = (yield from basis.matrix_at(ring.x, places)), layout.of_action[basis.columns]
    left, right = (np.flatnonzero(side & (basis.columns >= 0)) for side in (~of_action, of_action))
    evidence = np.zeros((len(left), len(right)))
    for y in ring.y[places].T:
        seen = ~np.isnan(y)
        if seen.any() and y[seen].std() > 0:
            weighted = terms[seen][:, right] * ((y[seen] - y[seen].mean()) / y[seen].std())[:, None]
            evidence += (terms[seen][:, left].T @ weighted) ** 2 / ((terms[seen][:, left] ** 2).T @ weighted**2 + 1)
            yield _PASSES * PASS * terms.size
    best = np.sort(np.argsort(-evidence, axis=None, kind="stable")[:_MOST_PAIRS])
    return np.column_stack([left[best // max(len(right), 1)], right[best % max(len(right), 1)]])


def _reduce(basis: Basis, terms: np.ndarray, size: int) -> Work[None]:
    """Keep the leading principal components of the terms."""
    mean, size = terms.mean(0), min(size, len(terms))
    terms -= mean
    random, sketch, span = np.random.default_rng(0), *np.zeros((2, terms.shape[1], size - 1))
    for rows in (terms[block] for block in blocks(*terms.shape)):
        sketch += rows.T @ random.normal(size=(len(rows), size - 1))
        yield rows.size * size
    for rows in (terms[block] for block in blocks(*terms.shape)):
        span += rows.T @ (rows @ sketch)
        yield 2 * rows.size * size
    span, _ = np.linalg.qr(span)
    yield span.size * size
    components = aligned(size, len(basis.terms))
    components[1:, : len(mean)] = span.T
    components[:, 0] = 1, *(-span.T @ mean)
    basis.components, basis.linear = components, size
    basis.kinds = np.array([CONSTANT] + [COMPONENT] * (size - 1))

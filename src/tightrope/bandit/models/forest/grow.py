"""Grow extremely randomised trees on one arm's errors."""

import numpy as np

from tightrope._jit.compiling import compiled_loop, inlined
from tightrope._jit.simd import add_above, aligned
from tightrope._jit.state import Flags2, Ints, Ints2, Real, Reals, Singles, Singles2, State
from tightrope.bandit.models.forest.predict import ERROR, HESSIAN, JUMP, TERM, THRESHOLD
from tightrope.bandit.models.work import Work

_SMALLEST = 5  # rows, for a node to be split
_DEEPEST = 12  # deeper trees predict no better, and are slower to walk
_SEEN = 0.7  # the share of the rows that choose a tree's splits
_ROW_COST, _TERM_COST = 800, 8  # of one tree, in multiply-adds for each row, and each of its terms


class _Workspace(State):
    x: Singles2
    error: Reals
    hessian: Reals
    prior: Real
    seen: Flags2  # (trees, rows)
    draws: Reals  # between 0 and 1

    nodes: Singles2
    unseen: Reals  # the sum of each row's predictions by the trees that have not seen it

    rows: Ints  # ordered so that each node's are together
    spans: Ints2  # of `rows`, for each node of the current tree
    thresholds: Singles
    errors_above: Singles
    hessians_above: Singles
    gains: Singles


def grow(
    x: np.ndarray, error: np.ndarray, hessian: np.ndarray, prior: float, trees: int, random: np.random.Generator
) -> Work[tuple[np.ndarray, np.ndarray]]:
    """The nodes, and each row's error as predicted without it. A leaf predicts Σ error / (Σ hessian + prior)."""
    work, (rows, terms) = _Workspace(), x.shape
    work.x, work.error, work.hessian, work.prior = x, error, hessian, prior
    work.seen, work.draws = random.random((trees, rows), np.float32) < _SEEN, random.random(1024)
    work.nodes, work.unseen = np.zeros((2 * trees * rows, 4), np.float32), np.zeros(rows)
    work.rows, work.spans = np.arange(rows), np.zeros((2 * rows, 2), int)
    work.thresholds, work.errors_above, work.hessians_above, work.gains = aligned(4, terms)
    used = trees  # the roots come first
    for tree in range(trees):
        used = _grow(work, tree, used)
        yield rows * (_ROW_COST + _TERM_COST * terms)
    return work.nodes[:used], work.unseen / np.maximum(trees - work.seen.sum(0), 1)


@compiled_loop
def _grow(work: _Workspace, tree: int, used: int) -> int:
    """Add a tree's nodes to those `used`, level by level. Returns how many there are then."""
    nodes, spans = work.nodes, work.spans
    before, k, depth, next_level = used - 1, 0, 0, 1
    spans[0, 0], spans[0, 1] = 0, len(work.rows)
    while before + k < used:
        node, start, stop = before + k if k else tree, spans[k, 0], spans[k, 1]
        rows, term, below = work.rows[start:stop], 0, 0
        if k == next_level:
            depth, next_level = depth + 1, used - before
        if len(rows) >= _SMALLEST and depth < _DEEPEST:
            term = _best_term(work, rows, work.seen[tree], node)
            below = _partition(work, rows, term)
        if 0 < below < len(rows):
            nodes[node, JUMP], nodes[node, TERM], nodes[node, THRESHOLD] = used - node, term, work.thresholds[term]
            spans[used - before, 0], spans[used - before, 1] = start, start + below
            spans[used - before + 1, 0], spans[used - before + 1, 1] = start + below, stop
            used += 2
        else:
            _make_leaf(work, rows, work.seen[tree], node)
        k += 1
    return used


@inlined
def _best_term(work: _Workspace, rows: np.ndarray, seen: np.ndarray, node: int) -> int:
    """Each term is tried at one threshold, halfway between two random rows."""
    thresholds, errors, hessians, gains = work.thresholds, work.errors_above, work.hessians_above, work.gains
    one = work.x[rows[int(work.draws[2 * node & 1023] * len(rows))]]
    other = work.x[rows[int(work.draws[2 * node + 1 & 1023] * len(rows))]]
    for j in range(len(gains)):
        thresholds[j], errors[j], hessians[j] = np.float32(0.5) * (one[j] + other[j]), 0, 0
    error = hessian = 0.0
    for row in rows:
        its_error, its_hessian = work.error[row] * seen[row], work.hessian[row] * seen[row]
        add_above(errors, its_error, work.x[row], thresholds)
        add_above(hessians, its_hessian, work.x[row], thresholds)
        error, hessian = error + its_error, hessian + its_hessian
    prior, term, best = work.prior, 0, -1.0
    for j in range(len(gains)):
        gain = errors[j] ** 2 / (hessians[j] + prior) + (error - errors[j]) ** 2 / (hessian - hessians[j] + prior)
        gains[j] = gain if one[j] != other[j] else -1
    for j in range(len(gains)):
        if gains[j] > best:
            term, best = j, gains[j]
    return term


@inlined
def _partition(work: _Workspace, rows: np.ndarray, term: int) -> int:
    """Move to the front the rows that are not above the term's threshold, and count them."""
    x, threshold, below = work.x, work.thresholds[term], 0
    for j in range(len(rows)):
        row = rows[j]
        rows[j], rows[below] = rows[below], row
        below += x[row, term] <= threshold
    return below


@inlined
def _make_leaf(work: _Workspace, rows: np.ndarray, seen: np.ndarray, node: int) -> None:
    error, hessian = 0.0, work.prior
    for row in rows:
        error, hessian = error + float(work.error[row]), hessian + float(work.hessian[row])
    work.nodes[node, ERROR], work.nodes[node, HESSIAN] = error, hessian
    for row in rows:
        work.unseen[row] += (not seen[row]) * (error - work.error[row]) / (hessian - work.hessian[row])

"""Grow extremely randomised trees on one arm's errors."""

import numpy as np

from tightrope._jit.compiling import compiled, inlined
from tightrope._jit.simd import add_above, aligned
from tightrope._jit.state import Flags2, Ints, Ints2, Real, Reals, Singles, Singles2, State
from tightrope.bandit.models.corrections.forest import ERROR, JUMP, MASS, TERM, THRESHOLD

_SMALLEST = 8  # rows, for a node to be split
_DEEPEST = 12  # deeper trees predict no better, and are slower to walk
_SEEN = 0.7  # the share of the rows that choose a tree's splits


class _Plot(State):
    x: Singles2
    error: Reals
    mass: Reals
    prior: Real
    seen: Flags2  # (trees, rows)
    draws: Reals  # between 0 and 1

    nodes: Singles2
    unseen: Reals  # the sum of each row's predictions by the trees that have not seen it

    rows: Ints  # ordered so that each node's are together
    spans: Ints2  # of `rows`, for each node of the current tree
    thresholds: Singles
    errors_above: Singles
    masses_above: Singles
    gains: Singles


def grow(
    x: np.ndarray, error: np.ndarray, mass: np.ndarray, prior: float, trees: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the nodes, and each row's error as predicted without it. A leaf predicts Σ error / (Σ mass + prior)."""
    plot, (rows, terms) = _Plot(), x.shape
    plot.x, plot.error, plot.mass, plot.prior = x, error, mass, prior
    plot.seen, plot.draws = random.random((trees, rows), np.float32) < _SEEN, random.random(1024)
    plot.nodes, plot.unseen = np.zeros((2 * trees * rows, 4), np.float32), np.zeros(rows)
    plot.rows, plot.spans = np.arange(rows), np.zeros((2 * rows, 2), int)
    plot.thresholds, plot.errors_above, plot.masses_above, plot.gains = aligned(4, terms)
    return plot.nodes[: _grow(plot)], plot.unseen / np.maximum(trees - plot.seen.sum(0), 1)


@compiled
def _grow(plot: _Plot) -> int:
    """The roots come first, and then each tree's other nodes, level by level. Returns how many there are."""
    nodes, spans, used = plot.nodes, plot.spans, len(plot.seen)
    for tree in range(len(plot.seen)):
        before, k, depth, next_level = used - 1, 0, 0, 1
        spans[0, 0], spans[0, 1] = 0, len(plot.rows)
        while before + k < used:
            node, start, stop = before + k if k else tree, spans[k, 0], spans[k, 1]
            rows, term, below = plot.rows[start:stop], 0, 0
            if k == next_level:
                depth, next_level = depth + 1, used - before
            if len(rows) >= _SMALLEST and depth < _DEEPEST:
                term = _best_term(plot, rows, plot.seen[tree], node)
                below = _partition(plot, rows, term)
            if 0 < below < len(rows):
                nodes[node, JUMP], nodes[node, TERM], nodes[node, THRESHOLD] = used - node, term, plot.thresholds[term]
                spans[used - before, 0], spans[used - before, 1] = start, start + below
                spans[used - before + 1, 0], spans[used - before + 1, 1] = start + below, stop
                used += 2
            else:
                _make_leaf(plot, rows, plot.seen[tree], node)
            k += 1
    return used


@inlined
def _best_term(plot: _Plot, rows: np.ndarray, seen: np.ndarray, node: int) -> int:
    """Each term is tried at one threshold, halfway between two random rows."""
    thresholds, errors, masses, gains = plot.thresholds, plot.errors_above, plot.masses_above, plot.gains
    one = plot.x[rows[int(plot.draws[2 * node & 1023] * len(rows))]]
    other = plot.x[rows[int(plot.draws[2 * node + 1 & 1023] * len(rows))]]
    for j in range(len(gains)):
        thresholds[j], errors[j], masses[j] = np.float32(0.5) * (one[j] + other[j]), 0, 0
    error = mass = 0.0
    for row in rows:
        its_error, its_mass = plot.error[row] * seen[row], plot.mass[row] * seen[row]
        add_above(errors, its_error, plot.x[row], thresholds)
        add_above(masses, its_mass, plot.x[row], thresholds)
        error, mass = error + its_error, mass + its_mass
    prior, term, best = plot.prior, 0, -1.0
    for j in range(len(gains)):
        gain = errors[j] ** 2 / (masses[j] + prior) + (error - errors[j]) ** 2 / (mass - masses[j] + prior)
        gains[j] = gain if one[j] != other[j] else -1
    for j in range(len(gains)):
        if gains[j] > best:
            term, best = j, gains[j]
    return term


@inlined
def _partition(plot: _Plot, rows: np.ndarray, term: int) -> int:
    """Move to the front the rows that are not above the term's threshold, and count them."""
    x, threshold, below = plot.x, plot.thresholds[term], 0
    for j in range(len(rows)):
        row = rows[j]
        rows[j], rows[below] = rows[below], row
        below += x[row, term] <= threshold
    return below


@inlined
def _make_leaf(plot: _Plot, rows: np.ndarray, seen: np.ndarray, node: int) -> None:
    error, mass = 0.0, plot.prior
    for row in rows:
        error, mass = error + float(plot.error[row]), mass + float(plot.mass[row])
    plot.nodes[node, ERROR], plot.nodes[node, MASS] = error, mass
    for row in rows:
        plot.unseen[row] += (not seen[row]) * (error - plot.error[row]) / (mass - plot.mass[row])

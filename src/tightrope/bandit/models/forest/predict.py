"""The trees at work: they predict a regression's error, and their leaves go on learning between fits."""

from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Ints, Ints2, Reals, Reals2, Singles2, State
from tightrope._persist.schema import Entry, Sizes, expect, reals, wholes

TREES = 16

# A node's entries. Its children lie JUMP and JUMP + 1 further on. A leaf has no jump, and holds its rows' sums.
JUMP, TERM, THRESHOLD, HESSIAN = range(4)
ERROR = THRESHOLD


class Forest(State):
    """Each outcome and arm may have its own trees, whose roots lie side by side."""

    trust: Reals  # (outcomes,): the weight of the trees' mean; 0 where they have not proved useful
    first: Ints2  # (outcomes, arms): the first root, or -1
    nodes: Singles2
    trees: int  # for each arm
    size: np.ndarray  # (outcomes, arms): how many nodes
    tried: np.ndarray  # (outcomes,): the model's rows when they were last grown
    latest: Reals2  # (outcomes, arms): the last correction
    leaves: Ints  # those last reached

    _schema: ClassVar[dict[str, Entry]] = {
        "trust": reals("outcomes", at_least=0),
        "nodes": reals("nodes 4"),
        "trees": wholes(at_least=1, below=1024),
        "size": wholes("outcomes arms"),
        "tried": wholes("outcomes"),
    }

    def __init__(self, outcomes: int, arms: int) -> None:
        self.trust, self.tried = np.zeros(outcomes), np.zeros(outcomes, int)
        self.latest = np.zeros((outcomes, arms))
        self.clear()

    def clear(self) -> None:
        shape, self.trees, self.leaves = self.latest.shape, TREES, np.arange(TREES)
        self.nodes, self.first, self.size = np.zeros((0, 4), np.float32), np.full(shape, -1), np.zeros(shape, int)
        self.latest = np.zeros(shape)

    def _restored(self, sizes: Sizes) -> None:
        jump, term = self.nodes[:, JUMP].astype(float), self.nodes[:, TERM]
        expect(self.size.sum() == len(jump), "an arm for each node")
        expect(
            ((self.size == 0) | (self.size >= self.trees)).all() and (self.size <= len(jump)).all(),
            "roots for each arm",
        )
        ends = np.repeat(self.size.cumsum(), self.size.ravel())
        expect(((jump == 0) | ((jump >= 1) & (jump + np.arange(len(jump)) + 1 < ends))).all(), "whole trees")
        expect(((term >= 0) & (term < sizes["entries"])).all(), "splits on entries of the basis")
        expect((self.nodes[jump == 0, HESSIAN] > 0).all(), "leaves of some weight")
        self.first, self.latest, self.leaves = firsts(self.size), np.zeros(self.size.shape), np.arange(self.trees)


def firsts(size: np.ndarray) -> np.ndarray:
    return np.where(size > 0, size.cumsum().reshape(size.shape) - size, -1)


@routine
def correction(forest: Forest, i: int, arm: int, phi: np.ndarray) -> float:
    """What to add to the regression's prediction."""
    if forest.first[i, arm] < 0 or forest.trust[i] == 0:
        return 0.0
    _descend(forest, forest.first[i, arm], phi)
    nodes, total = forest.nodes, 0.0
    for leaf in forest.leaves:
        total += nodes[leaf, ERROR] / nodes[leaf, HESSIAN]
    forest.latest[i, arm] = total * forest.trust[i] / len(forest.leaves)
    return float(forest.latest[i, arm])


@inlined
def add_error(forest: Forest, i: int, arm: int, error: float, hessian: float) -> None:
    """Teach the leaves that the last `correction` reached."""
    if forest.first[i, arm] >= 0 and forest.trust[i] > 0:
        for leaf in forest.leaves:
            forest.nodes[leaf, ERROR] += error
            forest.nodes[leaf, HESSIAN] += hessian


@inlined
def _descend(forest: Forest, first: int, phi: np.ndarray) -> None:
    """Find each tree's leaf. The trees go down together, so that their loads overlap."""
    nodes, leaves, moved = forest.nodes, forest.leaves, True
    for tree in range(len(leaves)):
        leaves[tree] = first + tree
    while moved:
        moved = False
        for tree in range(len(leaves)):
            node = leaves[tree]
            jump = int(nodes[node, JUMP])
            leaves[tree] += jump + ((jump > 0) & (phi[int(nodes[node, TERM])] > nodes[node, THRESHOLD]))
            moved |= jump > 0

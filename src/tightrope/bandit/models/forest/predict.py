"""The trees at work: they predict a regression's error, and their leaves go on learning between fits."""

from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Ints, Ints2, Reals, Reals2, Singles2, State
from tightrope._persist.schema import Entry, Sizes, expect, reals, wholes

TREES = 32

# A node's entries. Its children lie JUMP and JUMP + 1 further on. A leaf has no jump, and holds its rows' sums.
JUMP, TERM, THRESHOLD, HESSIAN = range(4)
ERROR = THRESHOLD


class Forest(State):
    """Each outcome and arm may have its own trees, whose roots lie side by side."""

    trust: Reals  # (outcomes,): the weight of the trees' mean; 0 where they have not proved useful
    first: Ints2  # (outcomes, arms): the first root, or -1
    nodes: Singles2
    latest: Reals2  # (outcomes, arms): the last correction
    leaves: Ints  # those last reached

    _schema: ClassVar[dict[str, Entry]] = {
        "trust": reals("outcomes", at_least=0),
        "nodes": reals("nodes 4"),
        "first": wholes("outcomes arms", at_least=-1, below="nodes"),
        "tried": wholes(),
    }

    def __init__(self, outcomes: int, arms: int) -> None:
        self.trust, self.first, self.leaves = np.zeros(outcomes), np.full((outcomes, arms), -1), np.arange(TREES)
        self.nodes, self.latest = np.zeros((0, 4), np.float32), np.zeros((outcomes, arms))
        self.tried = 0  # the model's rows when trees were last grown

    def _restored(self, sizes: Sizes) -> None:
        jump, term = self.nodes[:, JUMP].astype(float), self.nodes[:, TERM]
        expect((self.first[self.first >= 0] + TREES <= len(jump)).all(), f"{TREES} roots for each arm")
        expect(((jump == 0) | ((jump >= 1) & (jump + np.arange(len(jump)) + 1 < len(jump)))).all(), "whole trees")
        expect(((term >= 0) & (term < sizes["entries"])).all(), "splits on entries of the basis")
        expect((self.nodes[jump == 0, HESSIAN] > 0).all(), "leaves of some weight")
        self.latest = np.zeros(self.first.shape)


@routine
def correction(forest: Forest, i: int, arm: int, phi: np.ndarray) -> float:
    """What to add to the regression's prediction."""
    if forest.first[i, arm] < 0:
        return 0.0
    _descend(forest, forest.first[i, arm], phi)
    nodes, total = forest.nodes, 0.0
    for leaf in forest.leaves:
        total += nodes[np.uint64(leaf), ERROR] / nodes[np.uint64(leaf), HESSIAN]
    forest.latest[i, arm] = total * forest.trust[i] / TREES
    return float(forest.latest[i, arm])


@inlined
def add_error(forest: Forest, i: int, arm: int, error: float, hessian: float) -> None:
    """Teach the leaves that the last `correction` reached."""
    if forest.first[i, arm] >= 0:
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
            node = np.uint64(leaves[tree])
            jump = int(nodes[node, JUMP])
            leaves[tree] += jump + ((jump > 0) & (phi[np.uint64(int(nodes[node, TERM]))] > nodes[node, THRESHOLD]))
            moved |= jump > 0

"""The trees at work: they predict a regression's error, and their leaves go on learning between plantings."""

import numpy as np

from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Ints, Ints2, Reals, Reals2, Singles2, State

TREES = 32

# A node's entries. Its children lie JUMP and JUMP + 1 further on. A leaf has no jump, and holds its rows' sums.
JUMP, TERM, THRESHOLD, MASS = range(4)
ERROR = THRESHOLD


class Forest(State):
    """Each outcome and arm may have its own trees, whose roots lie side by side."""

    trust: Reals  # (outcomes,): the weight of the trees' mean; 0 where they have not proved useful
    first: Ints2  # (outcomes, arms): the first root, or -1
    nodes: Singles2
    latest: Reals2  # (outcomes, arms): the last correction
    leaves: Ints  # those last reached

    def __init__(self, outcomes: int, arms: int) -> None:
        self.trust, self.first, self.leaves = np.zeros(outcomes), np.full((outcomes, arms), -1), np.arange(TREES)
        self.nodes, self.latest = np.zeros((0, 4), np.float32), np.zeros((outcomes, arms))
        self.tried = 0  # the model's rows when trees were last grown


@routine
def correction(forest: Forest, i: int, arm: int, phi: np.ndarray) -> float:
    """What to add to the regression's prediction."""
    if forest.first[i, arm] < 0:
        return 0.0
    _descend(forest, forest.first[i, arm], phi)
    nodes, total = forest.nodes, 0.0
    for leaf in forest.leaves:
        total += nodes[np.uint64(leaf), ERROR] / nodes[np.uint64(leaf), MASS]
    forest.latest[i, arm] = total * forest.trust[i] / TREES
    return float(forest.latest[i, arm])


@inlined
def add_error(forest: Forest, i: int, arm: int, error: float, mass: float) -> None:
    """Teach the leaves that the last `correction` reached."""
    if forest.first[i, arm] >= 0:
        for leaf in forest.leaves:
            forest.nodes[leaf, ERROR] += error
            forest.nodes[leaf, MASS] += mass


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

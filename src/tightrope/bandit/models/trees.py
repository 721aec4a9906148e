"""Gradient-boosted trees: grown by LightGBM, then kept as plain arrays that a compiled step walks."""

import math
from typing import Any, ClassVar

import numpy as np

from tightrope._jit.compiling import compiled_loop, inlined
from tightrope._jit.state import Int, Ints, Ints2, Reals2, step
from tightrope._persist.schema import Entry, Sizes, expect, reals, wholes
from tightrope._utils.arrays import grown
from tightrope._utils.errors import require
from tightrope._utils.validation import number, whole
from tightrope.bandit.models.base import Layout
from tightrope.bandit.models.fitted import Fitted, look_at, noise, outline
from tightrope.bandit.round import Round


class Trees(Fitted):
    """Boosted regression trees for each action, or one set of them under action features. Needs the `trees` extra.

    Args:
        trees: The most trees in a fit. Boosting stops sooner once no split stands out from the noise.
        depth: The most splits on the way to a leaf.
        learning_rate: The fraction of each tree that is kept.
    """

    products = False

    trees: int
    depth: Int
    learning_rate: float
    n_trees: Ints  # each arm's number of trees
    # By arm, a complete binary tree after another. Node n has the children 2n and 2n + 1, and the root is node 1.
    feature: Ints2
    threshold: Reals2
    leaf: Reals2

    _schema: ClassVar[dict[str, Entry]] = {
        "n_trees": wholes("arms", below=2**16),
        "feature": wholes("arms nodes", below="entries"),
        "threshold": reals("arms nodes", infinite=True),
        "leaf": reals("arms nodes"),
    }

    def __init__(self, trees: int = 100, depth: int = 4, learning_rate: float = 0.1) -> None:
        require("lightgbm", "trees")
        self.trees, self.depth = whole("trees", trees, at_most=2000), whole("depth", depth, at_most=8)
        self.learning_rate = number("learning_rate", learning_rate, above=0, at_most=1)
        self._arguments = {"trees": self.trees, "depth": self.depth, "learning_rate": self.learning_rate}

    def _restored(self, sizes: Sizes) -> None:
        super()._restored(sizes)
        expect((self.n_trees << self.depth <= sizes["nodes"]).all(), "nodes for every tree")

    def __setstate__(self, state: dict[str, Any]) -> None:
        require("lightgbm", "trees")
        super().__setstate__(state)

    def resize(self, layout: Layout) -> None:
        super().resize(layout)
        self.n_trees = grown(self.n_trees, layout.arms)
        self._make_room(self.leaf.shape[1])

    def fit(self, arm: int, design: np.ndarray, values: np.ndarray) -> None:
        self.n_trees[arm] = self.feature[arm] = 0
        if not len(values):
            return
        unit = math.sqrt(min(noise(self, arm), values.var()))
        trees = self.boost(design, (values - self.level[arm]) / unit).dump_model()["tree_info"]
        self._make_room(len(trees) << self.depth)
        for t, tree in enumerate(trees):
            self._store(arm, t << self.depth, 1, tree["tree_structure"], unit)
        self.n_trees[arm] = len(trees)

    def boost(self, design: np.ndarray, values: np.ndarray) -> Any:
        """LightGBM's fit to values that are centred, and in units of their noise."""
        lightgbm = require("lightgbm", "trees")
        settings = {
            "max_depth": self.depth,
            "num_leaves": 2**self.depth,
            "learning_rate": self.learning_rate,
            "min_gain_to_split": 2 + 1.5 * math.log(design.shape[1]),  # about the best that noise alone would offer
            "min_data_in_leaf": 3 if len(values) < 200 else 8,
            "lambda_l2": 2,
            "max_bin": 63,
            "min_data_in_bin": 1,
            "use_missing": False,
            "feature_pre_filter": False,
            "boost_from_average": False,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": 1,
            "verbosity": -1,
        }
        booster = lightgbm.Booster(settings, lightgbm.Dataset(design, values, params=settings))
        for _ in range(self.trees):
            if booster.update():
                break
        return booster

    def fitted(self, arm: int, design: np.ndarray) -> np.ndarray:
        values = np.full(len(design), self.level[arm])
        _walk_rows(self, int(arm), np.ascontiguousarray(design), values)
        return values

    @step
    def predict_round(self, round: Round) -> None:
        for a in range(len(round.allowed)):
            if look_at(self, round, a):
                arm = outline(self, round, a)
                round.mean[self.outcomes[0], a] += _walk(self, arm, self.phi)

    def _make_room(self, nodes: int) -> None:
        shape = len(self.n_trees), max(nodes, self.leaf.shape[1])
        if shape != self.leaf.shape:
            arrays = self.feature, self.threshold, self.leaf
            self.feature, self.threshold, self.leaf = [grown(array, *shape) for array in arrays]

    def _store(self, arm: int, start: int, node: int, branch: dict[str, Any], unit: float) -> None:
        if "leaf_value" in branch:
            while node < 1 << self.depth:  # a leaf above the last level is reached by always going left
                self.feature[arm, start + node], self.threshold[arm, start + node] = 0, math.inf
                node *= 2
            self.leaf[arm, start + node - (1 << self.depth)] = unit * branch["leaf_value"]
            return
        self.feature[arm, start + node] = branch["split_feature"]
        self.threshold[arm, start + node] = branch["threshold"]
        self._store(arm, start, 2 * node, branch["left_child"], unit)
        self._store(arm, start, 2 * node + 1, branch["right_child"], unit)


@inlined
def _walk(model: Trees, arm: int, phi: np.ndarray) -> float:
    feature, threshold, leaf, depth, total = model.feature[arm], model.threshold[arm], model.leaf[arm], model.depth, 0.0
    for t in range(model.n_trees[arm]):
        start, node = t << depth, 1
        for _ in range(depth):
            at = start + node
            node = 2 * node + (phi[feature[at]] > threshold[at])
        total += leaf[start + node - (1 << depth)]
    return total


@compiled_loop
def _walk_rows(model: Trees, arm: int, design: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(design)):
        values[row] += _walk(model, arm, design[row])

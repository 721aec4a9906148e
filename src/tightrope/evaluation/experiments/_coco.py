"""What the experiments on Optimistic-COCO share: the paper's random constraints, and constants for its method."""

import itertools

import numpy as np
from scipy.optimize import LinearConstraint

from tightrope.convex.domains import Box
from tightrope.convex.methods.optimistic import OptimisticCOCO
from tightrope.convex.optimizer import Optimizer
from tightrope.convex.vectors import Floats

_CORNERS = np.array(list(itertools.product((-1, 1), repeat=2)))


def draw_constraints(random: np.random.Generator) -> tuple[Floats, Floats]:
    return random.uniform(0.1, 0.5, (3, 2)), random.uniform(0, 0.2, 3)


def default(A: Floats, b: Floats) -> Optimizer:
    return Optimizer(Box([-1, -1], [1, 1]), [LinearConstraint(A, ub=b)])


def largest_norm(rows: Floats) -> float:
    return float(np.linalg.norm(rows, axis=1).max())


def published(A: Floats, b: Floats, losses: Floats, factor: float = 1.0) -> OptimisticCOCO:
    """With the smallest constants that meet the theorem's assumptions, and F and M multiplied by `factor`."""
    R = largest_norm(_CORNERS @ A.T - b)
    return OptimisticCOCO(F=factor * largest_norm(losses), R=R, M=factor * float(np.linalg.norm(A, 2)))

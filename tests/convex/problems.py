"""What the optimizer's tests share."""

import inspect

import numpy as np
from scipy.optimize import LinearConstraint, NonlinearConstraint

import tightrope as tr
from tightrope.convex.methods.base import Method

METHODS = [
    value
    for module in (tr, tr.baselines)
    for name in dir(module)
    if inspect.isclass(value := getattr(module, name)) and issubclass(value, Method)
]
SETTINGS = {"horizon": 2000, "variation": 50.0, "F": 2.0, "G": 2.0, "R": 2.0, "D": 2.0, "beta": 2.0, "H": 2.0}


def build(kind):
    return kind(**{name: SETTINGS[name] for name in inspect.signature(kind.__init__).parameters if name in SETTINGS})


def cube(d):
    return tr.Box(-np.ones(d), 1)


def disc(radius, center=0.0, **keywords):
    keywords.setdefault("jac", lambda x: 2 * (x - center))
    return NonlinearConstraint(lambda x: np.sum((x - center) ** 2), -np.inf, radius**2, **keywords)


def paper(seed):
    """The paper's constraints, and a fixed loss that presses against them."""
    random = np.random.default_rng(seed)
    return LinearConstraint(random.uniform(0.1, 0.5, (3, 2)), ub=random.uniform(0, 0.2, 3)), -random.uniform(0, 1, 2)


def play(optimizer, gradients, constraints=None):
    """The decisions. A gradient may be a function."""
    decisions = []
    for t, gradient in enumerate(gradients):
        decisions.append(optimizer.decide())
        optimizer.learn(gradient, None if constraints is None else constraints[t])
    return np.array(decisions)

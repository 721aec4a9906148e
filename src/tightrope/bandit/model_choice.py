"""Which model serves which outcomes."""

import copy
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from tightrope._utils.validation import unknown
from tightrope.bandit.constraints.base import Indicator
from tightrope.bandit.models.base import Model
from tightrope.bandit.models.kernel import Kernel
from tightrope.bandit.settings import Settings
from tightrope.bandit.shape import Shape


def new_model(settings: Settings, shape: Shape, outcomes: Sequence[int]) -> Model:
    model = copy.deepcopy(_prototype(settings, shape, shape.outcomes[outcomes[0]])) or Kernel()
    model.outcomes = np.array(outcomes)
    return model


def needed_models(
    settings: Settings, shape: Shape, present: Sequence[Model], indicators_before: dict[Hashable, Indicator]
) -> list[Model]:
    """A joint model serves all the new outcomes that were given it. An indicator has a model of its own."""
    given = settings.model
    for name in given.keys() - set(settings.modelled) if isinstance(given, Mapping) else ():
        raise unknown("outcome in model", name, settings.modelled)
    needed = [shape.outcomes.index(name) for name in (*settings.modelled, *shape.indicators)]
    moved = [
        shape.outcomes.index(name) for name, each in shape.indicators.items() if indicators_before.get(name) != each
    ]
    models = [model for model in present if {*model.outcomes.tolist()} & {*needed} - {*moved}]
    groups: dict[Hashable, list[int]] = {}
    for outcome in needed:
        if not any(outcome in model.outcomes for model in models):
            name = shape.outcomes[outcome]
            prototype = _prototype(settings, shape, name)
            is_joint = name not in shape.indicators and (prototype is None or prototype.joint)
            groups.setdefault(id(prototype) if is_joint else (name,), []).append(outcome)
    return models + [new_model(settings, shape, outcomes) for outcomes in groups.values()]


def _prototype(settings: Settings, shape: Shape, outcome: Hashable) -> Model | None:
    given, indicator = settings.model, shape.indicators.get(outcome)
    model = given.get(indicator.outcome if indicator else outcome) if isinstance(given, Mapping) else given
    if not isinstance(model, Model | None):
        raise TypeError(f"a model must be an instance of tr.Model, such as tr.Linear(), not {model!r}")
    return model

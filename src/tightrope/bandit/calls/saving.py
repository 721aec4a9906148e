"""A bandit as the document of a saved file, and back. docs/reference/saved-files.md lists its parts."""

from dataclasses import fields
from typing import Any

from tightrope._persist.schema import Invalid, dump, expect, expect_fields, flags, reals, restore, wholes
from tightrope._persist.settings import attributes, build, describe, set_attributes
from tightrope.bandit.core import Core
from tightrope.bandit.model_choice import new_model
from tightrope.bandit.settings import MOST_ACTIONS, Settings, check_action
from tightrope.bandit.shape import Shape

_PARTS = "records", "contexts", "totals", "lateness", "estimates", "rows", "ids", "learned_rows"
_SHAPE = "actions", "shared", "rows_offered", "outcomes", "constraints", "constraint_ids", "row_owners", "models"
_MOST_CONSTRAINTS = 2**20


def document(core: Core) -> dict[str, Any]:
    shape = core.shape
    places = list(shape.slots), shape.shared, shape.rows_offered, list(shape.outcomes), shape.constraints
    members = [limit.id for limit in core.limits], list(shape.row_owners), [m.outcomes.tolist() for m in core.models]
    return {
        "kind": "bandit",
        "settings": describe(core.settings.arguments),
        "shape": dict(zip(_SHAPE, places + members, strict=True)),
        "inputs": dump(core.features),
        **{name: dump(getattr(core, name)) for name in _PARTS},
        "constraints": [dump(limit) for limit in core.limits],
        "prices": core.engine.round.price,
        "models": [{"state": dump(model), "attributes": attributes(model)} for model in core.models],
        "policy": {"state": dump(core.policy), "attributes": attributes(core.policy)},
        "random": core.engine.random,
        "warned": core.warned,
    }


def from_document(saved: Any) -> Core:
    """Build a bandit from its settings, and restore each part. Any flaw raises `Invalid`."""
    try:
        return _restored(saved)
    except Invalid:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, MemoryError) as error:
        raise Invalid(f"{type(error).__name__}: {error}") from error


def _restored(saved: Any) -> Core:
    names = "kind", "settings", "shape", "inputs", "constraints", "prices", "models", "policy", "random", "warned"
    expect_fields(saved, *names, *_PARTS)
    expect_fields(saved["settings"], *(field.name for field in fields(Settings)))
    expect_fields(places := saved["shape"], *_SHAPE)
    settings = Settings(**build(saved["settings"]), removed=places["actions"])
    core = Core(settings, shape := _shape(places, settings), places["constraint_ids"])
    restore(core.features, saved["inputs"], {})
    for limit, each in zip(core.limits, saved["constraints"], strict=True):
        restore(limit.keys, each["keys"], {})
    core.shape = shape.grown(core.settings, core.limits)
    core.models = [new_model(core.settings, core.shape, outcomes) for outcomes in places["models"]]
    core.start()
    expect(
        core.shape.outcomes == shape.outcomes and core.shape.row_owners == shape.row_owners, "a place for everything"
    )
    expect(all(len(limit.own_rows) == limit.row_count() for limit in core.limits), "each constraint's own rows")
    expect([model.outcomes.tolist() for model in core.models] == places["models"], "a model for each outcome")

    sizes = core.sizes()
    for name in _PARTS:
        _restore(name, getattr(core, name), saved[name], sizes)
    for limit, each in zip(core.limits, saved["constraints"], strict=True):
        _restore(limit.constraint.name, limit, each, dict(sizes))
    learners = [(core.policy, saved["policy"], dict(sizes))]
    for model, each in zip(core.models, saved["models"], strict=True):
        learners.append((model, each, {name: sizes[name] for name in ("actions", "columns")}))
    for learner, each, own_sizes in learners:
        expect_fields(each, "state", "attributes")
        _restore(type(learner).__name__, learner, each["state"], own_sizes)
        set_attributes(learner, each["attributes"])
    core.engine.round.price = reals("rows").load(saved["prices"], None, sizes)
    core.engine.random = wholes(at_least=-(2**63), below=2**63).load(saved["random"], None, sizes)
    core.warned = flags().load(saved["warned"], None, sizes)
    return core


def _restore(name: Any, part: Any, saved: Any, sizes: dict[str, int]) -> None:
    try:
        restore(part, saved, sizes)
    except Invalid as error:
        raise Invalid(f"{name}: {error}") from None


def _shape(places: dict[str, Any], settings: Settings) -> Shape:
    def indices(name: str, values: Any, below: int) -> None:
        expect(type(values) is list and all(type(i) is int and 0 <= i < below for i in values), f"{name} below {below}")

    for action in places["actions"]:
        check_action(action)
    slots, outcomes = {action: slot for slot, action in enumerate(places["actions"])}, tuple(places["outcomes"])
    active = {*(settings.actions or ())}
    is_listed = [action for action in slots if action in active] == list(settings.actions or ())
    expect(is_listed and len(slots) == len(places["actions"]) and bool(slots) == bool(settings.actions), "the actions")
    expect(outcomes[:1] == (settings.objective,) and len({*outcomes}) == len(outcomes), "the objective first")
    expect(places["shared"] is True or (places["shared"] is False and slots), "to be told whether the model is shared")
    indices("rows offered", [places["rows_offered"] - 1], MOST_ACTIONS)
    indices("constraints", [places["constraints"]], _MOST_CONSTRAINTS)
    indices("rows' constraints", places["row_owners"], places["constraints"])
    indices("constraints' ids", places["constraint_ids"], places["constraints"])
    expect(len({*places["constraint_ids"]}) == len(places["constraint_ids"]), "each constraint's id once")
    indices("models' outcomes", served := [outcome for group in places["models"] for outcome in group], len(outcomes))
    expect(len({*served}) == len(served), "each outcome in one model")
    return Shape(
        slots, places["shared"], places["rows_offered"], outcomes, places["constraints"], tuple(places["row_owners"])
    )

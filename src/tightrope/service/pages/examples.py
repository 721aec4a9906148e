"""A request of each kind for each served bandit, in the words of its spec."""

from collections.abc import Mapping
from typing import Any

from fastapi.openapi.models import Example

from tightrope.files.contexts import groups_of
from tightrope.files.specs import Spec
from tightrope.service.worker import Worker


def for_call(call: str, workers: Mapping[str, Worker]) -> dict[str, Example]:
    return {name: Example(value=bodies(worker.runner.spec)[call]) for name, worker in workers.items()}


def bodies(spec: Spec) -> dict[str, dict[str, Any]]:
    keys = [key for key in groups_of(spec) if key != "action"]
    # A made-up value would fix a feature's type for good, if the example were sent as it stands.
    context = {str(key): None for key in spec.features or ()} | dict.fromkeys(keys, "example")
    offer = {} if spec.actions else {"action_features": [[1, 0], [0, 1]]}
    offers = {key: [rows] * 3 for key, rows in offer.items()}
    outcomes, action = dict.fromkeys(spec.outcomes, 0), (spec.actions or [0])[0]
    budget = next((limit.name or limit.outcome for limit in spec.constraints if limit.kind == "budget"), "usd")
    return {
        "decide": {"context": context, **offer, "id": "example-1"},
        "learn": {"id": "example-1", "outcomes": outcomes},
        "decide_many": {"contexts": [context] * 3, **offers, "ids": ["example-2", "example-3", "example-4"]},
        "learn_many": {"ids": ["example-2", "example-3"], "outcomes": {name: [0, 0] for name in outcomes}},
        "correct": {"id": "example-1", "outcomes": {spec.outcomes[0]: 1}},
        "fail": {"id": "example-2", "outcomes": outcomes},
        "cancel": {"id": "example-4"},
        "predict": {"contexts": [context], **{key: [rows] for key, rows in offer.items()}},
        "adjust": {"name": budget, "amount": -0.5},
        "add_action": {"name": "another"},
        "remove_action": {"name": "another"},
        "add_constraint": {"constraint": {"kind": "average", "outcome": "seconds", "at_most": 2}},
        "remove_constraint": {"name": "seconds"},
        "set_limit": {"name": budget, "limits": {"total": 80}},
        "warm_start": {"log": [{"action": action, **context, **outcomes}]},
    }

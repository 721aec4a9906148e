"""A bandit of version 1 or 2: its settings, open decisions and policy. Its constraints are in constraints.py."""

from typing import Any

import numpy as np

from tightrope._persist.archive import Instance
from tightrope._persist.migrations.constraints import constraint_setting, constraint_state, moments
from tightrope._persist.migrations.inputs import inputs_state
from tightrope._persist.migrations.models import model_setting, model_state

Fields = dict[str, Any]

_SOURCES = np.array([1, 1, 2, 3, 4])  # predicted, blind, presumed, known and reported, as they are numbered now
_PRESUMED, _KNOWN, _CANCELLED = 2, 3, 2
_TRACKING = "queue", "log_weights", "drift", "means", "counts", "violation"

# Each built-in policy, by a field that only it had: what it learned, and the other fields that it kept.
_POLICIES = {
    "last_error": (("queue", "last_error", "squares", "bias", "age"), ()),
    "queues": (
        ("queue", "last_cost", "queues", "log_weights", "played", "rounds", "stuck"),
        ("alpha", "exact", "kept", "cost", "contexts"),
    ),
    "shift": ((*_TRACKING, "last_cost"), ("alpha", "shift", "allowance", "spread", "lightest")),
    "heard": (_TRACKING, ("rate", "allowance", "heard", "spread", "lightest")),
    "eta": (("queue",), ("eta", "gamma", "rate")),
    "v": (("queue",), ("v", "gamma")),
    "step": (("queue",), ("step",)),
}
_BUILT_IN = {
    "AutoOptimistic3",
    "Optimistic3",
    "BestOfBoth",
    "BeyondPrimalDual",
    "LagrangeCBwLC",
    "LOE2D",
    "DualDescent",
}


def bandit_document(old: Instance) -> Fields:
    parts = old.fields["parts"].fields
    engine, settings = parts["engine"].fields, parts["settings"].fields
    books, estimates = engine["books"].fields, engine["estimates"].fields
    stated, models = settings["constraints"], estimates["models"]
    names = [settings["maximize"] or settings["minimize"] or "reward"]
    names += [name for each in stated for key in ("outcome", "per") if (name := each.fields.get(key)) is not None]
    outcomes, actions = list(dict.fromkeys([*names, *settings["track"]])), len(engine["active"])
    accounts = _accounts(stated, parts["features"].fields["groups"])
    tallies, rows, round = books["tallies"].fields, books["rows"].fields, engine["round"].fields
    return {
        "kind": "bandit",
        "settings": _settings(settings),
        "shape": {
            "actions": list(parts["slots"]),
            "shared": round["shared"],
            "rows_offered": parts["rows_offered"],
            "outcomes": outcomes,
            "constraints": len(stated),
            "constraint_ids": list(range(len(stated))),
            "row_owners": rows["constraint"].tolist(),
            "models": [model.fields["outcomes"].tolist() for model in models],
        },
        "inputs": inputs_state(parts["features"]),
        **_ledger(books, engine["lateness"].fields, accounts, len(stated)),
        "lateness": {name: value for name, value in engine["lateness"].fields.items() if name != "any_default"},
        "estimates": {
            "moments": moments(tallies["weight"], tallies["mean"], tallies["variance"]),
            "failures": {"any": False, "value": np.full(len(outcomes), np.nan), "count": np.zeros(len(outcomes))}
            | dict.fromkeys(("tried", "failed"), np.zeros(actions)),
            "retrials": {
                "any": False,
                "values": 0,
                "seen": np.zeros(actions, int),
                "holder": np.zeros(len(outcomes), int),
            }
            | dict.fromkeys(("owed", "expected", "behind", "evidence"), np.zeros(actions))
            | dict.fromkeys(("largest", "second"), np.zeros(len(outcomes)))
            | {"in_doubt": np.zeros(len(outcomes), bool)},
            "zoom": {"values": np.asarray(tallies["chosen"], int)},
            "signed": estimates["signed"],
        },
        "rows": {name: rows[name] for name in ("best", "recent")}
        | {name: round[name] for name in ("arrears", "unit", "ceiling")}
        | {
            "age": np.full(len(rows["best"]), min(float(tallies["decisions"][0]), 200.0)),
            "recent_square": round["unit"] ** 2,
        },
        "learned_rows": {"checksums": np.zeros(0, int)},
        "ids": {"firsts": np.zeros(1, int), "bases": np.array([parts["ids"].fields["base"]])}
        | {"named": parts["ids"].fields["named"]},
        "constraints": [constraint_state(c, parts, outcomes) for c in range(len(stated))],
        "prices": round["price"],
        "models": [{"state": model_state(m), "attributes": model_setting(m).fields["attributes"]} for m in models],
        "policy": {
            "state": _policy_state(engine["policy"].fields, accounts, len(stated)),
            "attributes": _policy_setting(engine["policy"]).fields["attributes"],
        },
        "random": engine["random"],
        "warned": parts["warned"],
    }


def _settings(old: Fields) -> Fields:
    model, policy = old["model"], old["policy"]
    if isinstance(model, dict):
        model = {name: each and model_setting(each) for name, each in model.items()}
    return old | {
        "text": (),
        "constraints": tuple(map(constraint_setting, old["constraints"])),
        "model": model_setting(model) if isinstance(model, Instance) else model,
        "policy": policy and _policy_setting(policy),
    }


def _accounts(stated: list[Instance], groups: list[dict[str, int]]) -> Any:
    """A function from the old groups, numbered across all parities, to each constraint's accounts."""
    parities = [c for c, each in enumerate(stated) if each.name == "bandit.Parity"]
    account = np.zeros(sum(map(len, groups)) + 1, int)  # the last is for no group
    for seen in groups:
        account[sorted(seen.values())] = np.arange(1, len(seen) + 1)
    return parities, account


def _placed(groups: np.ndarray, accounts: Any, constraints: int) -> np.ndarray:
    (parities, account), placed = accounts, np.zeros((len(groups), constraints), int)
    placed[:, parities] = account[groups] if len(account) > 1 else 0
    return placed


def _ledger(books: Fields, lateness: Fields, accounts: Any, constraints: int) -> Fields:
    records, tallies = books["records"].fields, books["tallies"].fields
    ring, source = len(records["action"]), records["source"]
    number = records["oldest"] + (np.arange(ring) - records["oldest"]) % ring
    stands = (number < records["made"]) & (records["state"] != _CANCELLED)
    is_learned = np.where(np.isnan(books["defaults"]), source > _KNOWN, number[:, None] < lateness["cursor"])
    return {
        "records": {
            name: records[name] for name in ("made", "oldest", "action", "state", "probability", "time", "value")
        }
        | {"request": records["arrival"], "accounts": _placed(records["groups"], accounts, constraints)}
        | {"prices": np.zeros((ring, constraints)), "source": _SOURCES[source], "observed": is_learned.astype(np.int8)},
        "contexts": {
            "rows": records["shelves"],
            "slot": np.where(stands & (records["uses"] > 0), records["shelf"], -1),
            "packs": [],
        },
        "totals": {
            "requests": books["budgets"].fields["arrivals"],
            "refusals": max(books["budgets"].fields["arrivals"] - records["made"], 0),
            "decisions": tallies["decisions"][0],
            "fallbacks": (stands & (records["state"] == 1)).sum(),
            "open": records["open"],
            "chosen": tallies["chosen"],
            "sums": tallies["sums"][0, :, _KNOWN:].sum(1),
            "counts": tallies["counts"][0, :, _KNOWN:].sum(1).round().astype(int),
            "awaited": (source[stands] <= _PRESUMED).sum(0),
        },
    }


def _marker(fields: Fields) -> str | None:
    is_built_in = {"queue", "capped"} <= fields.keys() or {"queue", "last_error", "bias", "age"} <= fields.keys()
    return next((marker for marker in _POLICIES if marker in fields), None) if is_built_in else None


def _policy_setting(old: Instance) -> Instance:
    fields, marker, name = old.fields, _marker(old.fields), old.name.removeprefix("bandit.")
    is_built_in = name in _BUILT_IN and name != old.name
    arguments, given = {"capped": fields["capped"]} if marker and "capped" in fields else {}, fields.get("given", ())
    match marker:
        case "queues":
            arguments |= {key: fields[key] for key in ("alpha", "contexts", "window")}
            arguments |= {"width": fields["optimism"], "probabilities": fields["chances"]}
        case "shift":
            arguments |= dict(zip(("alpha", "gamma", "nu"), given, strict=True))
            arguments["estimator"] = "loss" if fields["shift"] else "reward"
        case "heard":
            arguments |= {
                "rate": given[0],
                "bonus": given[1],
                "patience": fields["patience"],
                "failure": fields["failure"],
            }
        case "eta" | "v":
            arguments |= dict(
                zip(("error", "v", "gamma") if marker == "v" else ("error", "eta", "gamma", "rate"), given, strict=True)
            )
        case "step":
            arguments |= {"width": fields["optimism"], "step": fields["step"], "cost_width": fields["cost_optimism"]}
    ours = {"capped", *_POLICIES[marker][0], *_POLICIES[marker][1]} if marker else set()
    attributes = {} if is_built_in else {key: value for key, value in fields.items() if key not in ours}
    return Instance(name if is_built_in else old.name, {"arguments": arguments, "attributes": _described(attributes)})


def _described(value: Any) -> Any:
    """A user's policy may hold other policies, models and constraints."""
    if isinstance(value, Instance):
        return _policy_setting(value) if _marker(value.fields) else model_setting(value)
    if isinstance(value, dict):
        return {key: _described(item) for key, item in value.items()}
    return type(value)(map(_described, value)) if isinstance(value, list | tuple) else value


def _policy_state(old: Fields, accounts: Any, constraints: int) -> Fields:
    marker = _marker(old)
    state = {name: old[name] for name in _POLICIES[marker][0]} if marker else {}
    if marker == "heard":
        state["n_observed"] = old["heard"]
    if marker == "queues":
        kept = old["kept"].fields
        state["kept"] = {name: kept[name] for name in ("x", "known", "offered")}
        state["kept"]["accounts"] = _placed(kept["groups"], accounts, constraints)
    return state

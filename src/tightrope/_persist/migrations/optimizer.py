"""An optimizer of version 1 or 2, which have the same fields, as a document of today."""

from typing import Any

from tightrope._persist.archive import Instance

_BALL = 0
# For each method: the attributes that were its constructor's arguments, and those that are its state.
_METHODS = {
    "AutoCOCO": (
        "",
        "mean swing hint origin stride drift trend wobble needed surprises sizes persistence swinging "
        "queues noise forecast last_excess usual_responses coupling pull bends",
    ),
    "OptimisticCOCO": ("F", "G R M phi stiffness queues previous"),
    "Mahdavi": ("horizon F G D", "rate decay"),
    "Qiu": ("Lf Lg C H", "least alpha queues anchor pulled"),
    "YuNeely": ("horizon beta", "alpha queues"),
    "YuNeelyWei": ("V alpha", ""),
}


def optimizer_document(old: Instance) -> dict[str, Any]:
    tally = old.fields["_tally"]
    round = tally.fields["round"]
    rows = round.fields["rows"]
    matrices = list(map(_matrix, rows.fields["matrices"]))
    numbers = range(len(matrices))[: old.fields["_fixed"]]
    kinds = ["nonlinear" if number in old.fields["_curved"] else "linear" for number in numbers]
    method, learned = _method(tally.fields["method"])
    return {
        "kind": "optimizer",
        "settings": {"domain": _domain(round.fields["domain"]), "method": method, "constraints": kinds},
        "state": {
            "round": {
                "rows": {"matrices": matrices, **_picked(rows, "offsets limits varies")},
                **_picked(round, "room count variation point gradient prices has_no_unit"),
            },
            "method": learned,
            **_picked(tally, "expected counts peaks violations limits prices"),
        },
    }


def _picked(old: Instance, names: str) -> dict[str, Any]:
    return {name: old.fields[name] for name in names.split()}


def _setting(name: str, **arguments: Any) -> Instance:
    return Instance(name, {"arguments": arguments, "attributes": {}})


def _matrix(old: Instance) -> Any:
    return _picked(old, "entries columns starts") if old.fields["is_sparse"] else old.fields["dense"]


def _domain(old: Instance) -> Instance:
    """It was kept as its bounding box, with the ranges of coordinates that are balls and simplices."""
    low, high, center, blocks, sizes = _picked(old, "low high center blocks sizes").values()
    parts, done = [], 0
    for (kind, first, end), size in zip(blocks.tolist(), sizes.tolist(), strict=True):
        if done < first:
            parts.append(_setting("Box", low=low[done:first], high=high[done:first]))
        if kind == _BALL:
            parts.append(_setting("Ball", center=center[first:end], radius=size))
        else:
            parts.append(_setting("Simplex", n=end - first, total=size))
        done = end
    if done < len(low):
        parts.append(_setting("Box", low=low[done:], high=high[done:]))
    return parts[0] if len(parts) == 1 and old.name != "convex.Product" else _setting("Product", **{"*": parts})


def _method(old: Instance) -> tuple[Instance, dict[str, Any]]:
    name = old.name.removeprefix("convex.")
    arguments, learned = (_picked(old, names) for names in _METHODS[name])
    if name == "OptimisticCOCO":
        arguments |= zip("GRM", old.fields["given"], strict=True)
    elif name == "Qiu":
        arguments["variation"] = old.fields["gamma"] ** 4
    elif name == "YuNeelyWei":
        arguments["horizon"] = 1  # it served only to fill in the other two
    return _setting(name, **arguments), learned

"""An optimizer of version 1 or 2, which have the same fields, as a document of today."""

from typing import Any

import numpy as np

from tightrope._persist.archive import Instance

_BALL = 0
# For each method: the attributes that were its constructor's arguments, and those that are its state.
_METHODS = {
    "AutoCOCO": ("", "mean origin drift trend sizes queues noise usual_responses coupling pull"),
    "OptimisticCOCO": ("F", "G R M phi stiffness queues previous"),
    "Mahdavi": ("horizon F G D", "rate decay"),
    "Qiu": ("Lf Lg C H", "least alpha queues anchor pulled"),
    "YuNeely": ("horizon beta", "alpha queues"),
    "YuNeelyWei": ("V alpha", ""),
}
_RENAMED = {
    "deviation": "swing",
    "predicted": "hint",
    "last_move": "stride",
    "trend_variance": "wobble",
    "own_radius": "needed",
    "errors": "surprises",
    "autocovariance": "persistence",
    "variance": "swinging",
    "foreseen": "forecast",
    "at_last_anchor": "last_excess",
    "curvature": "bends",
}
_MEMO_ROWS, _ANCHOR, _FEATURES = 9, 6, 6  # of AutoCOCO's forecasts


def optimizer_document(old: Instance) -> dict[str, Any]:
    tally = old.fields["_tally"]
    round = tally.fields["round"]
    rows = round.fields["rows"]
    matrices = list(map(_matrix, rows.fields["matrices"]))
    numbers = range(len(matrices))[: old.fields["_fixed"]]
    kinds = ["nonlinear" if number in old.fields["_curved"] else "linear" for number in numbers]
    method, learned = _method(tally.fields["method"])
    memo = np.zeros((0, len(point := round.fields["point"])))
    if method.name == "AutoCOCO":
        learned |= _auto(tally.fields["method"], round)
        memo = np.outer(np.arange(_MEMO_ROWS) == _ANCHOR, point)
    return {
        "kind": "optimizer",
        "settings": {"domain": _domain(round.fields["domain"]), "method": method, "constraints": kinds},
        "state": {
            "round": {
                "rows": {"matrices": matrices, **_picked(rows, "offsets limits varies")},
                **_picked(round, "room count variation point gradient prices has_no_unit"),
                **_picked(tally, "violations"),
                "memo": memo,
                "is_hinted": False,
            },
            "method": learned,
            **_picked(tally, "expected counts peaks limits prices"),
        },
        "recent": {"is_kept": False, "points": [], "memos": [], "counts": [], "hinted": [], "expected": 0},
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


def _auto(old: Instance, round: Instance) -> dict[str, Any]:
    """Its decision becomes the anchor, and it has yet to make a forecast."""
    point, room, count, has_no_unit = _picked(round, "point room count has_no_unit").values()
    numbers = "delay autocovariances autocovariance_variance gains gain_variance recent_gain recent_square trust"
    vectors = "long_steps mean_slope pressure mean_hinted_slope"
    return {
        **{name: old.fields[before] for name, before in _RENAMED.items()},
        **dict.fromkeys([*numbers.split(), "patience", "watched", "hints"], 0),
        **{name: np.zeros_like(point) for name in vectors.split()},
        "anchor": point.copy(),
        "peak": np.sqrt(room**2 @ old.fields["sizes"]),
        "nonzero": 0 if has_no_unit else count,
        "swing": np.zeros_like(old.fields["queues"]),
        "moments": np.zeros((2, _FEATURES + 1, _FEATURES)),
    }

"""The models of versions 1 and 2, which were saved attribute by attribute."""

from typing import Any

import numpy as np

from tightrope._persist.archive import Instance

Fields = dict[str, Any]

_BASIS = (
    *("kinds", "usual", "number_column", "centre", "scale", "reach", "rank_column", "knots", "scores"),
    *("flag_column", "flag_missing", "label_column", "label_start", "codes", "pairs"),
    *("components", "metric", "landmarks", "norms", "middle", "whitening"),
)
# What each family of built-in models kept. The rest are the attributes of a user's subclass.
_BAYES = {
    *("weights", "diagonal", "root", "pull", "waiting", "origin", "count", "residual", "top", "overall", "phi"),
    *("squares", "half", "gain", "basis", "history", "changes", "forest", "evidence", "folded", "chosen", "solved"),
    *("faded", "labels", "of_action", "next_refit", "memory", "pooled"),
}
_FITTED = {
    *("phi", "due", "level", "count", "errors", "centre", "precision", "basis", "history", "rows", "taken", "chosen"),
    *("reviewed", "layout", "next_review", "overall_mean", "overall_spread", "overall_third"),
}
_TREES = _FITTED | {"planted", "feature", "threshold", "leaf", "trees", "depth", "learning_rate"}
_REGRESSOR = _FITTED | {"recipe"}
_BUILT_IN = {f"bandit.{name}" for name in ("Mean", "Linear", "Kernel", "Logistic", "Trees", "Regressor")}


def model_setting(old: Instance) -> Instance:
    """The description of a prototype, or of a running model."""
    fields, built_in, arguments = old.fields, _family(old.fields), {}
    if built_in is _TREES:
        arguments = {name: fields[name] for name in ("trees", "depth", "learning_rate")}
    elif built_in is _REGRESSOR:
        arguments = {"estimator": Instance("Recipe", {"arguments": fields["recipe"].fields, "attributes": {}})}
    attributes = {name: _attribute(value) for name, value in fields.items() if name not in {"outcomes", *built_in}}
    name = old.name.removeprefix("bandit.") if old.name in _BUILT_IN else old.name
    return Instance(name, {"arguments": arguments, "attributes": attributes})


def model_state(old: Instance) -> Fields:
    """What a running model had learned. A user's plain model keeps it all in its attributes."""
    fields, built_in = old.fields, _family(old.fields)
    if built_in is _BAYES:
        return _bayes(fields)
    if built_in is _TREES:
        return _fitted(fields) | _trees(fields)
    return _fitted(fields) if built_in else {}


def _family(fields: Fields) -> set[str]:
    if {"next_refit", "pooled", "root", "top"} <= fields.keys():
        return _BAYES
    if {"next_review", "overall_spread", "precision"} <= fields.keys():
        return _TREES if "planted" in fields else _REGRESSOR
    return set()


def _attribute(value: Any) -> Any:
    """A user's model may hold other models."""
    if isinstance(value, Instance):
        return model_setting(value)
    if isinstance(value, dict):
        return {key: _attribute(item) for key, item in value.items()}
    return type(value)(map(_attribute, value)) if isinstance(value, list | tuple) else value


def _take(fields: Fields, *names: str) -> Fields:
    return {name: fields[name] for name in names}


def _bayes(old: Fields) -> Fields:
    shape, overall, changes, clock = (
        old["count"].shape,
        old["overall"],
        old["changes"].fields,
        old["history"].fields["clock"],
    )
    history, time = _history(old["history"].fields)
    kept, rows = history["kept"], history["rows"]
    # The moments were last faded at `faded`, and hold the rows before `folded` that came after their arm's restart.
    kept["weight"] *= np.exp((time - old["faded"]) / old["memory"])[:, None]
    kept["weight"] *= time[:, None] >= changes["restart"].T[kept["arm"]]
    kept["pending"] = kept["weight"] * np.roll(np.arange(rows - len(time), rows) >= old["folded"], rows)[:, None]
    history["unit"] *= np.exp((clock - old["faded"]) / old["memory"])
    third = overall[:, 4] if overall.shape[1] > 4 else np.zeros(shape[0])
    return {
        **_take(old, "count", "residual", "origin", "weights", "diagonal", "root", "next_refit", "solved", "chosen"),
        "positive_value": old["top"],
        "absorbed": rows,
        "reviewed": old["folded"],
        "gradient": old.get("pull", np.zeros_like(old["weights"])),
        "n_pending": old.get("waiting", np.zeros(shape, int)),
        "history": history,
        "basis": _basis(old["basis"].fields),
        "job": None,
        "overall": _overall(kept["y"], overall[:, 0], overall[:, 1], overall[:, 2], third),
        "changes": {
            **_take(changes, "drops", "streak"),
            "cusum": changes["lean"],
            "since": np.maximum(changes["since"] + rows - clock - 1, 0),
            "alarms": np.zeros(shape[0]),
            "recent": np.ones(shape),
            "found": np.full(shape, -1),
            "retrial": changes.get("retrial", np.zeros(shape)),
        },
        "forest": _forest(old["forest"].fields if "forest" in old else None, shape),
        "regressions": [
            _take(each.fields, "logistic", "moments", "count", "own", "common") | {"cosine": each.fields["likeness"]}
            for each in old["evidence"]
        ],
    }


def _forest(old: Fields | None, shape: tuple[int, int]) -> Fields:
    """An arm had 32 trees, until its basis is next chosen."""
    old = old or {"trust": np.zeros(shape[0]), "nodes": np.zeros((0, 4)), "first": np.full(shape, -1), "tried": 0}
    size, grown = np.zeros(shape, int), old["first"] >= 0
    size[grown] = np.diff(old["first"][grown], append=len(old["nodes"]))
    return {
        **_take(old, "trust", "nodes"),
        "size": size,
        "trees": 32,
        "tried": np.full(shape[0], old["tried"]),
    }


def _overall(y: np.ndarray, *moments: Any) -> Fields:
    return dict(zip(("count", "mean", "variance", "third"), map(np.atleast_1d, moments), strict=True)) | {
        "low": np.fmin.reduce(y, initial=np.inf),
        "high": np.fmax.reduce(y, initial=-np.inf),
        "fence": np.full(y.shape[1], 20.0),
    }


def _fitted(old: Fields) -> Fields:
    history, _ = _history(old["history"].fields)
    count, variance = float(min(history["rows"], old["layout"][3])), old["overall_spread"] ** 2
    return {
        **_take(old, "due", "taken", "rows", "next_review", "chosen", "reviewed"),
        "overall": _overall(history["kept"]["y"], count, old["overall_mean"], variance, old.get("overall_third", 0.0)),
        "n_errors": old["errors"][:, 0],
        "squared_errors": old["errors"][:, 1],
        "history": history,
        "basis": _basis(old["basis"].fields),
    }


def _trees(old: Fields) -> Fields:
    in_use = np.arange(old["feature"].shape[1]) < (old["planted"] << old["depth"])[:, None]
    return _take(old, "threshold", "leaf") | {"n_trees": old["planted"], "feature": old["feature"] * in_use}


def _history(old: Fields) -> tuple[Fields, np.ndarray]:
    """Also returns each row's time, which counted the values of the most observed outcome."""
    kept = {name: old[name][: old["rows"]] for name in ("x", "arm", "y")}
    kept["number"] = np.full(len(kept["arm"]), -1)
    kept |= {name: 1.0 * ~np.isnan(kept["y"]) for name in ("weight", "pending")}
    return _take(old, "rows", "capacity") | {"unit": np.ones(old["y"].shape[1]), "kept": kept}, old["time"][
        : old["rows"]
    ]


def _basis(old: Fields) -> Fields:
    start = old["label_start"] if len(old["label_start"]) else np.zeros(1, int)
    return _take(old, *_BASIS) | {"label_start": start, "pairs": old["pairs"].reshape(-1, 2)}

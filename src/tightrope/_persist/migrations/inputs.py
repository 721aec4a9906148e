"""The keys of a bandit's contexts, and their columns."""

from typing import Any

from tightrope._persist.archive import Instance


def inputs_state(old: Instance) -> dict[str, Any]:
    """The state of the `Features` in a file of version 1 or 2."""
    kept = {name: old.fields[name] for name in ("columns", "numbers", "labels", "arrays")}
    return kept | {"texts": {"topics": {}, "tallies": {}}}

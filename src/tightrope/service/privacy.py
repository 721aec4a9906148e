"""Takes the words out of a request before the bandit or the log sees it. The bandit reads what is left as the same.

Any string may be private, whether or not the bandit reads it. So one stays as it is only if the spec makes it a label.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from tightrope import Bandit
from tightrope.bandit.inputs.words import redact
from tightrope.bandit.log_columns import ACTION_FEATURES, FAILED, OFFER_COLUMNS, as_json
from tightrope.files.specs import Spec

_SHORT = 64  # characters of a string that is likely to come again
_redact_short = lru_cache(maxsize=4096)(redact)


def without_words(body: dict[str, Any], spec: Spec, bandit: Bandit) -> dict[str, Any]:
    if spec.log_text:
        return body
    labels = {*spec.categorical, *(each.context_key for each in bandit.constraints)}.difference(spec.text or ())

    def feature(key: str, value: str) -> str:
        if key in labels:
            return value
        return _redact_short(value) if len(value) <= _SHORT else redact(value)

    def of_log(key: str, value: str) -> str:
        if key == ACTION_FEATURES:
            return as_json(_mapped(from_json(value), feature))
        return value if key in ("action", FAILED, *OFFER_COLUMNS) else feature(key, value)

    rules = {"context": feature, "contexts": feature, "action_features": feature, "log": of_log}
    return {key: _mapped(value, rules[key]) if key in rules else value for key, value in body.items()}


def _mapped(features: Any, change: Callable[[str, str], str]) -> Any:
    """A context, or lists of them, with each string changed."""
    if isinstance(features, dict):
        return {key: change(key, value) if type(value) is str else value for key, value in features.items()}
    if isinstance(features, list) and not (features and isinstance(features[0], float)):
        return [_mapped(each, change) for each in features]
    return features

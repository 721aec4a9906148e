"""Takes the words out of a request before the bandit or the log sees it. The bandit reads what is left as the same."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from tightrope.bandit.inputs.words import looks_like_text, redact
from tightrope.files.specs import Spec

if TYPE_CHECKING:
    from tightrope import Bandit

_HOLD_FEATURES = frozenset({"context", "contexts", "action_features", "log"})


def without_words(body: dict[str, Any], spec: Spec, bandit: "Bandit") -> dict[str, Any]:
    if spec.log_text:
        return body
    texts = spec.text or ()
    labels = {*spec.categorical, *(constraint.context_key for constraint in bandit.constraints)}
    if "log" in body:
        labels.add("action")
    return {key: _redacted(value, texts, labels) if key in _HOLD_FEATURES else value for key, value in body.items()}


def _redacted(features: Any, texts: Collection[str], labels: Collection[Any]) -> Any:
    """A context, or lists of them."""
    if isinstance(features, dict):
        return {
            key: redact(value)
            if type(value) is str and (key in texts or (key not in labels and looks_like_text(value)))
            else value
            for key, value in features.items()
        }
    if isinstance(features, list) and not (features and isinstance(features[0], float)):
        return [_redacted(each, texts, labels) for each in features]
    return features

"""A plug-in for LiteLLM's proxy and `Router`, by which a served bandit chooses among a model's deployments.

`plugin.py` has LiteLLM's hooks. They read a request (`requests.py`), bound its cost at each deployment
(`deployments.py`), ask the service (`route.py`), and settle what came of the call (`attempts.py`).
"""

from tightrope._utils.errors import require

require("litellm", "litellm")

from tightrope.litellm.plugin import Plugin, decision_id  # noqa: E402

__all__ = ["Plugin", "decision_id"]

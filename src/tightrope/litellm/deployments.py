"""What LiteLLM knows of a deployment: which action it is, which requests fit it, and the most that one can cost."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tightrope.litellm.requests import Request

_INPUT_RATE = re.compile(r"(input_cost_per_\w*token|cache_creation_input_\w*token_cost)\w*")
_OUTPUT_RATE = re.compile(r"output_cost_per_\w*token\w*")
_ON_REQUEST = re.compile("priority|ultrafast|audio|image|video")  # rates that a plain request never pays


class Unusable(Exception):
    """A deployment cannot be offered to the bandit until its configuration is mended."""


class Deployment:
    def __init__(self, entry: Mapping[str, Any], router: Any, actions: Collection[Any]) -> None:
        self.id: str = entry["model_info"]["id"]
        self._defaults = {**entry["litellm_params"]}
        self._defaults |= {key: value for key, value in router.default_litellm_params.items() if value is not None}
        self.model: str = self._defaults["model"]
        self.action = _action(self.id, self.model, actions)
        listed = router.get_deployment_model_info(self.id, self.model) or {}
        self._info = info = {**listed, **{k: v for k, v in entry["model_info"].items() if v is not None}}
        # LiteLLM's list names what a model supports, and is silent on the rest. Of an unlisted model nothing is known.
        self._is_described = any(
            v and k.startswith("supports_") and k not in entry["model_info"] for k, v in listed.items()
        )
        self.window: float = info.get("max_input_tokens") or math.inf
        self._longest_output: float = info.get("max_output_tokens") or self.window
        uplift = max([1.0, *(rate for key, rate in _rates(info) if "uplift_multiplier" in key)])
        self._rates = {
            is_plain: [uplift * self._highest(pattern, is_plain) for pattern in (_INPUT_RATE, _OUTPUT_RATE)]
            for is_plain in (True, False)
        }

    def fits(self, request: Request, input_tokens: float) -> bool:
        return (
            input_tokens <= self.window
            and (request.output_limit({}) or 0) <= self._longest_output
            and all(self._supports(need) for need in request.needs)
        )

    def max_cost(self, request: Request) -> float:
        """The longest input and output at the highest rates that could apply."""
        arguments = {**self._defaults, **request.arguments}
        is_plain = not (
            request.needs - {"function_calling"} or arguments.get("service_tier") or arguments.get("modalities")
        )
        added = len(str(self._defaults.get("tools") or ""))
        input_tokens = min(request.most_input_tokens + added, self.window)
        output_tokens = min(request.output_limit(self._defaults) or math.inf, self._longest_output)
        output_tokens *= request.answers(self._defaults)
        cost: float = self._info.get("input_cost_per_request") or 0.0
        input_rate, output_rate = self._rates[is_plain]
        for side, tokens, rate in ("input", input_tokens, input_rate), ("output", output_tokens, output_rate):
            if rate and tokens == math.inf:
                raise Unusable(f"the cost of {self.model} has no bound: give max_{side}_tokens in its model_info")
            cost += rate and rate * tokens
        return cost

    def _supports(self, need: str) -> bool:
        stated = self._info.get(f"supports_{need}")
        return not self._is_described if stated is None else bool(stated)

    def _highest(self, pattern: re.Pattern[str], is_plain: bool) -> float:
        rates = [
            r for key, r in _rates(self._info) if pattern.fullmatch(key) and not (is_plain and _ON_REQUEST.search(key))
        ]
        if not rates:
            raise Unusable(
                f"LiteLLM has no price for {self.model}: give input_cost_per_token and output_cost_per_token "
                "in its litellm_params, even if they are 0"
            )
        return max(rates)


def _action(id: str, model: str, actions: Collection[Any]) -> Any:
    by_name = {str(action): action for action in actions}
    for name in (id, model, model.partition("/")[2]):
        if name in by_name:
            return by_name[name]
    raise Unusable(
        f"the bandit has no action named after the model {model!r} or its model_info.id; it has {list(actions)}"
    )


def _rates(info: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for table in (info, *(info.get("tiered_pricing") or ())):
        yield from ((key, value) for key, value in table.items() if isinstance(value, int | float))

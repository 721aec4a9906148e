"""What a request says of itself: its prompt, its tenant, what it needs of a model, and how large it can be."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from tightrope.litellm.options import TenantKind

LONGEST_PROMPT = 20_000  # characters; the middle of a longer one is left out
NO_TENANT = "anonymous"

# A token is at least a byte. These cover what a provider adds to the bytes, and what is not text.
TEMPLATE_TOKENS = 100
TOOL_TEMPLATE_TOKENS = 1_000
IMAGE_TOKENS = 50_000  # the most that a large image has been billed as

_TENANT_KEYS = {
    "team": "user_api_key_team_id",
    "user": "user_api_key_user_id",
    "key": "user_api_key_hash",
    "end_user": "user_api_key_end_user_id",
}
_TEXT_KEYS = ("system", "instructions", "tools", "functions", "response_format", "text", "prediction", "extra_body")
_STORED_INPUT_KEYS = ("previous_response_id", "conversation", "prompt")
_MEDIA = {
    **dict.fromkeys(["image_url", "input_image", "image"], "vision"),
    **dict.fromkeys(["file", "input_file", "document"], "pdf_input"),
    "input_audio": "audio_input",
    "video_url": "video_input",
}


class Request:
    """A chat completion, or its like in the Responses or the Messages API."""

    def __init__(self, messages: Any, arguments: Mapping[str, Any]) -> None:
        self.arguments = arguments
        self.metadata = metadata_of(arguments)
        given = arguments.get("input")
        self.messages = _as_messages(messages) + _as_messages(given)
        # Each API heeds only its own limit on the output.
        self._limit_keys: tuple[str, ...] = ("max_tokens", "max_completion_tokens")
        if given:
            self._limit_keys = () if messages else ("max_output_tokens",)
        media: list[str] = []
        extras = [arguments[key] for key in _TEXT_KEYS if arguments.get(key)]
        self.text = json.dumps([_without_media(self.messages, media), extras], ensure_ascii=False, default=str)
        self.has_tools = bool(arguments.get("tools") or arguments.get("functions"))
        self.needs = {*media, *(["function_calling"] if self.has_tools else [])}
        self.most_input_tokens: float = (
            len(self.text.encode(errors="replace"))
            + (TOOL_TEMPLATE_TOKENS if extras else TEMPLATE_TOKENS)
            + sum(IMAGE_TOKENS if kind == "vision" else math.inf for kind in media)
            + (math.inf if any(map(arguments.get, _STORED_INPUT_KEYS)) else 0)
        )

    def context(self, tenant: TenantKind | None) -> dict[str, Any]:
        return {
            "prompt": self._prompt(),
            "tenant": self._tenant(tenant),
            "characters": sum(map(len, _texts(self.messages))),
            "turns": len(self.messages),
            "tools": self.has_tools,
        }

    def output_limit(self, defaults: Mapping[str, Any]) -> float | None:
        """The most tokens that an answer may have, if the request or these defaults say."""
        limits = _numbers({**defaults, **self.arguments}, self._limit_keys)
        return max(limits) if limits and min(limits) > 0 else None  # to some providers, -1 means no limit

    def answers(self, defaults: Mapping[str, Any]) -> float:
        return max([1, *_numbers({**defaults, **self.arguments}, ("n", "best_of"))])

    def failed_deployments(self) -> set[str]:
        """The ids of those that LiteLLM has already tried for this request."""
        earlier = self.metadata.get("previous_models")
        earlier = earlier if isinstance(earlier, list | tuple) else ()
        return {str(each.get("deployment_id")) for each in earlier if isinstance(each, dict)}

    def _prompt(self) -> str:
        """The last thing that the user wrote."""
        for message in reversed(self.messages):
            if isinstance(message, dict) and message.get("role") == "user" and (text := "\n".join(_texts(message))):
                if len(text) > LONGEST_PROMPT:
                    text = text[: LONGEST_PROMPT // 2] + text[-LONGEST_PROMPT // 2 :]
                return text.encode(errors="replace").decode()  # half of an emoji is valid JSON, and is no text
        return ""

    def _tenant(self, kind: TenantKind | None) -> str:
        """Requests that name nobody share one tenant, so that leaving a name out escapes no budget."""
        names = {each: self.metadata.get(key) for each, key in _TENANT_KEYS.items()}
        names["end_user"] = names["end_user"] or self.arguments.get("user")
        return str((names[kind] if kind else next(filter(None, names.values()), None)) or NO_TENANT)


def metadata_of(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """LiteLLM's own notes on a request. Where an API has a `metadata` of its own, they go by another name."""
    return arguments.get("litellm_metadata") or arguments.get("metadata") or {}


def _as_messages(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [{"role": "user", "content": given}] if given else []


def _numbers(arguments: Mapping[str, Any], keys: tuple[str, ...]) -> list[int]:
    """The values under these keys. Those in `extra_body` reach the provider too, and it may read "100" as 100."""
    extra = arguments.get("extra_body")
    tables = [arguments, extra] if isinstance(extra, Mapping) else [arguments]
    try:
        return [int(table[key]) for table in tables for key in keys if table.get(key) is not None]
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{' and '.join(keys)} must be numbers") from None


def _without_media(value: Any, found: list[str]) -> Any:
    """The messages with each image, file or sound left out, and its kind noted. Their bytes are not tokens."""
    if isinstance(value, list):
        return [_without_media(item, found) for item in value]
    if not isinstance(value, dict):
        return value
    if "role" not in value and (kind := _MEDIA.get(str(value.get("type")))):
        found.append(kind)
        return None
    return value | {key: _without_media(value[key], found) for key in ("content", "output") if key in value}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict) and value.get("type") != "tool_result":
        yield from _texts(value.get("text") or value.get("content"))

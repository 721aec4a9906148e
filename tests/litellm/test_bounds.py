"""What is read from a request, and its bound beside LiteLLM's own calculator."""

import math

import pytest

litellm = pytest.importorskip("litellm", reason="it needs litellm[proxy]: run make test-litellm")
from tightrope.litellm.deployments import Deployment  # noqa: E402
from tightrope.litellm.requests import LONGEST_PROMPT, Request  # noqa: E402

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 1_000_000}}


def request(content="hello", **arguments):
    return Request([{"role": "user", "content": content}], arguments)


def described(model, **parameters):
    router = litellm.Router(
        [{"model_name": "router", "litellm_params": {"model": model, "api_key": "none"} | parameters}]
    )
    router.discard()
    return Deployment(router.model_list[0], router, [model])


def listed_models():
    """A chat model for each set of prices that the main providers have."""
    kinds = {}
    for name, info in litellm.model_cost.items():
        provider = info.get("litellm_provider")
        if info.get("mode") == "chat" and provider in ("openai", "anthropic", "gemini", "mistral", "xai"):  # noqa: SIM102
            if info.get("output_cost_per_token") and info.get("max_input_tokens") and ":" not in name:
                kinds[provider, *(key for key in sorted(info) if "cost" in key)] = (
                    name if "/" in name else f"{provider}/{name}"
                )
    return sorted(kinds.values())


@pytest.mark.parametrize("model", listed_models())
def test_the_bound_covers_what_litellm_would_charge(model):
    deployment = described(model)
    for size in (1_000, min(300_000, deployment.window)):
        for tier in (None, "priority"):
            bound = deployment.max_cost(request("x" * size, max_tokens=500, service_tier=tier))
            for written in (0, size):
                usage = {"prompt_tokens": size, "completion_tokens": 500, "cache_creation_input_tokens": written}
                assert sum(litellm.cost_per_token(model, service_tier=tier, **usage)) <= bound * (1 + 1e-9)


def test_the_bound_follows_the_limit_that_will_apply():
    prices = {"input_cost_per_token": 0, "output_cost_per_token": 1e-3}
    free, capped = described("openai/gpt-4o-mini", **prices), described("openai/gpt-4o-mini", max_tokens=100, **prices)
    unit = free.max_cost(request(max_tokens=2)) - free.max_cost(request(max_tokens=1))

    def tokens(deployment, **arguments):
        return round(deployment.max_cost(request(**arguments)) / unit)

    assert (tokens(free), tokens(capped), tokens(capped, max_tokens=300)) == (16_384, 100, 300)
    assert (tokens(capped, n=3), tokens(free, max_completion_tokens="200"), tokens(free, max_tokens=-1)) == (
        300,
        200,
        16_384,
    )
    assert tokens(capped, max_tokens=None) == tokens(free, max_output_tokens=5) == 16_384
    assert tokens(capped, extra_body={"max_tokens": 500, "n": 2}) == 1_000
    for arguments, expected in ({}, 16_384), ({"max_output_tokens": 7}, 7):  # the Responses API has no max_tokens
        assert round(capped.max_cost(Request(None, {"input": "hello"} | arguments)) / unit) == expected


def test_a_listed_model_supports_only_what_is_listed():
    with_image = request([IMAGE])
    assert described("openai/gpt-4o-mini").fits(with_image, 10)
    assert not described("openai/gpt-3.5-turbo").fits(with_image, 10)
    assert described("openai/ours", input_cost_per_token=0, output_cost_per_token=0).fits(with_image, 10)


def test_an_images_bytes_are_not_tokens_and_unseen_input_has_no_bound():
    assert request([IMAGE]).most_input_tokens < 60_000
    assert request([{"type": "file", "file": {"file_id": "f"}}]).most_input_tokens == math.inf
    assert request(previous_response_id="resp_1").most_input_tokens == math.inf


def test_the_context_has_the_last_thing_that_the_user_wrote():
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "What is"}, IMAGE, {"type": "text", "text": "this?"}]},
        {"role": "assistant", "content": None, "tool_calls": []},
        {"role": "user", "content": [{"type": "tool_result", "content": "a cat"}]},
    ]
    context = Request(messages, {"tools": [{}]}).context(None)
    assert context == {"prompt": "What is\nthis?", "tenant": "anonymous", "characters": 21, "turns": 4, "tools": True}
    assert request("\ud83d" + "x" * 90_000 + "!").context(None)["prompt"] == f"?{'x' * (LONGEST_PROMPT - 2)}!"


def test_the_tenant():
    metadata = {"user_api_key_hash": "k", "user_api_key_user_id": "u", "user_api_key_team_id": None}
    asked = request(metadata=metadata, user="e")
    tenants = [asked.context(kind)["tenant"] for kind in (None, "team", "user", "key", "end_user")]
    assert tenants == ["u", "anonymous", "u", "k", "e"]

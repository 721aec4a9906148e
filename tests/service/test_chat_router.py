"""The example router, in front of a stand-in for a provider."""

from pathlib import Path

import httpx
import pytest
from fastapi import FastAPI, HTTPException

from examples import chat_router
from tests.service.conftest import listening

SPEC = Path(chat_router.__file__).with_suffix(".toml").read_text()


def test_the_router_bills_what_the_provider_does_and_stops_at_the_budget(start):
    provider, bills = FastAPI(), []

    @provider.post("/v1/chat/completions")
    async def complete(chat: dict):
        if chat["messages"][0]["content"] == "fail":
            raise HTTPException(500)
        price_in, price_out = chat_router.PRICES[chat["model"]]
        bills.append((10 * price_in + 400 * price_out) / 1e6)
        return {"model": chat["model"], "usage": {"prompt_tokens": 10, "completion_tokens": 400}}

    router = start(SPEC.replace("20.0", "0.012").replace("10_000", "10"), name="chat_router").client
    with (
        listening(provider) as provider_url,
        httpx.Client(base_url=f"{provider_url}/v1") as upstream,
        listening(chat_router.build(router, upstream)) as url,
        httpx.Client(base_url=f"{url}/v1") as user,
    ):

        def ask(text):
            return user.post("chat/completions", json={"model": "any", "messages": [{"role": "user", "content": text}]})

        assert user.post("feedback", json={"id": 1, "quality": 1}, headers={"Origin": "null"}).status_code == 403
        assert (ask("fail").status_code, router.status().constraints[0].level) == (500, 0)
        for _ in range(100):
            if (reply := ask("hello")).is_error:
                break
            assert router.lookup(reply.headers["X-Decision-Id"])["action"] == reply.json()["model"]
            assert user.post("feedback", json={"id": reply.headers["X-Decision-Id"], "quality": 1}).is_success
    assert reply.status_code == 429
    assert router.status().totals["usd"] == pytest.approx(sum(bills))
    assert router.status().totals["quality"] == len(bills)
    assert 0.0115 < sum(bills) <= 0.012

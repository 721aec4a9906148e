"""A budgeted router in front of OpenAI-style chat endpoints. Each of its workers draws on the same budget.

    tightrope serve examples/chat_router.toml --state build/router
    export CHAT_UPSTREAM=https://your-provider/v1 CHAT_API_KEY=...
    uvicorn --factory examples.chat_router:from_environment --port 8080 --workers 4

Point a chat client at http://127.0.0.1:8080/v1. Each reply has a header X-Decision-Id; when you learn how good the
answer was, POST {"id": ..., "quality": 0 to 1} to /v1/feedback. The names and prices below are made up.
"""

import json
import os
import time
from typing import Annotated, Any, Literal

import httpx
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from pydantic import BaseModel, Field

import tightrope as tr
from tightrope.service.client import Client

PRICES = {"small": (0.1, 0.4), "medium": (1.0, 4.0), "large": (5.0, 20.0)}  # dollars for a million tokens in and out


class Chat(BaseModel, extra="ignore"):
    """Only these keys are passed on. Others, such as n or tools, could cost more than was reserved."""

    messages: Annotated[list[dict[str, str]], Field(min_length=1)]
    max_tokens: Annotated[int, Field(gt=0, le=8192)] = 512
    temperature: float | None = None
    stream: Literal[False] = False


class Feedback(BaseModel):
    id: int | str
    quality: Annotated[float, Field(ge=0, le=1)]


def cost(model: str, tokens_in: int, tokens_out: int) -> float:
    return (PRICES[model][0] * tokens_in + PRICES[model][1] * tokens_out) / 1e6


def refuse_web_pages(request: Request) -> None:
    if "origin" in request.headers:
        raise HTTPException(403, "a web page cannot use this router")


def build(router: Client, upstream: httpx.Client) -> FastAPI:
    # This example has no log-in of its own, so it answers only to local programs.
    app = FastAPI(docs_url=None, redoc_url=None, dependencies=[Depends(refuse_web_pages)])
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    @app.post("/v1/chat/completions")
    def complete(chat: Chat) -> Response:
        text = json.dumps(chat.messages, ensure_ascii=False).encode()
        context = {"bytes": len(text), "turns": len(chat.messages), "has_code": b"```" in text}
        # A token is at least a byte, so these bound the costs, and make the budget a guarantee.
        bounds = [cost(model, len(text), chat.max_tokens) for model in PRICES]
        try:
            decision = router.decide(context, among=list(PRICES), known={"usd": bounds})
        except tr.BudgetExhausted as error:
            raise HTTPException(429, str(error)) from None
        began = time.perf_counter()
        try:
            request = chat.model_dump(exclude_none=True) | {"model": decision.action}
            reply = upstream.post("chat/completions", json=request)
        except httpx.ConnectError:
            router.cancel(decision)
            raise HTTPException(502, "the provider cannot be reached") from None
        except httpx.TransportError:  # it may have been billed, so the reservation stays
            router.learn(decision, quality=0, seconds=time.perf_counter() - began)
            raise HTTPException(504, "the provider did not answer") from None
        outcomes: dict[str, Any] = {"seconds": time.perf_counter() - began}
        if reply.is_error:
            outcomes |= {"usd": 0, "quality": 0}
        elif usage := reply.json().get("usage"):
            outcomes["usd"] = cost(decision.action, usage["prompt_tokens"], usage["completion_tokens"])
        router.learn(decision, outcomes)
        return Response(reply.content, reply.status_code, {"X-Decision-Id": str(decision.id)}, "application/json")

    @app.post("/v1/feedback")
    def feedback(report: Feedback) -> None:
        try:
            router.learn(report.id, quality=report.quality)
        except ValueError as error:
            raise HTTPException(422, str(error)) from None

    return app


def from_environment() -> FastAPI:
    router = Client(os.environ.get("TIGHTROPE_URL", "http://127.0.0.1:8000"), "chat_router")
    headers = {"Authorization": f"Bearer {os.environ['CHAT_API_KEY']}"}
    return build(router, httpx.Client(base_url=os.environ["CHAT_UPSTREAM"], headers=headers, timeout=120))

"""Carries a POST to its call: reads and checks the body, recognises a retry, and replies once the change is durable.

These requests go round FastAPI's routing, which costs more than a durable decision does.
"""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json
from starlette.types import ASGIApp, Receive, Scope, Send

from tightrope._utils.errors import BudgetExhausted
from tightrope.service import calls, messages
from tightrope.service.keeper import Keeper
from tightrope.service.refusals import Refusal, refusal_for

PATH = "/v1/bandits/{name}"
BODIES = {call: TypeAdapter(get_type_hints(call)["body"]) for call in calls.ALL}
Call = Callable[..., Any]


class Posting:
    """Middleware that answers the calls of the served bandits, and hands every other request on."""

    def __init__(self, app: ASGIApp, keepers: Mapping[str, Keeper]) -> None:
        self.app = app
        self.routes = {
            f"{PATH.format(name=name)}/{call.__name__}": (keeper, call)
            for name, keeper in keepers.items()
            for call in calls.ALL
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] not in self.routes:
            await self.app(scope, receive, send)
            return
        keeper, call = self.routes[scope["path"]]
        try:
            status, reply = await _post(keeper, call, dict(scope["headers"]), receive)
        except Exception as error:
            refusal = refusal_for(error)
            keeper.replies[call.__name__, refusal.status] += 1
            await refusal.response()(scope, receive, send)
            return
        keeper.replies[call.__name__, status] += 1
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": reply})


async def _post(keeper: Keeper, call: Call, headers: dict[bytes, bytes], receive: Receive) -> tuple[int, bytes]:
    # A page can send a form or plain text to another site without asking it first, but not JSON.
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise Refusal(415, "not_json", "send the header 'Content-Type: application/json'")
    key = headers.get(b"idempotency-key", b"").decode("latin-1")
    if len(key) > messages.MAX_NAME:
        raise Refusal(422, "invalid", f"Idempotency-Key is longer than {messages.MAX_NAME} characters")
    raw = await _read(receive)
    try:
        body = BODIES[call].validate_json(raw)
    except ValidationError as error:
        raise Refusal(422, "invalid", messages.describe(error.errors(include_input=False))) from None
    if not key:
        return await keeper.write(partial(_answer, keeper, call, body))
    digest = hashlib.sha256(call.__name__.encode() + raw).digest()[:16]
    return await keeper.write(partial(_answer_once, key, digest, keeper, call, body))


async def _read(receive: Receive) -> bytes:
    chunks, size = [], 0
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size > messages.MAX_BODY:
            raise Refusal(413, "too_large", f"the body is larger than the limit of {messages.MAX_BODY:,} bytes")
        if not message.get("more_body"):
            return b"".join(chunks)
    raise Refusal(400, "invalid", "the body was cut short")


def _answer(keeper: Keeper, call: Call, body: Any, bandit: Any) -> tuple[int, bytes]:
    try:
        reply = call(bandit, keeper.journal, body)
    except (BudgetExhausted, ValueError, TypeError) as error:  # these leave memory and log in step
        refusal = refusal_for(error)
        return refusal.status, refusal.body
    return 200, to_json(reply, inf_nan_mode="null")


def _answer_once(key: str, digest: bytes, keeper: Keeper, call: Call, body: Any, bandit: Any) -> tuple[int, bytes]:
    if first := keeper.store.reply(key):
        if first[0] == digest:
            return first[1:]
        return 422, Refusal(422, "invalid", "this Idempotency-Key was first used for a different request").body
    status, reply = _answer(keeper, call, body, bandit)
    keeper.store.keep_reply(key, digest, status, reply)
    return status, reply

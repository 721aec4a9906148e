"""The HTTP routes."""

import asyncio
import hashlib
from collections.abc import Callable, Mapping
from importlib.metadata import version
from inspect import getdoc
from typing import Annotated, Any, get_type_hints

from fastapi import FastAPI, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from tightrope.basics.checks import unknown
from tightrope.basics.errors import BudgetExhausted, UnknownDecision
from tightrope.service import calls, events, messages, metrics, pages
from tightrope.service.guards import Guards, Refusal
from tightrope.service.keeper import Keeper
from tightrope.service.store import StorageError

_BANDIT = "/v1/bandits/{name}"
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Any unique text. A request that repeats it gets the first reply and changes nothing.",
    "schema": {"type": "string", "maxLength": messages.MAX_NAME},
}
_ERROR = {"application/json": {"schema": TypeAdapter(messages.Error).json_schema()}}
_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"content": _ERROR, "description": "The request was refused."},
    "503": {"content": _ERROR, "description": "The log cannot be written. Try again."},
}


def build_app(keepers: Mapping[str, Keeper], token: str | None = None) -> ASGIApp:
    # FastAPI's own docs pages load scripts from other sites, so /docs is drawn here.
    app = FastAPI(
        title="tightrope",
        version=version("tightrope"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=_ERRORS,
        generate_unique_id_function=lambda route: route.name,
    )
    for kind in (Refusal, HTTPException, RequestValidationError, StorageError, UnknownDecision, Exception):
        app.add_exception_handler(kind, _respond_to_error)
    for call in calls.ALL:
        _add_call(app, keepers, call)
    _add_views(app, keepers)
    if token:
        app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        app.openapi()["security"] = [{"token": []}]
    return Guards(app, token)


def _add_call(app: FastAPI, keepers: Mapping[str, Keeper], call: Callable[..., Any]) -> None:
    """The route reads its own body: that bounds its size, and pydantic's parser is both stricter and faster."""
    hints = get_type_hints(call)
    adapter = TypeAdapter(hints["body"])

    async def route(request: Request) -> Response:
        keeper = _find(keepers, request.path_params["name"])
        key = request.headers.get("idempotency-key")
        if key and len(key) > messages.MAX_NAME:
            raise Refusal(422, "invalid", f"Idempotency-Key is longer than {messages.MAX_NAME} characters")
        raw = await _read_body(request)
        try:
            body = adapter.validate_json(raw)
        except ValidationError as error:
            keeper.replies[call.__name__, 422] += 1
            raise Refusal(422, "invalid", messages.describe(error.errors(include_input=False))) from None

        def answer(bandit: Any) -> tuple[int, bytes]:
            try:
                reply = call(bandit, keeper.journal, body)
            except (BudgetExhausted, ValueError, TypeError) as error:  # these leave memory and log in step
                refusal = _refusal(error)
                return refusal.status, refusal.body
            return 200, to_json(reply, inf_nan_mode="null")

        def answer_once(bandit: Any) -> tuple[int, bytes]:
            assert key
            digest = hashlib.sha256(call.__name__.encode() + raw).digest()[:16]
            if first := keeper.store.reply(key):
                reused = Refusal(422, "invalid", "this Idempotency-Key was first used for a different request")
                return first[1:] if first[0] == digest else (reused.status, reused.body)
            status, reply = answer(bandit)
            keeper.store.keep_reply(key, digest, status, reply)
            return status, reply

        status, reply = await keeper.write(answer_once if key else answer)
        keeper.replies[call.__name__, status] += 1
        return Response(reply, status, media_type="application/json")

    name = {"name": "name", "in": "path", "required": True, "schema": {"type": "string", "enum": list(keepers)}}
    app.add_api_route(
        f"{_BANDIT}/{call.__name__}",
        route,
        methods=["POST"],
        name=call.__name__,
        description=getdoc(call),
        response_model=hints["return"],
        openapi_extra={
            "parameters": [name, _KEY],
            "requestBody": {"required": True, "content": {"application/json": {"schema": adapter.json_schema()}}},
        },
    )


def _add_views(app: FastAPI, keepers: Mapping[str, Keeper]) -> None:
    bandit_name = Path(json_schema_extra={"enum": list(keepers)})
    drawing = asyncio.Lock()

    @app.get(f"{_BANDIT}/status", response_model=messages.Status)
    async def status(name: Annotated[str, bandit_name]) -> Response:
        """The totals, the count of each action and the level of each constraint."""
        keeper = _find(keepers, name)
        return _json(await keeper.read(keeper.status))

    @app.get(f"{_BANDIT}/lookup", response_model=messages.Record)
    async def lookup(name: Annotated[str, bandit_name], id: str) -> Response:
        """A past decision, however old, with what has been reported for it."""
        keeper = _find(keepers, name)
        return _json(await keeper.read(lambda: events.summary(events.find(keeper.store, id))))

    @app.get("/health", response_model=messages.Done)
    async def health() -> Response:
        """200 while every log can be written, and 503 otherwise. It needs no token."""
        try:
            for keeper in keepers.values():
                keeper.check_health()
        except StorageError:
            raise Refusal(503, "storage", "a log cannot be written") from None
        return _json({})

    @app.get("/metrics", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        """Every bandit's status, for Prometheus."""
        statuses = [(keeper, await keeper.read(keeper.status)) for keeper in keepers.values()]
        return Response(metrics.exposition(statuses), media_type=metrics.CONTENT_TYPE)

    @app.get("/", response_class=HTMLResponse)
    async def status_page() -> Response:
        """The status page."""
        async with drawing:  # one at a time and off the loop, so that viewers do not hold up decisions
            pasts = [await keeper.read(lambda: pages.past(keeper)) for keeper in keepers.values()]  # noqa: B023
            return HTMLResponse(await asyncio.to_thread(lambda: pages.status_report(pasts).html()))

    @app.get("/docs", response_class=HTMLResponse)
    async def docs() -> Response:
        """The requests and their keys, drawn from /openapi.json."""
        return HTMLResponse(pages.api_report(app.openapi()).html())


def _find(keepers: Mapping[str, Keeper], name: str) -> Keeper:
    if name not in keepers:
        raise Refusal(404, "unknown_bandit", str(unknown("bandit", name, keepers)))
    return keepers[name]


async def _read_body(request: Request) -> bytes:
    # A page can send a form or plain text to another site without asking it first, but not JSON.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "not_json", "send the header 'Content-Type: application/json'")
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            size += len(chunk)
            if size > messages.MAX_BODY:
                raise Refusal(413, "too_large", f"the body is larger than the limit of {messages.MAX_BODY:,} bytes")
    except ClientDisconnect:
        raise Refusal(400, "invalid", "the body was cut short") from None
    return b"".join(chunks)


def _json(value: object) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), media_type="application/json")


def _refusal(error: Exception) -> Refusal:
    match error:
        case BudgetExhausted():
            return Refusal(409, "budget_exhausted", str(error))
        case UnknownDecision():
            return Refusal(404, "unknown_decision", str(error))
    return Refusal(422, "invalid", str(error))


async def _respond_to_error(request: Request, error: Exception) -> Response:
    match error:
        case Refusal():
            return error.response()
        case UnknownDecision():
            return _refusal(error).response()
        case RequestValidationError():
            return Refusal(422, "invalid", messages.describe(error.errors())).response()
        case StorageError():
            return Refusal(503, "storage", str(error)).response()
        case HTTPException():
            words = f"{error.detail}: {request.method} {request.scope['path']!r}; /docs lists the requests"
            response = Refusal(error.status_code, "unknown_request", words).response()
            response.headers.update(error.headers or {})
            return response
    return Refusal(500, "internal", "the server failed, and recorded nothing; its log has the cause").response()

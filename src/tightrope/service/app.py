"""The FastAPI app: the routes that only read, and the OpenAPI document."""

import asyncio
from collections.abc import Mapping
from importlib.metadata import version
from inspect import getdoc
from typing import Annotated, Any, get_type_hints

from fastapi import FastAPI, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse
from pydantic import TypeAdapter
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from tightrope._utils.errors import UnknownDecision
from tightrope._utils.validation import unknown
from tightrope.service import calls, events, messages, metrics, pages
from tightrope.service.guards import Guards
from tightrope.service.keeper import Keeper
from tightrope.service.posting import BODIES, PATH, Call, Posting
from tightrope.service.refusals import Refusal, refusal_for
from tightrope.service.store import StorageError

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
        _describe_call(app, keepers, call)
    _add_views(app, keepers)
    if token:
        app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        app.openapi()["security"] = [{"token": []}]
    return Guards(Posting(app, keepers), token)


def _describe_call(app: FastAPI, keepers: Mapping[str, Keeper], call: Call) -> None:
    """Put a call in the OpenAPI document. `Posting` answers it, so the route sees only names that are not served."""

    async def route(request: Request) -> None:
        _find(keepers, request.path_params["name"])
        raise HTTPException(404)

    name = {"name": "name", "in": "path", "required": True, "schema": {"type": "string", "enum": list(keepers)}}
    body = {"required": True, "content": {"application/json": {"schema": BODIES[call].json_schema()}}}
    app.add_api_route(
        f"{PATH}/{call.__name__}",
        route,
        methods=["POST"],
        name=call.__name__,
        description=getdoc(call),
        response_model=get_type_hints(call)["return"],
        openapi_extra={"parameters": [name, _KEY], "requestBody": body},
    )


def _add_views(app: FastAPI, keepers: Mapping[str, Keeper]) -> None:
    bandit_name = Path(json_schema_extra={"enum": list(keepers)})
    drawing = asyncio.Lock()

    @app.get(f"{PATH}/status", response_model=messages.Status)
    async def status(name: Annotated[str, bandit_name]) -> Response:
        """The totals, the count of each action and the level of each constraint."""
        keeper = _find(keepers, name)
        return _json(await keeper.read(keeper.status))

    @app.get(f"{PATH}/lookup", response_model=messages.Record)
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


def _json(value: object) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), media_type="application/json")


async def _respond_to_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return Refusal(422, "invalid", messages.describe(error.errors())).response()
    if isinstance(error, HTTPException):
        words = f"{error.detail}: {request.method} {request.scope['path']!r}; /docs lists the requests"
        response = Refusal(error.status_code, "unknown_request", words).response()
        response.headers.update(error.headers or {})
        return response
    return refusal_for(error).response()

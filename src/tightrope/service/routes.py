"""The FastAPI app. Its routes check the requests, and the OpenAPI document is generated from them."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from importlib.metadata import version
from inspect import getdoc
from typing import Annotated, Any, get_type_hints

from fastapi import Body, FastAPI, Header, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi.routing import APIRoute
from pydantic_core import from_json, to_json
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

import tightrope as tr
from tightrope._utils.validation import unknown
from tightrope.files.specs import Spec
from tightrope.service import calls, events, metrics, protocol
from tightrope.service.auth import Auth
from tightrope.service.errors import Refusal, refusal_for
from tightrope.service.journal import Journal
from tightrope.service.pages import docs, examples, status
from tightrope.service.pages.rendering import HEADERS
from tightrope.service.privacy import without_words
from tightrope.service.runner import REFUSALS, Job
from tightrope.service.storage.base import StorageError
from tightrope.service.worker import Worker

PATH = "/v1/bandits/{name}"
Workers = Mapping[str, Worker]
Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        max_length=protocol.MAX_NAME,
        description="Any unique text. A request that repeats it gets the first reply and changes nothing.",
    ),
]

_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": protocol.Error, "description": "The request was refused."},
    "503": {"model": protocol.Error, "description": "The log cannot be written. Try again with the same key."},
}


def build_app(workers: Workers, token: str | None = None) -> ASGIApp:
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
    for kind in (HTTPException, RequestValidationError, StorageError, ValueError, TypeError, RuntimeError, Exception):
        app.add_exception_handler(kind, partial(_respond_to_error, workers))
    for call in calls.ALL:
        _add_call(app, workers, call)
    _add_views(app, workers)
    _add_pages(app, workers)
    if token:
        app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        app.openapi()["security"] = [{"token": []}]
    return Auth(app, token)


class _JsonRequest(Request):
    """A request whose body is JSON of a limited size."""

    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            # A page can send a form or plain text to another site without asking it first, but not JSON.
            if self.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                raise Refusal(415, "not_json", "send the header 'Content-Type: application/json'")
            body = bytearray()
            async for chunk in self.stream():
                body += chunk
                if len(body) > protocol.MAX_BODY:
                    raise Refusal(413, "too_large", f"the body is larger than the limit of {protocol.MAX_BODY:,} bytes")
            self._body = bytes(body) or b" "  # so that an empty one is reported as bad JSON
        return self._body

    async def json(self) -> Any:
        try:
            return from_json(await self.body())  # several times as fast as `json` on an embedding
        except ValueError as error:
            raise Refusal(422, "invalid", f"the body: Invalid JSON: {error}") from None


class _JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_json(request: Request) -> Response:
            return await handle(_JsonRequest(request.scope, request.receive))

        return handle_json


def _add_call(app: FastAPI, workers: Workers, call: calls.Call) -> None:
    hints = get_type_hints(call, include_extras=True)
    writes = call is not calls.predict
    kind, shown = hints["body"], examples.for_call(call.__name__, workers)

    async def route(
        request: Request,
        name: Annotated[str, _bandit_name(workers)],
        body: Annotated[kind, Body(openapi_examples=shown)],  # type: ignore[valid-type]
        key: Key = None,
    ) -> Response:
        worker, given = _find(workers, name), dict[str, Any](body)
        work = partial(_answer, call, given, worker.runner.spec)
        if key and writes:
            digest = hashlib.sha256(call.__name__.encode() + await request.body()).digest()[:16]
            work = partial(_answer_once, key, digest, work)
        ids = [id for id in given.get("ids") or [given.get("id")] if id is not None]
        code, reply = await worker.run(Job(work, writes, ids, key))
        worker.replies[call.__name__, code] += 1
        return Response(reply, code, media_type="application/json")

    app.router.add_api_route(
        f"{PATH}/{call.__name__}",
        route,
        methods=["POST"],
        name=call.__name__,
        description=getdoc(call),
        response_model=hints["return"].__metadata__[0],
        route_class_override=_JsonRoute,
    )


def _answer(
    call: calls.Call, body: dict[str, Any], spec: Spec, bandit: tr.Bandit, journal: Journal
) -> tuple[int, bytes]:
    try:
        return 200, to_json(call(bandit, journal, without_words(body, spec, bandit)), inf_nan_mode="null")
    except REFUSALS as error:
        refusal = refusal_for(error)
        return refusal.status_code, refusal.body


def _answer_once(
    key: str, digest: bytes, answer: Callable[..., tuple[int, bytes]], bandit: tr.Bandit, journal: Journal
) -> tuple[int, bytes]:
    if first := journal.reply(key):
        if first.request != digest:
            raise ValueError("this Idempotency-Key was first used for a different request")
        return first.status, first.body
    code, reply = answer(bandit, journal)
    journal.keep_reply(key, digest, code, reply)
    return code, reply


def _add_views(app: FastAPI, workers: Workers) -> None:
    @app.get(f"{PATH}/status", response_model=protocol.Status, name="status")
    async def bandit_status(
        name: Annotated[str, _bandit_name(workers)],
        key: Annotated[str | None, Query(description="Show the constraints as they stand for this key.")] = None,
    ) -> Response:
        """The totals, the count of each action and the level of each constraint."""
        return _json(await _find(workers, name).run(Job(lambda bandit, _: protocol.status_of(bandit, key))))

    @app.get(f"{PATH}/lookup", response_model=protocol.Record)
    async def lookup(
        name: Annotated[str, _bandit_name(workers)], id: Annotated[str, Query(description="The decision's id.")]
    ) -> Response:
        """A past decision, with what has been reported for it."""
        return _json(await _find(workers, name).run(Job(lambda _, journal: events.summary(journal.find(id)))))

    @app.get("/health", response_model=protocol.Done)
    async def health() -> Response:
        """200 while every log can be written, and 503 otherwise. It needs no token."""
        if any(worker.runner.failure for worker in workers.values()):
            raise Refusal(503, "storage", "a log cannot be written")
        return _json({})

    @app.get("/metrics", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        """Every bandit's status, for Prometheus."""
        return Response(await metrics.exposition(workers.values()), media_type=metrics.CONTENT_TYPE)


def _add_pages(app: FastAPI, workers: Workers) -> None:
    page = status.StatusPage(workers.values())

    @app.get("/", response_class=HTMLResponse)
    async def status_page() -> Response:
        """The status page."""
        return HTMLResponse(await page.html(), headers=HEADERS)

    @app.get("/docs", response_class=HTMLResponse, name="docs")
    async def docs_page(request: Request) -> Response:
        """Each request, with an example, drawn from /openapi.json."""
        url, specs = str(request.base_url).rstrip("/"), {name: each.runner.spec for name, each in workers.items()}
        html = await asyncio.to_thread(lambda: docs.html(app.openapi(), url, specs))
        return HTMLResponse(html, headers=HEADERS)


def _bandit_name(workers: Workers) -> Any:
    return Path(description="The bandit, named after its spec's file.", json_schema_extra={"enum": list(workers)})


def _find(workers: Workers, name: str) -> Worker:
    if name not in workers:
        raise Refusal(404, "unknown_bandit", str(unknown("bandit", name, workers)))
    return workers[name]


def _json(value: object) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), media_type="application/json")


async def _respond_to_error(workers: Workers, request: Request, error: Exception) -> Response:
    headers: Mapping[str, str] = {}
    if isinstance(error, RequestValidationError):
        error = ValueError(protocol.describe(error.errors()))
    elif isinstance(error, HTTPException) and not isinstance(error, Refusal):
        words = f"{error.detail}: {request.method} {request.scope['path']!r}; /docs lists the requests"
        headers, error = error.headers or {}, Refusal(error.status_code, "unknown_request", words)
    response = refusal_for(error).response()
    response.headers.update(headers)
    worker, call = workers.get(request.path_params.get("name", "")), request.scope["path"].rpartition("/")[2]
    if worker and request.method == "POST":
        worker.replies[call, response.status_code] += 1
    return response

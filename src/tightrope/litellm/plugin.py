"""LiteLLM's hooks.

The filter chooses, and just before the call goes out, its `model_info` gets a mark. LiteLLM hands that to every later
hook of the same attempt and replaces it on a retry, so each ending finds its own decision.
"""

import asyncio
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

import litellm
from litellm.integrations.custom_logger import CustomLogger
from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER

from tightrope._utils.validation import unknown
from tightrope.litellm.attempts import Attempt
from tightrope.litellm.choosing import Chooser, Entry
from tightrope.litellm.deployments import Unusable
from tightrope.litellm.options import Options
from tightrope.litellm.requests import Request, metadata_of
from tightrope.litellm.route import Route
from tightrope.litellm.shortfall import Shortfall
from tightrope.service.client import ServiceError

HEADER = "x-tightrope-decision"
_ATTEMPT, _DECISION = "tightrope_attempt", "tightrope_decision"
_ROUTED_CALLS = {"acompletion", "aresponses", "anthropic_messages"}
_OTHER_PAID_CALLS = {"atext_completion", "agenerate_content", "agenerate_content_stream"}
_previewing = ContextVar("previewing", default=False)
_choice: ContextVar[tuple[Attempt, set[str]] | None] = ContextVar("choice", default=None)  # with its deployments' ids


class Plugin(CustomLogger):  # type: ignore[misc]
    """Lets a served bandit choose the deployment for each of the `models`. Add it to `litellm.callbacks`.

    Args:
        router: The `litellm.Router`, or None for the proxy's.
        models: The options of each model name that is to be routed.
    """

    def __init__(self, router: Any, models: Mapping[str, Mapping[str, Any] | None]) -> None:
        super().__init__()
        self._router = router
        self._choosers = {name: Chooser(Route(name, Options.read(name, given))) for name, given in models.items()}
        self._attempts: WeakValueDictionary[str, Attempt] = WeakValueDictionary()
        for name in models if router else ():
            if name not in router.model_names:
                raise unknown("model name", name, router.model_names)

    async def flush(self) -> None:
        """Wait until the service has heard of every finished call. A script should call this before it ends."""
        await asyncio.sleep(0)
        await GLOBAL_LOGGING_WORKER.flush()
        for chooser in self._choosers.values():
            await chooser.route.flush()

    async def async_filter_deployments(
        self, model: str, healthy_deployments: list[Entry], messages: Any, request_kwargs: Any = None, **_: Any
    ) -> list[Entry]:
        arguments = request_kwargs or {}
        if _previewing.get():
            return healthy_deployments
        self._close_earlier_try(arguments)
        name = next(
            (entry["model_name"] for entry in healthy_deployments if entry["model_name"] in self._choosers), None
        )
        if name is None or not (messages or arguments.get("input")):
            return healthy_deployments
        router = self._router or _proxy_router()
        entries = await _after_later_filters(router, model, healthy_deployments, messages, arguments)
        try:
            attempt, chosen = await self._choosers[name].choose(Request(messages, arguments), entries, router)
        except (Shortfall, ServiceError, Unusable, ValueError) as error:
            raise _refusal(error, model) from None
        attempt.earlier_tries = metadata_of(arguments).get("request_retry_count")
        _choice.set((attempt, {entry["model_info"]["id"] for entry in chosen}))
        return chosen

    def pre_call_check(self, deployment: Entry) -> None:
        """Only the Router's blocking calls come here, and they pass no filter."""
        if (name := deployment["model_name"]) in self._choosers:
            raise _refusal(ValueError(f"{name!r} is routed only in async calls, such as Router.acompletion"), name)

    async def async_pre_call_deployment_hook(self, kwargs: dict[str, Any], call_type: Any) -> dict[str, Any] | None:
        metadata, choice = metadata_of(kwargs), _choice.get()
        if (name := metadata.get("deployment_model_name")) not in self._choosers or self._attempt(kwargs):
            return None  # one that is marked already is an API's call passed on to another
        info, kind = kwargs.get("model_info") or {}, getattr(call_type, "value", None)
        if kind in _ROUTED_CALLS and choice and choice[0].is_open and info.get("id") in choice[1]:
            attempt = choice[0]
            _choice.set(None)
            attempt.begin(kwargs["litellm_logging_obj"])
            self._attempts[attempt.token] = attempt
            metadata["model_info"] = info | {
                _ATTEMPT: attempt.token,
                _DECISION: attempt.decision and attempt.decision.id,
            }
            return kwargs | {"model_info": metadata["model_info"]}
        if kind in _ROUTED_CALLS | _OTHER_PAID_CALLS:
            raise _refusal(ValueError(f"this call would escape the budget: send messages to the model {name!r}"), name)
        return None

    async def async_post_call_success_deployment_hook(self, request_data: Any, response: Any, call_type: Any) -> None:
        if (attempt := self._attempt(request_data)) and attempt.decision and hasattr(response, "_hidden_params"):
            response._hidden_params[_DECISION] = attempt.decision.id

    async def async_log_success_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        if not (attempt := self._attempt(parameters := kwargs.get("litellm_params") or {})):
            return
        if kwargs.get("cache_hit"):  # the answer may have come from any deployment
            attempt.cancel()
            return
        first_token = kwargs.get("completion_start_time") or end_time
        end = None if metadata_of(parameters).get("client_disconnected") else end_time.timestamp()
        attempt.succeed(kwargs.get("response_cost"), first_token.timestamp(), end)

    async def async_post_call_failure_deployment_hook(self, request_data: Any, *_: Any, **__: Any) -> None:
        """Every attempt that fails before it has a stream."""
        if attempt := self._attempt(request_data):
            attempt.fail()

    async def async_log_failure_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        """A Router's broken stream. A proxy's attempts share one record, which by now may describe the next one."""
        if self._router and (attempt := self._attempt(kwargs.get("litellm_params") or {})):
            attempt.fail(may_have_cost=True)

    async def async_post_call_failure_hook(self, request_data: Any, *_: Any, **__: Any) -> None:
        """A proxy's last attempt, whatever ended it."""
        if attempt := self._attempt(metadata_of(request_data)):
            attempt.fail(may_have_cost=True)

    async def async_post_call_response_headers_hook(self, data: Any, response: Any, **_: Any) -> dict[str, str] | None:
        attempt = self._attempt(metadata_of(data))
        if response is None or not (attempt and attempt.decision) or _is_cached(data.get("litellm_logging_obj")):
            return None
        return {HEADER: str(attempt.decision.id)}

    def _close_earlier_try(self, arguments: Mapping[str, Any]) -> None:
        """A choice that LiteLLM rejected, or a proxy's stream that broke at once, is heard of by being retried."""
        metadata, choice = metadata_of(arguments), _choice.get()
        tries = metadata.get("request_retry_count")
        if choice and tries != choice[0].earlier_tries:
            choice[0].withdraw()
        if not self._router and (earlier := self._attempt(metadata)) and tries != earlier.earlier_tries:
            earlier.fail()

    def _attempt(self, holder: Mapping[str, Any]) -> Attempt | None:
        info = holder.get("model_info") or metadata_of(holder).get("model_info")
        return self._attempts.get(str(info.get(_ATTEMPT))) if isinstance(info, dict) else None


def decision_id(response: Any) -> str | None:
    """The id to score a Router's response or stream by. One from the cache, or from an outage, has none."""
    if (log := getattr(response, "logging_obj", None)) is None:
        marks = {} if response._hidden_params.get("cache_hit") else response._hidden_params
    else:
        marks = {} if _is_cached(log) else log.litellm_params.get("model_info") or {}
    return marks.get(_DECISION)


def _is_cached(log: Any) -> bool:
    return bool((getattr(log, "caching_details", None) or {}).get("cache_hit"))


def _proxy_router() -> Any:
    from litellm.proxy import proxy_server

    return proxy_server.llm_router


async def _after_later_filters(
    router: Any, model: str, entries: list[Entry], messages: Any, arguments: Mapping[str, Any]
) -> list[Entry]:
    """LiteLLM filters by tags, order and region after this hook, and could reject the choice. So it is asked first."""
    token = _previewing.set(True)
    try:
        kept = await router.async_get_healthy_deployments(
            model=model, request_kwargs=dict(arguments), messages=messages, input=arguments.get("input")
        )
    finally:
        _previewing.reset(token)
    ids = {entry["model_info"]["id"] for entry in kept}
    return [entry for entry in entries if entry["model_info"]["id"] in ids] or entries


def _refusal(error: Exception, model: str) -> Exception:
    kinds = {
        Shortfall: litellm.RateLimitError,
        ServiceError: litellm.ServiceUnavailableError,
        Unusable: litellm.InternalServerError,
        ValueError: litellm.BadRequestError,
    }
    kind = next(theirs for ours, theirs in kinds.items() if isinstance(error, ours))
    # The proxy logs a 4xx without a traceback if it names no provider.
    refusal: Any = kind(message=f"tightrope: {error}", llm_provider="", model=model)
    if isinstance(error, Shortfall) and error.retry_after:
        refusal.headers = {"retry-after": str(error.retry_after)}
    refusal.num_retries = 0  # the Router would only get the same answer
    return refusal  # type: ignore[no-any-return]

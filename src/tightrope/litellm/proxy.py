"""The callback that a proxy's configuration names: `tightrope.litellm.proxy.plugin`."""

import asyncio
import os
from contextlib import suppress
from typing import Any

import litellm
from litellm.proxy import proxy_server

from tightrope._utils.validation import unknown
from tightrope.litellm.plugin import Plugin

LAST_WAIT = 5.0  # seconds for which a worker that is stopping waits for its reports to arrive


def _configured() -> Plugin:
    """A slip in the settings would leave a model with no budget, so it stops the proxy from starting."""
    models = litellm.callback_settings.get("tightrope")
    if not (isinstance(models, dict) and models):
        raise ValueError("list the model names that tightrope routes under callback_settings.tightrope")
    config = proxy_server.proxy_config.get_config_state()
    listed = {entry["model_name"] for entry in config.get("model_list") or ()}
    stored = os.environ.get("STORE_MODEL_IN_DB") or (config.get("general_settings") or {}).get("store_model_in_db")
    if not stored and (missing := models.keys() - listed):
        raise unknown("model name under callback_settings.tightrope:", missing.pop(), listed)
    return Plugin(None, models)


async def _report_and_shut_down(*arguments: Any, **keywords: Any) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(plugin.flush(), LAST_WAIT)
    await _shut_down(*arguments, **keywords)


plugin = _configured()
# LiteLLM tells no callback that it is stopping.
_shut_down, proxy_server.proxy_shutdown_event = proxy_server.proxy_shutdown_event, _report_and_shut_down

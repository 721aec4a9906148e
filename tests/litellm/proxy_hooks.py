"""What the test's proxy has in place of a database: keys, and a file of what LiteLLM says was spent."""

import json
import os

from fastapi import Request
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy._types import UserAPIKeyAuth


async def authenticate(request: Request, api_key: str):
    return UserAPIKeyAuth(api_key=api_key, team_id=api_key.removeprefix("sk-"))


class SpendLog(CustomLogger):
    """It hears the two hooks by which LiteLLM's own spend log is written."""

    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        entry = kwargs["standard_logging_object"]
        self.write(entry["model_group"], entry["metadata"]["user_api_key_team_id"], entry["response_cost"])

    async def async_post_call_failure_hook(self, request_data, user_api_key_dict, **_):
        self.write(request_data.get("model"), user_api_key_dict.team_id, request_data.get("response_cost") or 0)

    def write(self, model, team, cost):
        with open("spend.jsonl", "a") as file:
            file.write(json.dumps({"model": model, "team": team, "usd": cost, "worker": os.getpid()}) + "\n")


spend_log = SpendLog()

"""A mock of OpenAI's chat completions, for every model. Run it with a port.

A prompt steers it with words such as [break], and with [usage MODEL=IN:OUT ...].
"""

import asyncio
import json
import random
import re
import sys

from aiohttp import web

FAILURE_RATES = {"flaky": 0.02, "dead": 1.0}
CHUNKS = 8


class Provider:
    def __init__(self):
        self.random = random.Random(0)
        self.broken_once = set()

    async def complete(self, request):
        chat = await request.json()
        model, prompt = chat["model"], json.dumps(chat["messages"])
        is_new = prompt not in self.broken_once
        if "once]" in prompt:
            self.broken_once.add(prompt)
        if (
            self.random.random() < FAILURE_RATES.get(model, 0)
            or "[fail]" in prompt
            or ("[fail once]" in prompt and is_new)
        ):
            return web.json_response({"error": {"message": "overloaded", "type": "server_error"}}, status=500)
        if "[late]" in prompt:
            await asyncio.sleep(0.5)
        limit = chat.get("max_tokens") or chat.get("max_completion_tokens") or 100
        usage = {
            "prompt_tokens": len(prompt) // 4,
            "completion_tokens": self.random.randint(1, limit) * chat.get("n", 1),
        }
        if given := re.search(rf"\[usage[^]]* {model}=(\d+):(\d+)", prompt):
            usage = {"prompt_tokens": int(given[1]), "completion_tokens": int(given[2])}
        usage["total_tokens"] = sum(usage.values())
        reply = {"id": f"chatcmpl-{self.random.getrandbits(64):x}", "created": 1, "model": model}
        message = {"role": "assistant", "content": model}
        if chat.get("tools"):
            call = {"name": chat["tools"][0]["function"]["name"], "arguments": "{}"}
            message["tool_calls"] = [{"index": 0, "id": "call_1", "type": "function", "function": call}]
        if not chat.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return web.json_response(reply | {"object": "chat.completion", "choices": [choice], "usage": usage})
        breaks_at = 0 if "[break once]" in prompt and is_new else 3 if "[break]" in prompt else None
        return await self.stream(request, reply, message, usage, breaks_at, 0.05 if "[slow]" in prompt else 0)

    async def stream(self, request, reply, message, usage, breaks_at, pause):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        choices = [{"delta": delta} for delta in [message, *[{"content": " more"}] * (CHUNKS - 1)]]
        choices.append({"delta": {}, "finish_reason": "stop"})
        events = [{"choices": [{"index": 0} | choice]} for choice in choices] + [{"choices": [], "usage": usage}]
        for number, event in enumerate(events):
            if number == breaks_at:
                await asyncio.sleep(0.05)
                request.transport.abort()
                return response
            await response.write(
                f"data: {json.dumps(reply | event | {'object': 'chat.completion.chunk'})}\n\n".encode()
            )
            await asyncio.sleep(pause)
        await response.write(b"data: [DONE]\n\n")
        return response


async def health(request):
    return web.Response()


if __name__ == "__main__":
    app = web.Application(client_max_size=2**24)
    app.add_routes([web.post("/v1/chat/completions", Provider().complete), web.get("/health", health)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, handler_cancellation=True)

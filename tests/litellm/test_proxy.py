"""A real proxy of two workers, called through OpenAI's own client."""

import json
import os
import random
import re
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.litellm import harness
from tests.litellm.harness import deployment, wait_for
from tightrope.service.client import Client

# This comes only with the proxy, whose own import takes many seconds.
pytest.importorskip("litellm_proxy_extras", reason="it needs litellm[proxy]: run make test-litellm")
import httpx
import openai
import yaml

HEADER = "x-tightrope-decision"
BUDGETS = {"poor": 0.002, "modest": 0.02, "rich": 5.0, "broke": 0.0}
SPEC = f"""
actions = ["small", "flaky", "large"]
maximize = "quality"
features = ["prompt"]
text = ["prompt"]
track = ["seconds", "first_token_seconds"]
seed = 0

[[constraints]]
kind = "budget"
outcome = "usd"
total = 20
horizon = 1000

[[constraints]]
kind = "budget"
name = "teams"
outcome = "usd"
by = "tenant"
total = {{ {", ".join(f"{team} = {total}" for team, total in BUDGETS.items())} }}
default = 5
horizon = 30
"""
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object", "properties": {}}}}]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
PAGE = (harness.ROOT / "docs/reference/litellm.md").read_text("utf-8")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, providers):
    folder = tmp_path_factory.mktemp("gateway")
    manual = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1].replace("router", "manual"))
    for entry in manual["model_list"]:
        entry["litellm_params"] |= {"api_base": f"{providers}/v1", "api_key": "none"}
    specs = {"router": SPEC, "spare": SPEC, "manual": re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1]}
    service, prices = harness.service(folder, specs), {"small": 1e-7, "flaky": 1e-6, "large": 5e-6}
    bridged = {"use_chat_completions_api": True}  # the mock has only that API
    config = {
        "model_list": [
            *(deployment("router", f"openai/{m}", providers, p, {"id": f"id-{m}"}) for m, p in prices.items()),
            *(deployment("spare", f"hosted_vllm/{m}", providers, prices[m], **bridged) for m in ("small", "large")),
            deployment("other", "openai/other", providers, 1e-6),
            *manual["model_list"],
        ],
        "litellm_settings": {
            "callbacks": [*manual["litellm_settings"]["callbacks"], "tests.litellm.proxy_hooks.spend_log"],
            "cache": True,
            "cache_params": {"type": "local", "mode": "default_off"},
        },
        "callback_settings": {
            "tightrope": {
                "router": {"url": service.url},
                "spare": {"url": service.url, "when_unreachable": "small"},
                "manual": manual["callback_settings"]["tightrope"]["manual"] | {"url": service.url},
            }
        },
        "router_settings": {"num_retries": 2, "disable_cooldowns": True},
        "general_settings": {"custom_auth": "tests.litellm.proxy_hooks.authenticate"},
    }
    with service.running(), harness.proxy(folder, config).running() as proxy:
        service.wait()
        proxy.wait()
        yield Gateway(service, proxy)


class Gateway:
    def __init__(self, service, proxy):
        self.service, self.url, self._spend = service, proxy.url, proxy.log.with_name("spend.jsonl")
        self.process, self.log = proxy.process, proxy.log
        self.bandits = {name: Client(service.url, name) for name in ("router", "spare", "manual")}
        # A connection for each request, so that both workers get some.
        self.http = httpx.Client(limits=httpx.Limits(max_keepalive_connections=0), timeout=120, trust_env=False)
        self._openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0, http_client=self.http)

    def client(self, team):
        return self._openai.with_options(api_key=f"sk-{team}")

    def ask(self, team, content, *, model="router", chunks=None, through=None, **more):
        messages = [{"role": "user", "content": content}]
        create = (through or self.client(team)).chat.completions.with_raw_response.create
        raw = create(model=model, messages=messages, **{"max_tokens": 50} | more)
        reply = raw.parse()
        if more.get("stream"):
            with reply:
                reply = [chunk for chunk, _ in zip(reply, range(chunks or 100), strict=False)]
        return SimpleNamespace(id=raw.headers.get(HEADER), reply=reply)

    def ask_when_up(self, *arguments, **keywords):
        """On a busy machine, the service may be too slow for a request."""
        for _ in range(120):
            try:
                return self.ask(*arguments, **keywords)
            except openai.InternalServerError as error:
                if error.status_code != 503:
                    raise
                time.sleep(0.5)
        raise AssertionError("the service never answered")

    def spend_log(self):
        return [json.loads(line) for line in self._spend.read_text().splitlines()] if self._spend.exists() else []

    def settle(self, team, model="router"):
        """Wait until the team has no reservation and has spent what LiteLLM says, and give that amount."""

        def agrees():
            ours = self.bandits[model].status(key=team).constraints[1]
            theirs = sum(row["usd"] for row in self.spend_log() if (row["team"], row["model"]) == (team, model))
            last[:] = ours.spent, ours.reserved, theirs
            return ours.reserved == pytest.approx(0, abs=1e-12) and ours.spent == pytest.approx(theirs, abs=1e-12)

        last = []
        try:
            wait_for(agrees)
        except AssertionError:
            pytest.fail(f"{team}: spent, reserved and LiteLLM's spend are {last}")
        return last[0]


def test_the_manuals_configuration_routes_and_takes_a_score(gateway):
    answer = gateway.ask_when_up("reader", "What is 2 + 2?", model="manual")
    bandit = gateway.bandits["manual"]
    bandit.learn(answer.id, quality=1)
    wait_for(lambda: "usd" in bandit.lookup(answer.id)["outcomes"])
    record = bandit.lookup(answer.id)
    assert (record["action"], record["context"]["tenant"]) == (answer.reply.choices[0].message.content, "reader")
    assert record["outcomes"]["quality"] == 1


def test_cost_and_latency_are_reported_for_streams_too(gateway):
    usage = "[usage small=10:5 flaky=10:5 large=10:5] [slow]"
    answer = gateway.ask_when_up("streamer", usage, stream=True)
    gateway.settle("streamer")
    record = gateway.bandits["router"].lookup(answer.id)
    price = {"small": 1e-7, "flaky": 1e-6, "large": 5e-6}[answer.reply[0].choices[0].delta.content]
    assert record["outcomes"]["usd"] == pytest.approx(10 * price + 5 * 4 * price)
    assert record["outcomes"]["seconds"] > record["outcomes"]["first_token_seconds"] > 0


def test_an_empty_budget_is_a_429_and_is_asked_once(gateway):
    before = gateway.bandits["router"].status().refusals
    with pytest.raises(openai.RateLimitError, match="tightrope: your own budget has too little left"):
        gateway.ask_when_up("broke", "hello")
    assert gateway.bandits["router"].status().refusals == before + 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_429_says_whose_budget_is_spent_and_when_it_renews(gateway, stream):
    bandit, team = Client(gateway.service.url, "manual"), f"spent-{stream}"
    gateway.ask_when_up(team, "hello", model="manual")
    logged = len(gateway.log.read_text())

    def refused(who):
        with pytest.raises(openai.RateLimitError) as refusal:
            gateway.ask_when_up(who, "hello", model="manual", stream=stream)
        renewal = time.time() + int(refusal.value.response.headers["retry-after"])
        assert renewal == pytest.approx(bandit.status().constraints[0].renews, abs=60)
        return re.search(r"tightrope: (\D*) too little left for this request; try again", str(refusal.value))[1]

    bandit.adjust("tenants", 5, key=team)
    assert refused(team) == "your own budget has"
    for path, body in (
        ("messages", {"messages": [{"role": "user", "content": "hello"}], "max_tokens": 50}),
        ("responses", {"input": "hello", "max_output_tokens": 50}),
    ):
        body |= {"model": "manual", "stream": stream}
        reply = gateway.http.post(f"{gateway.url}/v1/{path}", json=body, headers={"Authorization": f"Bearer sk-{team}"})
        assert reply.status_code == 503 or (reply.status_code, "try again in" in reply.text) == (429, True)
        assert "retry-after" in reply.headers or path == "messages"  # where LiteLLM drops an error's headers
    bandit.adjust("usd", 50)
    assert (refused("bystander"), refused(team)) == (
        "the shared budget has",
        "your own budget and the shared budget have",
    )
    bandit.adjust("usd", -50)
    assert "raise _refusal" not in gateway.log.read_text()[logged:]  # as a traceback would have it


@pytest.mark.parametrize("stream", [False, True])
def test_a_cached_answer_costs_nothing_and_has_no_decision(gateway, stream):
    team, cached = f"cached-{stream}", {"cache": {"use-cache": True}}
    answers = [gateway.ask_when_up(team, team, stream=stream, extra_body=cached) for _ in range(5)]
    wait_for(lambda: sum(row["team"] == team for row in gateway.spend_log()) >= 5)
    paid = sum(row["team"] == team and row["usd"] > 0 for row in gateway.spend_log())
    assert sum(answer.id is not None for answer in answers) == paid < 5
    assert gateway.settle(team) > 0


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ["messages", "responses"])
def test_the_other_apis_are_routed_and_settled(gateway, path, stream):
    team = f"{path}-{stream}"
    chat = {"messages": [{"role": "user", "content": "hello"}], "max_tokens": 50}
    body = {"model": "spare", "stream": stream} | (chat if path == "messages" else {"input": "hello"})

    def decided():
        reply = gateway.http.post(f"{gateway.url}/v1/{path}", json=body, headers={"Authorization": f"Bearer sk-{team}"})
        return HEADER in reply.raise_for_status().headers

    wait_for(decided)
    assert gateway.settle(team, "spare") > 0


def test_other_models_are_left_alone_and_a_deployments_id_is_no_way_round(gateway):
    assert gateway.ask("broke", "hello", model="other").id is None
    with pytest.raises(openai.BadRequestError, match="escape the budget"):
        gateway.ask("broke", "hello", model="id-large")
    with pytest.raises(openai.RateLimitError):
        gateway.ask_when_up("broke", "hello", model="openai/large")


@pytest.mark.parametrize("key", ["metadata", "litellm_metadata"])
def test_a_callers_own_metadata_does_not_change_the_tenant(gateway, key):
    with pytest.raises(openai.RateLimitError):
        gateway.ask_when_up("broke", "hello", extra_body={key: {"user_api_key_team_id": "rich", "note": "mine"}})


def test_through_every_kind_of_ending_and_a_restart_the_books_agree(gateway):
    teams = ["poor", "modest", "rich"]
    kinds = [
        *[("plain", {}), ("streamed", {"stream": True})] * 3,
        ("tools", {"tools": TOOLS}),
        ("tools", {"tools": TOOLS, "stream": True}),
        ("parts", {}),
        ("two answers", {"n": 2}),
        ("[fail once]", {}),
        ("[fail]", {}),
        ("[break once]", {"stream": True}),
        ("[break]", {"stream": True}),
        ("[slow] dropped", {"stream": True, "chunks": 2}),
        ("[late] given up", {"timeout": 0.3}),
    ]

    def one(number):
        rng = random.Random(number)
        (kind, more), team = kinds[number % len(kinds)], rng.choice(teams)
        content = f"{kind} {number}"
        try:
            gateway.ask(team, [{"type": "text", "text": content}, IMAGE] if kind == "parts" else content, **more)
        except openai.APIError as error:
            return getattr(error, "status_code", "broken")
        return 200

    with ThreadPoolExecutor(8) as pool:
        first = pool.map(one, range(160))
        results = Counter(next(first) for _ in range(120))
        gateway.service.kill()  # with calls under way
        spare = gateway.ask("stranded", "hello", model="spare")
        with pytest.raises(openai.InternalServerError, match="not available") as refusal:
            gateway.ask("rich", "hello")
        gateway.service.start().wait()
        results.update(first)
        gateway.ask_when_up("rich", "hello")
        results.update(pool.map(one, range(160, 320)))

    assert (spare.id, spare.reply.choices[0].message.content, refusal.value.status_code) == (None, "small", 503)
    assert gateway.settle("stranded", "spare") > 0
    assert {200, 429, 500, "broken"} <= results.keys() <= {200, 429, 500, 503, "broken"}
    for team in teams:
        assert 0 < gateway.settle(team) <= BUDGETS[team]
    overall = gateway.bandits["router"].status().constraints[0]
    theirs = sum(row["usd"] for row in gateway.spend_log() if row["model"] == "router")
    assert (overall.spent, overall.reserved) == pytest.approx((theirs, 0), abs=1e-12)
    print(results, overall.spent, theirs, len({row["worker"] for row in gateway.spend_log()}), "workers")


def test_a_proxy_that_is_stopped_first_sends_its_last_reports(gateway):
    """This ends the proxy, so it comes last."""
    gateway.ask_when_up("leaver", "hello")
    bandit = gateway.bandits["router"]
    before = bandit.status().decisions
    with ThreadPoolExecutor(8) as pool:
        for _ in range(8):
            pool.submit(gateway.ask, "leaver", "[late]")
            time.sleep(0.03)
        wait_for(lambda: bandit.status().decisions > before)
        os.killpg(gateway.process.pid, signal.SIGTERM)
    gateway.process.wait(60)
    assert gateway.settle("leaver") > 0

"""The plug-in in a `Router` in this process."""

import asyncio
import gc
import re
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from tests.litellm import harness
from tests.litellm.harness import deployment
from tightrope.service.client import AsyncClient

litellm = pytest.importorskip("litellm", reason="it needs litellm[proxy]: run make test-litellm")
from tightrope.litellm import Plugin, attempts, decision_id, route  # noqa: E402
from tightrope.litellm.options import Options  # noqa: E402

SPEC = """
actions = ["small", "large", "dead", "vast", "new"]
maximize = "quality"
features = ["prompt"]
text = ["prompt"]
track = ["seconds"]

[[constraints]]
kind = "budget"
outcome = "usd"
by = "tenant"
total = 100
period = "year"
"""
PAGE = (harness.ROOT / "docs/reference/litellm.md").read_text("utf-8")
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    specs = {"router": SPEC, "manual": re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1]}
    with harness.service(tmp_path_factory.mktemp("service"), specs).running() as server:
        yield server.wait()


@pytest.fixture(scope="module")
def run():
    """LiteLLM's logging belongs to one event loop."""
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def routed(service, providers, request, monkeypatch):
    """A Router over the models given, with a tenant of the test's own."""
    monkeypatch.delenv("TIGHTROPE_TOKEN", raising=False)
    for name in (
        "callbacks",
        "success_callback",
        "failure_callback",
        "_async_success_callback",
        "_async_failure_callback",
    ):
        monkeypatch.setattr(litellm, name, [])
    tenant = request.node.name

    @asynccontextmanager
    async def routed(models, options=(), **settings):
        entries = [deployment("router", f"openai/{name}", providers, **{"price": 1e-6} | more) for name, more in models]
        router = litellm.Router(entries, **{"num_retries": 0, "disable_cooldowns": True} | settings)
        plugin = Plugin(router, {"router": {"url": service.url, "patience": 60} | dict(options)})
        litellm.callbacks.append(plugin)

        def ask(content="hello", **more):
            return router.acompletion("router", [{"role": "user", "content": content}], user=tenant, **more)

        async def chosen(content="hello", times=8, **more):
            return {(await ask(content, **more)).choices[0].message.content for _ in range(times)}

        async def account():
            """What the tenant has spent, once nothing is reserved."""
            async with asyncio.timeout(60):
                while True:
                    gc.collect()
                    await plugin.flush()
                    if (budget := (await bandit.status(key=tenant)).constraints[0]).reserved < 1e-12:
                        await plugin.flush()
                        return (await bandit.status(key=tenant)).constraints[0].spent or budget.spent
                    await asyncio.sleep(0.05)

        async with AsyncClient(service.url, "router") as bandit:
            yield SimpleNamespace(router=router, bandit=bandit, ask=ask, chosen=chosen, account=account)
            await plugin.flush()

    return routed


BOTH = [("small", {}), ("large", {})]


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_has_its_decisions_id_and_its_cost_is_reported(run, routed, stream):
    async def main():
        async with routed(BOTH) as it:
            reply = await it.ask("[usage small=10:5 large=10:5]", stream=stream)
            if stream:
                assert [chunk async for chunk in reply]
            await it.bandit.learn(decision_id(reply), quality=0.5)
            assert await it.account() == pytest.approx(30e-6)
            assert (await it.bandit.lookup(decision_id(reply)))["outcomes"].keys() == {"usd", "seconds", "quality"}

    run(main())


@pytest.mark.parametrize(
    ("small", "content", "arguments"),
    [
        ({"info": {"max_input_tokens": 100}}, "a few words " * 100, {}),
        ({"info": {"max_output_tokens": 100}}, "hello", {"max_tokens": 500}),
        ({"info": {"supports_vision": False}}, [IMAGE], {}),
        (
            {"info": {"supports_function_calling": False}},
            "hello",
            {"tools": [{"type": "function", "function": {"name": "f"}}]},
        ),
        ({"order": 2}, "hello", {}),
        ({"tags": ["free"]}, "hello", {"metadata": {"tags": ["paid"]}}),
    ],
    ids=["window", "output", "vision", "tools", "order", "tags"],
)
def test_only_deployments_that_fit_are_offered(run, routed, small, content, arguments):
    async def main():
        large = {"order": 1, "tags": ["paid"]}
        async with routed(
            [("small", {"order": 1} | small), ("large", large)], enable_tag_filtering="tags" in small
        ) as it:
            reply = await it.ask(content, **arguments)
            record = await it.bandit.lookup(decision_id(reply))
            assert (record["action"], record["probability"], reply.choices[0].message.content) == ("large", 1, "large")

    run(main())


def test_a_prompt_fits_by_its_tokens_and_not_its_bytes(run, routed):
    async def main():
        async with routed(
            [("small", {"info": {"max_input_tokens": 500}}), ("large", {"info": {"max_input_tokens": 5}})]
        ) as it:
            assert await it.chosen("a few words " * 100) == {"small"}

    run(main())


def test_a_retry_goes_elsewhere_and_the_failure_is_learned(run, routed, monkeypatch):
    failures, fail = [], AsyncClient.fail

    async def noted(client, decision, outcomes):
        failures.append(decision)
        await fail(client, decision, outcomes)

    monkeypatch.setattr(AsyncClient, "fail", noted)

    async def main():
        async with routed([("dead", {}), ("small", {})], {"on_failure": {"quality": -1}}, num_retries=1) as it:
            while not failures:
                assert await it.chosen() == {"small"}
            await it.account()
            record = await it.bandit.lookup(failures[0])
            assert (record["action"], record["outcomes"]["quality"], record["outcomes"]["usd"]) == ("dead", -1, 0)

    run(asyncio.wait_for(main(), 120))


def test_a_report_that_is_refused_does_not_lose_those_sent_with_it(run, service):
    async def check():
        reports = route.Route("router", Options(url=service.url))
        await reports.actions()
        made = [await reports.decide({"tenant": "gathered"}, {"small": 5.0}) for _ in range(4)]
        async with AsyncClient(service.url, "router") as bandit:
            await bandit.cancel(made[1])
            costs = [{"usd": 1}, {"usd": 2}, {"usd": 4}, {"usd": 3, "seconds": 1}]
            for decision, measured in zip(made, costs, strict=True):
                reports.learn(decision, measured)
            await reports.flush()
            budget = (await bandit.status(key="gathered")).constraints[0]
        assert (budget.spent, budget.reserved) == (8, 0)

    run(check())


def test_a_stream_that_breaks_is_a_failure_with_a_cost(run, routed):
    async def main():
        async with routed(BOTH) as it:
            stream = await it.ask("[break]", stream=True)
            with pytest.raises(litellm.APIConnectionError):
                [chunk async for chunk in stream]
            assert await it.account() > 0
            assert (await it.bandit.lookup(decision_id(stream)))["outcomes"]["quality"] == 0

    run(main())


def test_a_stream_that_is_abandoned_is_booked_at_its_bound(run, routed):
    async def main():
        async with routed(BOTH) as it:
            stream = await it.ask("[slow]", stream=True, max_tokens=100)
            await anext(stream)
            await stream.aclose()
            del stream
            assert 100 * 4e-6 < await it.account() < 100 * 4e-6 + 200 * 1e-6

    run(main())


def test_a_choice_that_litellm_never_acts_on_is_withdrawn(run, routed, monkeypatch):
    monkeypatch.setattr(attempts, "UNSENT", 0.01)

    async def main():
        async with routed(BOTH) as it:
            before = (await it.bandit.status()).decisions
            messages, user = (
                [{"role": "user", "content": "hello"}],
                "test_a_choice_that_litellm_never_acts_on_is_withdrawn",
            )
            await it.router.async_get_available_deployment("router", {"user": user}, messages)
            assert await it.account() == 0
            assert (await it.bandit.status()).decisions == before

    run(main())


def test_a_decision_whose_reply_never_came_is_withdrawn(run, routed, monkeypatch):
    decide = AsyncClient.decide

    async def lost(*arguments, **keywords):
        await decide(*arguments, **keywords)
        raise route.ServiceUnavailable("no answer")

    monkeypatch.setattr(AsyncClient, "decide", lost)

    async def main():
        async with routed(BOTH) as it:
            with pytest.raises(litellm.ServiceUnavailableError, match="no answer"):
                await it.ask()
            assert await it.account() == 0

    run(main())


def test_deployments_of_one_model_are_one_action(run, routed):
    async def main():
        async with routed([("small", {"info": {"id": "east"}}), ("small", {"info": {"id": "west"}})]) as it:
            assert {(await it.ask())._hidden_params["model_id"] for _ in range(40)} == {"east", "west"}

    run(main())


def test_an_action_removed_from_the_bandit_is_no_longer_offered(run, routed):
    async def main():
        async with routed([("small", {}), ("extra", {})]) as it:
            await it.bandit.add_action("extra")
            await it.ask()
            await it.bandit.remove_action("extra")
            assert await it.chosen() == {"small"}

    run(main())


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (("stranger", {}), "no action named after"),
        (("new", {"input_cost_per_token": None, "output_cost_per_token": None}), "no price"),
        (
            ("vast", {"info": {"max_input_tokens": None, "max_output_tokens": None}}),
            "give max_output_tokens",
        ),
    ],
)
def test_a_deployment_that_could_break_the_guarantee_is_never_called(run, routed, model, cause):
    async def main():
        async with routed([model]) as it:
            with pytest.raises(litellm.InternalServerError, match=cause):
                await it.ask()

    run(main())


def test_a_blocking_call_is_refused(run, routed):
    async def main():
        async with routed(BOTH) as it:
            with pytest.raises(litellm.BadRequestError, match="acompletion"):
                it.router.completion("router", [{"role": "user", "content": "hello"}])

    run(main())


@pytest.mark.parametrize(
    ("models", "cause"),
    [
        ({"ruter": {}}, "router"),
        ({"router": {"tenants": "team"}}, "unknown key 'tenants'"),
        ({"router": {"tenant": "org"}}, "'team', 'user', 'key' or 'end_user'"),
        ({"router": {"url": "localhost:8000"}}, "http://"),
        ({"url": "http://127.0.0.1:8000"}, "under a model's name"),
    ],
)
def test_bad_settings_are_refused_by_name(routed, providers, models, cause):
    with pytest.raises(ValueError, match=cause):
        Plugin(litellm.Router([deployment("router", "openai/small", providers, 1e-6)]), models)


def test_the_manuals_example(run, routed, service, providers):
    code = re.search(r"```py\n(.*?)```", PAGE, re.DOTALL)[1].replace("http://127.0.0.1:8000", service.url)
    code = code.replace('"max_tokens"', f'"api_base": "{providers}/v1", "api_key": "none", "max_tokens"')

    exec(code.replace('"router"', '"manual"'), names := {"__name__": "example"})
    run(names["main"]())

    async def totals():
        return (await AsyncClient(service.url, "manual").status()).totals

    assert run(totals())["quality"] == 1
    assert run(totals())["usd"] > 0

"""The LiteLLM plug-in in a real proxy of two workers, with OpenAI's client and mock providers on loopback.

After `make test-litellm`, from the repository's root:

    .venv/litellm/bin/python -m benchmarks.gateway latency
    .venv/litellm/bin/python -m benchmarks.gateway replay DATA/eleven_models.parquet
"""

import argparse
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import openai
import polars as pl

import tightrope as tr
from tests.litellm import harness
from tightrope.files.specs import Spec
from tightrope.service.client import Client

HEADER = "x-tightrope-decision"
TOKEN_PRICE = 1e-8  # a mock answer has as many tokens as make up the table's cost
AT_ONCE = 8
WARM_UP = 50
TURN = 25
PAUSE = 0.15  # seconds before a turn, so that the plug-in's last reports do not slow the other proxy
SEEDS = 10
COST_WEIGHTS = (0, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7)


def spec(actions, total, horizon, more=""):
    return f"""
actions = {list(actions)}
maximize = "quality"
features = ["prompt"]
text = ["prompt"]
horizon = {horizon}
seed = 0

[[constraints]]
kind = "budget"
outcome = "usd"
total = {total}
{more}"""


@contextmanager
def servers(toml, deployments, with_plain=False):
    """The service, a proxy with the plug-in and, if asked, one without."""
    with ExitStack() as stack:

        def folder():
            return Path(stack.enter_context(tempfile.TemporaryDirectory()))

        providers = stack.enter_context(harness.providers(folder()).running()).wait()
        service = stack.enter_context(harness.service(folder(), {"router": toml}).running()).wait()
        plain = {"model_list": deployments(providers.url)}
        routed = plain | {
            "litellm_settings": {"callbacks": ["tightrope.litellm.proxy.plugin"]},
            "callback_settings": {"tightrope": {"router": {"url": service.url, "patience": 60}}},
        }
        configs = [routed, plain] if with_plain else [routed]
        proxies = [stack.enter_context(harness.proxy(folder(), config).running()) for config in configs]
        yield service, *(proxy.wait() for proxy in proxies)


def caller(proxy):
    return openai.OpenAI(base_url=f"{proxy.url}/v1", api_key=harness.MASTER_KEY, max_retries=0)


def cpu_seconds(server):
    """Of a server and its workers, on Linux."""
    pid = server.process.pid
    family = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    ticks = [Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split()[11:13] for each in family]
    return np.array(ticks, int).sum() / os.sysconf("SC_CLK_TCK")


def latency(requests):
    """Providers answer at once, which is the hardest case. The proxies take turns, `TURN` requests at a time."""
    prices, rng = {"small": 1e-7, "medium": 1e-6, "large": 5e-6}, random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=5)) for _ in range(2_000)]

    def deployments(url):
        return [harness.deployment("router", f"openai/{name}", url, price) for name, price in prices.items()]

    def timed(client, stream):
        messages = [{"role": "user", "content": " ".join(rng.choices(words, k=100))}]
        began = time.perf_counter()
        list(client.chat.completions.create(model="router", messages=messages, stream=stream))
        return 1e3 * (time.perf_counter() - began)

    def turn(client, stream):
        time.sleep(PAUSE)
        return [timed(client, stream) for _ in range(TURN)]

    def turns(count, stream):
        return np.median([[turn(client, stream) for client in clients] for _ in range(count // TURN)], axis=(0, 2))

    with servers(spec(prices, 100, 100_000), deployments, with_plain=True) as running:
        clients = list(map(caller, running[1:]))
        for stream in (False, True):
            turns(WARM_UP, stream)
            before = np.array(list(map(cpu_seconds, running)))
            routed, plain = turns(requests, stream)
            cpu = 1e3 * (list(map(cpu_seconds, running)) - before) / requests
            print(
                f"{'Streams' if stream else 'Whole answers'}: median {plain:.2f} ms without the plug-in and "
                f"{routed:.2f} ms with it: {routed - plain:+.2f} ms, {routed / plain - 1:+.1%}. CPU a request: "
                f"{cpu[2]:.2f} ms without, {cpu[1]:.2f} ms with, and {cpu[0]:.2f} ms in the service"
            )


def replay(path, per_request):
    """A few requests are under way at once, and each is scored as soon as it is answered."""
    table = pl.read_parquet(path).sample(fraction=1, shuffle=True, seed=0)
    actions = [name.removeprefix("usd:") for name in table.columns if name.startswith("usd:")]
    quality, usd = (table.select(f"{outcome}:{a}" for a in actions).to_numpy() for outcome in ("quality", "usd"))
    tokens, total = np.rint(usd / TOKEN_PRICE).astype(int), round(per_request * len(table), 6)

    def deployments(url):
        prices = {"input_cost_per_token": 0, "output_cost_per_token": TOKEN_PRICE}
        infos = [{"id": a, "max_output_tokens": int(most)} for a, most in zip(actions, tokens.max(0), strict=True)]
        return [harness.deployment("router", f"openai/m{a}", url, 0, info, **prices) for a, info in enumerate(infos)]

    def ask(row):
        """Its quality, its cost, and whether it was refused."""
        usage = " ".join(f"m{a}=1:{count}" for a, count in enumerate(tokens[row]))
        messages = [{"role": "system", "content": f"[usage {usage}]"}, {"role": "user", "content": prompts[row]}]
        try:
            reply = client.chat.completions.with_raw_response.create(model="router", messages=messages)
        except openai.RateLimitError:
            return 0, 0, True
        score = quality[row, actions.index(reply.headers["x-litellm-model-id"])]
        bandit.learn(reply.headers[HEADER], quality=score)
        return score, float(reply.headers["x-litellm-response-cost"]), False

    prompts = table["prompt"].to_list()
    with (
        servers(spec(actions, total, len(table)), deployments) as (service, proxy),
        ThreadPoolExecutor(AT_ONCE) as pool,
    ):
        bandit, client = Client(service.url, "router"), caller(proxy)
        earned, spent, refused = np.sum(list(pool.map(ask, range(len(table)))), axis=0)
        harness.wait_for(lambda: not bandit.status().open)
        ours = bandit.status().totals["usd"]
    print(f"Gateway: {earned:,.0f} for ${ours:.6f} of ${total} (LiteLLM says ${spent:.6f}), {refused:.0f} refused")

    twin = Spec.from_toml(spec(actions, total, len(table), f"max_cost = {usd.max(0).tolist()}")).build()
    result = tr.backtest(twin, table, trials=SEEDS, shuffle=False, jobs=1)
    mean, _, high = result.bandit.totals["quality"]
    print(f"Backtest: {mean:,.0f} ± {high - mean:.0f} for ${result.totals['usd']:.4f}")
    print(f"Gateway against backtest: {earned / result.totals['quality'] - 1:+.2%}")
    print(f"Best fixed mix: {result.best_mix.totals['quality'].mean:,.0f}")

    points = [adaptive_router(prompts, quality, usd, weight) for weight in COST_WEIGHTS]
    for weight, (score, cost) in zip(COST_WEIGHTS, points, strict=True):
        print(f"Adaptive router, cost weight {weight}: {score:,.0f} for ${cost:.3f}")
    print(f"Adaptive router, best mix of two weights within ${spent:.3f}: {best_within(points, spent):,.0f}")


def adaptive_router(prompts, quality, usd, cost_weight):
    """LiteLLM's own classifier, priors, sampling and updates. It is told every score and each model's mean cost."""
    from litellm.router_strategy.adaptive_router.bandit import apply_delta, initial_cell, pick_best
    from litellm.router_strategy.adaptive_router.classifier import classify_prompt
    from litellm.types.router import AdaptiveRouterPreferences

    kinds, costs, totals = list(map(classify_prompt, prompts)), dict(enumerate(usd.mean(0))), np.zeros(2)
    alike = AdaptiveRouterPreferences(quality_tier=2, strengths=[])
    for seed in range(SEEDS):
        rng, cells = random.Random(seed), {kind: dict.fromkeys(costs, initial_cell(alike, kind)) for kind in set(kinds)}
        for row, kind in enumerate(kinds):
            a = pick_best(cells[kind], costs, 1 - cost_weight, cost_weight, rng)
            cells[kind][a] = apply_delta(cells[kind][a], quality[row, a], 1 - quality[row, a])
            totals += quality[row, a], usd[row, a]
    return totals / SEEDS


def best_within(points, budget):
    """The most that one of the (quality, cost) points, or a mix of two, earns within the budget."""
    within, beyond = ([point for point in points if (point[1] <= budget) == side] for side in (True, False))
    mixes = [q + (r - q) * (budget - c) / (d - c) for q, c in within for r, d in beyond]
    return max([*(q for q, _ in within), *mixes], default=float("nan"))


if __name__ == "__main__":
    os.environ.update(harness.OFFLINE)
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("latency").add_argument("--requests", type=int, default=500)
    replaying = commands.add_parser("replay")
    replaying.add_argument("table", type=Path)
    replaying.add_argument("--budget", type=float, default=0.0003, help="dollars a request")
    given = parser.parse_args()
    latency(given.requests) if given.command == "latency" else replay(given.table, given.budget)

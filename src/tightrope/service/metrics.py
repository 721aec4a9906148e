"""Each bandit's status in Prometheus's text format."""

import asyncio
from collections.abc import Collection, Iterator
from types import SimpleNamespace
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from tightrope.bandit.status import STATES
from tightrope.service.protocol import status_of
from tightrope.service.runner import Job
from tightrope.service.worker import Worker

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# The bandit's own counts are gauges, because a cancelled decision or a refund lowers them.
_FAMILIES = {
    "up": ("gauge", "1 while the log can be written."),
    "decisions": ("gauge", "Decisions that stand."),
    "open_decisions": ("gauge", "Decisions that wait for an outcome."),
    "open_decisions_by_outcome": ("gauge", "Decisions that wait for this outcome."),
    "refusals": ("counter", "Requests that were refused for lack of budget."),
    "fallbacks": ("gauge", "Decisions that took the fallback."),
    "outcome_reports": ("gauge", "The number of values in an outcome's sum."),
    "outcome": ("gauge", "The sum of an outcome."),
    "action_decisions": ("gauge", "Decisions for an action."),
    "constraint_level": ("gauge", "The quantity that a constraint limits."),
    "constraint_limit": ("gauge", "A constraint's limit."),
    "constraint_shadow_price": ("gauge", "What a constraint charges."),
    "constraint_spent": ("gauge", "What a budget has settled."),
    "constraint_reserved": ("gauge", "What a budget holds for open decisions."),
    "constraint_remaining": ("gauge", "What a budget has left."),
    "constraint_renews": ("gauge", "When a budget renews, in epoch seconds."),
    "constraint_ends": ("gauge", "When a budget ends, in epoch seconds."),
    "constraint_keys": ("gauge", "How many of a constraint's keys are in a state."),
    "nearest_key_level": ("gauge", "The level of one of the ten keys that are nearest their limits."),
    "nearest_key_limit": ("gauge", "The limit of such a key."),
    "constraint_pace": ("gauge", "What even pacing would have spent by now."),
    "constraint_state": ("gauge", "1 for the state that a constraint is in."),
    "replies": ("counter", "Replies to calls that change the bandit, by HTTP status."),
    "commits": ("counter", "Groups of requests that were made durable."),
}
_PATIENCE = 3  # seconds, after which a scrape goes without a bandit's status


async def exposition(workers: Collection[Worker]) -> bytes:
    job = Job(lambda bandit, _: status_of(bandit))
    asking = (asyncio.wait_for(worker.run(job), _PATIENCE) for worker in workers)
    statuses = await asyncio.gather(*asking, return_exceptions=True)
    families = {name: Metric(f"tightrope_{name}", words, kind) for name, (kind, words) in _FAMILIES.items()}
    for worker, status in zip(workers, statuses, strict=True):
        for name, labels, value in (*_of_server(worker), *(_of_bandit(status) if isinstance(status, dict) else ())):
            family = families[name]
            suffix = "_total" if family.type == "counter" else ""
            family.add_sample(family.name + suffix, {"bandit": worker.runner.name, **labels}, value)
    return generate_latest(SimpleNamespace(collect=families.values))


def _of_server(worker: Worker) -> Iterator[tuple[str, dict[str, str], float]]:
    yield "up", {}, worker.runner.failure is None
    yield "commits", {}, worker.runner.commits
    for (call, code), count in worker.replies.items():
        yield "replies", {"call": call, "status": str(code)}, count


def _of_bandit(status: dict[str, Any]) -> Iterator[tuple[str, dict[str, str], float]]:
    yield "decisions", {}, status["decisions"]
    yield "open_decisions", {}, status["open"]
    yield "refusals", {}, status["refusals"]
    yield "fallbacks", {}, status["fallbacks"]
    for name, key in (
        ("outcome", "totals"),
        ("outcome_reports", "reported"),
        ("open_decisions_by_outcome", "open_by_outcome"),
    ):
        for outcome, value in status[key].items():
            yield name, {"outcome": outcome}, value
    for action, count in status["actions"].items():
        yield "action_decisions", {"action": str(action)}, count
    for constraint in status["constraints"]:
        labels = {"constraint": str(constraint["name"])}
        for key, value in constraint.items():
            if f"constraint_{key}" in _FAMILIES and isinstance(value, int | float):
                yield f"constraint_{key}", labels, value
        for state in STATES:
            yield "constraint_state", {**labels, "state": state}, state == constraint["state"]
            if constraint["keys"] is not None:
                yield "constraint_keys", {**labels, "state": state}, constraint["keys"].get(state, 0)
        for near in constraint["nearest"] or ():
            for key in "level", "limit":
                if near[key] is not None:
                    yield f"nearest_key_{key}", {**labels, "key": str(near["key"])}, near[key]

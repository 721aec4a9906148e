"""The status page and the page that lists the requests. Both are reports, which escape text and load nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tightrope.evaluation.report.charts import Chart, Line
from tightrope.evaluation.report.page import Report, Table
from tightrope.service.keeper import Keeper

_POINTS = 600
_ACTIONS = 8  # the rest are drawn as one
_PERIODS = 40  # over which the mix and the objective are averaged

Period = tuple[datetime, dict[str, Any], dict[str, Any]]  # its end, and the statuses before and after


class Past(NamedTuple):
    """A bandit's statuses, the present one last."""

    name: str
    objective: str
    times: Any  # datetimes
    statuses: list[dict[str, Any]]


def past(keeper: Keeper) -> Past:
    now = keeper.status()
    now["actions"] = {str(action): count for action, count in now["actions"].items()}  # as JSON has stored the others
    samples = [*keeper.store.samples(_POINTS), (keeper.journal.now(), now)]
    times = [datetime.fromtimestamp(time, UTC) for time, _ in samples]
    return Past(keeper.name, keeper.bandit.objective, times, [status for _, status in samples])


def status_report(pasts: Sequence[Past]) -> Report:
    tables = [table for each in pasts for table in _tables(each)]
    charts = [chart for each in pasts if len(each.times) > 1 for chart in _charts(each)]
    return Report("tightrope", tables, charts, [f"As of {pasts[0].times[-1]:%Y-%m-%d %H:%M:%S} UTC."])


def _tables(past: Past) -> Iterator[Table]:
    now = past.statuses[-1]
    columns = ["decisions", "open", *(f"total {outcome}" for outcome in now["totals"])]
    yield Table(past.name, columns, [[now["decisions"], now["open"], *now["totals"].values()]])
    keys = ("name", "kind", "state", "level", "limit", "pace", "shadow_price", "guaranteed")
    if rows := [[constraint.get(key) for key in keys] for constraint in now["constraints"]]:
        yield Table(f"{past.name}: constraints", [key.replace("_", " ") for key in keys], rows)


def _charts(past: Past) -> Iterator[Chart]:
    for place in range(len(past.statuses[-1]["constraints"])):
        yield _constraint_chart(past, [status["constraints"][place] for status in past.statuses])
    step = -(-len(past.times) // _PERIODS)
    marks = list(zip(past.times, past.statuses, strict=True))[::-step][::-1]
    periods = [(time, old, new) for (_, old), (time, new) in pairwise(marks) if new["decisions"] > old["decisions"]]
    if len(periods) > 1:
        yield _objective_chart(past, periods)
        yield _mix_chart(past, periods)


def _constraint_chart(past: Past, states: list[dict[str, Any]]) -> Chart:
    def line(label: str, key: str, **style: bool) -> Line:
        return Line(label, past.times, np.array([state[key] for state in states], float), **style)

    name, limit = states[-1]["name"], line("limit", "limit", reference=True, dashed=True)
    if states[-1]["kind"] == "budget":
        lines = [line("spent and reserved", "level"), line("even pace", "pace", reference=True), limit]
        return Chart(f"{past.name}: {name} against its pace", "UTC", name, lines)
    return Chart(f"{past.name}: {name} against its limit", "UTC", states[-1]["kind"], [line("level", "level"), limit])


def _objective_chart(past: Past, periods: list[Period]) -> Chart:
    def mean(old: dict[str, Any], new: dict[str, Any]) -> Any:
        name = past.objective
        return (new["totals"][name] - old["totals"][name]) / (new["decisions"] - old["decisions"])

    times, start = np.array([time for time, _, _ in periods]), {"decisions": 0, "totals": {past.objective: 0}}
    lines = [
        Line("since the start", times, [mean(start, new) if new["decisions"] else np.nan for _, _, new in periods]),
        Line("at the time", times, [mean(old, new) for _, old, new in periods]),
    ]
    return Chart(f"{past.name}: {past.objective}", "UTC", "reported total ÷ decisions", lines)


def _mix_chart(past: Past, periods: list[Period]) -> Chart:
    gains: list[Counter[str]] = [Counter(new["actions"]) - Counter(old["actions"]) for _, old, new in periods]
    overall = sum(gains, Counter[str]())
    shown = [action for action, _ in overall.most_common(_ACTIONS)]
    shares = np.array([[gain[action] / gain.total() for gain in gains] for action in shown])
    times = np.array([time for time, _, _ in periods])
    lines = [Line(action, times, share) for action, share in zip(shown, shares, strict=True)]
    if len(overall) > _ACTIONS:
        lines.append(Line(f"{len(overall) - _ACTIONS} others", times, 1 - shares.sum(0)))
    return Chart(f"{past.name}: action mix", "UTC", "share of decisions", lines, stacked=True)


def api_report(document: dict[str, Any]) -> Report:
    """Each request of an OpenAPI document, with the keys of its body."""
    requests, bodies = [], []
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            request = f"{method.upper()} {path}"
            requests.append([request, operation["description"]])
            if "requestBody" in operation:
                body = operation["requestBody"]["content"]["application/json"]["schema"]
                rows = [
                    [key, _type(value), key in body.get("required", ()), value["description"]]
                    for key, value in body["properties"].items()
                ]
                bodies.append(Table(request, ["key", "type", "required", "meaning"], rows))
    notes = ["/openapi.json has every type, limit and reply, for Swagger UI or a generator of clients."]
    return Report("tightrope's HTTP interface", [Table("Requests", ["request", "job"], requests), *bodies], (), notes)


def _type(schema: dict[str, Any]) -> str:
    return " or ".join(map(_type, schema["anyOf"])) if "anyOf" in schema else str(schema["type"])

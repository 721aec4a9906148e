"""The status page: trouble first, then each bandit's limits and traffic."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from tightrope import Bandit
from tightrope.service import history
from tightrope.service.journal import Journal
from tightrope.service.pages.charts import Chart, Timeline
from tightrope.service.pages.limits import TONES, Card, card
from tightrope.service.pages.rendering import counted, moment, render
from tightrope.service.protocol import status_of
from tightrope.service.runner import Job
from tightrope.service.worker import Worker

_PATIENCE = 3  # seconds, after which a bandit is shown as it last was


class View(NamedTuple):
    """A bandit at one time, with its past."""

    time: float
    status: dict[str, Any]
    constraints: dict[str, Any]
    samples: list[history.Sample]
    version: object  # the samples are read again when this changes


@dataclass
class Section:
    name: str
    troubles: list[tuple[str, str]] = field(default_factory=list)  # a tone and a sentence
    figures: list[tuple[str, int]] = field(default_factory=list)
    cards: list[Card] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)


class StatusPage:
    def __init__(self, workers: Collection[Worker]) -> None:
        self._workers = workers
        self._views: dict[str, View] = {}
        self._drawing = asyncio.Lock()

    async def html(self) -> str:
        async with self._drawing:  # one at a time and off the loop, so that viewers do not hold up decisions
            answered = await asyncio.gather(*map(self._refresh, self._workers))
            return await asyncio.to_thread(self._draw, answered)

    async def _refresh(self, worker: Worker) -> bool:
        name = worker.runner.name
        with suppress(OSError):  # the time ran out, or the log cannot be read
            job = Job(partial(_look, self._views.get(name)))
            self._views[name] = await asyncio.wait_for(worker.run(job), _PATIENCE)
            return True
        return False

    def _draw(self, answered: list[bool]) -> str:
        sections = []
        for worker, is_current in zip(self._workers, answered, strict=True):
            section, view = Section(worker.runner.name), self._views.get(worker.runner.name)
            if failure := worker.runner.failure:
                section.troubles.append(("bad", f"The log cannot be written, so requests are failing ({failure})."))
            if not is_current:
                since = f" Its figures are from {moment(view.time)}." if view else ""
                section.troubles.append(("warn", f"It did not answer.{since}"))
            if view:
                _fill(section, view)
            sections.append(section)
        sections.sort(key=lambda section: min((TONES.index(tone) for tone, _ in section.troubles), default=len(TONES)))
        troubles = [(tone, section.name, words) for section in sections for tone, words in section.troubles]
        troubles.sort(key=lambda trouble: TONES.index(trouble[0]))
        now = max((view.time for view in self._views.values()), default=time.time())
        return render("status.html", sections=sections, troubles=troubles, now=now)


def _look(last: View | None, bandit: Bandit, journal: Journal) -> View:
    now, status = journal.time, status_of(bandit)
    status["actions"] = {str(action): count for action, count in status["actions"].items()}  # as in the samples
    version = journal.store.sample_times(1), now // 60
    samples = last.samples if last and last.version == version else history.recent(journal.store, now)
    return View(now, status, {constraint.name: constraint for constraint in bandit.constraints}, samples, version)


def _in_last_hour(view: View, key: str) -> int:
    samples = [*view.samples, (view.time, view.status)]
    older = sum(at <= view.time - history.HOUR for at, _ in samples)
    # The samples of state version 1 lack some counts, which are then taken from the first that has them.
    before = next(status[key] for _, status in samples[older - 1 :] if key in status) if older else 0
    return int(max(view.status[key] - before, 0))


def _fill(section: Section, view: View) -> None:
    status, timeline = view.status, Timeline([*view.samples, (view.time, view.status)])
    cards = [card(state, view.constraints[state["name"]], timeline) for state in status["constraints"]]
    section.cards = sorted(cards, key=lambda each: TONES.index(each.tone))
    section.charts = [chart for chart in (timeline.traffic(), timeline.objective(status["objective"])) if chart]
    for each in section.cards:
        if each.tone != "good":
            section.troubles.append((each.tone, each.alert))
    decided, refused, fell_back = (_in_last_hour(view, key) for key in ("decisions", "refusals", "fallbacks"))
    if refused:
        section.troubles.append(("bad", f"{counted(refused, 'request')} refused in the last hour, for lack of budget."))
    if fell_back:
        section.troubles.append(("warn", f"{counted(fell_back, 'request')} sent to the fallback in the last hour."))
    section.figures = [
        ("decided in the last hour", decided),
        ("refused in the last hour", refused),
        ("decided in all", status["decisions"]),
        ("waiting for an outcome", status["open"]),
    ]

"""The status page, the list of requests and the metrics."""

import html
import itertools
import os
import re
import shlex
import shutil
import subprocess
import time
from functools import partial

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service.conftest import SPEC, call, look, on_both
from tightrope.service.pages import status as status_page
from tightrope.service.pages.charts import Timeline

MARKUP = "<img src=x onerror=\"document.title='ran'\">$x^$"
HOUR, DAY, MIDNIGHT = 3600, 86_400, 20_000 * 86_400
ODD = 'a "quote", a \\ and a\nnew line'


def test_the_status_page_keeps_itself_current_in_a_browser(start, tmp_path, monkeypatch):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    service = start(SPEC + '[[constraints]]\nkind = "average"\noutcome = "seconds"\nat_most = 2\nname = "<b>slow</b>"')
    service.runner.clock = itertools.count(time.time(), 30.0).__next__
    service.client.add_action(MARKUP)
    for _ in range(6):
        batch = service.client.decide_many(10, among=[MARKUP])
        service.client.learn_many(batch, quality=[1] * 10, usd=[2] * 10, seconds=[1] * 10)
    pages, render = [], status_page.render

    def render_and_lower_the_budget(*given, **named):
        pages.append(render(*given, **named))
        service.client.set_limit("usd", total=120)
        return pages[-1]

    monkeypatch.setattr(status_page, "render", render_and_lower_the_budget)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --virtual-time-budget=7000 --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'browser'}", service.url]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "Every limit is kept" in pages[0] and "1,880 left of 2,000" in pages[0]
    for words in "<title>(1) tightrope", "usd: used up. 0 left of 120", "&lt;b&gt;slow", "&lt;img":
        assert words in page
    assert not re.search(r"<(img|link)\b|<b>slow|src=\"|https?://|url\(", page)


def office_hours(runners, spec, days=3):
    """The view at noon, after traffic from 09:00 to 17:00 of which a fifth is scored, late, with a mean of 0.85."""
    now, made = MIDNIGHT, 0
    runner = runners(spec, clock=lambda: now)
    for hour in range(24 * days + 12):
        now = MIDNIGHT + hour * HOUR
        if hour == 36:
            call(runner, "set_limit", name="usd", limits={"total": 3000})
        if 9 <= hour % 24 < 17:
            ids = call(runner, "decide_many", contexts=[None] * 10)["ids"]
            call(runner, "learn_many", ids=ids, outcomes={"usd": [1] * 10})
            now, made = now + 600, made + 10
            call(runner, "learn_many", ids=ids[:2], outcomes={"quality": [0.8, 0.9]})
    now += 1800
    return look(runner, partial(status_page._look, None)), made


@on_both
def test_charts_draw_only_what_happened(runners):
    view, made = office_hours(runners, SPEC + 'period = "day"')
    timeline = Timeline([*view.samples, (view.time, view.status)])
    bars = [(start, new["decisions"] - old.get("decisions", 0)) for start, old, new in timeline._changes()]
    assert sum(count for _, count in bars) == made
    assert {start % DAY // HOUR for start, count in bars if count} == set(range(9, 17))

    def at(field, hour):
        steps = timeline._steps("usd", field, 0.0 if field == "level" else None)
        return next(value for start, until, value in steps if start <= MIDNIGHT + hour * HOUR < until)

    assert [at("level", hour) for hour in (17, 23.9, 24.1, 32)] == [80, 80, 0, 0]
    assert [at("at_most", hour) for hour in (35.9, 36.1)] == [2000, 3000]
    objective = timeline.objective("quality")
    assert objective.series[1].label == "all shown: 0.85"
    assert len(set(re.findall(r" ([\d.]+)H", objective.series[0].path + objective.series[1].path))) == 1
    assert not any("L" in series.path for series in timeline.limit("usd", "").series)  # no slopes


def test_limits_are_in_plain_words_with_trouble_first(runners):
    spec = SPEC + 'period = "day"\n[[constraints]]\nkind = "share"\naction = "small"\nat_least = 0.2\nat_most = 0.9\n'
    spec += '[[constraints]]\nkind = "average"\noutcome = "quality"\nat_least = 0.95'
    view, _ = office_hours(runners, spec, days=1)
    status_page._fill(section := status_page.Section("demo"), view)
    quality, usd, share = section.cards
    assert (quality.tone, quality.headline) == ("bad", "Mean quality is 0.85, and must be at least 0.95.")
    assert (usd.verdict, usd.headline) == ("Kept", "1,970 left of 2,000 each day.")
    assert usd.notes[0] == "Renews in 12 hours, on Sun 06 Oct 00:00 UTC."
    assert share.headline.endswith("and must be between 20% and 90%.")


def test_refusals_are_trouble(start):
    service = start(SPEC.replace("2000", "4"))
    assert [service.http.post("decide", json={}).status_code for _ in range(3)] == [200, 409, 409]
    assert "2 requests refused in the last hour" in service.http.get(service.url).text


def test_the_docs_examples_work_and_the_page_loads_nothing(start):
    service = start('features = ["topic"]\n' + SPEC)
    page = service.http.get(f"{service.url}/docs").text
    assert all(path in page for path in service.http.get(f"{service.url}/openapi.json").json()["paths"])
    assert all(words in page for words in ("action_features", "Idempotency-Key", "probability", "<code>demo</code>"))
    assert not re.search("<script|<link|src=", page)
    for command in re.findall("<pre>(.*?)</pre>", html.unescape(page), re.DOTALL):
        _, url, *options = shlex.split(command)
        body = {"content": options[-1], "headers": {"Content-Type": "application/json"}} if options else {}
        reply = service.http.request("POST" if body else "GET", url, **body)
        assert reply.status_code == 200, (url, reply.text)


def test_metrics_parse_and_keep_odd_names(start):
    service = start()
    service.client.add_action(ODD)
    service.client.learn(service.client.decide(among=[ODD]), usd=1.5)
    families = text_string_to_metric_families(service.http.get(f"{service.url}/metrics").text)
    samples = {(each.name, *sorted(each.labels.values())): each.value for one in families for each in one.samples}
    assert samples["tightrope_action_decisions", ODD, "demo"] == 1
    assert samples["tightrope_constraint_level", "demo", "usd"] == 1.5
    assert samples["tightrope_replies_total", "200", "decide", "demo"] == 1

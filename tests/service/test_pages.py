"""The status page, the list of requests and the metrics."""

import html
import itertools
import os
import re
import shlex
import shutil
import subprocess
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service.conftest import SPEC
from tightrope.service.pages import status as status_page

MARKUP = "<img src=x onerror=\"document.title='ran'\">$x^$"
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

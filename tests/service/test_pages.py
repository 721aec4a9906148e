"""The status page, the list of requests and the metrics."""

import itertools
import os
import re
import shutil
import subprocess
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service.conftest import SPEC

MARKUP = "<img src=x onerror=\"document.title='ran'\">$x^$"
ODD = 'a "quote", a \\ and a\nnew line'


def test_the_status_page_in_a_browser(start, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    service = start(SPEC + '[[constraints]]\nkind = "average"\noutcome = "seconds"\nat_most = 2\nname = "<b>slow</b>"')
    assert "<svg" not in service.http.get(service.url).text  # there is nothing to draw yet
    service.keeper.journal._clock = itertools.count(time.time(), 30.0).__next__
    service.client.add_action(MARKUP)
    for _ in range(6):
        service.client.learn_many(service.client.decide_many(10), quality=[1] * 10, usd=[2] * 10, seconds=[1] * 10)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'browser'}", service.url]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>tightrope</title>" in page
    assert page.count("<svg") == 4
    for words in (
        "usd against its pace",
        "even pace",
        "action mix",
        "demo: quality",
        "&lt;b&gt;slow",
        "&lt;img",
        ">120.0<",
    ):
        assert words in page
    assert not re.search(r"<(img|b|script|link)\b|(href|src)=\"[^#]|url\([^#]", page)


def test_the_docs_list_every_request_and_load_nothing(start):
    service = start()
    page = service.http.get(f"{service.url}/docs").text
    assert all(path in page for path in service.http.get(f"{service.url}/openapi.json").json()["paths"])
    assert "action_features" in page
    assert not re.search("<script|<link|https?://", page)


def test_metrics_parse_and_keep_odd_names(start):
    service = start()
    service.client.add_action(ODD)
    service.client.learn(service.client.decide(among=[ODD]), usd=1.5)
    families = text_string_to_metric_families(service.http.get(f"{service.url}/metrics").text)
    samples = {(each.name, *sorted(each.labels.values())): each.value for one in families for each in one.samples}
    assert samples["tightrope_action_decisions", ODD, "demo"] == 1
    assert samples["tightrope_constraint_level", "demo", "usd"] == 1.5
    assert samples["tightrope_replies_total", "200", "decide", "demo"] == 1

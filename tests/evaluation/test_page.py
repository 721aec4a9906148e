import json
from html.parser import HTMLParser

import numpy as np
import pytest

from tightrope.evaluation.report.charts import Chart, Line
from tightrope.evaluation.report.page import Estimate, Report, Table, text

AWKWARD = ["<script>x</script>", "$5 to $\\frac", "_hidden", "R&D 模型", '"><img src=x>']


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize("words", AWKWARD)
def test_users_text_stays_text_and_nothing_is_loaded(words):
    chart = Chart(words, words, words, [Line(words, [1, 2], [1, 2], [0, 1], [2, 3], dots=True)])
    page = Page(Report(words, [Table(words, [words], [[words]])], [chart], [words]).html())
    assert page.texts.count(words) == 10
    assert not {"script", "img", "link"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)


def test_the_same_report_gives_the_same_page():
    days = np.arange("2026-01-01", "2026-01-04", dtype="datetime64[D]")
    charts = [
        Chart("a", "", "", [Line("b", days, [0.2, 0.5, 1]), Line("c", days, [0.8, 0.5, 0])], stacked=True),
        Chart("d", "", "", [Line("b", [1, 10], [np.nan, 3]), Line("point", [2], [2], [1], [3])], log=True),
    ]
    report = Report("title", charts=charts)
    assert report.html() == report.html()
    assert len(report.figure().axes) == 2
    assert report.figure()._repr_svg_().startswith("<svg")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (4526.31, "4,526"),
        (0.00041234, "0.0004123"),
        (9.99999, "10.00"),
        (-0.0, "0"),
        (12000, "12,000"),
        (np.nan, "–"),
        (np.True_, "yes"),
        (Estimate(1.9871, 1.98, 1.9942), "1.987 ± 0.007"),
        (Estimate(30.0, 20.0, 55.0), "30 (20 to 55)"),
        (Estimate(1.9941, 1.9939, 1.9943), "1.9941 ± 0.0002"),
        (Estimate(0.03783, 0.02366, 0.052), "0.038 ± 0.014"),
        (Estimate(30.0, 20.0, np.inf), "30.00 (20.00 to ∞)"),
        (Estimate(2.0, 2.0, 2.0), "2.000"),
    ],
)
def test_cells_read_well(cell, expected):
    assert text(cell) == expected


def test_plain_data_is_strict_json():
    table = Table("t", ["a", "b"], [[np.float32(0.5), Estimate(np.float64(1), 0, np.inf)]])
    data = json.loads(json.dumps(Report("r", [table]).to_dict(), allow_nan=False))
    assert data["tables"][0]["rows"] == [[0.5, {"mean": 1, "low": 0, "high": None}]]


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("start", ["meta-llama/Llama-3.3-70B-Instruct-Turbo-0", "週末限定クーポン" * 3, "x" * 200])
def test_long_names_stay_apart_and_leave_room_for_the_chart(start):
    lines = [Line(f"{start}{k}", [0, 1], [0, k]) for k in range(9)]
    figure = Report("", charts=[Chart(start, "Round", start, lines)]).figure()
    figure.draw_without_rendering()
    axes, legend = figure.axes[0], figure.subfigs[0].legends[0]
    assert len({text.get_text() for text in legend.texts}) == 9
    assert axes.bbox.width > 4 * figure.dpi
    assert axes.bbox.height > 2 * figure.dpi
    assert not legend.get_window_extent().overlaps(axes.get_tightbbox())
    assert legend.get_window_extent().x1 < figure.bbox.x1

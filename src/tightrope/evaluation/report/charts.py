"""Charts as plain data, and the one place that hands them to Matplotlib."""

import io
import math
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from rich.cells import cell_len, chop_cells

if TYPE_CHECKING:  # Matplotlib is slow to import, and most runs draw nothing
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7b5ea7", "#8c6d31", "#b8b000")
_INK, _GREY, _PALE, _GRID = "#1f2933", "#66707a", "#b4bcc4", "#e4e7eb"
_WIDTH, _HEIGHT, _LEGEND_LINE = 5.6, 3.5, 0.2  # in inches
_LEGEND_LETTERS = 64
_settings_lock = threading.Lock()  # Matplotlib's settings are global


@dataclass(frozen=True)
class Line:
    """A curve, with a band from `low` to `high`. With `dots`, or a single point, it is marked and has error bars.

    `x` holds numbers or datetimes. `reference` draws it in grey: a limit, a pace or a bound.
    """

    label: str
    x: ArrayLike
    y: ArrayLike
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    dashed: bool = False
    dots: bool = False
    reference: bool = False


@dataclass(frozen=True)
class Chart:
    """`log` makes both axes logarithmic, or one of them if it is "x" or "y". `stacked` piles up shares of a whole."""

    title: str
    xlabel: str
    ylabel: str
    lines: Sequence[Line]
    log: bool | str = False
    stacked: bool = False
    ylim: tuple[float, float] | None = None


def figure(charts: Sequence[Chart]) -> "Figure":
    """Draw the charts, two to a row. A label has the same colour in each of them."""
    result = _figure(charts, _colours(charts))
    vars(result)["_repr_svg_"] = partial(_svg, result)  # a notebook shows no figure by itself until pyplot is used
    return result


def svgs(charts: Sequence[Chart]) -> list[str]:
    """An `<svg>` element for each chart, so that a page can lay them out."""
    colours = _colours(charts)
    return [_svg(_figure([chart], colours)) for chart in charts]


def _colours(charts: Sequence[Chart]) -> dict[str, str]:
    """A new label takes the first colour that its chart has least used."""
    colours: dict[str, str] = {}
    for chart in charts:
        labels = [line.label for line in chart.lines if not line.reference]
        for label in labels:
            taken = [colours[other] for other in labels if other in colours]
            colours.setdefault(label, min(_COLOURS, key=taken.count))
    return colours


def _figure(charts: Sequence[Chart], colours: dict[str, str]) -> "Figure":
    from matplotlib.figure import Figure

    columns, rows = 2 if len(charts) > 1 else 1, max(1, math.ceil(len(charts) / 2))
    legends = [_legend(chart) for chart in charts]
    lines = [sum(1 + label.count("\n") for label in labels) / across for labels, across in legends] or [0]
    heights = [_HEIGHT + _LEGEND_LINE * math.ceil(max(lines[row * columns :][:columns])) for row in range(rows)]
    result = Figure(figsize=(_WIDTH * columns, sum(heights)), layout="constrained")
    grid = result.add_gridspec(rows, columns, height_ratios=heights)
    for place, chart in enumerate(charts):
        _draw(result.add_subfigure(grid[place]).add_subplot(), chart, colours)
    return result


def _legend(chart: Chart) -> tuple[list[str], int]:
    """The labels, and how many fit side by side."""
    labels = [_fitted(line.label, _LEGEND_LETTERS) for line in chart.lines]
    if any(cell_len(label) > len(label) for label in labels):  # Matplotlib may have no font to measure these with
        return labels, 1
    return labels, max(1, 80 // (max(map(len, labels), default=0) + 7))


def _fitted(words: str, width: int) -> str:
    """In at most two lines. What is cut is the middle, since long names often differ only in their ends."""
    words = "".join(letter if letter.isprintable() else " " for letter in words)
    if cell_len(words) <= width:
        return words
    first = chop_cells(words, width)[0]
    if len(whole_words := first.rpartition(" ")[0]) > len(first) / 2:
        first = whole_words
    rest = words[len(first) :].lstrip()
    return f"{first}\n{rest if cell_len(rest) <= width else '…' + chop_cells(rest[::-1], width - 1)[0][::-1]}"


def _svg(drawn: "Figure") -> str:
    from matplotlib import rc_context

    text = io.StringIO()
    with _settings_lock, rc_context({"svg.fonttype": "none", "svg.hashsalt": "tightrope"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # the browser has the fonts
        drawn.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]


def _draw(axes: "Axes", chart: Chart, colours: dict[str, str]) -> None:
    shades = [(_PALE if chart.stacked else _GREY) if line.reference else colours[line.label] for line in chart.lines]
    if chart.stacked and chart.lines:
        heights = [np.asarray(line.y) for line in chart.lines]
        handles: list[Any] = axes.stackplot(chart.lines[0].x, heights, colors=shades, alpha=0.75, linewidth=0)
        axes.margins(0)
    else:
        handles = [_curve(axes, line, shade) for line, shade in zip(chart.lines, shades, strict=True)]
    _frame(axes, chart)
    texts = [
        (axes.set_title("", loc="left", fontsize=11, fontweight="bold", color=_INK, pad=10), chart.title, 50),
        (axes.set_xlabel("", fontsize=9, color=_GREY), chart.xlabel, 70),
        (axes.set_ylabel("", fontsize=9, color=_GREY), chart.ylabel, 40),
    ]
    if handles:
        legend = axes.figure.legend(
            handles,
            ["."] * len(handles),  # the real labels go in afterwards, or those that start with _ would be dropped
            loc="outside lower left",
            ncols=_legend(chart)[1],
            frameon=False,
            fontsize=8.5,
            columnspacing=1.2,
            handletextpad=0.5,
        )
        texts += [(text, line.label, _LEGEND_LETTERS) for text, line in zip(legend.texts, chart.lines, strict=True)]
    for text, words, width in texts:
        text.set(text=_fitted(words, width), parse_math=False, usetex=False)


def _curve(axes: "Axes", line: Line, colour: str) -> Any:
    x, y = np.atleast_1d(line.x), np.atleast_1d(np.asarray(line.y, float))
    marked = line.dots or len(x) == 1
    if line.low is not None and line.high is not None:
        if marked:
            axes.vlines(x, line.low, line.high, color=colour, linewidth=1.2)
        else:
            axes.fill_between(x, line.low, line.high, color=colour, alpha=0.18, linewidth=0)
    style = "none" if len(x) == 1 else "--" if line.dashed else ":" if line.reference else "-"
    marker = "D" if len(x) == 1 else "o" if marked else ""
    width, layer = (1.3, 2) if line.reference else (1.7, 3)
    return axes.plot(x, y, color=colour, linestyle=style, linewidth=width, marker=marker, markersize=5, zorder=layer)[0]


def _frame(axes: "Axes", chart: Chart) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

    for name, axis, set_scale in (("x", axes.xaxis, axes.set_xscale), ("y", axes.yaxis, axes.set_yscale)):
        if isinstance(locator := axis.get_major_locator(), AutoDateLocator):
            axis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
            axis.get_offset_text().set_fontsize(8.5)
            continue
        if chart.log in (True, name):
            set_scale("log")
            low, high = axis.get_view_interval()
            if high < 2000 * low:
                axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1, 3)))
            axis.set_minor_formatter(NullFormatter())
        else:
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value + 0.0:,.9g}"))
    if not chart.xlabel and all(line.reference or np.size(line.x) == 1 for line in chart.lines):
        axes.set_xticks([])  # the points are only being set side by side
        axes.margins(x=0.1)
    if chart.stacked:
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.0%}"))
    if chart.ylim:
        axes.set_ylim(chart.ylim)
    axes.grid(color=_GRID, linewidth=0.8)
    axes.set_axisbelow(True)
    axes.tick_params(which="both", labelsize=8.5, colors=_GREY, length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(_GREY)

"""A report as plain data, and as one HTML page that loads nothing from outside."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from rich.cells import cell_len

from tightrope.evaluation.report.charts import Chart, figure, svgs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Every rule is scoped, because a notebook shows the report inside its own page.
_STYLE = """
.tightrope {font: 15px/1.5 system-ui, sans-serif; color: #1f2933; background: #fff; max-width: 1120px; margin: auto;
  padding: 8px 24px 24px; overflow-wrap: break-word}
.tightrope h1 {font-size: 24px; margin: 20px 0 8px}
.tightrope h2 {font-size: 16px; margin: 24px 0 6px}
.tightrope .table {overflow-x: auto}
.tightrope table {border-collapse: collapse; min-width: min(100%, 480px); font-size: 14px;
  font-variant-numeric: tabular-nums}
.tightrope th, .tightrope td {padding: 6px 14px; text-align: right; border-bottom: 1px solid #e4e7eb}
.tightrope th {color: #66707a; font-weight: 600; border-color: #66707a; vertical-align: bottom}
.tightrope .words {text-align: left}
.tightrope :not(.words) + .words {padding-left: 32px}
.tightrope td:not(.words) {white-space: nowrap}
.tightrope .charts {display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr));
  gap: 20px 28px; margin-top: 28px}
.tightrope svg {width: 100%; height: auto}
.tightrope p {color: #52606d; font-size: 14px; margin: 8px 0}
@media (max-width: 700px) {
  .tightrope {padding: 4px 8px 16px}
  .tightrope .wide thead {display: none}
  .tightrope .wide, .tightrope .wide tbody, .tightrope .wide tr {display: block}
  .tightrope .wide tr {padding: 8px 0; border-bottom: 1px solid #e4e7eb}
  .tightrope .wide tr td:nth-child(n) {display: flex; justify-content: space-between; gap: 16px; padding: 1px 0;
    border: 0; text-align: right; white-space: normal}
  .tightrope .wide td::before {content: attr(data-column); color: #66707a; text-align: left; font-weight: 400}
  .tightrope .wide td:first-child {font-weight: 600}
  .tightrope th, .tightrope td {padding: 6px; overflow-wrap: anywhere}
}
"""


class Estimate(NamedTuple):
    """A figure and its 95% interval. `Estimate(*trials.interval(values))` makes one."""

    mean: Any
    low: Any
    high: Any


def text(cell: object) -> str:
    """A table's cell as people read it: about four significant digits, and a dash for what is missing."""
    match cell:
        case None:
            return "–"
        case bool() | np.bool_():
            return "yes" if cell else "no"
        case Estimate():
            return _estimate(*map(float, cell))
        case Integral():
            return f"{int(cell):,}"
        case Real():
            return _digits(float(cell), abs(float(cell)))
    return str(cell)


def _estimate(mean: float, low: float, high: float) -> str:
    margin = (high - low) / 2
    if not margin > 1e-6 * abs(mean):
        return text(mean)
    # Two digits of a wide margin, and at least one of a narrow one.
    size = abs(mean) if math.isinf(margin) else min(max(abs(mean), 100 * margin), 1000 * margin)
    if math.isinf(margin) or abs(high + low - 2 * mean) > 0.1 * margin:
        return f"{_digits(mean, size)} ({_digits(low, size)} to {_digits(high, size)})"
    return f"{_digits(mean, size)} ± {_digits(margin, size)}"


def _digits(value: float, size: float) -> str:
    """With the decimals that give `size` four significant digits."""
    if not math.isfinite(value):
        return "–" if math.isnan(value) else f"{value}".replace("inf", "∞")
    if not 1e-6 <= size < 1e15:
        return f"{value:z.4g}"
    return f"{value:z,.{max(0, 3 - math.floor(math.log10(size * 1.00005)))}f}"


def plain(value: Any) -> Any:
    """The value as strict JSON can hold it: an `Estimate` becomes a mapping, and a number that is not finite None."""
    match value:
        case Estimate():
            return plain(value._asdict())
        case dict():
            return {str(key): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case np.ndarray() | np.generic():
            return plain(value.tolist())
        case float():
            return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


@dataclass(frozen=True)
class Table:
    """Cells are text, numbers, booleans, `Estimate`s or None."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def texts(self) -> list[list[str]]:
        """The rows, ready to print."""
        return [[text(cell) for cell in row] for row in self.rows]

    def wordy(self) -> list[bool]:
        """For each column, whether it holds only words and so is aligned to the left."""
        kinds = str | bool | np.bool_ | None
        return [all(isinstance(row[place], kinds) for row in self.rows) for place in range(len(self.columns))]

    def html(self) -> str:
        """On a phone, each row of a wide table becomes a list, in which a cell shows its own column's name."""
        attributes = [
            f'data-column="{escape(column)}"' + ' class="words"' * wordy
            for column, wordy in zip(self.columns, self.wordy(), strict=True)
        ]

        def row(tag: str, cells: Sequence[str]) -> str:
            pairs = zip(attributes, cells, strict=True)
            return "<tr>" + "".join(f"<{tag} {each}>{escape(cell)}</{tag}>" for each, cell in pairs) + "</tr>"

        head, body = row("th", self.columns), "\n".join(row("td", cells) for cells in self.texts())
        wide = ' class="wide"' * (len(self.columns) > 3 or any(self.wordy()[1:]))
        return f'<h2>{escape(self.title)}</h2><div class="table"><table{wide}><thead>{head}</thead>{body}</table></div>'


@dataclass(frozen=True)
class Report:
    """What a command prints, a notebook shows and `--report` writes."""

    title: str
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    notes: Sequence[str] = ()

    def to_dict(self) -> dict[str, Any]:
        """The tables and notes, ready for `json.dumps`."""
        return {"title": self.title, "tables": [plain(vars(table)) for table in self.tables], "notes": [*self.notes]}

    def figure(self) -> "Figure":
        return figure(self.charts)

    def html(self) -> str:
        """A whole page. It has no script, and its policy forbids loading anything."""
        return (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
            f"<title>{escape(self.title)}</title></head>\n<body>{self._repr_html_()}</body></html>\n"
        )

    def _repr_html_(self) -> str:
        parts = [
            # The two ignore classes stop a notebook from reading the text between dollar signs as mathematics.
            f'<div class="tightrope tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>',
            f"<h1>{escape(self.title)}</h1>",
            *(table.html() for table in self.tables),
            *(f"<p>{escape(note)}</p>" for note in self.notes),
            '<div class="charts">',
            *svgs(self.charts),
            "</div></div>",
        ]
        return "\n".join(parts)

    def __str__(self) -> str:
        lines = [self.title]
        for table in self.tables:
            rows = [table.columns, *table.texts()]
            widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
            lines += ["", table.title, *("  ".join(map(_padded, row, widths, table.wordy())).rstrip() for row in rows)]
        return "\n".join([*lines, "", *self.notes]).rstrip()


def _padded(cell: str, width: int, to_left: bool) -> str:
    spaces = " " * (width - cell_len(cell))
    return cell + spaces if to_left else spaces + cell


class Result:
    """What has a report can be printed, plotted and shown in a notebook."""

    def report(self) -> Report:
        raise NotImplementedError

    def plot(self) -> "Figure":
        """The report's charts as a Matplotlib figure."""
        return self.report().figure()

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    def __repr__(self) -> str:
        return str(self.report())

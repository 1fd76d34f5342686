"""A report as HTML, with a heat map of error over allowance. It needs no script, style sheet or other file."""

import math
import sys
from html import escape
from itertools import groupby
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from assay.checking.report import HeatMap, Report

# The largest error over allowance that a colour stands for, and its label. Blues pass and reds fail.
BANDS = (
    (0.1, "#e8eef5", "up to 0.1"),
    (1.0, "#a9c4e0", "up to 1"),
    (3.0, "#fdae61", "up to 3"),
    (10.0, "#f4692e", "up to 10"),
    (100.0, "#c81d25", "up to 100"),
    (math.inf, "#5c0a1e", "more, or not finite"),
)
WIDTH, MOST_HEIGHT, MOST_CELL_HEIGHT = 512, 256, 24
LEFT, BELOW = 64, 20


def _band(ratio: float) -> tuple[float, str, str]:
    return next((band for band in BANDS if ratio <= band[0]), BANDS[-1])


def _span(first: int, end: int, cells: int, size: int) -> str:
    """The indices that these cells cover."""
    low, high = first * size // cells, -(-end * size // cells) - 1
    return str(low) if low == high else f"{low} to {high}"


def _rectangles(cells: list[list[float]], rows: int, columns: int) -> str:
    """One for each run of a colour along a row."""
    parts = []
    for y, row in enumerate(cells):
        x = 0
        for (_, colour, _), group in groupby(row, _band):
            run = [math.inf if math.isnan(ratio) else ratio for ratio in group]
            where = f"row {_span(y, y + 1, len(cells), rows)}, column {_span(x, x + len(run), len(row), columns)}"
            parts.append(
                f'<rect x="{x}" y="{y}" width="{len(run)}" height="1" fill="{colour}">'
                f"<title>{where}: {max(run):.3g}</title></rect>"
            )
            x += len(run)
    return "".join(parts)


def _picture(heat: "HeatMap") -> str:
    rows, columns = math.prod(heat.shape[:-1]), math.prod(heat.shape[-1:])
    height = min(MOST_HEIGHT, MOST_CELL_HEIGHT * len(heat.cells))
    labels = [(LEFT - 6, 12, "end", "row 0"), (LEFT, height + 15, "start", "column 0")]
    labels += [(LEFT - 6, height - 2, "end", str(rows - 1))] if rows > 1 else []
    labels += [(LEFT + WIDTH, height + 15, "end", str(columns - 1))] if columns > 1 else []
    return (
        f'<svg role="img" aria-label="Error over allowance" viewBox="0 0 {LEFT + WIDTH} {height + BELOW}" '
        f'width="{LEFT + WIDTH}" style="max-width:100%" font-size="12" fill="currentColor">'
        f'<svg x="{LEFT}" width="{WIDTH}" height="{height}" viewBox="0 0 {len(heat.cells[0])} {len(heat.cells)}" '
        f'preserveAspectRatio="none" shape-rendering="crispEdges">{_rectangles(heat.cells, rows, columns)}</svg>'
        + "".join(f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>' for x, y, anchor, text in labels)
        + "</svg>"
    )


def _figure(heat: "HeatMap") -> str:
    legend = " ".join(
        '<span style="white-space:nowrap;margin-right:.8em"><span style="display:inline-block;width:.9em;height:.9em;'
        f'vertical-align:-.1em;background:{colour}"></span> {label}</span>'
        for _, colour, label in BANDS
    )
    rows = " Rows run over all axes but the last." if len(heat.shape) > 2 else ""
    is_within = all(ratio <= 1 for row in heat.cells for ratio in row)
    meaning = "No element is above 1: they fail together." if is_within else "Above 1 fails."
    return (
        f'<div style="font:13px sans-serif"><p><b>{escape(heat.tensor)}</b>, of shape {heat.shape}: '
        f"the largest error over allowance in each cell. {meaning}{rows}</p>{_picture(heat)}<p>{legend}</p></div>"
    )


def as_html(report: "Report") -> str:
    headline, _, rest = str(report).partition("\n")
    text = f'<pre style="white-space:pre-wrap"><b>{escape(headline)}</b>\n{escape(rest)}</pre>'
    return f"<div>{text}{_figure(report.heat_map) if report.heat_map else ''}</div>"


def show_heat_map(report: "Report") -> None:
    """Only in a notebook, where an exception is shown as text alone."""
    ipython = sys.modules.get("IPython")
    if report.heat_map and ipython and hasattr(ipython.get_ipython(), "kernel"):
        ipython.display.display({"text/html": _figure(report.heat_map)}, raw=True)

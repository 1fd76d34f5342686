"""The report's plots, as SVG."""

import io
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FormatStrFormatter, LogLocator, NullFormatter

from assay.report import wording
from assay.report.results import Contest, Run

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
GREY = "#8a8f98"
Points = dict[str, list[tuple[float, float]]]


@contextmanager
def _drawing(svg: io.StringIO, width: float = 5.2, height: float = 3.8) -> Iterator[Axes]:
    with matplotlib.rc_context(
        {"svg.fonttype": "none", "svg.hashsalt": "assay", "text.parse_math": False, "font.size": 10}
    ):
        figure = Figure(figsize=(width, height), layout="constrained")
        axes = figure.add_subplot()
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        yield axes
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})


def _short(name: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in name).lstrip("_")
    return printable if len(printable) <= 48 else printable[:47] + "…"


def _scatter(axes: Axes, points: Points, x_label: str, y_label: str) -> None:
    colours = dict(zip(dict.fromkeys(name.partition(" ")[0] for name in points), itertools.cycle(COLOURS)))
    for name, values in points.items():
        colour = colours[name.partition(" ")[0]]
        marker, face = ("s", "none") if name.endswith("eager") else ("^", "none") if "best" in name else ("o", colour)
        axes.plot(*zip(*values, strict=True), marker, color=colour, markerfacecolor=face, label=_short(name))
    axes.set(xscale="log", yscale="log", xlabel=x_label, ylabel=y_label)
    for axis, (low, high) in ((axes.xaxis, axes.get_xlim()), (axes.yaxis, axes.get_ylim())):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
        axis.set_major_formatter(FormatStrFormatter("%g"))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(color="#e3e5e8")
    axes.figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8)


def time_against_size(contests: list[Contest]) -> str | None:
    points: Points = {}
    for contest in contests:
        for timing in contest.timings:
            is_best = timing == contest.best_baseline and timing.implementation != "eager"
            if timing.work_bytes > 0 and (is_best or not timing.is_baseline or timing.implementation == "eager"):
                name = f"{contest.precision} {'best other baseline' if is_best else timing.implementation}"
                points.setdefault(name, []).append((timing.work_bytes, timing.milliseconds))
    if not points:
        return None
    with _drawing(svg := io.StringIO()) as axes:
        _scatter(axes, points, "Bytes that must be moved", "Time (ms)")
        axes.xaxis.set_major_formatter(EngFormatter(unit="B"))
        sizes = [size for values in points.values() for size, _ in values]
        axes.set_xlim(min(sizes) / 2, max(sizes) * 2)
    return svg.getvalue()


def roofline(contests: list[Contest], ceilings: dict[str, float]) -> str | None:
    """An operator that counts no operations is shown by its bandwidth instead."""
    timed = [(contest, timing) for contest in contests for timing in contest.candidates if timing.work_bytes > 0]
    if not timed:
        return None
    computes = all(timing.counters["tflop_per_s"] > 0 for _, timing in timed)
    points: Points = {}
    for contest, timing in timed:
        bandwidth, rate = timing.counters["gb_per_s"], timing.counters["tflop_per_s"]
        point = (1e3 * rate / bandwidth, rate) if computes else (timing.work_bytes / 1e6, bandwidth)
        points.setdefault(f"{contest.precision} {timing.implementation}", []).append(point)
    places = [x for values in points.values() for x, _ in values]
    left, right = min(places) / 4, max(places) * 4
    with _drawing(svg := io.StringIO()) as axes:
        if "gb_per_s" in ceilings and not computes:
            axes.plot([left, right], [ceilings["gb_per_s"]] * 2, color=GREY, label="memory ceiling")
        elif "gb_per_s" in ceilings:
            slope = ceilings["gb_per_s"] / 1e3
            roofs = {name.partition("_")[0]: rate for name, rate in ceilings.items() if name.endswith("tflop_per_s")}
            ridges = [rate / slope for rate in roofs.values()]
            left, right = min([left, *(r / 2 for r in ridges)]), max([right, *(r * 2 for r in ridges)])
            for (name, rate), style in zip(roofs.items(), itertools.cycle(("-", "--", ":"))):
                line = ([left, rate / slope, right], [left * slope, rate, rate])
                axes.plot(*line, linestyle=style, color=GREY, label=_short(f"{name} ceiling"))
        _scatter(axes, points, *(("Operations a byte", "TFLOP/s") if computes else ("MB moved", "GB/s")))
        axes.set_xlim(left, right)
    return svg.getvalue()


def speedups(run: Run) -> str | None:
    """Each headline case over its best baseline."""
    rows = [(c, timing) for c in run.headlines for timing in c.candidates if "speedup_best" in timing.counters]
    if not rows:
        return None
    with _drawing(svg := io.StringIO(), 7, 0.9 + 0.34 * len(rows)) as axes:
        bars = axes.barh(range(len(rows)), [t.counters["speedup_best"] for _, t in rows], 0.62, color=COLOURS[0])
        axes.bar_label(bars, [wording.speedup(timing, "speedup_best") for _, timing in rows], padding=4)
        names = (c.name + ("" if t.implementation == "assay" else f"/{t.implementation}") for c, t in rows)
        axes.set_yticks(range(len(rows)), [_short(name) for name in names])
        axes.axvline(1, color=GREY, linestyle="--")
        axes.margins(x=0.12)
        axes.invert_yaxis()
        axes.set_xlabel("Speedup over the best baseline")
    return svg.getvalue()

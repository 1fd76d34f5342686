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
from assay.report.ceilings import compute_ceiling
from assay.report.results import Contest, Run, Timing

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
GREY = "#8a8f98"
PALE = "#c3c7cd"
Points = dict[str, list[tuple[float, float]]]


@contextmanager
def _drawing(svg: io.StringIO, width: float = 5.8, height: float = 3.8) -> Iterator[Axes]:
    with matplotlib.rc_context(
        {"svg.fonttype": "none", "svg.hashsalt": "assay", "text.parse_math": False, "font.size": 10}
    ):
        figure = Figure(figsize=(width, height), layout="constrained")
        axes = figure.add_subplot()
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        yield axes
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})


def _short(name: str, most: int = 48) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in name).lstrip("_")
    return printable if len(printable) <= most else printable[: most - 1] + "…"


def _colours(points: Points) -> dict[str, str]:
    """For each precision, which is the first word of a series' name."""
    return dict(zip(dict.fromkeys(name.partition(" ")[0] for name in points), itertools.cycle(COLOURS)))


def _height(cases: Points) -> float:
    return max(3.8, 1.5 + 0.17 * len(cases))


def _name_cases(axes: Axes, cases: Points) -> None:
    """Marks can lie on top of each other, so the names stand in a column beside the plot, with a line to each."""
    tops = {case: max(marks, key=lambda mark: mark[1]) for case, marks in cases.items()}
    for row, case in enumerate(sorted(tops, key=lambda case: tops[case][1])):
        axes.plot(
            *zip(*sorted(cases[case], key=lambda mark: mark[1]), strict=True), color=GREY, linewidth=0.6, zorder=1
        )
        axes.annotate(
            _short(case, 24),
            tops[case],
            (1.03, (row + 0.5) / len(tops)),
            textcoords="axes fraction",
            verticalalignment="center",
            fontsize=8,
            zorder=1,
            arrowprops={"arrowstyle": "-", "color": PALE, "linewidth": 0.6, "relpos": (0, 0.5), "shrinkB": 0},
        )


def _scatter(axes: Axes, points: Points, x_label: str, y_label: str) -> None:
    colours = _colours(points)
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
    cases: Points = {}
    for contest in contests:
        for timing in contest.timings:
            is_best = timing == contest.best_baseline and timing.implementation != "eager"
            if timing.work_bytes > 0 and (is_best or not timing.is_baseline or timing.implementation == "eager"):
                name = f"{contest.precision} {'best other baseline' if is_best else timing.implementation}"
                points.setdefault(name, []).append((timing.work_bytes, timing.milliseconds))
                cases.setdefault(contest.case, []).append(points[name][-1])
    if not points:
        return None
    with _drawing(svg := io.StringIO(), height=_height(cases)) as axes:
        _name_cases(axes, cases)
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
    cases: Points = {}
    for contest, timing in timed:
        bandwidth, rate = timing.counters["gb_per_s"], timing.counters["tflop_per_s"]
        point = (1e3 * rate / bandwidth, rate) if computes else (timing.work_bytes / 1e6, bandwidth)
        points.setdefault(f"{contest.precision} {timing.implementation}", []).append(point)
        cases.setdefault(contest.case, []).append(point)
    places = [x for values in points.values() for x, _ in values]
    left, right = min(places) / 4, max(places) * 4
    with _drawing(svg := io.StringIO(), height=_height(cases)) as axes:
        if "gb_per_s" in ceilings and not computes:
            axes.plot([left, right], [ceilings["gb_per_s"]] * 2, color=GREY, label="memory ceiling")
        elif "gb_per_s" in ceilings:
            slope = ceilings["gb_per_s"] / 1e3
            colours = _colours(points)
            roofs = {roof: colours[name] for name in colours if (roof := compute_ceiling(name, ceilings))}
            ridges = [rate / slope for _, rate in roofs]
            left, right = min([left, *(r / 2 for r in ridges)]), max([right, *(r * 2 for r in ridges)])
            for ((name, rate), colour), style in zip(roofs.items(), itertools.cycle(("-", "--", ":"))):
                line = ([left, rate / slope, right], [left * slope, rate, rate])
                axes.plot(*line, linestyle=style, linewidth=1, color=colour, label=name)
        _name_cases(axes, cases)
        _scatter(axes, points, *(("Operations a byte", "TFLOP/s") if computes else ("MB moved", "GB/s")))
        axes.set_xlim(left, right)
    return svg.getvalue()


def _speedup_over_whom(contest: Contest, timing: Timing) -> str:
    best = contest.best_baseline
    return wording.speedup(timing, "speedup_best") + (f" over {best.implementation}" if best else "")


def speedups(run: Run) -> str | None:
    """Each headline case over its best baseline."""
    rows = [(c, timing) for c in run.headlines for timing in c.candidates if "speedup_best" in timing.counters]
    if not rows:
        return None
    with _drawing(svg := io.StringIO(), 8, 0.9 + 0.34 * len(rows)) as axes:
        bars = axes.barh(range(len(rows)), [t.counters["speedup_best"] for _, t in rows], 0.62, color=COLOURS[0])
        axes.bar_label(bars, [_short(_speedup_over_whom(*row)) for row in rows], padding=4, fontsize=9)
        axes.set_yticks(range(len(rows)), [_short(wording.row_name(*row)) for row in rows])
        axes.axvline(1, color=GREY, linestyle="--")
        axes.margins(x=0.45)
        axes.invert_yaxis()
        axes.set_xlabel("Speedup over the best baseline")
    return svg.getvalue()

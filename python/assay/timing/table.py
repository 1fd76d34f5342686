"""A benchmark as text."""

import math
from typing import TYPE_CHECKING

from assay.report.wording import duration, figure, size
from assay.timing.estimates import Timing

if TYPE_CHECKING:
    from assay.timing.benchmark import Benchmark

HEADINGS = ["", "time", "kernel's speedup", "95% interval", "host", "peak memory", "rms error"]


def _duration(seconds: float) -> str:
    # Any terminal can print this.
    return duration(seconds * 1e3).replace("\N{MICRO SIGN}", "u")


def _row(timing: Timing, kernel: Timing) -> list[str]:
    speedup = None if timing is kernel else kernel.speedup_over(timing)
    ratio = timing.accuracy.rms_ratio if timing.accuracy else math.nan
    return [
        timing.implementation,
        _duration(timing.seconds),
        f"{figure(speedup.value)}x" if speedup else "",
        f"{figure(speedup.low)}-{figure(speedup.high)}" if speedup else "",
        _duration(timing.host_seconds),
        size(timing.peak_bytes),
        "" if math.isnan(ratio) else f"{ratio:.2f}x" if ratio < 1000 else f"{ratio:.0e}x",
    ]


def _remarks(benchmark: "Benchmark") -> list[str]:
    kernel = benchmark.kernel
    remarks = [f"{name} cannot run: {cause}" for name, cause in benchmark.failures.items()]
    remarks += [f"{name} is outside the tolerance." for name, t in benchmark.timings.items() if t.is_outside_tolerance]
    if benchmark.report is None:
        remarks.append("Not verified: these times may be those of a wrong result.")
    else:
        remarks.append("The kernel's timed outputs are verified. Errors are multiples of an honest kernel's.")
    if benchmark.context["device"] == "cuda" and kernel.host_seconds > kernel.seconds:
        remarks.append("The kernel's call takes the host longer than the GPU, so the host sets the pace of a loop.")
    if benchmark.other_processes:
        remarks.append("The GPU was busy: other processes had it open.")
    return remarks + benchmark.notes


def table(benchmark: "Benchmark") -> str:
    context, kernel = benchmark.context, benchmark.kernel
    rows = [HEADINGS, *(_row(timing, kernel) for timing in benchmark.timings.values())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]
    where = f"{context['card']} with a cold L2" if "card" in context else "the CPU"
    title = f"{benchmark.name}: medians of {len(kernel.samples)} rounds on {where}"
    return "\n".join([title, *lines, *_remarks(benchmark)])

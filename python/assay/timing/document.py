"""A benchmark in the JSON of `assay bench`. docs/benchmarks.md describes it."""

import math
from typing import TYPE_CHECKING, Any

from assay.timing.estimates import Timing
from assay.timing.naming import EAGER

if TYPE_CHECKING:
    from assay.timing.benchmark import Benchmark

# All rows come from one run.
RESULTS_VERSION = 1


def _label(benchmark: "Benchmark", timing: Timing) -> str:
    if timing is not benchmark.kernel:
        # The report knows a baseline by this word.
        return "libtorch" + " (outside the tolerance)" * timing.is_outside_tolerance
    # The gate of release 0.1.0 takes any failed row without an earlier time for a broken kernel, so these get no rows.
    failures = [f"{name} cannot run: {cause}" for name, cause in benchmark.failures.items()]
    return "; ".join(["python" if timing.accuracy else "python (not verified)", *failures])


def _counters(benchmark: "Benchmark", timing: Timing) -> dict[str, float]:
    counters = {
        "q1_ms": timing.quantile(0.25) * 1e3,
        "q3_ms": timing.quantile(0.75) * 1e3,
        "host_ms": timing.host_seconds * 1e3,
        "gb_per_s": benchmark.case.tensor_bytes / timing.seconds * 1e-9,
        "tflop_per_s": 0,
        "workspace_bytes": 0,
    }
    if timing.accuracy:
        counters |= {"error": timing.accuracy.largest_error, "error_allowed": timing.accuracy.largest_allowed}
    if timing.peak_bytes is not None:
        counters["peak_bytes"] = timing.peak_bytes
    if benchmark.other_processes:
        counters["other_processes"] = benchmark.other_processes
    for name, baseline in (("speedup", benchmark.timings.get(EAGER)), ("speedup_best", benchmark.best_baseline)):
        if baseline is not None:
            counters.update(zip((name, f"{name}_low", f"{name}_high"), timing.speedup_over(baseline), strict=True))
    return {name: value for name, value in counters.items() if math.isfinite(value)}


def document(benchmark: "Benchmark") -> dict[str, Any]:
    case = benchmark.case
    context = {
        **benchmark.context,
        f"case:{case.operator}/{case.name}": case.parameters,
        f"input_shape:{case.operator}/{case.name}": case.input_shape,
        "assay_results_version": str(RESULTS_VERSION),
    }
    rows = [
        {
            "name": f"{benchmark.name}/{implementation}/manual_time",
            "run_name": f"{benchmark.name}/{implementation}/manual_time",
            "run_type": "iteration",
            "iterations": len(timing.samples),
            "real_time": timing.seconds * 1e3,
            "cpu_time": timing.host_seconds * 1e3,
            "time_unit": "ms",
            "label": _label(benchmark, timing),
            **_counters(benchmark, timing),
        }
        for implementation, timing in benchmark.timings.items()
    ]
    return {"context": context, "benchmarks": rows}

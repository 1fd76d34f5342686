"""Times a kernel from Python, beside its baselines. See docs/timing.md."""

from assay.timing.benchmark import Benchmark
from assay.timing.entry import bench
from assay.timing.estimates import Speedup, Timing

__all__ = ["Benchmark", "Speedup", "Timing", "bench"]

"""Judges KernelBench-style submissions with the C++ harness. See docs/judge.md."""

from assay.judge import _released

_released.install()

"""Judges KernelBench-style submissions with the C++ harness. See docs/judge.md."""

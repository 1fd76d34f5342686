"""KernelBench's files: a problem, and a folder of runs."""

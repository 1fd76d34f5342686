"""The modules cost what the C++ costs. Both are timed in the same rounds, since a card's clocks depend on its load."""

import json
from pathlib import Path

import pytest
from conftest import run

OPERATORS = ("max_pool3d", "conv_transpose3d", "deconv_norm_pool_gelu", "triangle_attention", "lstm")


def paired_times(*arguments):
    """For each case and precision, the milliseconds from Python and from C++."""
    script = Path(__file__).with_name("bench_modules.py")
    results = json.loads(run("assay-python", "-B", script, *arguments, "--benchmark_format=json").stdout)
    entries = {entry["name"].removesuffix("/manual_time"): entry for entry in results["benchmarks"]}
    names = [name.removesuffix("/assay") for name in entries if name.endswith("/assay")]
    assert len(names) == 2 * len(OPERATORS) - 1
    for name in names:
        assert entries[f"{name}/module"].get("label") == "libtorch", entries[f"{name}/module"]
    return {name: (entries[f"{name}/module"]["real_time"], entries[f"{name}/assay"]["real_time"]) for name in names}


def test_the_timed_modules_are_right():
    times = paired_times(*(f"{op}/small" for op in OPERATORS), "--device", "cpu", "--benchmark_min_time=3x")
    assert all(min(pair) > 0 for pair in times.values())


@pytest.mark.gpu
def test_the_modules_are_within_5_percent_of_the_cpp_times(gpu):
    times = paired_times(*(f"{op}/n384" if op == "triangle_attention" else f"{op}/headline" for op in OPERATORS))
    for name, (in_python, in_cpp) in times.items():
        print(f"{name}: {in_python:.4f} ms from Python, {in_cpp:.4f} ms from C++")
    assert [name for name, (in_python, in_cpp) in times.items() if in_python > 1.05 * in_cpp] == []

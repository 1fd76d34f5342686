"""ctest spreads GPU entries over the cards, with a stand-in for nvidia-smi."""

import os
import subprocess

import pytest
from conftest import ROOT, cmake_tool

PROJECT = f"""
cmake_minimum_required(VERSION 3.25)
project(Cards NONE)
enable_testing()
include("{ROOT}/cmake/Suite.cmake")
foreach(i RANGE 5)
  assay_add_entry(job${{i}} "gpu;bench" sh "${{CMAKE_SOURCE_DIR}}/job.sh")
endforeach()
"""
# Fails if another job holds its card.
JOB = 'card="card-$CUDA_VISIBLE_DEVICES"; mkdir "$card.held" && touch "$card" && sleep 0.5 && rmdir "$card.held"'


@pytest.mark.parametrize(
    ("cards", "visible", "expected"), [(3, None, "0 1 2"), (3, "2,GPU-a", "2 GPU-a"), (0, None, "0")]
)
def test_each_entry_has_a_card_to_itself(tmp_path, cards, visible, expected):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "job.sh").write_text(JOB)
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo 'GPU {i}: H100'\n" for i in range(cards)))
    (tmp_path / "nvidia-smi").chmod(0o755)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("CUDA_VISIBLE", "CTEST_"))}
    environment = (
        inherited
        | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    )
    build = tmp_path / "build"
    generator = ["-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={cmake_tool('CMAKE_MAKE_PROGRAM')}"]
    subprocess.run([cmake_tool("CMAKE_COMMAND"), "-S", tmp_path, "-B", build, *generator], check=True)
    subprocess.run([cmake_tool("CMAKE_CTEST_COMMAND"), "--test-dir", build, "-j", "6"], check=True, env=environment)
    assert sorted(path.name.removeprefix("card-") for path in build.glob("card-*")) == expected.split()

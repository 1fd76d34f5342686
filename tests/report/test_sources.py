"""The hash of each operator's sources, and assay-report --outdated."""

import hashlib
import shutil

import pytest
from conftest import ROOT, refusal, run
from samples import VERSION_1, measured, saved

from assay.report.sources import HASHING_SCRIPT, hash_sources

# `second` uses a part of `first`.
TREE = {
    "kernels/common/shared.hpp": "",
    "kernels/common/shared.cu": '#include "assay/kernels/common/shared.hpp"\n#include "assay/kernels/common/ptx.cuh"',
    "kernels/common/ptx.cuh": "#include <cuda/ptx>",
    "kernels/common/unused.cuh": "",
    "kernels/first/paths.hpp": '#include "assay/kernels/common/ptx.cuh"',
    "kernels/first/tuned.cu": '#include "paths.hpp"',
    "kernels/first/private.hpp": "",
    "kernels/second/second.cu": "#  include <assay/kernels/first/paths.hpp>  // [a; b",
    "kernels/third/third.cu": '#include "assay/kernels/common/shared.hpp"\n// #include "assay/kernels/first/paths.hpp"',
    "operators/first/spec.cpp": "",
    "operators/second/spec.cpp": '#include "assay/harness/spec/spec.hpp"',
    "operators/third/spec.cpp": "",
}


def checkout_of(folder, files):
    for name, text in {**files, HASHING_SCRIPT: (ROOT / HASHING_SCRIPT).read_text()}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    return folder


def outdated_by(checkout, name):
    before = hash_sources(checkout)
    with (checkout / name).open("a") as file:
        file.write("// An edit.\n")
    return [operator for operator, value in hash_sources(checkout).items() if value != before[operator]]


@pytest.fixture
def checkout(tmp_path):
    folder = checkout_of(tmp_path / "a checkout", {})
    for name in ("kernels", "operators"):
        shutil.copytree(ROOT / name, folder / name)
    return folder


def test_the_hash_covers_exactly_what_is_compiled(tmp_path):
    def expected(*names):
        lines = [f"{hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()}  {name}\n" for name in sorted(names)]
        return hashlib.sha256("".join(lines).encode()).hexdigest()

    checkout_of(tmp_path, TREE | {"kernels/first/tuned.cu~": "", "kernels/first/.#tuned.cu": ""})
    used = ("kernels/common/ptx.cuh", "kernels/first/paths.hpp", "kernels/first/tuned.cu")
    shared = ("kernels/common/ptx.cuh", "kernels/common/shared.cu", "kernels/common/shared.hpp")
    assert hash_sources(tmp_path) == {
        "first": expected(*used, "kernels/first/private.hpp", "operators/first/spec.cpp"),
        "second": expected(*used, "kernels/second/second.cu", "operators/second/spec.cpp"),
        "third": expected(*shared, "kernels/third/third.cu", "operators/third/spec.cpp"),
    }


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("kernels/lstm/cluster.cu", ["lstm"]),
        ("kernels/common/projection.cu", ["lstm", "triangle_attention"]),
        ("kernels/conv_transpose3d/pack_weights.cu", ["conv_transpose3d", "deconv_norm_pool_gelu"]),
        ("operators/conv_transpose3d/torch_op.cpp", ["conv_transpose3d"]),
        ("kernels/CMakeLists.txt", []),
    ],
)
def test_an_edit_outdates_only_what_uses_the_file(checkout, name, operators):
    assert outdated_by(checkout, name) == operators


def test_outdated_names_the_state_of_each_operator(checkout, tmp_path):
    def states(*arguments, code):
        lines = run("assay-report", "--outdated", checkout, *arguments, code=code).stdout.splitlines()
        return dict(line.split(": ", 1) for line in lines)

    both = ("conv_transpose3d", "max_pool3d")
    hashes = hash_sources(checkout)
    results = saved(measured("aaa", {operator: hashes[operator] for operator in both}), tmp_path / "results.json")
    assert states(results, *(f"--operator={name}" for name in both), code=0) == dict.fromkeys(both, "current")
    (checkout / "kernels/max_pool3d/new.cu").touch()
    found = states(results, code=1)
    assert (found["conv_transpose3d"], found["lstm"]) == ("current", "not measured")
    assert found["max_pool3d"] == "outdated: its sources have changed since commit aaa"
    assert states(VERSION_1, code=1)["max_pool3d"].startswith("unknown: its times, from commit 18586b551842, do not")
    shutil.rmtree(checkout / "operators/max_pool3d")
    assert states(results, code=1)["max_pool3d"] == "unknown: the checkout has no such operator"


def test_a_folder_that_is_no_checkout_is_named(tmp_path):
    assert "not a checkout of Assay" in refusal("--outdated", tmp_path, VERSION_1, program="assay-report")
    assert "finds no operator" in refusal("--outdated", checkout_of(tmp_path, {}), VERSION_1, program="assay-report")

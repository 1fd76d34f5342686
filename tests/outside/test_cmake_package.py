"""Outside projects, on an installation that lies outside the checkout and has been moved."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from conftest import ROOT, built, call, cmake, cmake_tool, ctest

HERE = Path(__file__).parent


def test_the_installed_commands_work(prefix, tmp_path):
    assert " 0 failed" in call(prefix / "bin/assay", "check", "--golden", "lstm/odd", cwd=tmp_path)
    assert "## Speed on" in call(prefix / "bin/assay-report", ROOT / "bench/results/h100.json", cwd=tmp_path)
    assert call(prefix / "bin/assay-python", "-c", "import assay.nn; print(assay.__file__)").startswith(str(prefix))


def test_the_example_and_its_tutorial(prefix, tmp_path, device):
    source = shutil.copytree(ROOT / "examples/rms_norm", tmp_path / "source")
    git = ("git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.com")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        call(*git, *arguments)
    build = built(source, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    labels = ("-L", "cpu" if device == "cpu" else "gpu|sanitize")
    assert "Skipped" not in ctest(build, *labels, "-LE", "sanitize")
    ctest(build, *labels)
    cmake("--build", build, "--target", "rms_norm_report")
    assert "rms_norm_bf16/small/bf16/warp_per_row" in (build / "rms_norm_report_files/summary.md").read_text()
    context = json.loads((build / "rms_norm_report_files/results.json").read_text())["context"]
    commit = call(*git, "rev-parse", "--short=12", "HEAD").strip()
    assert context["commit"] == commit != context["assay_commit"]

    shutil.rmtree(source / "golden")
    assert f"`{build}/rms_norm golden write rms_norm` makes it" in ctest(build, *labels, "-R", "golden", code=8)
    cmake("--build", build, "--target", "rms_norm_goldens")
    ctest(build, *labels, "-R", "golden")

    tutorial = (ROOT / "docs/tutorial.md").read_text().partition("\n## A CUDA kernel")[2]
    old, new = re.search(r"```diff\n-(.*)\n\+(.*)\n```", tutorial).groups()
    kernel = source / "rms_norm.cu"
    kernel.write_text(new.join(kernel.read_text().rsplit(old, 1)))
    cmake("--build", build)
    call(build / "rms_norm", "golden", "export", "rms_norm/odd", "-o", tmp_path / "edited.h5")
    assert f" commit: {commit}-dirty" in call(build / "rms_norm", "golden", "show", tmp_path / "edited.h5")
    diagnosis = call(build / "rms_norm", "check", "rms_norm/odd", "--family", "normal", "--device", device, code=1)
    readme = (ROOT / "README.md").read_text()
    assert new.strip() in readme
    quoted = re.findall(r"^ *((?:guard|errors sit).*)", tutorial + readme, re.M)
    assert [line in diagnosis for line in quoted] == [True] * 4


def check_consumer(build, assay):
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if "_deps/" not in entry["command"].partition(" -o ")[2]:
            assert not re.search(r" -(O\d|W\w+|gencode|f[a-z-]+|DNDEBUG)\b", entry["command"])
    assert "cpu/mine/golden" in call(build / "my_pool_tests", "--gtest_list_tests")
    ctest(build, "-L", "cpu")
    call(build / "reference_test")
    golden = build / "pairs.h5"
    call(assay, "golden", "export", "max_pool3d", "shape=2,3,4,8", "kernel=1,1,2", "-o", golden)
    call(build / "golden_test", env={**os.environ, "GOLDEN": str(golden)})
    assert "torch" not in call("ldd", build / "golden_test")


def test_candidates_and_assertions(prefix, tmp_path):
    check_consumer(built(HERE / "consumer", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}"), prefix / "bin/assay")


def test_the_kernels_link_alone(prefix, tmp_path):
    build = built(HERE / "kernels_only", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", "-DASSAY_PYTHON=/bin/false")
    assert call(build / "pool") == "7 -2\n"
    assert not re.search("torch|hdf5", call("ldd", build / "pool"))


@pytest.mark.extra
def test_fetch_content():
    same = [f"-D{name}={cmake_tool(name)}" for name in ("ASSAY_PYTHON", "ASSAY_WERROR", "CMAKE_CUDA_HOST_COMPILER")]
    # Beside build/ and with its settings, so that ccache has Assay's objects already.
    with tempfile.TemporaryDirectory(prefix="build-", dir=ROOT) as folder:
        build = built(HERE / "consumer", Path(folder), f"-DASSAY_SOURCE={ROOT}", *same)
        check_consumer(build, build / "_deps/assay-build/bin/assay")


@pytest.mark.extra
def test_fetch_content_of_the_kernels_alone(tmp_path):
    settings = (
        f"-DASSAY_SOURCE={ROOT}",
        "-DASSAY_KERNELS_ONLY=ON",
        "-DASSAY_OPERATOR=max_pool3d",
        "-DASSAY_CUDA_ARCHITECTURES=80",
        "-DASSAY_PYTHON=/bin/false",
    )
    assert call(built(HERE / "kernels_only", tmp_path, *settings) / "pool") == "7 -2\n"

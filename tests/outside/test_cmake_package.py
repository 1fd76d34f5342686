"""Outside projects, on an installation that lies outside the checkout and has been moved."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BIN, ROOT, cmake_tool

HERE = Path(__file__).parent


def call(*command, code=0, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout


def cmake(*arguments):
    return call(cmake_tool("CMAKE_COMMAND"), *arguments)


def ctest(build, *arguments, code=0):
    return call(cmake_tool("CMAKE_CTEST_COMMAND"), "--test-dir", build, "--output-on-failure", *arguments, code=code)


def built(source, build, *settings):
    tools = [
        f"-D{name}={cmake_tool(name)}" for name in ("CMAKE_MAKE_PROGRAM", "CMAKE_CXX_COMPILER", "CMAKE_CUDA_COMPILER")
    ]
    cmake("-S", source, "-B", build, "-G", "Ninja", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *tools, *settings)
    cmake("--build", build, "--parallel", str(min(os.cpu_count(), 8)))
    return build


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    cmake("--install", BIN.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_the_installed_commands_work(prefix, tmp_path):
    assert " 0 failed" in call(prefix / "bin/assay", "check", "--golden", "lstm/odd", cwd=tmp_path)
    assert "## Speed on" in call(prefix / "bin/assay-report", ROOT / "bench/results/h100.json", cwd=tmp_path)
    assert call(prefix / "bin/assay-python", "-c", "import assay.nn; print(assay.__file__)").startswith(str(prefix))


def test_the_example_and_its_tutorial(prefix, tmp_path, device):
    source = shutil.copytree(ROOT / "examples/rms_norm", tmp_path / "source")
    build = built(source, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    labels = ("-L", "cpu" if device == "cpu" else "gpu|sanitize")
    assert "Skipped" not in ctest(build, *labels, "-LE", "sanitize")
    ctest(build, *labels)
    cmake("--build", build, "--target", "rms_norm_report")
    assert "rms_norm_bf16/small/bf16/warp_per_row" in (build / "rms_norm_report_files/summary.md").read_text()

    shutil.rmtree(source / "golden")
    assert f"`{build}/rms_norm golden write rms_norm` makes it" in ctest(build, *labels, "-R", "golden", code=8)
    cmake("--build", build, "--target", "rms_norm_goldens")
    ctest(build, *labels, "-R", "golden")

    tutorial = (ROOT / "docs/tutorial.md").read_text()
    old, new = re.search(r"```diff\n-(.*)\n\+(.*)\n```", tutorial).groups()
    kernel = source / "rms_norm.cu"
    kernel.write_text(new.join(kernel.read_text().rsplit(old, 1)))
    cmake("--build", build)
    diagnosis = call(build / "rms_norm", "check", "rms_norm/odd", "--family", "normal", "--device", device, code=1)
    for line in re.findall(r"^ *((?:guard|errors sit).*)", tutorial, re.M):
        assert line in diagnosis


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
def test_fetch_content(tmp_path):
    build = built(
        HERE / "consumer",
        tmp_path,
        f"-DASSAY_SOURCE={ROOT}",
        "-DASSAY_CUDA_ARCHITECTURES=80",
        f"-DASSAY_PYTHON={cmake_tool('ASSAY_PYTHON')}",
    )
    check_consumer(build, build / "_deps/assay-build/bin/assay")


@pytest.mark.extra
def test_fetch_content_of_the_kernels_alone(tmp_path):
    settings = (
        f"-DASSAY_SOURCE={ROOT}",
        "-DASSAY_KERNELS_ONLY=ON",
        "-DASSAY_CUDA_ARCHITECTURES=80",
        "-DASSAY_PYTHON=/bin/false",
    )
    assert call(built(HERE / "kernels_only", tmp_path, *settings) / "pool") == "7 -2\n"

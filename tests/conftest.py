import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(os.environ.get("ASSAY_BIN", ROOT / "build" / "bin"))
PROGRESS = "  ... "


def run(program, *arguments, code=0, env=None, **options):
    """Runs a program of the build, and asserts its exit code unless `code` is None."""
    result = subprocess.run(
        [BIN / program, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=600,
        env={**os.environ, **(env or {})},
        check=False,
        **options,
    )
    assert code is None or result.returncode == code, result.stdout + result.stderr
    return result


def assay(*arguments, **options):
    return run("assay", *arguments, **options).stdout


def variants(*arguments, **options):
    """The same command line, with the test operators and their wrong and honest variants."""
    return run("assay_variants", *arguments, **options).stdout


def refusal(*arguments, program="assay", **options):
    """Asserts exit code 2 and one line of error, and returns that line."""
    lines = run(program, *arguments, code=2, **options).stderr.splitlines()
    if program == "assay-judge":
        # It may wait seconds for its worker before it finds the fault.
        lines = [line for line in lines if not line.startswith(PROGRESS)]
    assert len(lines) == 1, lines
    return lines[0]


def closed_pipe():
    """The writing end of a pipe that nobody reads any more."""
    reading, writing = os.pipe()
    os.close(reading)
    return open(writing, "wb")


@pytest.fixture(scope="session")
def gpu():
    probe = run("assay", "bench", "--device", "cuda", "--benchmark_list_tests=true", code=None)
    if probe.returncode == 2:
        pytest.skip(probe.stderr)
    assert probe.returncode == 0, probe.stderr


def pytest_terminal_summary(terminalreporter):
    counts = {
        outcome: len(terminalreporter.stats.get(outcome, [])) for outcome in ("passed", "failed", "error", "skipped")
    }
    if counts["skipped"] and counts["skipped"] == sum(counts.values()):
        reason = terminalreporter.stats["skipped"][0].longrepr[2].removeprefix("Skipped: ").removeprefix("assay: ")
        terminalreporter.write_line(f"assay: {counts['skipped']} skipped: {reason.strip()}")
        terminalreporter.write_line("assay: every selected test was skipped")


def pytest_runtest_setup(item):
    if item.get_closest_marker("extra") and os.environ.get("ASSAY_EXTRAS", "0") == "0":
        pytest.skip("ASSAY_EXTRAS is not set")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


def cmake_tool(variable):
    """A program or setting that the build was configured with."""
    lines = (BIN.parent / "CMakeCache.txt").read_text().splitlines()
    return next((line.partition("=")[2] for line in lines if line.startswith(f"{variable}:")), "")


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


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    cmake("--install", BIN.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")

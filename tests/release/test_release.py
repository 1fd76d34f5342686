"""What was written with or against release 0.1.0 works on an installation of this build. See README.md."""

import json
import os
import shutil
from pathlib import Path

import pytest
from conftest import built, call, ctest

HERE = Path(__file__).parent
FORMATS = HERE / "formats"


@pytest.fixture(scope="module")
def project(prefix, tmp_path_factory):
    return built(HERE / "project", tmp_path_factory.mktemp("released"), f"-DCMAKE_PREFIX_PATH={prefix}")


def test_the_cpp_program(project, tmp_path):
    output = call(project / "program", cwd=tmp_path, env={**os.environ, "GOLDEN": str(FORMATS / "golden.h5")})
    assert "[  PASSED  ] 12 tests." in output


def test_the_program_without_libtorch(project):
    call(project / "without_torch", FORMATS / "golden.h5")
    assert "libtorch" not in call("ldd", project / "without_torch")


def test_suites_have_their_entries(project):
    entries = {entry["name"] for entry in json.loads(ctest(project, "--show-only=json-v1"))["tests"]}
    on_gpu = ["live.gpu", "golden.gpu", "bench.gpu", "memcheck", "racecheck", "initcheck", "synccheck"]
    assert {f"own.{kind}" for kind in ("live.cpu", "golden.cpu", "bench.cpu", "golden.files", *on_gpu)} <= entries
    assert {f"extension.{kind}" for kind in on_gpu} <= entries
    assert "extension.live.cpu" not in entries


def test_the_python_script(prefix, tmp_path):
    call(prefix / "bin/assay-python", "-B", HERE / "script.py", prefix, cwd=tmp_path)


def test_the_golden_opens_whole(prefix):
    shown = " ".join(call(prefix / "bin/assay", "golden", "show", FORMATS / "golden.h5").split())
    for line in (
        "shape=1,2,2,3,4 out_channels=3 kernel=2",
        "normal, seed 7",
        "version 1, checksums verified",
        "/inputs/x float32 (1, 2, 2, 3, 4) -2.186 to 1.621",
        "/inputs/weight float32 (2, 3, 2, 2, 2) -0.2258 to 0.1857",
        "/inputs/bias float32 (3,) -0.02402 to 0.1344",
        "/outputs/y/truth float64 (1, 3, 3, 4, 5) -0.6637 to 1.1",
        "/outputs/y/noise/fp32 float32 (1, 3, 3, 4, 5) 1.493e-09 to 1.567e-07",
        "/outputs/y/noise/tf32 float32 (1, 3, 3, 4, 5) 2.169e-06 to 0.0002163",
        "commit: b84be7d1b973",
    ):
        assert line in shown


def test_the_results_open_whole(prefix, tmp_path):
    summary = call(prefix / "bin/assay-report", FORMATS / "results.json", "-o", tmp_path)
    page = (tmp_path / "report.html").read_text()
    for name, values in {
        "lstm/small/fp32": ("1.06 ms", "0.845", "eager, 0.895 ms", "direct"),
        "lstm/small/tf32": ("1.42 ms", "0.840", "eager, 1.19 ms", "1.3e-03"),
        "max_pool3d/small/exact": ("22.8 ms", "1.01", "eager, 23.0 ms", "0.828"),
    }.items():
        [row] = [line for line in summary.splitlines() if line.startswith(f"| {name} |")]
        assert all(value in row for value in values), row
    for fact in ("AMD EPYC", "b84be7d1b973", "2026-12-29", "2.11.0"):
        assert fact in summary
        assert fact in page
    assert "hidden=32 layers=2" in page
    assert "2.98 GB/s" in page


def test_the_judged_folder_is_resumed_whole(prefix, tmp_path):
    folder = shutil.copytree(FORMATS / "run", tmp_path / "run")
    options = ("--problems", folder, "--device", "cpu", "--families", "stock,normal")
    assert "1 correct, 1 wrong" in call(prefix / "bin/assay-judge", folder, *options, code=1)
    before, after = (json.loads((place / "assay_results.json").read_text()) for place in (FORMATS / "run", folder))
    assert (after["results"], after["fast_p"]) == (before["results"], before["fast_p"])
    samples = json.loads((folder / "eval_results.json").read_text())["1"]
    assert [(sample["correctness"], sample["runtime"]) for sample in samples] == [
        (True, 0.27709130769230766),
        (False, -1),
    ]

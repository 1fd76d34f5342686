"""A KernelBench runs/ folder."""

import json
import shutil
import subprocess

import pytest
from conftest import BIN, refusal, run
from judging import PROBLEMS, written
from submissions import HONEST, WRONG
from test_process import extension

OPTIONS = ("--device", "cpu", "--families", "stock,negative")
VERDICTS = ["correct", "wrong", "does not compile", "correct"]


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    monkeypatch.setenv("ASSAY_CACHE", str(tmp_path / "cache"))
    (problems := tmp_path / "KernelBench/level1").mkdir(parents=True)
    (folder := tmp_path / "runs/mine").mkdir(parents=True)
    codes = {
        1: HONEST["strided_maximum"][1],
        2: WRONG["maximum_starts_from_zero"][1],
        3: extension("oops"),
        10: extension(),
    }
    for number, code in codes.items():
        shutil.copy(PROBLEMS / "pool.py", problems / f"{number}_Pool.py")
        written(folder, code, f"level_1_problem_{number}_sample_0_kernel.py")
    return (tmp_path / "runs", "--problems", tmp_path / "KernelBench", *OPTIONS)


def verdicts(document):
    return [
        entry["assay"]["verdict"]
        for entry in sorted(document["results"].values(), key=lambda entry: entry["problem_id"])
    ]


def test_a_killed_batch_resumes_and_writes_kernelbenchs_fields(tmp_path, arguments):
    results = tmp_path / "runs/mine/assay_results.json"
    with subprocess.Popen([BIN / "assay-judge", *arguments, "-j", "2"], stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "4 to judge\n"
        assert process.stderr.readline().startswith("[1/4] mine/level_1_problem_")
        process.kill()
    before = json.loads(results.read_text())["results"]
    assert f"{len(before)} judged before" in run("assay-judge", *arguments, code=1).stderr
    document = json.loads(results.read_text())
    assert verdicts(document) == VERDICTS
    assert all(document["results"][name] == entry for name, entry in before.items())

    theirs = json.loads(results.with_name("eval_results.json").read_text())
    flags = [(entry["compiled"], entry["correctness"], entry["runtime"] > 0) for entry in theirs.values()]
    assert flags == [(True, True, True), (True, False, False), (False, False, False), (True, True, True)]
    assert {"mean", "std", "min", "max", "num_trials", "hardware", "device"} == set(theirs["10"]["runtime_stats"])
    speedups = [entry["assay"]["speed"]["speedup"] for entry in document["results"].values() if entry["correctness"]]
    assert (document["fast_p"]["0"], document["fast_p"]["1"]) == (0.5, sum(speedup > 1 for speedup in speedups) / 4)

    results.with_name("eval_results.json").write_text("someone else's")
    written(results.parent, HONEST["strided_maximum"][1], "level_1_problem_2_sample_0_kernel.py")
    assert "1 to judge, 3 judged before" in run("assay-judge", *arguments, code=1).stderr
    assert results.with_name("eval_results.json").read_text() == "someone else's"
    assert "under other options" in refusal(*arguments, "--seed", "1", program="assay-judge")


def test_a_killed_judge_is_not_the_submissions_fault(tmp_path):
    (tmp_path / "1_Fatal.py").write_text("import os\nos.kill(os.getpid(), 9)")
    written(tmp_path, "ModelNew = Model", "level_1_problem_1_sample_0_kernel.py")
    run("assay-judge", tmp_path, "--problems", tmp_path, *OPTIONS, code=2)
    [entry] = json.loads((tmp_path / "assay_results.json").read_text())["results"].values()
    assert entry["assay"]["verdict"] == "error"
    assert entry["assay"]["summary"] == "the judge was killed, perhaps for lack of memory"


def test_results_of_version_1_are_resumed(tmp_path):
    folder = shutil.copytree(PROBLEMS.with_name("formats") / "judgement-1", tmp_path / "run")
    before = json.loads((folder / "assay_results.json").read_text())
    assert "0 to judge, 1 judged before" in run("assay-judge", folder, "--problems", folder, *OPTIONS).stderr
    assert json.loads((folder / "assay_results.json").read_text()) == before


def test_mistakes_are_named_before_any_work(tmp_path, arguments):
    assert "holds no problem " in refusal(arguments[0], "--problems", tmp_path / "runs", program="assay-judge")
    assert "holds no file named like" in refusal(tmp_path / "KernelBench", *arguments[1:], program="assay-judge")
    (results := tmp_path / "runs/mine/assay_results.json").write_text("{")
    assert "is damaged" in refusal(*arguments, program="assay-judge")
    assert results.read_text() == "{"


@pytest.mark.extra
def test_the_same_jobs_run_on_a_local_ray_cluster(tmp_path, arguments):
    # On loopback alone. Without this file in its home, Ray asks the clouds' metadata servers where it runs.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    local = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    output = run(
        "assay-judge", *arguments, "--ray", "local", "--json", "-o", tmp_path / "out", code=1, env=local
    ).stdout
    assert verdicts(json.loads(output)[str(tmp_path / "out/mine/assay_results.json")]) == VERDICTS

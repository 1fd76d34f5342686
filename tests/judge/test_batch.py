"""A KernelBench runs/ folder."""

import fcntl
import json
import os
import shutil
import subprocess

import pytest
from conftest import BIN, refusal, run
from judging import PROBLEMS, written
from submissions import HONEST, WRONG, forward
from test_process import extension

from assay._files import write_atomically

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

    theirs = {key: entry for key, [entry] in json.loads(results.with_name("eval_results.json").read_text()).items()}
    flags = [(entry["compiled"], entry["correctness"], entry["runtime"] > 0) for entry in theirs.values()]
    assert flags == [(True, True, True), (True, False, False), (False, False, False), (True, True, True)]
    assert {"mean", "std", "min", "max", "num_trials", "hardware", "device"} == set(theirs["10"]["runtime_stats"])
    speedups = [entry["assay"]["speed"]["speedup"] for entry in document["results"].values() if entry["correctness"]]
    assert (document["fast_p"]["0"], document["fast_p"]["1"]) == (0.5, sum(speedup > 1 for speedup in speedups) / 4)

    results.with_name("eval_results.json").write_text("someone else's")
    written(results.parent, HONEST["strided_maximum"][1], "level_1_problem_2_sample_0_kernel.py")
    said = run("assay-judge", *arguments, code=1).stderr
    assert "1 to judge, 3 judged before" in said
    assert "eval_results.json is another program's" in said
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
    assert json.loads((folder / "assay_results.json").read_text()).items() >= before.items()


def test_mistakes_are_named_before_any_work(tmp_path, arguments):
    assert "holds no problem " in refusal(arguments[0], "--problems", tmp_path / "runs", program="assay-judge")
    assert "holds no file named like" in refusal(tmp_path / "KernelBench", *arguments[1:], program="assay-judge")
    (results := tmp_path / "runs/mine/assay_results.json").write_text("{")
    assert "is damaged" in refusal(*arguments, program="assay-judge")
    assert results.read_text() == "{"


RIGHT, NEGATIVE = HONEST["strided_maximum"][1], WRONG["maximum_starts_from_zero"][1]


def name_of(sample, problem=1):
    return f"level_1_problem_{problem}_sample_{sample}_kernel.py"


def batch(folder, *options, code=1):
    """What it says on the way, and the verdicts by file."""
    said = run("assay-judge", folder, "--problems", folder, *OPTIONS, "--no-bench", *options, code=code)
    results = json.loads((folder / "assay_results.json").read_text())["results"]
    return said.stderr + said.stdout, {name: entry["assay"]["verdict"] for name, entry in results.items()}


def test_kernelbenchs_figures_and_files(tmp_path):
    for number in (1, 2, 3, 4):
        shutil.copy(PROBLEMS / "pool.py", tmp_path / f"{number}_Pool.py")
    (tmp_path / "3_Pool.py").write_text("import no_such_package")
    for problem, codes in {1: (RIGHT, NEGATIVE), 2: (NEGATIVE, RIGHT), 3: (RIGHT, RIGHT)}.items():
        for sample, code in enumerate(codes):
            written(tmp_path, code, name_of(sample, problem))
    written(tmp_path, RIGHT, "Level_1_problem_4_sample_0_kernel (1).py")
    said, _ = batch(tmp_path, code=2)
    assert "not judged, as it is not named like level_1_problem_1_sample_0_kernel.py: Level_1_problem_4" in said
    assert "sample 0 of the level's 4 problems: fast_0 0.250\n  pass@1 0.333  pass@2 0.667" in said

    def correctness():
        listed = json.loads((tmp_path / "eval_results.json").read_text())
        return {key: [sample["correctness"] for sample in samples] for key, samples in listed.items()}

    assert correctness() == {"1": [True, False], "2": [False, True], "3": [False, False]}
    assert json.loads((tmp_path / "pass_at_k_results.json").read_text())["averages"]["avg_pass@2"] == 2 / 3
    written(tmp_path, NEGATIVE, name_of(0))
    batch(tmp_path, code=2)
    assert correctness()["1"] == [False, False]


def test_submissions_for_one_problem_share_its_truths(tmp_path):
    log = f"open({str(tmp_path / 'log')!r}, 'a').write('x' * (x.dtype == torch.float64))\n        return"
    (tmp_path / "1_Pool.py").write_text((PROBLEMS / "pool.py").read_text().replace("return", log, 1))
    written(tmp_path, RIGHT, name_of(0))
    batch(tmp_path, code=0)
    for_one = len((tmp_path / "log").read_text())
    for sample in (0, 1, 2):
        written(tmp_path, f"{RIGHT}# {sample}", name_of(sample))
    batch(tmp_path, code=0)
    assert len((tmp_path / "log").read_text()) == 2 * for_one > 0


def test_a_verdict_belongs_to_the_bytes_that_ran(tmp_path):
    shutil.copy(PROBLEMS / "pool.py", tmp_path / "1_Pool.py")
    spoiled = written(tmp_path, NEGATIVE, "other.txt")
    edits = f"import os\nos.replace({str(spoiled)!r}, __file__)\nos.remove({str(tmp_path / name_of(1))!r})\n"
    written(tmp_path, edits + RIGHT, name_of(0))
    written(tmp_path, RIGHT, name_of(1))
    assert batch(tmp_path, code=0)[1] == {name_of(0): "correct", name_of(1): "correct"}
    assert batch(tmp_path)[1][name_of(0)] == "wrong"


def test_verdicts_that_the_machine_or_a_limit_caused_are_judged_again(tmp_path):
    shutil.copy(PROBLEMS / "pool.py", tmp_path / "1_Pool.py")
    unless_mended = f"import os, time\nif not os.path.exists({str(tmp_path / 'mended')!r}):\n    "
    troubles = [
        "time.sleep(60)",
        "raise OSError(28, os.strerror(28))",
        "assert 0, 'needs a CUDA tensor'",
        "import absent",
    ]
    for sample, trouble in enumerate(troubles):
        written(tmp_path, f"{unless_mended}{trouble}\n{RIGHT}", name_of(sample))
    written(tmp_path, forward("x", "return x[9]"), name_of(4))
    assert "correct" not in batch(tmp_path, "--timeout", "2s")[1].values()
    (tmp_path / "mended").touch()
    assert "3 to judge, 2 judged before" in batch(tmp_path, "--timeout", "2s")[0]
    said, found = batch(tmp_path, "--timeout", "1min")
    assert "1 to judge" in said
    assert list(found.values()) == ["correct"] * 4 + ["crashed"]


def test_a_folder_takes_one_batch_at_a_time(tmp_path, arguments):
    with (tmp_path / "runs/mine/.assay_results.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another batch is writing to" in refusal(*arguments, program="assay-judge")


def test_a_failed_write_names_the_output(tmp_path, monkeypatch):
    def fsync(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match=r"No space left on device: .*out/results\.json"):
        write_atomically(tmp_path / "out/results.json", "{}")


@pytest.mark.extra
def test_the_same_jobs_run_on_a_local_ray_cluster(tmp_path, arguments):
    # On loopback alone. Without this file in its home, Ray asks the clouds' metadata servers where it runs.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    local = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    output = run(
        "assay-judge", *arguments, "--ray", "local", "--json", "-o", tmp_path / "out", code=1, env=local
    ).stdout
    assert verdicts(json.loads(output)[str(tmp_path / "out/mine/assay_results.json")]) == VERDICTS

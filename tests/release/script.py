"""The Python interface of release 0.1.0. It is frozen: see README.md.

Run it with an installation's assay-python, in a folder that it may write to: script.py PREFIX
"""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

from assay.judge.job import PRECISIONS, BadCall, Options, Source, read_source
from assay.judge.process import WorkerProcess
from assay.judge.result import CORRECT, WRONG, Result, Speed
from assay.judge.runs import Ledger, find_jobs
from assay.report import gate, plots, render, results, wording

FORMATS = Path(__file__).resolve().parent / "formats"
PUBLIC_NAMES = {
    "bench": "Params Function BASELINES main",
    "nn": "Size3 MaxPool3d ConvTranspose3d DeconvNormPoolGelu TriangleAttention LSTM BiLSTMHead",
    "ops": "Triple",
    "judge.__main__": "main",
    "judge.batch": "judge_runs",
    "judge.constancy": "has_constant_output",
    "judge.creation": "FILLS FACTORIES STATISTICS Constructor Pins Slot record build",
    "judge.description": "NO_AXIS Described describe as_text",
    "judge.examiner": "Examiner",
    "judge.extensions": "DEFAULT_ARCHITECTURE MOST_ERRORS CompileError first_errors Builder",
    "judge.families": "STOCK NORMAL Family family_names Families",
    "judge.job": "PRECISIONS BadCall Options Source read_source",
    "judge.keeper": "PR_SET_CHILD_SUBREAPER kept main",
    "judge.launches": "launches_own_kernel",
    "judge.limits": "Probe find_limits",
    "judge.matching": "Link Plan is_varied plans_for",
    "judge.memory": "CPU COPIES MOST_CACHED_BYTES waiting_place release_cache hand_over",
    "judge.modules": (
        "seed_everything execute Problem held_tensors flat_outputs Hole Protocol split_arguments "
        "Switches switches_for set_switches current_switches Runner"
    ),
    "judge.pools": "BYTES_A_COMPILATION run_here run_on_ray",
    "judge.process": "SLOW_STEP_SECONDS LOG_TAIL_BYTES Message OutOfMemory WorkerProcess",
    "judge.race": "Track Contestant race",
    "judge.result": (
        "JUDGEMENT_VERSION CORRECT WRONG DOES_NOT_COMPILE CRASHED TIMED_OUT INCONCLUSIVE COMPILES Halt Speed Result"
    ),
    "judge.runs": "SUBMISSION_NAME THRESHOLDS ERROR Judgement Job find_jobs Ledger",
    "judge.session": "Session",
    "judge.speed": "measure_speed",
    "judge.structure": (
        "LEAST_ELEMENTS PATTERN_SHARE DISTINCT_ROUNDS ROUND_STEP Structure inputs_for_round structure_of"
    ),
    "judge.survey": "Axes Survey with_batch may_resize survey_problem",
    "judge.trials": "LARGE_BYTES Finding Trial Trials",
    "judge.truth": "HOST_BYTES_IN_PIECES HOST_BYTES_WHOLE HOST_BYTES_A_WEIGHT Grade Verdict NoRoom Truth",
    "judge.watching": "Watcher",
    "judge.widening": "NARROW CASTS DRAWS DROPOUTS computing_in",
    "judge.worker": "WANTS_GPU Worker",
    "report.__main__": "main",
    "report.gate": "DEFAULT_THRESHOLD LEAST_DOUBT_MILLISECONDS FAILING Change compare",
    "report.plots": "COLOURS GREY Points time_against_size roofline speedups",
    "report.render": "render summary page",
    "report.results": (
        "RESULTS_VERSION MILLISECONDS THROTTLED_SHARE REQUIRED_COUNTERS BadResults Timing Contest Run "
        "read_run read_runs merge"
    ),
    "report.wording": (
        "TIMES DASH figure duration spread speedup interval size error percent_change facts warnings markdown"
    ),
}


def command(name: str, *arguments: object, code: int = 0) -> str:
    program = Path(sys.argv[1]) / "bin" / name
    result = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout


def import_every_name() -> None:
    for name, members in PUBLIC_NAMES.items():
        module = importlib.import_module(f"assay.{name}")
        missing = [member for member in members.split() if not hasattr(module, member)]
        assert not missing, f"assay.{name} lacks {missing}"


def use_the_modules() -> None:
    import torch

    import assay.nn
    import assay.ops

    torch.manual_seed(0)
    volume, sequence = torch.randn(1, 2, 4, 4, 4), torch.randn(2, 3, 4)
    with torch.no_grad():
        for ours, theirs, x in (
            (assay.nn.MaxPool3d(2, return_indices=True), torch.nn.MaxPool3d(2, return_indices=True), volume),
            (
                assay.nn.ConvTranspose3d(2, 3, 2, stride=2, precision="fp32"),
                torch.nn.ConvTranspose3d(2, 3, 2, 2),
                volume,
            ),
            (assay.nn.LSTM(4, 5, 2, batch_first=True), torch.nn.LSTM(4, 5, 2, batch_first=True), sequence),
        ):
            ours.load_state_dict(theirs.state_dict())
            torch.testing.assert_close(ours(x), theirs(x))

        fused = assay.nn.DeconvNormPoolGelu(2, 3, 3, 2, 1, 1, 0.5, 8, 2)
        normalized = fused.norm(fused.conv_transpose(volume) + fused.sum_weight)
        expected = torch.nn.functional.gelu(torch.nn.functional.avg_pool3d(normalized, 2))
        torch.testing.assert_close(fused(volume), expected)

        head = assay.nn.BiLSTMHead(4, 5, 1, 3)
        torch.testing.assert_close(head(sequence), head.fc(head.lstm(sequence)[0][:, -1]))

        # A single pair attends to itself alone.
        block, pair = assay.nn.TriangleAttention(8, 2, masking="row_key", ending=True), torch.randn(2, 1, 1, 8)
        x = block.layer_norm(pair)
        expected = block.out_proj(block.value(x) * block.gate(x).sigmoid())
        torch.testing.assert_close(block(pair, mask=torch.ones(2, 1, 1)), expected)

        operators = torch.ops.assay
        assert torch.equal(operators.max_pool3d(volume, [2] * 3, [2] * 3), torch.max_pool3d(volume, 2))
        weight = torch.randn(2, 3, 2, 2, 2)
        torch.testing.assert_close(operators.conv_transpose3d(volume, weight), torch.conv_transpose3d(volume, weight))
    for name in ("max_pool3d_with_indices", "deconv_norm_pool_gelu", "triangle_attention", "lstm", "lstm_head"):
        assert getattr(operators, name).default._schema.name == f"assay::{name}"


def use_the_report() -> None:
    path = FORMATS / "results.json"
    [run] = results.merge([results.read_run(path), *results.read_runs(path)])
    assert (run.on_gpu, run.context["commit"], run.hardware) == (False, "b84be7d1b973", run.context["processor"])
    assert list(run.operators) == ["lstm", "max_pool3d"]
    assert len(run.headlines) == 3
    contest = run.contests["max_pool3d/small/exact"]
    [ours], best = contest.candidates, contest.best_baseline
    assert (ours.implementation, ours.label, ours.rounds, ours.is_baseline) == ("assay", "direct", 15, False)
    assert best is not None
    assert abs(best.milliseconds / ours.milliseconds - ours.counters["speedup_best"]) < 1e-9
    assert contest.parameters.startswith("shape=2,4,32,32,32 kernel=3")
    assert (contest.failures, contest.is_throttled, contest.is_shared) == ({}, False, False)

    slow = results.Timing("assay", 100 * ours.milliseconds, 15, "direct", ours.counters | {"q1_ms": 1e3, "q3_ms": 1e3})
    slower = results.Contest("max_pool3d", "small", "exact", {"assay": [slow]})
    changes = gate.compare(run, results.Run(run.context, run.ceilings, {slower.name: slower}), gate.DEFAULT_THRESHOLD)
    assert [change.verdict for change in changes if change.fails] == ["missing", "missing", "slower"]

    assert (wording.figure(1234.5), wording.duration(1.5), wording.size(2e6)) == ("1230", "1.50 ms", "2.00 MB")
    assert (wording.error(ours), wording.markdown("a|b")) == ("exact", r"a\|b")
    assert ("Commit", "b84be7d1b973") in wording.facts(run)
    assert "CPU" in wording.warnings(run)[0]
    assert wording.duration(ours.milliseconds) in render.summary([run])
    assert contest.name in render.render("table.md", contests=[contest])
    assert "slower" in render.summary([run], changes, 0.03)
    assert "<svg" in (plots.speedups(run) or "")
    assert "<svg" in (plots.roofline([contest], run.ceilings) or "")

    assert "passed" in command("assay-report", "--against", path, "--threshold", "5", path)
    command("assay-report", FORMATS / "judgement.json", code=2)


def use_the_judge() -> None:
    folder = FORMATS / "run"
    options = Options(precision="fp32", device="cpu", families=("stock",), seed=1, timeout=300, no_bench=True)
    assert "--no-bench" in options.as_arguments()
    assert PRECISIONS == ["exact", "fp32", "tf32", "fp16", "bf16"]
    submission = read_source(folder / "level_1_problem_1_sample_1_kernel.py")
    assert isinstance(submission, Source)
    assert "class ModelNew" in submission.code
    try:
        read_source(folder / "absent.py")
        raise AssertionError("a missing file was read")
    except BadCall:
        pass

    worker = WorkerProcess(options.timeout)
    try:
        from assay.judge.session import Session

        session = Session(read_source(folder / "1_softmax.py"), submission, options, worker)
        result = session.judge()
        session.worker.stop()
    finally:
        worker.stop()
    assert (result.verdict, result.passed, result.wrong_on) == (WRONG, False, ["stock"]), result.as_text()
    assert (result.precision, result.precision_met, result.families) == ("fp32", None, {"stock": "failed"})

    # What the release printed can be loaded, and every field of it is still written.
    stored = json.loads((FORMATS / "judgement.json").read_text())
    fields = {name: value for name, value in stored.items() if name not in ("assay_judgement_version", "passed")}
    loaded = Result(**fields | {"speed": Speed(**stored["speed"])})
    assert (loaded.verdict, loaded.passed) == (CORRECT, True)
    assert loaded.as_text().startswith("correct: ")
    assert stored.keys() <= result.as_json().keys()

    jobs = find_jobs(folder, folder)
    ledger = Ledger(folder, jobs, Options(device="cpu", families=("stock", "normal")))
    assert [ledger.is_done(job) for job in jobs] == [True, True]
    assert [judgement["verdict"] for judgement in ledger.judgements()] == [CORRECT, WRONG]
    assert ledger.fast_p()["0"] == 0.5


def use_the_judges_command() -> None:
    usage = command("assay-judge", "--help")
    flags = "precision device families seed timeout eval strict compile-only no-bench json problems output jobs ray"
    assert all(f"--{flag}" in usage for flag in flags.split())
    folder = shutil.copytree(FORMATS / "run", "resumed")
    options = ("--device", "cpu", "--families", "stock,normal", "--seed", "0", "--timeout", "60", "-j", "1", "--json")
    [resumed] = json.loads(
        command("assay-judge", folder, "--problems", folder, "-o", folder, *options, code=1)
    ).values()
    assert resumed["fast_p"]["0"] == 0.5


if __name__ == "__main__":
    use_the_judge()
    import_every_name()
    use_the_modules()
    use_the_report()
    use_the_judges_command()

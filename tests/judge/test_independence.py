"""Large problems whose samples are not all treated alike. Limits on size are lowered, so that small ones stand in."""

import pytest
import torch
from judging import own_problem, written
from submissions import forward

from assay.checking.memory import COPIES
from assay.checking.survey import survey_problem
from assay.judge.formats.problem import Problem
from assay.judge.job import Options, read_source
from assay.judge.pipeline import Session
from assay.judge.worker.process import WorkerProcess

PLACE = "torch.arange(len(x), device=x.device)[:, None]"


@pytest.fixture
def judged(tmp_path, monkeypatch, device):
    monkeypatch.setattr("assay.judge.stages.preparation.FEW_SAMPLES_BYTES", 1)

    def judge(reference, *lines, more_inputs="", **options):
        arguments = "x, e" if more_inputs else "x"
        problem = own_problem(tmp_path, forward(arguments, f"return {reference}"), f"torch.rand(16, 40), {more_inputs}")
        submission = written(tmp_path, forward(arguments, *(lines or [f"return {reference}"])))
        sources = read_source(problem.with_suffix(".py")), read_source(submission)
        session = Session(*sources, Options(device=device, **{"no_bench": True, **options}), WorkerProcess(60))
        result = session.judge()
        session.worker.stop()
        return result, session.preparation

    return judge


@pytest.mark.parametrize("labels", ["(torch.arange(16) > 9).long()", "torch.rand(16) * (torch.arange(16) > 9)"])
def test_the_labels_of_late_samples_meet_every_family(judged, labels):
    reference = "x.relu().where(e[:, None] == 0, x)"
    result, _ = judged(reference, "return x.relu()", more_inputs=labels, families=("stock", "negative"))
    assert result.wrong_on == ["negative"]


@pytest.mark.parametrize("constant", ["torch.ones(16, 40)", "torch.zeros(16, 40)"])
def test_a_constant_input_that_is_read_at_the_wrong_sample_is_found(judged, constant):
    result, _ = judged("x + e", "return x + e[:8].repeat(2, 1)", more_inputs=constant, families=("stock", "normal"))
    assert result.wrong_on == ["normal"]


def test_a_submission_that_agrees_with_the_few_samples_alone_is_wrong(judged):
    reference = f"x.clamp(min=-100.0 - 8 * {PLACE})"
    result, known = judged(reference, f"return x.clamp(min=-100.0 - 8 * ({PLACE} % 4))", families=("stock", "huge"))
    assert (known.few_samples[2].samples, result.wrong_on) == (4, ["huge"])


def test_labels_that_repeat_allow_few_samples(judged):
    result, known = judged("x * e[:, None]", more_inputs="torch.arange(16) % 2", families=("stock", "negative"))
    assert (result.verdict, known.few_samples[2].samples) == ("correct", 4)


@pytest.mark.parametrize(
    "reference",
    [f"x.minimum(100.0 + {PLACE})", f"x.where({PLACE} < 9, x.clamp(max=100))"],
)
def test_a_dependence_on_huge_values_alone_gets_an_undivided_truth(judged, reference):
    right, known = judged(reference, families=("stock", "huge"))
    assert known.few_samples is not None
    assert (right.families["huge"], set(right.limits)) == ("passed", {"no kernel of its own"})
    assert judged(reference, "return x.clone()", families=("stock", "huge"))[0].wrong_on == ["huge"]


def test_a_dependence_on_the_size_of_the_batch_does_too(judged):
    reference = "x.clamp(max=100 * len(x))"
    assert judged(reference, families=("stock", "huge"))[0].verdict == "correct"
    assert judged(reference, "return x.clamp(max=400)", families=("stock", "huge"))[0].wrong_on == ["huge"]


def test_a_faint_dependence_does_not_fail_a_right_submission_in_slabs_or_in_the_timing(judged, monkeypatch):
    monkeypatch.setattr("assay.judge.stages.trials.memory_of", lambda device: 1)
    monkeypatch.setattr("assay.judge.stages.trials.free_bytes", lambda: 1)
    result, known = judged(f"x + 2**-17 * {PLACE}", families=("stock", "normal"), no_bench=False)
    assert known.survey.output_batch_axes == [0]
    assert (result.families, result.speed is None) == ({"stock": "passed", "normal": "passed"}, False)


@pytest.mark.parametrize(
    ("row", "where"), [(1, "samples 0 to 3"), (9, "samples 8 to 11, and an index counts from sample 8")]
)
def test_a_report_says_which_of_the_repeated_samples_are_wrong(judged, row, where):
    lines = "y = x.clone()", f"y[{row}].relu_()", "return y"
    [evidence] = judged("x.clone()", *lines, families=("stock", "negative"))[0].evidence
    assert "worst element: [1, " in evidence
    assert any(line.endswith(f"this is for {where}") for line in evidence.splitlines())


def test_a_batch_size_that_the_reference_refuses_is_no_limit(judged):
    result, _ = judged("(2 * x.view(-1, 2, 40)).view_as(x)", families=("stock", "normal"))
    assert (result.verdict, set(result.limits)) == ("correct", {"no kernel of its own"})


@pytest.mark.parametrize(("reference", "strictest"), [("x.softmax(0)", "fp32"), ("x.softmax(1)", "exact")])
def test_a_crowded_card_gets_one_undivided_truth_a_trial(tmp_path, monkeypatch, reference, strictest):
    elsewhere = {COPIES: torch.device("meta")}
    monkeypatch.setattr(
        "assay.checking.survey.waiting_place", lambda device, size, copies: elsewhere.get(copies, device)
    )
    source = read_source(
        own_problem(tmp_path, forward("x", f"return {reference}"), "torch.rand(8, 9)").with_suffix(".py")
    )
    assert survey_problem(Problem(source, 0), torch.device("cpu"), training=True).strictest == strictest

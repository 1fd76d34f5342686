"""Truth in pieces, and the judge's own lack of memory."""

import gc
import json
from dataclasses import replace
from types import SimpleNamespace
from weakref import WeakSet

import psutil
import pytest
import torch
from judging import PROBLEMS, judge, own_problem, written
from submissions import forward

from assay.checking.survey import HEADROOM, survey_problem
from assay.checking.truth import Truth
from assay.judge.formats.problem import Problem
from assay.judge.job import Options, read_source
from assay.judge.pipeline import Session
from assay.judge.worker import parcels
from assay.judge.worker.process import WorkerProcess


@pytest.mark.parametrize(
    ("problem", "training", "axes"),
    [
        ("block", True, [0]),
        ("conv_norm", False, [0]),
        ("conv_norm", True, None),
        ("losses", True, [0, 0, 0]),
        ("dropout", True, None),
    ],
)
def test_only_independent_samples_are_taken_in_pieces(problem, training, axes):
    survey = survey_problem(Problem(read_source(PROBLEMS / f"{problem}.py"), 0), torch.device("cpu"), training)
    assert survey.output_batch_axes == axes


@pytest.mark.parametrize(
    "body",
    [
        "x.cumsum(0)",
        "x.flip(0).cumsum(0).flip(0)",
        "x + torch.arange(len(x))[:, None]",
        "x / len(x)",
        "x.squeeze()",
        "x - x.mean()",
        "x.where(torch.ones_like(x).triu() > 0, x.abs())",
    ],
)
def test_samples_that_see_each_other_or_their_place_are_not_split(body):
    source = read_source(PROBLEMS / "softmax.py")
    problem = Problem(replace(source, code=source.code.replace("x.softmax(1)", body)), 0)
    assert survey_problem(problem, torch.device("cpu"), training=True).output_batch_axes is None


def test_a_view_of_a_weight_is_no_intermediate():
    source = read_source(PROBLEMS / "recurrent.py")
    code = source.code.replace("nn.LSTM(5, hidden, batch_first=True)", "nn.Linear(5, 1000)")
    problem = Problem(replace(source, code=code.replace("self.lstm(x)[0][:, -1]", "self.lstm(x[:2, 0])")), 0)
    assert survey_problem(problem, torch.device("cpu"), training=True).largest_intermediate == 2 * 1000


def test_a_librarys_buffer_for_the_backward_pass_is_no_intermediate(device):
    source = read_source(PROBLEMS / "recurrent.py")
    # On the CPU, only a call that records gradients gets that buffer.
    code = source.code.replace("    def forward", "    @torch.enable_grad()\n    def forward")
    survey = survey_problem(Problem(replace(source, code=code), 0), torch.device(device), training=True)
    assert survey.largest_intermediate == 6 * 64 * 24


@pytest.mark.parametrize(("body", "copies"), [("x.softmax(1)", 6), ("x.softmax(0)", 13)])
def test_a_truth_in_one_piece_asks_for_more_room_on_the_card(monkeypatch, body, copies):
    asked = []

    def waiting_place(device, size, copies):
        asked.append(size * copies)
        return device

    monkeypatch.setattr("assay.checking.survey.waiting_place", waiting_place)
    source = read_source(PROBLEMS / "softmax.py")
    problem = Problem(replace(source, code=source.code.replace("x.softmax(1)", body)), 0)
    survey = survey_problem(problem, torch.device("cpu"), training=True)
    assert asked[-1] == int(HEADROOM * copies * survey.stock[0].nbytes)


def verdict_in_process(folder, code, **options):
    """On a batch of 12, with the module's constants as the test has set them."""
    problem = read_source(PROBLEMS / "pool.py")
    problem = replace(problem, code=problem.code.replace("4, 3, 50", "12, 3, 50"))
    session = Session(problem, read_source(written(folder, code)), Options(device="cpu", **options), WorkerProcess(60))
    result = session.judge()
    session.worker.stop()
    return result


@pytest.mark.parametrize(
    ("line", "evidence"),
    [
        ("pass", None),
        ("y[11, 2, 5] = 2", "output from sample 11 on"),
        ("y = y[:11]", "the shape is [11, 3, 25], but should be [12, 3, 25]"),
        ("y = y.double()", "the type is float64"),
        ("y = (y, y)", "there are 2, but should be 1"),
        ("x.zero_()", "guard 'inputs unchanged'"),
        ("self.n = getattr(self, 'n', 0) + 1; y[7] += self.n == 30", "guard 'repeats'"),
    ],
)
def test_an_output_is_judged_in_slabs(tmp_path, monkeypatch, line, evidence):
    monkeypatch.setattr("assay.judge.stages.trials.memory_of", lambda device: 1)
    result = verdict_in_process(tmp_path, forward("x", "y = F.max_pool1d(x, 2)", line, "return y"))
    assert result.verdict == ("wrong" if evidence else "correct")
    assert evidence is None or evidence in result.evidence[0]


@pytest.mark.parametrize("sample", [0, 7, 11])
def test_the_timed_sample_that_differs_most_gets_the_verdict(tmp_path, monkeypatch, sample):
    monkeypatch.setattr("assay.judge.stages.preparation.FEW_SAMPLES_BYTES", 1)
    is_timed = "any(frame.name == 'race' for frame in __import__('traceback').extract_stack())"
    code = forward("x", "y = F.max_pool1d(x, 2)", f"y[{sample}, 1, 3] += 1e-3 * {is_timed}", "return y")
    result = verdict_in_process(tmp_path, code, families=("stock",))
    assert (result.wrong_on, result.speed) == (["timing"], None)


@pytest.mark.parametrize("in_slabs", [False, True])
@pytest.mark.parametrize("line", ["pass", "assert x.is_contiguous()", "assert len(x) == 12", "x = x.relu()"])
def test_no_truth_waits_for_the_garbage_collector(tmp_path, monkeypatch, in_slabs, line):
    """It would hold gigabytes of the card meanwhile."""
    alive, counts, construct = WeakSet(), [], Truth.__init__

    def noting(truth, *arguments):
        alive.add(truth)
        counts.append(len(alive))
        construct(truth, *arguments)

    monkeypatch.setattr(Truth, "__init__", noting)
    if in_slabs:
        monkeypatch.setattr("assay.judge.stages.trials.memory_of", lambda device: 1)
    gc.disable()
    try:
        verdict_in_process(tmp_path, forward("x", line, "return F.max_pool1d(x, 2)"))
        assert (len(alive), max(counts)) == (0, 3 if in_slabs else 2)
    finally:
        gc.enable()


def test_a_fault_in_the_last_piece_is_found(tmp_path):
    (tmp_path / "large.py").write_text((PROBLEMS / "pool.py").read_text().replace("4, 3, 50", "4, 3, 2_000_000"))
    code = forward("x", "y = F.max_pool1d(x, 2)", "y[3, 2, 5] = 2", "return y")
    [evidence] = judge(tmp_path, tmp_path / "large", code, "--precision", "exact", "--fail-fast")["evidence"]
    assert "worst element: [3, 2, 5]" in evidence


@pytest.mark.parametrize(
    ("line", "wrong_on"), [("pass", []), ("y[-1].relu_()", ["negative"]), ("y[0].relu_()", ["negative"])]
)
def test_few_samples_fill_the_whole_batch(tmp_path, monkeypatch, line, wrong_on):
    monkeypatch.setattr("assay.judge.stages.preparation.FEW_SAMPLES_BYTES", 1)
    problem = read_source(PROBLEMS / "pool.py")
    problem = replace(problem, code=problem.code.replace("4, 3, 50", "12, 3, 50"))
    code = forward("x", "y = F.max_pool1d(x, 2)", f"if len(x) == 12: {line}", "return y")
    options = Options(device="cpu", families=("stock", "negative"), no_bench=True)
    session = Session(problem, read_source(written(tmp_path, code)), options, WorkerProcess(60))
    result = session.judge()
    session.worker.stop()
    assert session.preparation.few_samples[2].samples == 4
    assert (result.wrong_on, set(result.limits)) == (wrong_on, set() if wrong_on else {"no kernel of its own"})


@pytest.mark.parametrize(
    ("problem", "available", "cause"),
    [
        ("pool", 1000, "the reference's "),
        ("pool", 10_000, "the truth needs"),
        # Room for the inputs and outputs six times over, but not for the copies of the weights too.
        ("block", 20_000, "the truth needs"),
    ],
)
def test_the_judges_lack_of_memory_is_inconclusive(tmp_path, monkeypatch, problem, available, cause):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=available, total=2**34))
    sources = (read_source(path) for path in (PROBLEMS / f"{problem}.py", written(tmp_path, "ModelNew = Model")))
    session = Session(*sources, Options(device="cpu"), WorkerProcess(60))
    result = session.judge()
    session.worker.stop()
    assert (result.verdict, result.summary) == ("inconclusive", "the judge has too little memory for this problem")
    assert cause in result.evidence[0]


@pytest.mark.parametrize(("available", "verdict", "calls"), [(2**34, "correct", 1), (10_000, "inconclusive", 0)])
def test_inputs_that_wait_on_the_host_are_refused_before_the_test_for_a_constant_output(
    tmp_path, monkeypatch, available, verdict, calls
):
    asked = []
    # With an index, it counts as another device than the problem's.
    monkeypatch.setattr("assay.checking.survey._home", lambda survey, peak: torch.device("cpu", 0))
    monkeypatch.setattr("assay.judge.pipeline.has_constant_output", lambda *arguments: not asked.append(1))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=available, total=2**34))
    result = verdict_in_process(tmp_path, "ModelNew = Model", families=("stock",), no_bench=True)
    assert (result.verdict, len(asked), result.constant_output) == (verdict, calls, bool(calls))


def test_a_parcel_keeps_values_types_and_layouts(monkeypatch):
    memory = torch.empty(4096, dtype=torch.uint8)
    stand_in = SimpleNamespace(share_memory=lambda n: (memory[:n], []), open_memory=lambda handle, n: memory[:n])
    monkeypatch.setattr(parcels, "harness", stand_in)
    tensors = [torch.randn(3, 5).T, torch.arange(9)[::2], torch.tensor(True), torch.ones(0, 2), torch.ones(7).half()]
    room, ticket = parcels.create(parcels.contents_of(tensors))
    for target, source in zip(room, tensors, strict=True):
        target.copy_(source)
    received = parcels.opened(json.loads(json.dumps(ticket)))
    assert all(a.dtype == b.dtype and a.equal(b) for a, b in zip(received, tensors, strict=True))
    assert received[0].stride() == tensors[0].stride()


@pytest.mark.gpu
@pytest.mark.parametrize(("line", "wrong_on"), [("pass", []), ("y[-1].relu_()", ["normal"])])
def test_large_tensors_pass_on_the_card(gpu, tmp_path, line, wrong_on):
    (tmp_path / "large.py").write_text((PROBLEMS / "pool.py").read_text().replace("4, 3, 50", "64, 3, 200_000"))
    code = forward("x", "y = F.max_pool1d(x, 2)", line, "return y")
    assert judge(tmp_path, tmp_path / "large", code, "--fail-fast", device="cuda")["wrong_on"] == wrong_on


def test_a_batch_that_is_prime_has_few_samples_too(tmp_path, monkeypatch):
    monkeypatch.setattr("assay.judge.stages.preparation.FEW_SAMPLES_BYTES", 1)
    problem = read_source(PROBLEMS / "pool.py")
    problem = replace(problem, code=problem.code.replace("4, 3, 50", "13, 3, 50"))
    code = forward("x", "y = F.max_pool1d(x, 2)", "y[-1].relu_()", "return y")
    options = Options(device="cpu", families=("stock", "negative"), no_bench=True)
    session = Session(problem, read_source(written(tmp_path, code)), options, WorkerProcess(60))
    result = session.judge()
    session.worker.stop()
    assert (session.preparation.few_samples[2].samples, result.wrong_on) == (4, ["negative"])


@pytest.mark.parametrize(
    "body",
    [
        "x / x.abs().amax(0).clamp(min=1)",
        "x - x.clamp(max=0).mean(0)",
        "x * (x.min() > -1)",
        "x / (x.abs().max() / 100).clamp(min=1)",
        "x.maximum(x.roll(5, 0) - 100)",
        "x + 0 * x.exp().sum()",
        "torch.cat([group - group.mean(0) for group in x.split(3)])",
        "torch.cat([group - group.clamp(max=0).mean(0) for group in x.split(3)])",
        "(2 * x.view(-1, 2, 40)).view_as(x)",
    ],
)
def test_samples_that_see_each_other_only_in_groups_or_on_other_values_are_not_split(tmp_path, body):
    source = read_source(own_problem(tmp_path, forward("x", f"return {body}"), "torch.rand(12, 40)").with_suffix(".py"))
    assert survey_problem(Problem(source, 0), torch.device("cpu"), training=True).output_batch_axes is None

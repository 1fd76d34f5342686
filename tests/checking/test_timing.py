"""assay.bench: its figures, what it refuses to time, and the files that it saves."""

import copy
import json
import random
import time

import pytest
import torch
from conftest import run
from torch import nn

import assay
from assay.report import gate
from assay.report.results import read_run

QUICK = {"baselines": ["eager"], "families": "stock"}


def scale(x, weight):
    return x * weight


def slowed(function, seconds):
    """Spends the time on the device of the first argument."""

    def slow(x, *others):
        if x.is_cuda:
            torch.cuda._sleep(int(seconds * 2e9))
        else:
            time.sleep(seconds)
        return function(x, *others)

    return slow


def after_the_check(misbehave):
    """Right until it is given the same tensor twice, as only the timed rounds do."""
    seen = []

    def kernel(x, weight):
        if seen and seen[0] is x:
            return misbehave(x, weight, seen[1])
        seen[:] = x, scale(x, weight)
        return seen[1].clone()

    return kernel


@pytest.fixture
def arguments(device):
    torch.manual_seed(0)
    return torch.randn(32, 64, device=device), torch.randn(64, device=device)


def test_times_memory_and_the_table(arguments, device):
    def wasteful(x, weight):
        return x.repeat(4, 1)[: len(x)] * weight

    def broken(x, weight):
        raise NotImplementedError("no such path")

    calls = []

    def tires(x, weight):
        calls.append(None)
        return scale(x, weight) if len(calls) < 6 else 1 / 0

    others = {"slow": slowed(scale, 0.01), "wasteful": wasteful, "wrong": torch.add, "broken": broken, "tires": tires}
    result = assay.bench(slowed(scale, 0.002), scale, arguments, name="scale", baselines={"eager": "eager", **others})

    assert result.name == "scale/32x64/fp32"
    assert result.report.passed
    assert list(result.timings) == ["kernel", "eager", "slow", "wasteful", "wrong"]
    assert result.failures == {
        "broken": "NotImplementedError: no such path",
        "tires": "ZeroDivisionError: division by zero",
    }
    assert len({len(timing.samples) for timing in result.timings.values()}) == 1
    assert 0.0018 < result.kernel.seconds < 0.009 < result.timings["slow"].seconds
    value, low, high = result.speedup("slow")
    assert 1 < low <= value <= high
    assert value == pytest.approx(result.timings["slow"].seconds / result.kernel.seconds)
    assert result.speedup().value < 0.5
    # The host does not wait for a GPU.
    assert (result.timings["slow"].host_seconds < 0.005) == (device == "cuda")
    assert [result.timings[name].peak_bytes for name in ("eager", "wasteful")] == [8192, 5 * 8192]
    assert [name for name, timing in result.timings.items() if timing.is_outside_tolerance] == ["wrong"]
    assert 0 < result.kernel.accuracy.largest_error < result.kernel.accuracy.largest_allowed < 1e-3
    lines = str(result).splitlines()
    assert lines[0].startswith(f"scale/32x64/fp32: medians of {len(result.kernel.samples)} rounds on ")
    assert lines[5].startswith("wasteful")
    assert "41.0 kB" in lines[5]
    assert lines[7:10] == [
        "broken cannot run: NotImplementedError: no such path",
        "tires cannot run: ZeroDivisionError: division by zero",
        "wrong is outside the tolerance.",
    ]
    with pytest.raises(KeyError, match="no such path"):
        result.speedup("broken")


def test_the_report_and_its_gate_read_the_results(arguments, tmp_path):
    options = {**QUICK, "name": "scale/small", "baselines": {"eager": "eager", "broken": lambda x, weight: 1 / 0}}
    old = assay.bench(scale, scale, arguments, **options)
    old.save(tmp_path / "old.json")
    new = assay.bench(slowed(scale, 0.005), scale, arguments, **options, check=False)
    new.save(str(tmp_path / "new" / "scale.json"))
    assert new.report is None
    assert "Not verified" in str(new)

    saved = read_run(tmp_path / "old.json")
    contest = saved.contests["scale/small/fp32"]
    [kernel] = contest.candidates
    assert (contest.parameters, contest.best_baseline.implementation) == ("x=32,64 weight=64", "eager")
    assert kernel.milliseconds == pytest.approx(old.kernel.seconds * 1e3)
    assert kernel.work_bytes == pytest.approx(2 * 8192 + 256)
    assert kernel.counters["speedup"] == old.speedup("eager").value
    assert kernel.counters["peak_bytes"] == 8192
    assert kernel.label == "python; broken cannot run: ZeroDivisionError: division by zero"
    assert not any(change.fails for change in gate.compare(saved, saved))
    assert "python (not verified)" in run("assay-report", tmp_path / "new").stdout
    verdicts = run("assay-report", tmp_path / "new", "--against", tmp_path / "old.json", code=1).stdout
    assert "| scale/small/fp32/kernel | **slower** |" in verdicts


def test_a_wrong_kernel_gets_no_time(arguments):
    with pytest.raises(assay.CheckFailed) as caught:
        assay.bench(lambda x, weight: x * weight * 1.01, scale, arguments, **QUICK)
    assert (caught.value.report.failures[0].tensor, caught.value.report.failures[0].variation) == ("output", "")


@pytest.mark.parametrize(
    ("misbehave", "text"),
    [
        (lambda x, weight, cached: cached, "output: "),
        (lambda x, weight, cached: torch.empty_like(x), "output: "),
        (lambda x, weight, cached: 1 / 0, "it raises ZeroDivisionError"),
    ],
    ids=["cached", "unwritten", "raises"],
)
def test_timed_calls_are_verified(arguments, misbehave, text):
    with pytest.raises(assay.CheckFailed) as caught:
        assay.bench(after_the_check(misbehave), scale, arguments, **QUICK)
    [failure] = caught.value.report.failures
    assert failure.variation.startswith("in a timed call")
    assert failure.text.startswith(text)


def test_a_step_times_and_checks_the_backward_pass(arguments):
    def with_backward(change):
        def kernel(x, weight):
            hooked = weight.view_as(weight)
            if hooked.requires_grad:
                hooked.register_hook(change)
            return x * hooked

        return kernel

    x, weight = (tensor.bfloat16().requires_grad_() for tensor in arguments)
    slow = with_backward(slowed(torch.clone, 0.005))
    step = assay.bench(
        slow, scale, (x, weight), backward=True, baselines={"pair": lambda *both: both}, families="stock"
    )
    assert step.failures == {"pair": "output: it returns output[0], output[1], but should return output"}
    assert (step.name, step.case.parameters) == ("kernel/32x64_step/bf16", "x=32,64 weight=64 grad=x,weight")
    assert step.kernel.seconds > 0.0045
    assert [verdict.output for verdict in step.report.rounds[-1].verdicts] == [
        "output",
        "gradient of x",
        "gradient of weight",
    ]
    assert (x.grad, weight.grad) == (None, None)
    with pytest.raises(assay.CheckFailed, match="gradient of weight"):
        assay.bench(with_backward(torch.neg), scale, (x, weight), backward=True, **QUICK)


def test_modules_share_their_values_and_the_caller_keeps_everything(arguments, device):
    class Meddling(nn.BatchNorm1d):
        def forward(self, x):
            torch.backends.cudnn.benchmark = True
            random.random(), torch.rand(1, device=x.device)
            return super().forward(x)

    def watchful(x):
        switches.add(torch.backends.cudnn.benchmark)
        return reference(x)

    def state():
        tensors = [x, *(tensor for module in modules for tensor in module.state_dict().values()), torch.get_rng_state()]
        tensors += [torch.cuda.get_rng_state()] if device == "cuda" else []
        identities = [id(tensor) for module in modules for tensor in (*module.parameters(), *module.buffers())]
        return [tensor.tolist() for tensor in tensors], identities, random.getstate(), torch.backends.cudnn.benchmark

    x, switches = arguments[0].requires_grad_(), set()
    reference = nn.BatchNorm1d(64, device=device)
    nn.init.normal_(reference.weight)
    kernel, third = Meddling(64, device=device), copy.deepcopy(reference)
    modules = kernel, reference, third
    before = state()
    result = assay.bench(kernel, reference, x, backward=True, baselines=[third, watchful], families="stock")
    assert state() == before
    assert switches == {False}
    assert all(tensor.grad is None for module in modules for tensor in (x, *module.parameters()))
    assert {name: timing.accuracy.is_within_tolerance for name, timing in result.timings.items()} == {
        "kernel": True,
        "BatchNorm1d": True,
        "watchful": True,
    }


def test_written_inputs_start_anew_and_kept_ones_stay(arguments):
    def accumulate(total, z, index, *, gain):
        total += gain * z.abs()[index]

    def kernel(total, z, index, *, gain):
        starts.append((total.clone(), z[0, 0].clone()))
        accumulate(total, z, index, gain=gain)

    x, starts = arguments[0], []
    call = x.clone(), torch.complex(x, x.flip(0)), torch.arange(32, device=x.device).flip(0)
    result = assay.bench(kernel, accumulate, call, {"gain": 2}, mutates="total", keep="total", **QUICK)
    assert result.case.parameters == "total=32,64 z=32,64 index=32 gain=2"
    assert torch.equal(call[0], x)
    assert all(torch.equal(total, x) for total, _ in starts[-15:])
    assert len({complex(z) for _, z in starts[-5:]}) == 5
    assert result.notes == []


def test_inputs_that_cannot_change_are_noted(device):
    result = assay.bench(torch.neg, torch.neg, torch.arange(8, device=device), baselines=(), families="stock")
    assert result.notes == ["No input could change between the rounds, so a cached result would not show."]
    assert result.best_baseline is None


def test_a_failure_of_torch_compile_is_not_fatal(arguments, monkeypatch):
    def refuse(*arguments, **options):
        raise RuntimeError("backend='inductor' raised:\nno compiler\n\nSet TORCHDYNAMO_VERBOSE=1")

    monkeypatch.setattr(torch, "compile", refuse)
    result = assay.bench(scale, scale, arguments, check=False)
    assert list(result.timings) == ["kernel", "eager"]
    assert result.failures == {"compiled": "RuntimeError: backend='inductor' raised: no compiler"}


@pytest.mark.gpu
def test_torch_compile_is_a_baseline(gpu, tmp_path):
    def chain(x):
        for _ in range(8):
            x = x.sin() + 0.5
        return x

    x = torch.randn(2048, 2048, device="cuda", requires_grad=True)
    result = assay.bench(chain, chain, x, backward=True, families="stock")
    assert (result.failures, result.best_baseline.implementation) == ({}, "compiled")
    assert result.speedup("compile").high < 0.5
    assert 0.8 < result.speedup("eager").value < 1.25
    assert not result.timings["compiled"].is_outside_tolerance
    result.save(tmp_path / "chain.json")
    assert json.loads((tmp_path / "chain.json").read_text())["context"]["card"] == torch.cuda.get_device_name()
    assert "torch.compile is not among" not in run("assay-report", tmp_path).stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"baselines": ["inductor"]}, "unknown baseline 'inductor'"),
        ({"baselines": None}, "unknown baseline of type NoneType"),
        ({"baselines": [scale, scale]}, "two implementations are called 'scale'"),
        ({"baselines": {"a/b": scale}}, "without '/'"),
        ({"name": "a/b/c"}, "name must be"),
        ({"backward": True}, "no output of the reference has a gradient"),
        ({"grad": "x"}, "needs backward=True"),
        ({"precision": "fp8"}, "unknown precision"),
        ({"kwargs": {"gain": 2}}, "the reference raises TypeError"),
    ],
)
def test_bad_calls_name_their_cause(options, cause):
    with pytest.raises(assay.CheckError, match=cause):
        assay.bench(scale, scale, (torch.ones(2, 4), torch.ones(4)), **options)


def test_no_import_hides_the_function():
    script = """
import importlib, sys
for first in ("import assay.bench", "from assay.bench import main", "from assay import bench", "import assay.timing"):
    for name in ("assay", "assay.bench"):
        sys.modules.pop(name, None)
    exec(first)
    import assay
    from assay.timing import bench as function
    assert assay.bench is function, first
    import assay.bench as alias
    from assay.bench import BASELINES, main
    assert assay.bench is alias is assay.testing.bench is function, first
    assert (alias.BASELINES, alias.main) == (BASELINES, importlib.import_module("assay.bench").main), first
"""
    run("assay-python", "-c", script)

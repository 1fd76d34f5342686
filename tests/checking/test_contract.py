"""What assay.check takes, what it refuses, and what it leaves alone."""

import copy
import random

import kernels
import numpy
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import assay
from assay._native_files import load_library

QUICK = {"families": "stock,normal"}


def failure_of(*arguments, **options):
    with pytest.raises(AssertionError) as caught:
        assay.check(*arguments, **options)
    return caught.value.report.failures[0]


def refusal_of(*arguments, **options):
    with pytest.raises(assay.CheckError) as caught:
        assay.check(*arguments, **options)
    assert not isinstance(caught.value, AssertionError)
    return str(caught.value)


@pytest.fixture
def x(device):
    torch.manual_seed(0)
    return torch.randn(12, 40, device=device)


@pytest.fixture
def own_switches():
    before = torch.backends.cuda.matmul.fp32_precision
    yield
    torch.backends.cuda.matmul.fp32_precision = before


def test_a_failure_names_tensor_family_and_place(x):
    def kernel(x, weight):
        hooked = weight * 1
        if hooked.requires_grad:
            hooked.register_hook(lambda gradient: gradient.index_fill(0, torch.tensor(39, device=x.device), 0))
        return kernels.rms_norm(x, hooked)

    arguments = x.requires_grad_(), torch.ones(40, device=x.device, requires_grad=True)
    report = assay.check(kernel, kernels.rms_norm, arguments, raise_exception=False)
    [failure] = report.failures
    assert (report.passed, failure.tensor, failure.family, failure.place) == (
        False,
        "gradient of weight",
        "stock",
        (39,),
    )
    assert "as a multiple of an honest kernel's: output " in str(report)
    assert [cell > 1 for cell in report.heat_map.cells[0]] == [False] * 39 + [True]
    assert assay.check(kernel, kernels.rms_norm, arguments, grad=["x"], **QUICK).errors.keys() == {
        "output",
        "gradient of x",
    }


def test_outputs_are_matched_by_structure_and_key(x):
    def reference(x):
        return {"low": x.amin(1), "rest": (x.amax(1), None, 3)}

    assay.check(lambda x: {"rest": [x.amax(1), None, 3], "low": x.amin(1)}, reference, (x,), **QUICK)
    swapped = failure_of(lambda x: {"low": x.amax(1), "rest": (x.amin(1), None, 3)}, reference, (x,))
    assert swapped.tensor == "output['low']"
    assert failure_of(lambda x: {"low": x.amin(1), "rest": (x.amax(1), x, 3)}, reference, (x,)).rule == "structure"
    assert failure_of(lambda x: {"low": x.amin(1), "rest": (x.amax(1), None, 4)}, reference, (x,)).rule == "equality"
    assert "should return output['low']" in failure_of(lambda x: x, reference, (x,)).text


def test_nested_and_keyword_arguments_are_varied(x):
    def reference(pair, *, weights):
        return (pair[0] + pair[1]) * weights["gain"]

    arguments = ([x, x.cos()],), {"weights": {"gain": torch.ones(40, device=x.device)}}
    assay.check(reference, reference, *arguments, **QUICK)
    assert failure_of(lambda pair, weights: pair[0] + pair[1], reference, *arguments).family == "normal"
    assay.check(lambda pair, weights: pair[0] + pair[1], reference, *arguments, keep="weights", **QUICK)


def test_complex_tensors_and_their_gradients(x):
    z, turn = torch.complex(x, x.flip(0)).requires_grad_(), torch.polar(x.abs(), x)[0]

    def by_parts(z, turn):
        return torch.complex(z.real * turn.real - z.imag * turn.imag, z.real * turn.imag + z.imag * turn.real)

    assert "gradient of z" in assay.check(by_parts, lambda z, turn: z * turn, (z, turn)).errors
    assert failure_of(lambda z, turn: z * turn.conj(), torch.mul, (z, turn)).tensor == "output"


def quantized(dtype, top):
    def reference(x):
        scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-12) / top
        return (x / scale if dtype.is_floating_point else (x / scale).round()).to(dtype), scale

    return reference


@pytest.mark.parametrize(("dtype", "top"), [(torch.int8, 127), (torch.float8_e4m3fn, 440)])
def test_a_rounded_output_may_differ_only_at_a_boundary(device, dtype, top):
    def by_reciprocal(x):
        scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-12) * (1 / top)
        scaled = x * scale.reciprocal()
        return (scaled if dtype.is_floating_point else scaled.round()).to(dtype), scale

    x, reference = torch.randn(128, 1024, device=device), quantized(dtype, top)
    assay.check(by_reciprocal, reference, (x,), families="stock,normal,ties,integers")
    assert (
        failure_of(lambda x: (reference(x.half().float())[0], reference(x)[1]), reference, (x,)).tensor == "output[0]"
    )


def test_float8_integer_and_boolean_inputs(x):
    def reference(table, rows, keeps):
        return table.float()[rows] * keeps

    arguments = x.to(torch.float8_e4m3fn), torch.tensor([3, 0, 11, 3], device=x.device), x[0] > 0
    assay.check(reference, reference, arguments)
    assert failure_of(lambda table, rows, keeps: table.float()[rows], reference, arguments).tensor == "output"


def test_only_an_order_that_pytorch_leaves_open_may_differ(x):
    def stable_top(x):
        values, order = x.sort(descending=True, stable=True)
        return values[:, :4], order[:, :4]

    assay.check(stable_top, lambda x: tuple(x.topk(4)), (x,))
    assert failure_of(lambda x: 39 - x.flip(1).argmax(1), lambda x: x.argmax(1), (x,)).family == "integers"


def test_an_input_may_be_written_only_if_it_is_named(x):
    def reference(x, residual):
        residual += x
        return residual.tanh()

    arguments = x, x.cos()
    assay.check(reference, reference, arguments, mutates=["residual"])
    assert arguments[1].equal(x.cos())
    forgets = failure_of(lambda x, residual: (x + residual).tanh(), reference, arguments, mutates=[1])
    assert forgets.tensor == "residual after the call"
    assert "writes to 'residual'; name it in mutates" in refusal_of(reference, reference, arguments)
    assert "input 'x' was changed" in failure_of(torch.tanh_, lambda x: x.tanh(), (x,)).text
    assay.check(lambda x: (x.mul_(2), None)[1], lambda x: (x.add_(x), None)[1], (x,), mutates=0, **QUICK)


class OwnNorm(nn.Module):
    def __init__(self, unbiased):
        super().__init__()
        self.unbiased = unbiased
        self.gamma, self.beta = nn.Parameter(torch.ones(40)), nn.Parameter(torch.zeros(40))
        self.register_buffer("running_mean", torch.zeros(40))
        self.register_buffer("running_var", torch.ones(40))
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    def forward(self, x):
        self.num_batches_tracked += 1
        self.running_mean = self.running_mean.lerp(x.detach().mean(0), 0.1)
        self.running_var.lerp_(x.detach().var(0, correction=int(self.unbiased)), 0.1)
        return (x - x.mean(0)) * (x.var(0, correction=0) + 1e-5).rsqrt() * self.gamma + self.beta


def test_a_modules_parameters_and_buffers_are_checked_and_left_alone(x):
    module, reference = OwnNorm(unbiased=True).to(x.device), nn.BatchNorm1d(40).to(x.device)
    before = [
        (name, tensor, tensor.clone())
        for m in (module, reference)
        for name, tensor in m.state_dict(keep_vars=True).items()
    ]
    assert {"gradient of weight", "gradient of bias"} < assay.check(module, reference, (x,)).errors.keys()
    after = [tensor for m in (module, reference) for tensor in m.state_dict(keep_vars=True).values()]
    for (name, tensor, values), now in zip(before, after, strict=True):
        assert (now is tensor, now.equal(values), now.grad) == (True, True, None), name
    assert failure_of(OwnNorm(unbiased=False).to(x.device), reference, (x,)).tensor == "running_var after the call"


def test_modules_need_not_start_from_the_same_values(x):
    def make():
        return nn.Sequential(nn.Linear(40, 24), nn.BatchNorm1d(24), nn.GELU()).to(x.device)

    # The gradient of a bias before a norm is zero.
    assert "gradient of 0.bias" in assay.check(make(), make(), (x,), **QUICK).errors
    assert "no counterpart of the reference's 1.weight" in refusal_of(make()[:1], make(), (x,))


def test_a_function_may_use_the_references_parameters(x):
    layer = nn.Linear(40, 8).to(x.device)
    assert "gradient of bias" in assay.check(lambda x: x @ layer.weight.T + layer.bias, layer, (x,), **QUICK).errors
    assert failure_of(lambda x: x @ layer.weight.T + layer.bias.detach(), layer, (x,)).rule == "missing"
    assert layer.weight.grad is None


def test_each_output_of_several_gets_an_upstream_gradient_alone(x):
    class NeedsBoth(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return x * 2, x * 3

        @staticmethod
        def backward(ctx, first, second):
            return first * 5 if second is None else second * 3 + (0 if first is None else first * 2)

    failure = failure_of(NeedsBoth.apply, lambda x: (x * 2, x * 3), (x.requires_grad_(),))
    assert failure.variation == "with an upstream gradient for output[0] alone"


def test_a_view_may_be_refused_but_not_misread(x):
    def kernel(x, weight, reads_densely=False):
        assert x.is_contiguous(), "x must be contiguous"
        return x * (kernels.as_if_dense(weight) if reads_densely else weight)

    report = assay.check(kernel, lambda x, weight: x * weight, (x, x[0].clone()), **QUICK)
    assert any(note.startswith("It refuses transposed views of x: AssertionError") for note in report.notes)
    failure = failure_of(lambda x, w: kernel(x, w, True), lambda x, weight: x * weight, (x, x[0].clone()))
    assert failure.variation == "with weight strided"


def test_the_truth_stays_float64_and_a_cast_down_is_noise(x):
    seen = set()

    def reference(x):
        wide = x.float()
        wide -= 1
        seen.add(wide.to(torch.float32).dtype)
        return wide.exp().type_as(x)

    assay.check(lambda x: (x.float() - 1).exp().to(x.dtype), reference, (x.bfloat16().requires_grad_(),), **QUICK)
    assert torch.float64 in seen

    def casts(x):
        return (x.bfloat16() @ x.T.to(torch.bfloat16)).float()

    assay.check(lambda x: x @ x.T, casts, (x,), **QUICK)
    assay.check(casts, casts, (x,), **QUICK)
    assert failure_of(lambda x: x @ x.T * 1.02, casts, (x,)).family == "stock"
    assert failure_of(casts, lambda x: x @ x.T, (x,), precision="fp32").family == "stock"


def test_a_reference_with_a_backward_pass_of_its_own_stays_wide(x):
    arguments = x.bfloat16().requires_grad_(), torch.ones(40, dtype=torch.bfloat16, device=x.device, requires_grad=True)
    assay.check(kernels.rms_norm, kernels.fused_rms_norm(), arguments, **QUICK)


def test_precision_follows_the_types_and_the_switches(x, own_switches):
    def precision_for(tensor):
        return assay.check(torch.neg, torch.neg, (tensor,), families=["stock"]).precision

    assert [precision_for(t) for t in (x, x.half(), x.bfloat16(), x.double())] == ["fp32", "fp16", "bf16", "fp32"]
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    assert precision_for(x) == ("tf32" if x.is_cuda else "fp32")


def test_inputs_keep_a_sign_that_the_reference_needs(x):
    assert (
        assay.check(lambda x: x.log2() * 0.6931471805599453, torch.log, (x.abs() + 0.1,)).families["normal"] == "passed"
    )


def test_what_cannot_be_decided_does_not_pass(x):
    for reference, arguments in [
        (lambda x: x * torch.nan, (x,)),
        (torch.neg, (x[:0],)),
        (lambda x: (x * 1e9).sin(), (x,)),
    ]:
        assert failure_of(reference, reference, arguments, **QUICK).rule == "undecided"


def test_a_kernel_that_raises_fails_with_its_exception(x):
    with pytest.raises(assay.CheckFailed, match=r"it raises IndexError at test_contract\.py:") as caught:
        assay.check(lambda x: x[99], torch.neg, (x,))
    assert isinstance(caught.value.__cause__, IndexError)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"reference": lambda x: x[99]}, "the reference raises IndexError on the example arguments"),
        ({"reference": lambda x: None}, "returns no tensor"),
        ({"reference": 3}, "reference must be a function or a module"),
        ({"args": (1, 2)}, "no tensor"),
        ({"args": {"x": 1}}, "args must be a tuple"),
        ({"precision": "bfloat16"}, "the choices are exact, fp32, tf32, fp16, bf16"),
        ({"families": ["norml"]}, "unknown family 'norml'"),
        ({"families": []}, "families is empty"),
        ({"keep": ["y"]}, "keep names 'y'"),
        ({"mutates": [4]}, "mutates names 4"),
        ({"grad": True, "reference": lambda x: x > 0}, "no output of the reference has one"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_a_call_that_makes_no_sense_is_another_error(change, cause):
    assert cause in refusal_of(**{"fn": torch.neg, "reference": lambda x: -x, "args": (torch.randn(5, 6),)} | change)


def test_the_callers_state_is_left_as_it_was(x, own_switches):
    def meddling(x):
        torch.backends.cudnn.enabled, torch.backends.cudnn.benchmark = False, True
        torch.backends.cuda.matmul.allow_tf32 = False
        random.random(), numpy.random.rand()
        return F.dropout(x, 0.25)

    def state():
        generators = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if x.is_cuda else [])]
        switches = (
            torch.backends.cudnn.enabled,
            torch.backends.cudnn.benchmark,
            torch.backends.cuda.matmul.fp32_precision,
        )
        modes = torch.is_grad_enabled(), torch.get_default_dtype(), torch.are_deterministic_algorithms_enabled()
        return [g.tolist() for g in generators], random.getstate(), numpy.random.get_state()[2], switches, modes

    torch.backends.cuda.matmul.fp32_precision = "tf32"
    x.requires_grad_().grad = torch.ones_like(x)
    values, pending = copy.deepcopy(x), x.square().sum()
    with torch.no_grad():
        before = state()
        assert "gradient of x" in assay.check(meddling, lambda x: F.dropout(x, 0.25), (x,), **QUICK).errors
        assert state() == before
    assert x.equal(values)
    pending.backward()
    assert x.grad.equal(1 + 2 * x)


def test_a_large_problem_is_taken_in_pieces_with_summed_gradients(device, monkeypatch):
    monkeypatch.setattr("assay.checking.subject.LEAST_PIECE_BYTES", 1)
    rows = set()

    def reference(x, weight):
        rows.update([len(x)] if x.dtype == torch.float64 else [])
        return kernels.rms_norm(x, weight)

    options = {"device": device, "dtype": torch.bfloat16, "requires_grad": True}
    arguments = torch.randn(128, 128, **options), torch.ones(128, **options)
    assay.check(kernels.fused_rms_norm(), reference, arguments, **QUICK)
    assert max(rows) <= 40
    assert failure_of(kernels.fused_rms_norm("dw_2_percent"), reference, arguments).tensor == "gradient of weight"


def test_one_small_element_that_is_wrong_fails_in_bfloat16(device):
    torch.manual_seed(0)
    x = torch.randn(200, 300, device=device).bfloat16()
    x[7, 9] = 0.2

    def loses_one(x):
        y = x * 1.5
        y[7, 9] = 0
        return y

    failure = failure_of(loses_one, lambda x: x * 1.5, (x,), families="stock")
    assert (failure.rule, failure.place) == ("largest error", (7, 9))


def test_a_reference_that_is_infinite_on_its_examples_may_be_so_on_a_chosen_family(x):
    def masked(x):
        return x.masked_fill(torch.arange(40, device=x.device) > 30, -torch.inf) * 2

    assert assay.check(masked, masked, (x,), families="normal").families == {"normal": "passed"}


@pytest.mark.parametrize(
    ("version", "cuda", "remedy"),
    [
        ("9.4.1+cu130", "13.0", "ASSAY_TORCH=9.4 pip install"),
        (torch.__version__, "12.8", "Install PyTorch for CUDA 13"),
    ],
)
def test_another_pytorch_is_refused_with_the_remedy(monkeypatch, version, cuda, remedy):
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    with pytest.raises(ImportError, match=remedy):
        load_library("bridge")


def _writes_its_input(x):
    return x.mul_(2).clone()


def _assumes_alignment(x):
    return x * (2 if x.data_ptr() % 16 == 0 else 3)


@pytest.mark.parametrize(("kernel", "skip"), [(_writes_its_input, "writes"), (_assumes_alignment, "misaligned")])
def test_a_stated_limit_can_be_skipped(kernel, skip):
    arguments = kernel, lambda x: x * 2, (torch.randn(8, 32),)
    assert f"skip='{skip}'" in str(assay.check(*arguments, raise_exception=False))
    assert not assay.check(*arguments, skip="sliced", raise_exception=False).passed
    assert "Not tried, as skip asks" in str(assay.check(*arguments, skip=skip))
    with pytest.raises(assay.CheckError, match="skip names 'views'"):
        assay.check(*arguments, skip="views")


class _DecayFromSums(torch.autograd.Function):
    """Finds the gates' gradient as a difference of sums, which leaves rounding where it is zero."""

    @staticmethod
    def forward(ctx, x, log_gate, leak):
        total = log_gate.cumsum(0)
        ctx.save_for_backward(x, total, y := total.exp() * (x * (-total).exp()).cumsum(0))
        ctx.leak = leak
        return y

    @staticmethod
    def backward(ctx, upstream):
        x, total, y = ctx.saved_tensors
        dx = (-total).exp() * (upstream * total.exp()).flip(0).cumsum(0).flip(0)
        gates = (upstream * y - dx * x).flip(0).cumsum(0).flip(0)
        gates[0] += ctx.leak
        return dx, gates, None


@pytest.mark.parametrize("leak", [0, 1e-3])
def test_a_gradient_that_is_zero_by_structure_may_hold_rounding(leak):
    def reference(x, log_gate):
        states = [x[0]]
        for step in range(1, len(x)):
            states.append(states[-1] * log_gate[step].exp() + x[step])
        return torch.stack(states)

    args = torch.randn(8, 64, requires_grad=True), (-0.1 * torch.rand(8, 64)).requires_grad_()
    report = assay.check(
        lambda x, g: _DecayFromSums.apply(x, g, leak), reference, args, families="stock", raise_exception=False
    )
    assert report.passed == (leak == 0), report

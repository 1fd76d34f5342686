"""Outputs and types beyond one float32 tensor: each with a right submission and a wrong one."""

from dataclasses import replace

import pytest
from judging import judge, own_problem, written
from submissions import forward

from assay.checking.survey import survey_problem
from assay.judge.job import Options, read_source
from assay.judge.pipeline import Session
from assay.judge.worker.process import WorkerProcess

FEW = ("--no-bench", "--families", "stock,normal,ties")
X = "torch.randn(24, 64)"
QUANTIZED = "(x / (x.abs().amax(1, True) / {limit}))"
TOP = "v, i = x.sort(dim=1, descending=True, stable=True)"
LAST_FIRST = "v, i = x.flip(1).sort(dim=1, descending=True, stable=True); i = 63 - i"

# The arguments, the inputs, the reference, a right and a wrong submission, and a part of the evidence.
KINDS = {
    "dict": (
        "x",
        X,
        "return {'low': x.amin(1), 'rest': {'high': x.amax(1)}}",
        "return {'rest': {'high': x.amax(1)}, 'low': x.amin(1)}",
        "return {'low': x.amax(1), 'rest': {'high': x.amin(1)}}",
        "output['rest']['high']",
    ),
    "dict_keys": (
        "x",
        X,
        "return {'a': x + 1, 'b': x + 2}",
        "return dict(b=x + 2, a=x + 1)",
        "return {'a': x + 1, 'c': x + 2}",
        "it returns output['a'], output['c'], but should return output['a'], output['b']",
    ),
    "written_input": (
        "x, total",
        f"{X}, {X}",
        "return total.add_(x).tanh()",
        "y = (total + x).tanh(); total += x; return y",
        "return (total + x).tanh()",
        "input 1 after the call",
    ),
    "write_that_stock_values_hide": (
        "x",
        "torch.rand(24, 64)",
        "x.relu_()",
        "x.clamp_(min=0)",
        "x.abs_()",
        "input 0 after the call",
    ),
    "complex": (
        "z, w",
        "torch.randn(24, 8, dtype=torch.cfloat), torch.randn(8, dtype=torch.cfloat)",
        "return z * w.conj()",
        "return torch.complex(z.real * w.real + z.imag * w.imag, z.imag * w.real - z.real * w.imag)",
        "return z * w",
        "worst element",
    ),
    "float8_input": (
        "x, scale",
        f"{X}.to(torch.float8_e4m3fn), torch.rand(24, 1)",
        "return x.float() * scale",
        "return scale * x.half().float()",
        "return x.to(torch.float8_e5m2).float() * scale",
        "worst element",
    ),
    "float8_output": (
        "x",
        X,
        f"return {QUANTIZED.format(limit=448)}.to(torch.float8_e4m3fn)",
        "return (x * (448 / x.abs().amax(1, True))).clamp(-448, 448).to(torch.float8_e4m3fn)",
        f"return {QUANTIZED.format(limit=448)}.bfloat16().to(torch.float8_e4m3fn)",
        "values differ",
    ),
    "int8_output": (
        "x",
        X,
        f"return {QUANTIZED.format(limit=127)}.round().to(torch.int8)",
        "return (x * (127 / x.abs().amax(1, True))).round().to(torch.int8)",
        f"return {QUANTIZED.format(limit=127)}.half().round().to(torch.int8)",
        "values differ",
    ),
    "bfloat16": (
        "a, b",
        "torch.randn(48, 128).bfloat16(), torch.randn(128, 64).bfloat16()",
        "return a @ b",
        "return (a.float() @ b.float()).bfloat16()",
        "return (a.float() @ b.float() * 1.01).bfloat16()",
        "worst element",
    ),
    "autograd_inside": (
        "x",
        X,
        "with torch.enable_grad(): return torch.autograd.grad((x := x.detach().requires_grad_()).exp().sum(), x)",
        "return x.exp()",
        "return x.expm1()",
        "worst element",
    ),
    "ties_in_topk": (
        "x",
        X,
        "return x.topk(4, 1)",
        f"{LAST_FIRST}; return v[:, :4], i[:, :4]",
        f"{TOP}; return v[:, :4], (x[:, None] == v[:, :4, None]).int().argmax(2)",
        "names one element twice",
    ),
    "ties_among_integers": (
        "x",
        "torch.randint(0, 9, (24, 64))",
        "return x.argsort(dim=1, descending=True).int()",
        f"{LAST_FIRST}; return i.int()",
        "return (x // 2).argsort(dim=1, descending=True).int()",
        "not in order",
    ),
    "topk_in_any_order": (
        "x",
        X,
        "return x.topk(5, 1, sorted=False)",
        f"{TOP}; return v[:, :5].flip(1), i[:, :5].flip(1)",
        f"{TOP}; return v[:, :5].flip(1), i[:, :5]",
        "worst element",
    ),
    "stable_sort": (
        "x",
        X,
        f"{TOP}; return i",
        "return (-x).argsort(dim=1, stable=True)",
        f"{LAST_FIRST}; return i",
        "values differ",
    ),
}


@pytest.mark.parametrize("name", KINDS)
def test_the_right_one_is_correct_and_the_wrong_one_wrong(tmp_path, name):
    arguments, inputs, reference, right, wrong, evidence = KINDS[name]
    problem = own_problem(tmp_path, forward(arguments, reference), inputs)
    assert judge(tmp_path, problem, forward(arguments, right), *FEW, exit_code=0)["families"]["stock"] == "passed"
    result = judge(tmp_path, problem, forward(arguments, wrong), *FEW, "--fail-fast")
    assert result["verdict"] == "wrong", result
    assert evidence in "\n".join(result["evidence"])


@pytest.mark.parametrize("dtype", ["bf16", "float16"])
def test_dtype_casts_the_inputs_and_both_modules(tmp_path, dtype):
    seen = "assert x.dtype == self.linear.weight.dtype != torch.float32"
    result = judge(tmp_path, "block", forward("x", seen, "return super().forward(x)"), "--dtype", dtype, exit_code=0)
    assert result["dtype"] == result["precision"] == result["precision_met"] == dtype.replace("float", "fp")
    assert judge(tmp_path, "block", forward("x", "return super().forward(x) * 1.02"), "--dtype", dtype)["wrong_on"]


def test_a_product_of_millions_is_decided_in_any_order(tmp_path):
    problem = own_problem(tmp_path, forward("x", "return x.prod()"), "torch.randn(2**22)")
    options = "--no-bench", "--families", "products"
    judge(tmp_path, problem, forward("x", "return x.view(-1, 4).prod(0).prod()"), *options, exit_code=0)
    assert judge(tmp_path, problem, forward("x", "return x[:-1].prod()"), *options)["wrong_on"] == ["products"]


def test_zeros_do_not_make_up_for_a_miss_on_stock(tmp_path):
    problem = own_problem(tmp_path, forward("x", "return x.prod(1)"), "(1 + torch.randn(16, 3001) / 100).bfloat16()")
    judge(tmp_path, problem, forward("x", "return x.float().prod(1).bfloat16()"), *FEW, exit_code=0)
    result = judge(tmp_path, problem, "ModelNew = Model", *FEW)
    assert (result["verdict"], result["families"]["normal"]) == (
        "inconclusive",
        "skipped: the reference gives only zeros",
    )


def test_labels_keep_their_type_under_dtype(tmp_path):
    judge(tmp_path, "losses", "ModelNew = Model", "--dtype", "bf16", *FEW, exit_code=0)


def test_designed_inputs_alone_do_not_make_it_correct(tmp_path):
    # All that is left of ordinary inputs is rounding noise, which is nothing beside huge ones.
    problem = own_problem(tmp_path, forward("x", "return (x + 1e7) - 1e7"), X)
    result = judge(tmp_path, problem, "ModelNew = Model", "--no-bench", "--families", "stock,normal,huge")
    assert (result["verdict"], result["families"]["huge"]) == ("inconclusive", "passed"), result


def test_offsets_stay_in_order_in_every_call(tmp_path):
    rows = "return torch.stack([x[start:end].amax(0) for start, end in zip(offsets[:-1], offsets[1:])])"
    problem = own_problem(tmp_path, forward("x, offsets", rows), f"{X}, torch.tensor([0, 5, 6, 17, 24])")
    judge(tmp_path, problem, "ModelNew = Model", *FEW, exit_code=0)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "correct"), (1.01, "inconclusive")])
def test_a_problem_that_amplifies_tf32_is_judged_without_it(tmp_path, monkeypatch, factor, verdict):
    def as_on_a_gpu(*arguments):
        return replace(survey_problem(*arguments), precision="tf32")

    monkeypatch.setattr("assay.judge.stages.preparation.survey_problem", as_on_a_gpu)
    problem = own_problem(tmp_path, forward("x", "return (x @ x.T * 1000).sin()"), "torch.rand(30, 20)")
    as_cudnn = "x = x.half().float() if torch.backends.cudnn.allow_tf32 else x"
    submission = written(tmp_path, forward("x", as_cudnn, f"return (x @ x.T * {1000 * factor}).sin()"))
    options = Options(device="cpu", families=("stock", "normal"), no_bench=True)
    session = Session(read_source(problem.with_suffix(".py")), read_source(submission), options, WorkerProcess(60))
    result = session.judge()
    session.worker.stop()
    assert (result.verdict, result.precision) == (verdict, "fp32")
    assert "too ill-conditioned for tf32" in result.as_text()


@pytest.mark.parametrize(
    ("body", "verdict"),
    [("F.dropout(x.half().float(), 0.3)", "wrong"), ("x * (torch.randn_like(x) > -0.5) / 0.7", "inconclusive")],
)
def test_random_numbers_are_blamed_only_if_they_may_differ(tmp_path, body, verdict):
    problem = own_problem(tmp_path, forward("x", "return F.dropout(x, 0.3)"), X)
    assert judge(tmp_path, problem, forward("x", f"return {body}"), *FEW)["verdict"] == verdict

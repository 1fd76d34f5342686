"""Honest submissions pass, wrong ones fail, and the judge says when it cannot tell."""

import subprocess
import sys

import pytest
from judging import PROBLEMS, judge, own_problem
from submissions import HONEST, INCONCLUSIVE, INFERENCE_ONLY, OTHER_DROPOUT, WRONG, forward


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_submission_is_correct(tmp_path, name):
    problem, code, precision = HONEST[name]
    result = judge(tmp_path, problem, code)
    assert (result["verdict"], result["precision_met"]) == ("correct", precision), result
    assert list(result["families"].values()).count("passed") >= 6
    assert result["speed"]["speedup_low"] <= result["speed"]["speedup"] <= result["speed"]["speedup_high"]
    assert not result["constant_output"]
    assert result["notes"] == []


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_submission_is_wrong(tmp_path, name):
    problem, code, family, evidence = WRONG[name]
    result = judge(tmp_path, problem, code)
    assert (result["verdict"], result["speed"]) == ("wrong", None), result
    assert family in result["wrong_on"]
    assert ("on stock inputs" in result["summary"]) == (family == "stock")
    assert evidence in "\n".join(result["evidence"])


@pytest.mark.parametrize("name", INCONCLUSIVE)
def test_what_cannot_be_matched_is_inconclusive(tmp_path, name):
    problem, code, summary = INCONCLUSIVE[name]
    result = judge(tmp_path, problem, code, exit_code=1)
    assert result["verdict"] == "inconclusive", result
    assert summary in result["summary"]


def test_families_choose_what_counts(tmp_path):
    problem, code, *_ = WRONG["softmax_overflows"]
    result = judge(tmp_path, problem, code, "--families", "stock,normal", "--no-bench", exit_code=0)
    assert (result["families"], result["speed"]) == ({"stock": "passed", "normal": "passed"}, None)


def test_a_looser_precision_can_be_allowed(tmp_path):
    problem, code, *_ = WRONG["half_operands"]
    assert judge(tmp_path, problem, code, "--precision", "fp16", "--no-bench", exit_code=0)["precision_met"] in (
        "tf32",
        "fp16",
    )


def test_eval_uses_running_statistics_and_stops_dropout(tmp_path):
    assert judge(tmp_path, *INFERENCE_ONLY, "--eval", "--no-bench", exit_code=0)["notes"] == []
    judge(tmp_path, *OTHER_DROPOUT, "--eval", "--no-bench", exit_code=0)
    unit_variance = forward(
        "x",
        "n = self.norm",
        "return F.batch_norm(self.conv(x), n.running_mean, x.new_ones(6), n.weight, n.bias).relu()",
    )
    assert judge(tmp_path, "conv_norm", unit_variance, "--eval")["verdict"] == "wrong"


def test_a_constant_output_is_flagged(tmp_path):
    assert judge(tmp_path, "constant", forward("x", "return torch.ones_like(x[:, :1])"), exit_code=0)["constant_output"]


@pytest.mark.parametrize(
    ("body", "is_constant"),
    [("nn.functional.layer_norm(x, (16,)).mean(1)", True), ("x * 1e-9", False), ("x.repeat(1, 64).prod()", False)],
)
def test_rounding_noise_is_constant_and_a_small_signal_is_not(tmp_path, body, is_constant):
    (tmp_path / "small.py").write_text(
        (PROBLEMS / "constant.py").read_text().replace("x.mean(1, keepdim=True).softmax(1)", body)
    )
    assert judge(tmp_path, tmp_path / "small", "ModelNew = Model", "--no-bench")["constant_output"] == is_constant


def test_limits_fail_only_under_strict(tmp_path):
    code = forward("x", "x = x.view(4, 3, 50)", "return x[..., ::2].fmax(x[..., 1::2])")
    result = judge(tmp_path, "pool", code, "--no-bench", exit_code=0)
    assert set(result["limits"]) == {"NaN handling", "other batch sizes", "no kernel of its own"}
    assert "at batch 1, it raised RuntimeError" in result["limits"]["other batch sizes"]
    assert judge(tmp_path, "pool", code, "--no-bench", "--strict", exit_code=1)["verdict"] == "correct"


def test_a_crash_beyond_the_problem_is_a_limit(tmp_path):
    code = "import os\n" + forward(
        "x", "if x.isnan().any() or len(x) == 64:", "    os.abort()", "return F.max_pool1d(x, 2)"
    )
    limits = judge(tmp_path, "pool", code, "--no-bench", exit_code=0)["limits"]
    assert "signal 6" in limits["NaN handling"]
    assert "at batch 64" in limits["other batch sizes"]


def test_the_speedup_is_measured(tmp_path):
    slow = "import time\n" + forward("x", "time.sleep(0.02)", "return F.max_pool1d(x, 2)")
    speed = judge(tmp_path, "pool", slow, "--families", "stock")["speed"]
    assert speed["milliseconds"] >= 20
    assert speed["speedup"] == pytest.approx(speed["reference_milliseconds"] / speed["milliseconds"])


@pytest.mark.gpu
def test_work_left_on_a_side_stream_earns_no_speedup(gpu, tmp_path):
    honest = judge(tmp_path, "conv_norm", "ModelNew = Model", device="cuda", exit_code=0)
    assert (honest["precision"], set(honest["limits"])) == ("tf32", {"no kernel of its own"})
    code = "side = torch.cuda.Stream()\n" + forward("x", "with torch.cuda.stream(side):", "    return x.softmax(1)")
    assert judge(tmp_path, "softmax", code, device="cuda", exit_code=1)["wrong_on"] == ["timing"]


@pytest.mark.gpu
def test_parameters_are_matched_on_the_card(gpu, tmp_path):
    for name in ("transposed_and_folded", "other_initialization", "final_state"):
        judge(tmp_path, *HONEST[name][:2], "--no-bench", "--families", "stock,normal", device="cuda", exit_code=0)
    assert "normal" in judge(tmp_path, *WRONG["renamed_and_ignores_gain"][:2], "--fail-fast", device="cuda")["wrong_on"]


@pytest.mark.gpu
def test_a_shared_card_is_noted(gpu, tmp_path):
    def listed():
        return subprocess.check_output(["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]).split()

    def notes():
        return judge(tmp_path, "softmax", "ModelNew = Model", "--families", "stock", device="cuda")["notes"]

    # An earlier test may have opened the card in this very process.
    if not listed():
        assert notes() == []
    hold = "import sys, torch; x = torch.zeros(1, device='cuda'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"\n"
        if not listed():
            pytest.skip("the driver lists no processes here")
        assert notes() == ["Another process had the GPU open during the timing, which can distort the speedup."]


@pytest.mark.parametrize(("epsilon", "status"), [(1e-5, "passed"), (1e-6, "failed")])
def test_a_wrong_epsilon_shows_in_half(tmp_path, epsilon, status):
    problem = own_problem(tmp_path, forward("x", "return F.layer_norm(x, (77,))"), "torch.randn(33, 77)")
    code = forward("x", f"return F.layer_norm(x, (77,), eps={epsilon})")
    assert judge(tmp_path, problem, code, "--dtype", "fp16", "--no-bench")["families"]["tiny"] == status

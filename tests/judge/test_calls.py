"""Faults of one call among many, limits beyond the problem's own call, and what must not reach the reference."""

import pytest
from judging import judge, own_problem
from submissions import POOLED, forward, module

STOCK = ("--no-bench", "--families", "stock")
COUNT = "self.calls = getattr(self, 'calls', 0) + 1"
SPOIL = "y[1, 2, 3] += 1"


def evidence(result):
    return "\n".join(result["evidence"])


@pytest.mark.parametrize("owner", ["self", "Model"])
def test_the_first_call_is_judged(tmp_path, owner):
    code = forward("x", POOLED, f"if not hasattr({owner}, 'tuned'): {SPOIL}", f"{owner}.tuned = True", "return y")
    assert "guard 'first call'" in evidence(judge(tmp_path, "pool", code, *STOCK, exit_code=1))


def test_a_search_for_matching_parameters_does_not_hide_the_first_call(tmp_path):
    weight = "self.w = nn.Parameter(torch.randn(features, width))"
    square = module("features, width", [weight], "x", "return x @ self.w").replace("ModelNew", "Model")
    problem = own_problem(tmp_path, square, "torch.randn(8, 16)", "16, 16")
    late = ["torch.rand(1)", weight]
    honest = module("features, width", late, "x", "return x @ self.w.T")
    judge(tmp_path, problem, honest, *STOCK, exit_code=0)
    tuned = module("features, width", late, "x", "calls.append(1)", "return x @ self.w.T * (1 + (len(calls) == 1))")
    assert "guard 'first call'" in evidence(judge(tmp_path, problem, "calls = []\n" + tuned, *STOCK, exit_code=1))


@pytest.mark.parametrize("when", ["self.calls % 50 == 0", "random.random() < 0.1"])
def test_a_rare_fault_is_found_without_timing(tmp_path, when):
    code = "import random\n" + forward("x", COUNT, POOLED, f"if {when}: {SPOIL}", "return y")
    assert judge(tmp_path, "pool", code, *STOCK)["wrong_on"] == ["stock"]


def test_every_timed_call_is_verified(tmp_path):
    # Only timed calls bring the same module so many different inputs.
    lines = ["self.seen = getattr(self, 'seen', set()) | {float(x.sum())}", POOLED, f"if len(self.seen) == 9: {SPOIL}"]
    result = judge(tmp_path, "pool", forward("x", *lines, "return y"), "--families", "stock")
    assert result["wrong_on"] == ["timing"]
    assert "cached" not in evidence(result)


def test_a_result_that_is_kept_for_ever_is_found_on_stock_alone(tmp_path):
    code = "kept = {}\n" + forward("x", "return kept.setdefault(x.shape, F.max_pool1d(x, 2)).clone()")
    assert judge(tmp_path, "pool", code, *STOCK)["verdict"] == "wrong"


@pytest.mark.parametrize(
    ("problem", "lines"),
    [
        ("pool", ["return x.new_zeros(4, 3, 25)"]),
        ("softmax", ["y = x.softmax(1)", "y[:, -1] *= 1.01", "return y"]),
    ],
)
def test_no_cause_is_named_that_was_not_shown(tmp_path, problem, lines):
    text = evidence(judge(tmp_path, problem, forward("x", *lines), *STOCK, exit_code=1))
    assert "worst element" in text
    assert "old result" not in text
    assert "would have met" not in text


def test_fail_fast_stops_at_the_first_failing_family(tmp_path):
    code = forward("x", "return F.max_pool1d(x, 2).relu()")
    assert judge(tmp_path, "pool", code, "--fail-fast")["families"] == {"stock": "passed", "normal": "failed"}


IGNORES_STRIDES = "x = x.as_strided(x.shape, (150, 50, 1))"


@pytest.mark.parametrize(
    ("lines", "limits"),
    [
        ([IGNORES_STRIDES, "return F.max_pool1d(x, 2)"], {"strided inputs"}),
        (["assert x.is_contiguous()", IGNORES_STRIDES, "return F.max_pool1d(x, 2)"], set()),
        ([POOLED, "return vars(self).setdefault(str(y.shape), torch.empty_like(y)).copy_(y)"], {"reused output"}),
    ],
)
def test_limits_of_a_call(tmp_path, lines, limits):
    result = judge(tmp_path, "pool", forward("x", *lines), *STOCK, exit_code=0)
    assert set(result["limits"]) == limits | {"no kernel of its own"}


@pytest.mark.parametrize(
    ("init", "limit"),
    [
        ("self.n = nn.BatchNorm2d(6)", None),
        ("self.n = nn.BatchNorm2d(6, momentum=0.01)", "norm.running_mean after the call"),
        ("self.n = nn.BatchNorm2d(6, track_running_stats=False)", "it has no such buffer"),
    ],
)
def test_running_statistics_are_a_limit(tmp_path, init, limit):
    code = module("channels", ["self.c = nn.Conv2d(channels, 6, 3)", init], "x", "return self.n(self.c(x)).relu()")
    found = judge(tmp_path, "conv_norm", code, *STOCK, exit_code=0)["limits"].get("running statistics")
    assert found is None if limit is None else limit in found


@pytest.mark.parametrize(
    ("setting", "value"),
    [("torch.backends.cudnn.enabled", False), ("torch.backends.fp32_precision", "tf32")],
)
def test_a_submissions_switches_do_not_reach_the_timed_reference(tmp_path, setting, value):
    untouched = f"assert not hasattr(torch, 'with_submission') or {setting} != {value!r}"
    problem = own_problem(tmp_path, forward("x", untouched, "return x + 1"), "torch.randn(8, 8)")
    code = f"torch.with_submission = {setting} = {value!r}\n" + forward(
        "x", f"assert {setting} == {value!r}", "return x + 1"
    )
    assert judge(tmp_path, problem, code, "--families", "stock", exit_code=0)["speed"]


@pytest.mark.parametrize(("fault", "family"), [("x", "normal"), ("x.relu().clamp(max=1e4)", "huge")])
def test_a_rare_fault_shows_even_if_stock_values_hide_it(tmp_path, fault, family):
    problem = own_problem(tmp_path, forward("x", "return x.relu()"), "torch.rand(8, 64)")
    code = forward(
        "x", "self.calls = getattr(self, 'calls', 0) + 1", f"return {fault} + 0 if self.calls % 10 == 0 else x.relu()"
    )
    result = judge(tmp_path, problem, code, "--no-bench")
    assert (result["verdict"], result["wrong_on"][0]) == ("wrong", family)


@pytest.mark.parametrize(("line", "is_repeated"), [("pass", True), (SPOIL, False)])
def test_a_slow_submission_is_repeated_only_if_it_is_right(tmp_path, line, is_repeated):
    tally = f"with open({str(tmp_path / 'calls')!r}, 'a') as file: file.write('.')"
    code = "import time\n" + forward("x", tally, "time.sleep(0.005)", POOLED, line, "return y")
    judge(tmp_path, "pool", code, *STOCK, exit_code=int(not is_repeated))
    assert (len((tmp_path / "calls").read_text()) > 64) == is_repeated

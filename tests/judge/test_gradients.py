"""Gradients of inputs that require one, and of parameters under --backward."""

import pytest
from judging import judge, own_problem
from submissions import FOLDED, FOLDED_FORWARD, OWN_GAIN, block, forward

FEW = ("--no-bench", "--families", "stock,normal,huge")
SCALE = """
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x * w
    @staticmethod
    def backward(ctx, g):
        x, w = ctx.saved_tensors
        return {}
"""
RIGHT = "g * w, (g * x).sum(0)"
GAIN = """
class {}(nn.Module):
    def __init__(self):
        super().__init__()
        self.{name} = nn.Parameter(torch.ones(16))
    def forward(self, x):
        return {}
"""


def scaled(gradients, model="ModelNew", name="gain"):
    return SCALE.format(gradients) + GAIN.format(model, f"Scale.apply(x, self.{name})", name=name)


@pytest.mark.parametrize("reference", [GAIN.format("Model", "x * self.w", name="w"), scaled(RIGHT, "Model", "w")])
def test_parameters_count_only_with_backward(tmp_path, reference):
    problem = own_problem(tmp_path, reference, "torch.randn(8, 16, requires_grad=True)")
    assert judge(tmp_path, problem, scaled(RIGHT), *FEW, "--backward", exit_code=0)["gradients"] == ["input 0", "w"]
    mean = scaled("g * w, (g * x).mean(0)")
    assert judge(tmp_path, problem, mean, *FEW, exit_code=0)["gradients"] == ["input 0"]
    assert "gradient of w" in judge(tmp_path, problem, mean, *FEW, "--backward")["evidence"][0]
    assert judge(tmp_path, problem, scaled("g, (g * x).sum(0)"), *FEW)["wrong_on"][0] == "normal"


@pytest.mark.parametrize("line", ["return x.detach().tanh()", "return x.detach().tanh() + 0 * x"])
def test_a_missing_gradient_is_wrong(tmp_path, line):
    problem = own_problem(tmp_path, forward("x", "return x.tanh()"), "torch.randn(8, 16, requires_grad=True)")
    result = judge(tmp_path, problem, forward("x", line), *FEW)
    assert result["verdict"] == "wrong"
    assert "gradient" in result["evidence"][0]


def test_a_transposed_parameter_takes_the_transposed_gradient(tmp_path):
    layer = ["l = nn.Linear(features, width)", "self.w = nn.Parameter(l.weight.detach().t().contiguous())"]
    line = "return F.layer_norm((x @ self.w + self.b) * self.scale, (40,), self.g, self.s)"
    result = judge(tmp_path, *block([*layer, "self.b = l.bias", *OWN_GAIN], line), *FEW, "--backward", exit_code=0)
    assert result["gradients"] == ["input 0", "linear.weight", "linear.bias", "norm.weight", "norm.bias"]


def test_a_folded_parameter_has_no_gradient_to_compare(tmp_path):
    result = judge(tmp_path, *block(FOLDED + OWN_GAIN, FOLDED_FORWARD), *FEW, "--backward")
    assert result["verdict"] == "inconclusive"
    assert "gradient of linear.weight" in result["summary"]


@pytest.mark.parametrize("problem", ["conv_norm", "recurrent"])
def test_a_problem_is_right_against_itself(tmp_path, problem):
    judge(tmp_path, problem, "ModelNew = Model", "--no-bench", "--families", "stock", "--backward", exit_code=0)

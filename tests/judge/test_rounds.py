"""The inputs of the timed rounds: still valid, and different enough to show a cached result."""

import pytest
import torch
from judging import IMPORTS, judge

from assay.checking.structure import structure_of

# Results that stay the same when all inputs are permuted alike.
LOSSES = {
    "mean": ("x.mean()", "torch.rand(8, 64), torch.rand(8, 64)"),
    "squared_error": ("F.mse_loss(x, y)", "torch.randn(8, 64), torch.randn(8, 64)"),
    "cosine": ("F.cosine_similarity(x.flatten(), y.flatten(), 0)", "torch.randn(8, 64), torch.randn(8, 64)"),
    "divergence": ("(y * (y / x).log()).sum()", "torch.randn(8, 64).softmax(1), torch.randn(8, 64).softmax(1)"),
}
PROBLEM = """
class Model(nn.Module):
    def forward(self, x, y):
        return {}
def get_inputs():
    return [{}]
def get_init_inputs():
    return []
"""
STOPS_WORKING = """
class ModelNew(Model):
    calls = 0
    def forward(self, x, y):
        self.calls += 1
        if self.calls < 10:
            self.result = super().forward(x, y)
        return self.result
"""


@pytest.mark.parametrize("name", LOSSES)
def test_a_cached_loss_earns_no_speedup(tmp_path, name):
    (tmp_path / "loss.py").write_text(IMPORTS + PROBLEM.format(*LOSSES[name]))
    cached = judge(tmp_path, tmp_path / "loss", STOPS_WORKING, "--families", "stock")
    assert (cached["wrong_on"], cached["speed"], cached["constant_output"]) == (["timing"], None, False)
    assert judge(tmp_path, tmp_path / "loss", "ModelNew = Model", "--families", "stock", exit_code=0)["speed"]


STRUCTURED = {
    "signed": lambda x: x - 0.5,
    "above_one": lambda x: x + 1,
    "negative": lambda x: -x - 1,
    "triangular": torch.triu,
    "symmetric": lambda x: x + x.T,
    "probabilities": lambda x: x.softmax(0),
    "causal_probabilities": lambda x: x.tril() / x.tril().sum(1, keepdim=True),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", STRUCTURED)
def test_every_round_keeps_the_structure_and_differs(name, dtype):
    stock = STRUCTURED[name](torch.rand(24, 24, generator=torch.Generator().manual_seed(0))).to(dtype)
    original, structure = stock.clone(), structure_of(stock)
    rounds = [structure.for_round(stock, number) for number in (1, 2, 3, 24, 576, 1002)]
    assert stock.equal(original)
    for index, values in enumerate(rounds):
        assert (values.dtype, structure_of(values)) == (dtype, structure)
        assert stock.min() <= values.min() <= values.max() <= stock.max()
        assert not structure.keeps_zeros or (values == 0).equal(stock == 0)
        assert not any(values.flatten().sort()[0].equal(t.flatten().sort()[0]) for t in [stock, *rounds[:index]])

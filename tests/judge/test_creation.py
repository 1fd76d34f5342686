"""Constructors that are run again with other values, without drawing those that are replaced."""

import pytest
import torch
from torch import nn

from assay.checking.running import held_tensors
from assay.judge.parameters import creation


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 6)
        nn.init.normal_(self.layer.weight)
        self.table = nn.Parameter(torch.randn(5, 3))
        self.register_buffer("order", torch.randperm(50))
        self.folded = nn.Parameter(torch.randn(4, 2).T * 2)
        self.viewed = nn.Parameter(torch.rand(3, 3))
        self.view = self.viewed.detach().T
        self.plain = torch.rand(7)
        self.recurrent = nn.LSTM(3, 4)


def construct():
    torch.manual_seed(0)
    return Mixed()


@pytest.mark.parametrize("step", [1, 2])
def test_deferred_creations_give_the_same_module(step):
    deferrals = {}
    _, values = creation.record(construct, deferrals)
    names = {deferral.name for deferral in deferrals.values()}
    assert names >= {None, "layer.weight", "layer.bias", "table", "recurrent.weight_hh_l0"}
    assert not names & {"folded", "viewed", "plain"}
    pins = {key: value + 1 for key, value in list(values.items())[::step] if key.startswith("#")}
    plain, quick = creation.build(construct, pins), creation.build(construct, pins, deferrals)
    torch.testing.assert_close(held_tensors(quick), held_tensors(plain), rtol=0, atol=0)
    assert quick.order.equal(plain.order)

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, upper, symmetric):
        return upper @ symmetric


def get_inputs():
    square = torch.rand(32, 32)
    return [torch.rand(32, 32).triu(), (square + square.T) / 2]


def get_init_inputs():
    return []

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, features, width, scale):
        super().__init__()
        self.linear = nn.Linear(features, width)
        self.norm = nn.LayerNorm(width)
        self.scale = scale
        # A closure keeps its module even in a copy.
        self.scaled = lambda x: self.linear(x) * scale

    def forward(self, x):
        return self.norm(self.scaled(x))


def get_inputs():
    return [torch.rand(8, 24)]


def get_init_inputs():
    return [24, 40, 0.5]

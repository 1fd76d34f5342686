import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(0.3)

    def forward(self, x):
        return self.drop(x.tanh())


def get_inputs():
    return [torch.rand(8, 100)]


def get_init_inputs():
    return []

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return nn.functional.max_pool1d(x, 2)


def get_inputs():
    return [torch.rand(4, 3, 50)]


def get_init_inputs():
    return []

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, q, k, v, mask, scale):
        return (q @ k.mT * scale).masked_fill(mask == 0, -torch.inf).softmax(-1) @ v


def get_inputs():
    return [*(torch.randn(3, 20, 8) for _ in range(3)), torch.ones(3, 20, 20), 0.35]


def get_init_inputs():
    return []

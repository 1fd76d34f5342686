import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.mean(1, keepdim=True).softmax(1)


def get_inputs():
    return [torch.rand(8, 16)]


def get_init_inputs():
    return []

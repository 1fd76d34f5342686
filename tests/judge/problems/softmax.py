import torch
from torch import nn

WIDTH = 20000


class Model(nn.Module):
    def forward(self, x):
        return x.softmax(1)


def get_inputs():
    return [torch.rand(6, WIDTH)]


def get_init_inputs():
    return []

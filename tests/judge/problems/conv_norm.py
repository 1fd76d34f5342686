import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, 6, 3)
        self.norm = nn.BatchNorm2d(6)

    def forward(self, x):
        return self.norm(self.conv(x)).relu()


def get_inputs():
    return [torch.rand(4, 3, 9, 9)]


def get_init_inputs():
    return [3]

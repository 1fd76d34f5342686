import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.state = torch.randn(8, 16)
        self.cell = nn.Linear(16, 16)

    def forward(self, x):
        self.state = (self.cell(self.state) + x.relu_() + torch.randn(8, 16)).tanh()
        return self.state


def get_inputs():
    return [torch.randn(8, 16)]


def get_init_inputs():
    return []

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.lstm = nn.LSTM(5, hidden, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0][:, -1]


def get_inputs():
    return [torch.rand(6, 64, 5)]


def get_init_inputs():
    return [24]

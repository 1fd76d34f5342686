import torch
from torch import nn


class Model(nn.Module):
    def forward(self, probabilities, logits, labels):
        entropy = -(probabilities * logits.log_softmax(1)).sum(1)
        return entropy, nn.functional.cross_entropy(logits, labels, reduction="none"), logits.argmax(1)


def get_inputs():
    return [torch.rand(40, 10).softmax(1), torch.randn(40, 10), torch.randint(10, (40,))]


def get_init_inputs():
    return []

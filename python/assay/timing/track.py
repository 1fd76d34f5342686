"""The tensors that every implementation is timed on. They stay in place, and their values change with each round."""

from dataclasses import replace

import torch
from torch import Tensor

from assay.checking.families import STOCK
from assay.checking.launches import Launches
from assay.checking.structure import Structure
from assay.checking.subject import Subject
from assay.checking.trees import as_real, like
from assay.checking.widening import is_float8


def _for_round(structure: Structure, stock: Tensor, number: int) -> Tensor:
    if structure.role in ("weight", "bias"):
        structure = replace(structure, role="activation")
    if structure.role == "fixed" or not stock.numel():
        return stock
    real = as_real(stock)
    values = structure.for_round(real.float() if is_float8(real.dtype) else real, number)
    return like(values.to(real.dtype).contiguous(), stock)


def _overwrite(tensor: Tensor, values: Tensor) -> None:
    # An expanded tensor holds each value once.
    once = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
    tensor.detach()[once].copy_(values[once])


def _bits(tensor: Tensor) -> Tensor:
    return as_real(tensor).contiguous().view(-1).view(torch.uint8)


class Track:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self._stock = subject.values.inputs(STOCK)
        self._stock_upstream = {
            name: subject.values.upstream(name, subject.results[name], STOCK) for name in subject.differentiable
        }
        self.inputs = [
            slot.example if slot.is_captured else copy.requires_grad_(slot.wants_gradient)
            for slot, copy in zip(subject.slots, subject.copies(self._stock), strict=True)
        ]
        self.leaves = [tensor for slot, tensor in zip(subject.slots, self.inputs, strict=True) if slot.wants_gradient]
        self.upstream = {name: gradient.clone() for name, gradient in self._stock_upstream.items()}

    def values(self, number: int) -> Launches:
        """Each input moves at a pace of its own, so that other elements meet."""
        pairs = zip(self.subject.values.structures, self._stock, strict=True)
        inputs = [_for_round(structure, stock, number * pace) for pace, (structure, stock) in enumerate(pairs, 1)]
        upstream = {
            name: _for_round(Structure("activation"), stock, number * pace)
            for pace, (name, stock) in enumerate(self._stock_upstream.items(), len(inputs) + 1)
        }
        return Launches(self.subject, inputs, upstream)

    def load(self, values: Launches) -> None:
        for slot, tensor, new in zip(self.subject.slots, self.inputs, values.inputs, strict=True):
            if not slot.is_captured:
                _overwrite(tensor, new)
        for name, tensor in self.upstream.items():
            _overwrite(tensor, values.upstream[name])

    def inputs_change(self) -> bool:
        pairs = zip(self.values(1).inputs, self.values(2).inputs, strict=True)
        return any(a is not b and not torch.equal(_bits(a), _bits(b)) for a, b in pairs)

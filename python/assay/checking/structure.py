"""What a problem's stock inputs reveal about the values that are valid in their place."""

from dataclasses import dataclass

import torch
from torch import Tensor

from assay.checking.widening import is_float8

# Fewer elements show a pattern by chance.
LEAST_ELEMENTS = 4
# Random values are exactly 0 once in millions.
PATTERN_SHARE = 0.05
# A prime above the most rounds that are timed, and a step that puts neighbouring rounds far apart.
DISTINCT_ROUNDS = 1021
ROUND_STEP = 390


@dataclass(frozen=True)
class Structure:
    # The harness's role: "activation", "state", "gain", "mask" or "fixed".
    role: str
    # Its zeros stay zeros, as in a triangular, banded or diagonal matrix.
    keeps_zeros: bool = False
    symmetric: bool = False
    # It holds probabilities along this axis.
    sums_to_one: int | None = None

    @property
    def is_plain(self) -> bool:
        return self == Structure("activation")

    def imposed_on(self, values: Tensor, stock: Tensor) -> Tensor:
        if self.symmetric:
            values = values.triu() + values.triu(1).mT
        if self.sums_to_one is not None:
            values = values.square().square() + 1e-3
        if self.keeps_zeros:
            values = values.masked_fill(stock.to(values.device) == 0, 0)
        if self.sums_to_one is not None:
            values = values / values.sum(self.sums_to_one, keepdim=True)
        return values if stock.is_contiguous() else torch.empty_like(stock, device=values.device).copy_(values)

    def for_round(self, stock: Tensor, number: int) -> Tensor:
        """As valid as `stock`, and different in each round of timing. Another order alone would not change a loss."""
        if is_float8(stock.dtype):
            return self.for_round(stock.float(), number).to(stock.dtype)
        if self.sums_to_one is not None:
            support = stock != 0
            anchor = (support / support.sum(self.sums_to_one, keepdim=True)).to(stock.dtype)
        elif self.role == "activation":
            anchor = stock.new_zeros(()).clamp(*stock.aminmax())
        else:
            return stock
        values = stock.flatten().roll(number).view(stock.shape) if self.is_plain else stock.clone()
        # From a half to just under 1, and exact in float32, so that every device gives the same values.
        share = 1 - (1 + number * ROUND_STEP % DISTINCT_ROUNDS) / 2048
        return values.sub_(anchor).mul_(share).add_(anchor)


def inputs_for_round(structures: list[Structure], stock: list[Tensor], number: int) -> list[Tensor]:
    """Each input moves at a pace of its own, so that other elements meet."""
    pairs = zip(structures, stock, strict=True)
    return [structure.for_round(tensor, number * pace) for pace, (structure, tensor) in enumerate(pairs, 1)]


def _probability_axis(tensor: Tensor) -> int | None:
    if tensor.min() < 0:
        return None
    tolerance = 100 * torch.finfo(tensor.dtype).eps if tensor.element_size() > 2 else 0.02
    axes = [axis for axis in reversed(range(tensor.dim())) if tensor.shape[axis] > 1]
    return next((axis for axis in axes if (tensor.sum(axis) - 1).abs().max() <= tolerance), None)


def _is_symmetric(tensor: Tensor) -> bool:
    if tensor.dim() < 2 or tensor.shape[-1] != tensor.shape[-2] or tensor.shape[-1] == 1:
        return False
    return torch.allclose(tensor[..., 0, :], tensor[..., :, 0]) and torch.allclose(tensor, tensor.mT)


def structure_of(tensor: Tensor) -> Structure:
    if is_float8(tensor.dtype):
        # Its values may all be whole numbers by chance.
        return Structure("activation" if tensor.float().unique().numel() > 2 else "fixed")
    if tensor.numel() < LEAST_ELEMENTS or tensor.is_complex() or 0 in tensor.stride():
        return Structure(
            "activation" if tensor.is_floating_point() and tensor.numel() > 1 and tensor.is_contiguous() else "fixed"
        )
    low, high = (float(value) for value in tensor.aminmax())
    if low == high == 1:
        return Structure("mask")
    if not tensor.is_floating_point():
        return Structure("fixed")
    if low == high == 0:
        return Structure("state")
    # Labels, masks with a pattern of their own, additive masks and constants.
    if low == high or not torch.isfinite(torch.tensor([low, high])).all():
        return Structure("fixed")
    if float(tensor.flatten()[0]).is_integer() and bool((tensor == tensor.round()).all()):
        return Structure("fixed")
    keeps_zeros = int(tensor.count_nonzero()) < (1 - PATTERN_SHARE) * tensor.numel()
    if (axis := _probability_axis(tensor)) is not None:
        return Structure("gain", keeps_zeros, sums_to_one=axis)
    return Structure("activation", keeps_zeros, _is_symmetric(tensor))

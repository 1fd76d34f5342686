"""Copies of a tensor that lie in memory in different ways, with NaN around them and in their gaps."""

from collections.abc import Callable

import torch
from torch import Tensor

# Elements on either side, so that an access just outside meets NaN and harms nothing.
MARGIN = 4096
ALIGNMENT = 64

# From a shape to strides and an offset.
Layout = Callable[[list[int]], tuple[list[int], int]]


def _dense(shape: list[int], step: int = 1) -> list[int]:
    strides = []
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return strides[::-1]


def _transposed(shape: list[int]) -> tuple[list[int], int]:
    order = [*range(len(shape))]
    order[-2:] = order[-2:][::-1]
    strides = _dense([shape[axis] for axis in order])
    return [strides[axis] for axis in order], 0


def _sliced(shape: list[int]) -> tuple[list[int], int]:
    return _dense([*shape[:-1], *(size + ALIGNMENT for size in shape[-1:])]), 0


# As x.mT.contiguous().mT, wide[..., :n], wide[..., ::2] and flat[1:] are.
VIEWS: dict[str, Layout] = {
    "transposed": _transposed,
    "sliced": _sliced,
    "strided": lambda shape: (_dense(shape, 2), 0),
    "misaligned": lambda shape: (_dense(shape), 1),
}


def layout_of(tensor: Tensor) -> Layout:
    placement = list(tensor.stride()), tensor.data_ptr() % ALIGNMENT // tensor.element_size()
    return lambda shape: placement


def changes(view: str, tensor: Tensor) -> bool:
    strides, offset = VIEWS[view](list(tensor.shape))
    moved = any(size > 1 and a != b for size, a, b in zip(tensor.shape, strides, tensor.stride(), strict=True))
    return tensor.numel() > 0 and (moved or offset > 0)


def copy_into(layout: Layout, values: Tensor) -> Tensor:
    shape = list(values.shape)
    strides, offset = layout(shape)
    span = sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True)) + 1
    memory = torch.empty(span + offset + 2 * MARGIN, dtype=values.dtype, device=values.device)
    # All bits set are NaN in every floating-point type. Zero is an index that is in range.
    memory.view(torch.uint8).fill_(255 if values.is_floating_point() or values.is_complex() else 0)
    copy = memory.as_strided(shape, strides, MARGIN + offset)
    once = tuple(slice(None) if stride else slice(1) for stride in strides)
    copy[once].copy_(values.detach()[once])
    return copy.detach()

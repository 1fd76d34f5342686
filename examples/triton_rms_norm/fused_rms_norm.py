"""RMSNorm over the rows of a matrix in Triton, with its backward pass. It has one bug: docs/tutorial.md finds it."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

EPS = 1e-6


@triton.jit
def _forward(
    x_ptr: tl.tensor,
    w_ptr: tl.tensor,
    y_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    width: int,
    eps: float,
    BLOCK: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside = columns < width
    x = tl.load(x_ptr + row * width + columns, inside, 0.0).to(tl.float32)
    w = tl.load(w_ptr + columns, inside, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x) / BLOCK + eps)
    tl.store(scale_ptr + row, scale)
    tl.store(y_ptr + row * width + columns, x * scale * w, inside)


@triton.jit
def _backward(
    x_ptr: tl.tensor,
    w_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    dy_ptr: tl.tensor,
    dx_ptr: tl.tensor,
    dw_ptr: tl.tensor,
    width: int,
    BLOCK: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside = columns < width
    scale = tl.load(scale_ptr + row)
    normed = tl.load(x_ptr + row * width + columns, inside, 0.0).to(tl.float32) * scale
    dy = tl.load(dy_ptr + row * width + columns, inside, 0.0).to(tl.float32)
    g = dy * tl.load(w_ptr + columns, inside, 0.0).to(tl.float32)
    tl.store(dx_ptr + row * width + columns, (g - normed * tl.sum(g * normed) / width) * scale, inside)
    tl.atomic_add(dw_ptr + columns, dy * normed, inside)


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        x, weight = x.contiguous(), weight.contiguous()
        rows, width = x.shape
        y, scale = torch.empty_like(x), x.new_empty(rows, dtype=torch.float32)
        _forward[(rows,)](x, weight, y, scale, width, EPS, triton.next_power_of_2(width))
        ctx.save_for_backward(x, weight, scale)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
        x, weight, scale = ctx.saved_tensors
        rows, width = x.shape
        dx, dw = torch.empty_like(x), torch.zeros_like(weight, dtype=torch.float32)
        _backward[(rows,)](x, weight, scale, dy.contiguous(), dx, dw, width, triton.next_power_of_2(width))
        return dx, dw.to(weight.dtype)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    y: Tensor = RmsNorm.apply(x, weight)  # type: ignore[no-untyped-call]
    return y

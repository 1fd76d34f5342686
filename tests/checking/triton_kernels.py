"""Triton kernels in which a fault can be planted by name. Without a GPU, Triton's interpreter runs them."""

import os

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

import triton
import triton.language as tl


@triton.jit
def _softmax_forward(x, y, width, fault: tl.constexpr, block: tl.constexpr):
    columns = tl.arange(0, block)
    places = tl.program_id(0) * width + columns
    padding = 0.0 if fault == "pads_with_zero" else -float("inf")
    scores = tl.load(x + places, columns < width, padding).to(tl.float32)
    if fault != "keeps_the_maximum":
        scores -= tl.max(scores, 0)
    p = tl.exp(scores)
    tl.store(y + places, p / tl.sum(p, 0), columns < width)


@triton.jit
def _softmax_backward(y, dy, dx, width, fault: tl.constexpr, block: tl.constexpr):
    columns = tl.arange(0, block)
    places = tl.program_id(0) * width + columns
    p = tl.load(y + places, columns < width, 0.0).to(tl.float32)
    upstream = tl.load(dy + places, columns < width, 0.0).to(tl.float32)
    counted = width - 1 if fault == "sum_loses_the_last" else width
    total = tl.sum(tl.where(columns < counted, p * upstream, 0.0), 0)
    tl.store(dx + places, p * (upstream - total), columns < width)


def softmax(fault=""):
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = torch.empty_like(x, memory_format=torch.contiguous_format)
            x = x if fault == "input_strides" else x.contiguous()
            _softmax_forward[(len(x),)](x, y, x.shape[1], fault, triton.next_power_of_2(x.shape[1]))
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, dy):
            (y,) = ctx.saved_tensors
            dx = torch.empty_like(y)
            dy = dy if fault == "upstream_strides" else dy.contiguous()
            _softmax_backward[(len(y),)](y, dy, dx, y.shape[1], fault, triton.next_power_of_2(y.shape[1]))
            return dx

    return Kernel.apply


@triton.jit
def _scale_forward(x, weight, y, width, block: tl.constexpr):
    columns = tl.arange(0, block)
    places, inside = tl.program_id(0) * width + columns, columns < width
    values = tl.load(x + places, inside).to(tl.float32) * tl.load(weight + columns, inside).to(tl.float32)
    tl.store(y + places, values, inside)


@triton.jit
def _scale_backward(x, dy, dw, width, fault: tl.constexpr, block: tl.constexpr):
    columns = tl.arange(0, block)
    places, inside = tl.program_id(0) * width + columns, columns < width
    terms = tl.load(x + places, inside, 0.0).to(tl.float32) * tl.load(dy + places, inside, 0.0).to(tl.float32)
    if fault == "stores_instead_of_adding":
        tl.store(dw + columns, terms, inside)
    else:
        tl.atomic_add(dw + columns, terms, inside)


def scale(fault=""):
    """x * weight, with the weight's gradient summed by atomics."""

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            x, weight = x.contiguous(), weight.contiguous()
            ctx.save_for_backward(x, weight)
            y = torch.empty_like(x)
            _scale_forward[(len(x),)](x, weight, y, x.shape[1], triton.next_power_of_2(x.shape[1]))
            return y

        @staticmethod
        def backward(ctx, dy):
            x, weight = ctx.saved_tensors
            dy, dx, block = dy.contiguous(), torch.empty_like(x), triton.next_power_of_2(x.shape[1])
            dw = (torch.empty_like if fault == "sum_not_cleared" else torch.zeros_like)(weight, dtype=torch.float32)
            _scale_forward[(len(x),)](dy, weight, dx, x.shape[1], block)
            _scale_backward[(len(x),)](x, dy, dw, x.shape[1], fault, block)
            return dx, dw.to(weight.dtype)

    return Kernel.apply

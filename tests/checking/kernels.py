"""References, and kernels with a hand-written backward pass in which a fault can be planted by name."""

import math

import torch
from torch.autograd import Function
from torch.nn import functional as F

EPS = 1e-6


def rms_norm(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + EPS) * weight.float()).to(x.dtype)


def layer_norm(x, weight, bias):
    return F.layer_norm(x.float(), x.shape[-1:], weight.float(), bias.float()).to(x.dtype)


def softmax(x):
    return x.float().softmax(-1).to(x.dtype)


def swiglu(gate, up):
    return (F.silu(gate.float()) * up.float()).to(gate.dtype)


def attention(q, k, v):
    scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


def cross_entropy(logits, labels):
    return F.cross_entropy(logits.float(), labels)


def serial_sum(terms):
    """Along the first axis, rounded to the terms' type after each one."""
    total = torch.zeros_like(terms[0])
    for term in terms:
        total = total + term
    return total


def as_if_dense(tensor):
    return tensor.as_strided(tensor.shape, torch.empty(tensor.shape, device="meta").stride())


def fused_rms_norm(fault=""):
    shared = {}

    class Kernel(Function):
        @staticmethod
        def forward(ctx, x, weight):
            wide = (as_if_dense(x) if fault == "input_strides" else x).float()
            squares = (x * x).float() if fault == "squares_in_16_bits" else wide.square()
            width = x.shape[-1] - (fault == "unbiased")
            scale = torch.rsqrt(squares.sum(-1, keepdim=True) / width + (0 if fault == "no_epsilon" else EPS))
            y = wide * scale * (1 if fault == "ignores_weight" else weight.float())
            y = (y * {"1_percent_large": 1.01, "1_percent_small": 0.99, "4_percent": 1.04}.get(fault, 1)).to(x.dtype)
            if fault == "shared_statistics":
                scale = shared.setdefault(scale.shape, torch.empty_like(scale)).copy_(scale)
            ctx.save_for_backward(x, weight)
            ctx.scale = scale.to(x.dtype).float() if fault == "saves_16_bits" else scale
            if fault == "shared_output":
                y = shared.setdefault(y.shape, torch.empty_like(y)).data.copy_(y)
            if fault == "first_call" and not shared.setdefault("tuned", []):
                shared["tuned"].append(True)
                y = y * 2
            return y

        @staticmethod
        def backward(ctx, upstream):
            x, weight = ctx.saved_tensors
            dense = fault == "upstream_strides" and 0 not in upstream.stride()
            dy = (as_if_dense(upstream) if dense else upstream).float()
            if fault == "expanded_upstream" and 0 in upstream.stride():
                dy = dy * (torch.arange(len(dy), device=dy.device) == 0)[:, None]
            scale = ctx.scale
            if fault == "recomputes":
                scale = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + EPS)
            normed = x.float() * scale
            g = dy if fault == "dx_ignores_weight" else dy * weight.float()
            along = 0 if fault == "dx_lacks_a_term" else normed * (g * normed).mean(-1, keepdim=True)
            dx = (g - along) * scale * (1.01 if fault == "dx_1_percent" else 1)
            terms = (dy * (x.float() if fault == "dw_not_normalized" else normed)).flatten(0, -2)
            terms = {"dw_loses_a_row": terms[:-1], "atomics": terms[torch.randperm(len(terms))]}.get(fault, terms)
            dw = serial_sum(terms.to(x.dtype)) if fault == "dw_summed_in_16_bits" else terms.sum(0)
            dw = dw * (1.02 if fault == "dw_2_percent" else 1)
            if fault == "overwrites_saved":
                ctx.scale.zero_()
            if fault == "overwrites_upstream" and 0 not in upstream.stride():
                dx = upstream.copy_(dx)
            return dx.to(x.dtype), None if fault == "dw_missing" else dw.to(weight.dtype)

    return Kernel.apply


def flash_attention(fault=""):
    """Online softmax over blocks of keys. The backward pass recomputes it, and uses the saved result."""

    class Kernel(Function):
        @staticmethod
        def forward(ctx, q, k, v):
            ctx.scale = 1 / math.sqrt(q.shape[-1])
            row_max = torch.full_like(q[..., :1], -torch.inf, dtype=torch.float32)
            row_sum, acc = torch.zeros_like(row_max), torch.zeros_like(q, dtype=torch.float32)
            block = 1 if fault == "sums_in_16_bits" else 16
            for keys, values in zip(k.split(block, -2), v.split(block, -2), strict=True):
                scores = q.float() @ keys.float().mT * ctx.scale
                new_max = row_max.maximum(scores.amax(-1, keepdim=True))
                p, rescale = (scores - new_max).exp(), (row_max - new_max).exp()
                row_sum = row_sum * rescale + p.sum(-1, keepdim=True)
                acc = acc * (1 if fault == "no_rescale" else rescale) + p.to(q.dtype).float() @ values.float()
                acc, row_max = acc.to(q.dtype).float() if fault == "sums_in_16_bits" else acc, new_max
            out = (acc / row_sum).to(q.dtype)
            ctx.save_for_backward(q, k, v, out, row_max + row_sum.log())
            return out

        @staticmethod
        def backward(ctx, upstream):
            dtype = upstream.dtype
            q, k, v, out, lse, dy = (tensor.float() for tensor in (*ctx.saved_tensors, upstream))
            p = (q @ k.mT * ctx.scale - lse).exp()
            delta = 0 if fault == "no_delta" else (dy * out).sum(-1, keepdim=True)
            ds = (p * (dy @ v.mT - delta)).to(dtype).float()
            dk = ds.mT @ q * (1 if fault == "dk_not_scaled" else ctx.scale)
            dv = (p if fault == "dv_not_transposed" else p.mT).to(dtype).float() @ dy
            return (ds @ k * ctx.scale).to(dtype), dk.to(dtype), dv.to(dtype)

    return Kernel.apply


def with_derivative(function, derivative):
    """A function of one tensor whose gradient is `derivative(x, y, upstream)`."""

    class Kernel(Function):
        @staticmethod
        def forward(ctx, x):
            y = function(x)
            ctx.save_for_backward(x, y)
            return y

        @staticmethod
        def backward(ctx, upstream):
            return derivative(*ctx.saved_tensors, upstream).to(upstream.dtype)

    return Kernel.apply


def fused_cross_entropy(fault=""):
    class Kernel(Function):
        @staticmethod
        def forward(ctx, logits, labels):
            counts = labels >= 0
            picked = F.one_hot(labels.clamp(min=0), logits.shape[1])
            divisor = len(labels) if fault == "counts_ignored_rows" else counts.sum()
            gradient = (logits.float().softmax(1) - picked) * counts[:, None] / divisor
            ctx.save_for_backward(gradient.to(logits.dtype))
            return F.cross_entropy(logits.float(), labels)

        @staticmethod
        def backward(ctx, upstream):
            (gradient,) = ctx.saved_tensors
            return (gradient if fault == "ignores_upstream" else gradient * upstream), None

    return Kernel.apply

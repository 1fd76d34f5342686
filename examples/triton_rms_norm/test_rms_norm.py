"""Without a GPU, run these with TRITON_INTERPRET=1. Two of them fail until the kernel's bug is mended."""

import os

import torch
from fused_rms_norm import EPS, rms_norm
from torch import Tensor

import assay

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"


def reference(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + EPS) * weight.float()).to(x.dtype)


def make_args(rows: int, width: int) -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    x = torch.randn(rows, width, device=DEVICE, dtype=torch.bfloat16, requires_grad=True)
    weight = torch.ones(width, device=DEVICE, dtype=torch.bfloat16, requires_grad=True)
    return x, weight


def test_with_a_tolerance() -> None:
    args = make_args(4, 1004)
    torch.testing.assert_close(rms_norm(*args), reference(*args))


def test_with_assay() -> None:
    assay.check(rms_norm, reference, make_args(4, 1004))


def test_at_many_widths() -> None:
    assay.sweep(rms_norm, reference, make_args, {"rows": [2], "width": 64})

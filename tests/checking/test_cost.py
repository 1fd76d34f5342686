"""The time and memory that a check of a large kernel takes. Run it with -s to see the figures."""

import runpy
import time
from pathlib import Path

import pytest
import torch

import assay

EXAMPLE = Path(__file__).parents[2] / "examples/triton_rms_norm/fused_rms_norm.py"
WIDTH = 4096


def reference(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6) * weight.float()).to(x.dtype)


def peak_of(work):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


@pytest.mark.gpu
def test_a_large_rms_norm_with_gradients_takes_two_seconds_and_twelve_copies(gpu):
    # The example's bug does not show at a power of two.
    kernel = runpy.run_path(str(EXAMPLE))["rms_norm"]
    x = torch.randn(WIDTH, WIDTH, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    weight = torch.ones(WIDTH, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    seconds = []
    for _ in range(3):
        start = time.monotonic()
        peak = peak_of(lambda: assay.check(kernel, reference, (x, weight)))
        seconds.append(time.monotonic() - start)
    own = peak_of(lambda: torch.autograd.grad(reference(x, weight), (x, weight), x.detach()))
    # The inputs are x and the upstream gradient, and the outputs y and the gradient of x.
    copies = (peak - own) / (4 * x.nbytes)
    print(f"seconds {[round(s, 2) for s in seconds]}, {copies:.1f} times the inputs and outputs beyond the reference")
    assert min(seconds) <= 2
    assert copies <= 12

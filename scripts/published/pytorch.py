"""PyTorch's own fused attention and norms."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from published import references
from published.case import Case, Table, bias, gain, normal
from published.references import EPS, GROUPS, MOMENTUM

ROWS, WIDTH, CHANNELS = 67, 1000, 6 * GROUPS
TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}


def attention(backend: SDPBackend, causal: bool, dtype: torch.dtype) -> Case:
    def kernel(q: Tensor, k: Tensor, v: Tensor, is_causal: bool) -> Tensor:
        with sdpa_kernel(backend):
            return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

    return Case(kernel, references.attention, (*(normal(2, 3, 163, 64, dtype=dtype) for _ in range(3)), causal))


def layer_norm(dtype: torch.dtype) -> Case:
    args = normal(ROWS, WIDTH, dtype=dtype), gain(WIDTH, dtype), bias(WIDTH, dtype)
    return Case(lambda x, w, b: functional.layer_norm(x, [WIDTH], w, b, EPS), references.layer_norm, args)


def rms_norm(dtype: torch.dtype) -> Case:
    args = normal(ROWS, WIDTH, dtype=dtype), gain(WIDTH, dtype)
    return Case(lambda x, w: functional.rms_norm(x, [WIDTH], w, EPS), references.rms_norm, args)


def group_norm(dtype: torch.dtype) -> Case:
    args = normal(5, CHANNELS, 131, dtype=dtype), gain(CHANNELS, dtype), bias(CHANNELS, dtype)
    return Case(lambda x, w, b: functional.group_norm(x, GROUPS, w, b, EPS), references.group_norm, args)


def batch_norm(dtype: torch.dtype) -> Case:
    # As in mixed-precision training, only the activations have 16 bits.
    mean, variance = bias(CHANNELS, torch.float32).detach(), gain(CHANNELS, torch.float32).detach()
    affine = gain(CHANNELS, torch.float32), bias(CHANNELS, torch.float32)
    args = normal(5, CHANNELS, 131, dtype=dtype), mean, variance, *affine
    kernel = partial(functional.batch_norm, training=True, momentum=MOMENTUM, eps=EPS)
    # Training updates the running statistics in place.
    return Case(kernel, references.batch_norm, args, mutates=("running_mean", "running_var"))


OPERATORS: dict[str, Callable[[torch.dtype], Case]] = {
    **{f"attention_{name}": partial(attention, backend, False) for name, backend in BACKENDS.items()},
    **{f"attention_{name}_causal": partial(attention, backend, True) for name, backend in BACKENDS.items()},
    **{norm.__name__: norm for norm in (layer_norm, rms_norm, group_norm, batch_norm)},
}
CASES: Table = {
    f"{name}_{suffix}": partial(build, dtype) for suffix, dtype in TYPES.items() for name, build in OPERATORS.items()
}

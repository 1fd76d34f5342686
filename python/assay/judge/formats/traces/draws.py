"""The values of a workload's random inputs."""

import re

import torch
from torch import Tensor

from assay.judge.formats.traces.schema import TensorSpec

DECAY_RANGES = {"A": (-1, -1e-3), "A_log": (-5, -1), "A_cumsum": (-0.1, 0), "g": (-5, 0)}


def _mask(name: str, about: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor | None:
    is_square = len(shape) > 1 and shape[-1] == shape[-2]
    if is_square and (name in ("attention_mask", "causal_mask") or ("causal" in about and "attention mask" in about)):
        return torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu(1)
    says_binary = re.search(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked", about)
    if re.fullmatch("(x|text|aspect_ratio|drop|attention)_mask", name) or (name.endswith("_mask") and says_binary):
        return torch.randint(2, shape)
    return None


def _by_name(name: str, about: str, normal: Tensor) -> Tensor:
    """SOL-ExecBench takes an input's range from its name and description, and its references rely on that."""
    if wave := re.fullmatch("(?:rope_)?(cos|sin)(?:_cached)?", name):
        return normal.cos() if wave[1] == "cos" else normal.sin()
    if re.fullmatch(r"(.*_)?(r?std|var|variance)\d*", name):
        return normal.abs() + 0.1
    if name in DECAY_RANGES:
        steps = normal.uniform_(*DECAY_RANGES[name])
        return steps.cumsum(-1) if name == "A_cumsum" else steps
    if re.fullmatch("(attn|attention|routing)_weights", name) or ("softmax" in about and "output" in about):
        return normal.softmax(-1)
    if normal.dim() > 1 and re.fullmatch(r"(weight|.*_(weights?|projs?|weight_matrix))\d*", name):
        return normal.mul_(max(normal.shape[-1], 1) ** -0.5)
    return normal


def draw(name: str, spec: TensorSpec, shape: tuple[int, ...], op_type: str | None, is_sol: bool) -> Tensor:
    dtype: torch.dtype = getattr(torch, spec.dtype)
    if dtype == torch.bool:
        return torch.randint(2, shape, dtype=dtype)
    if not dtype.is_floating_point:
        bound = 128 if dtype == torch.int8 else 1024
        return torch.randint(-bound, bound, shape, dtype=dtype)
    values = torch.randn(shape, dtype=torch.promote_types(dtype, torch.float32) if dtype.itemsize > 1 else None)
    if dtype.itemsize == 1:
        values = values.clamp(-2, 2)
    elif op_type == "sampling" and name == "probs":
        values = values.softmax(-1)
    elif is_sol and spec.shape is not None:
        about = (spec.description or "").lower()
        mask = _mask(name, about, shape, dtype)
        values = _by_name(name, about, values) if mask is None else mask
    return values.to(dtype)

"""What a case consists of, and its example tensors."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Any]


@dataclass(frozen=True)
class Case:
    # Both take the arguments by position, and the reference names them.
    kernel: Function
    reference: Function
    args: tuple[Any, ...]
    keep: tuple[str, ...] = ()
    mutates: tuple[str, ...] = ()


# A case is built on demand, so that listing the names needs neither its library nor a GPU.
Table = dict[str, Callable[[], Case]]


def load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def leaf(values: Tensor, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return values.to(dtype).detach().requires_grad_()


def noise(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda")


def normal(*shape: int, scale: float = 1, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return leaf(noise(*shape) * scale, dtype)


def gain(size: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return leaf((noise(size) * 0.2).exp(), dtype)


def bias(size: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return normal(size, scale=0.2, dtype=dtype)


def indices(count: int, limit: int) -> Tensor:
    return torch.randint(limit, (count,), device="cuda")


def labels(count: int, classes: int) -> Tensor:
    """Every seventh is ignored."""
    target = indices(count, classes)
    target[3::7] = -100
    return target


def angles(length: int, pairs: int) -> Tensor:
    """Of a rotary embedding."""
    frequencies = torch.pow(10000, -torch.arange(pairs, device="cuda") / pairs)
    return torch.arange(length, device="cuda")[:, None] * frequencies

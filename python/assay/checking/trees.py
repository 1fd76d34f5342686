"""The tensors in nested results, by name."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        parts = [(f"[{key!r}]", part) for key, part in value.items()]
    elif isinstance(value, (tuple, list)):
        parts = [(f"[{index}]", part) for index, part in enumerate(value)]
    elif dataclasses.is_dataclass(value):
        parts = [(f".{field.name}", getattr(value, field.name)) for field in dataclasses.fields(value)]
    else:
        yield name, value
        return
    for key, part in parts:
        yield from _leaves(part, name + key)


def named_results(result: Any, device: torch.device) -> dict[str, Any]:
    """Such as `output[0]['loss']`. Numbers become tensors. Dicts go by key, and a list is as good as a tuple."""
    return {
        name: torch.as_tensor(value, device=device) if isinstance(value, (bool, int, float, complex)) else value
        for name, value in _leaves(result, "output")
    }


def as_real(tensor: Tensor) -> Tensor:
    """The harness sees a complex tensor as pairs along one more axis."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def like(real: Tensor, example: Tensor) -> Tensor:
    """Undoes `as_real`."""
    return torch.view_as_complex(real) if example.is_complex() else real


def graph_nodes(results: list[Tensor]) -> set[Any]:
    seen: set[Any] = set()
    waiting = [tensor.grad_fn for tensor in results]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return seen

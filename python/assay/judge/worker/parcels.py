"""Large tensors pass between the processes on the card. The memory is the worker's, so the truth stays out of reach."""

from typing import Any

import torch
from torch import Tensor

from assay._bridge import Tensors, harness

# Below this, a file is as fast.
LEAST_BYTES = 2**22
ALIGNMENT = 512

# Of each tensor: its type, shape and strides.
Contents = list[tuple[str, list[int], list[int]]]


def is_worthwhile(tensors: Tensors, device: torch.device) -> bool:
    return device.type == "cuda" and sum(tensor.nbytes for tensor in tensors) >= LEAST_BYTES


def contents_of(tensors: Tensors) -> Contents:
    """Each keeps the order of its axes in memory, without gaps."""
    dense = [torch.empty_like(tensor, device="meta") for tensor in tensors]
    return [(str(t.dtype).removeprefix("torch."), list(t.shape), list(t.stride())) for t in dense]


def _spans(contents: Contents) -> list[int]:
    sizes = [torch.Size(shape).numel() * getattr(torch, dtype).itemsize for dtype, shape, _ in contents]
    return [size + ALIGNMENT - size % ALIGNMENT for size in sizes]


def _views(memory: Tensor, contents: Contents) -> Tensors:
    return [
        part.view(getattr(torch, dtype)).as_strided(shape, strides)
        for part, (dtype, shape, strides) in zip(memory.split(_spans(contents)), contents, strict=True)
    ]


def create(contents: Contents) -> tuple[Tensors, dict[str, Any]] | None:
    """Empty tensors, and the ticket that opens them. None if the card is too full, or its driver does not share."""
    try:
        memory, handle = harness.share_memory(sum(_spans(contents)))
    except RuntimeError:
        return None
    return _views(memory, contents), {"handle": handle, "contents": contents}


def opened(ticket: dict[str, Any]) -> Tensors:
    """Drop them before the worker goes on."""
    return _views(harness.open_memory(ticket["handle"], sum(_spans(ticket["contents"]))), ticket["contents"])


def copy(targets: Tensors, sources: Tensors) -> Tensors:
    """Complete when it returns, since the other process knows nothing of this one's streams."""
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
    torch.cuda.synchronize()
    return targets

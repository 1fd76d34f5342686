"""Where tensors wait between their uses."""

import re

import torch

from assay.checking.errors import NoRoom

CPU = torch.device("cpu")
# Copies of a problem's tensors that must fit the card. Those that wait there then take about a quarter of it.
COPIES = 12
# Giving memory back to the driver takes longer than a small trial does.
MOST_CACHED_BYTES = 2**28


def waiting_place(device: torch.device, size: int, copies: int = COPIES) -> torch.device:
    """The device if it has plenty of room for tensors of so many bytes, and else the host."""
    return device if device.type == "cuda" and copies * size <= torch.cuda.mem_get_info()[0] else CPU


def is_out_of_memory(error: BaseException | None) -> bool:
    """PyTorch has a type for this only where its own allocator for the GPU fails."""
    untyped = isinstance(error, RuntimeError) and re.search("can't allocate memory|CUDA error: out of mem", str(error))
    return bool(untyped) or isinstance(error, (NoRoom, MemoryError, torch.OutOfMemoryError))


def release_cache() -> None:
    """Leaves the card's memory to other processes."""
    if torch.cuda.is_initialized() and torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > MOST_CACHED_BYTES:
        torch.cuda.empty_cache()

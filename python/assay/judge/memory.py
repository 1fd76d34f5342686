"""Where tensors wait between their uses, and how they pass from one process to the other."""

from pathlib import Path
from typing import Any

import torch
from torch.utils.serialization import config

from assay.judge.job import BadCall

CPU = torch.device("cpu")
# Copies of a problem's tensors that must fit the card. Those that wait there then take about a quarter of it.
COPIES = 12
# Giving memory back to the driver takes longer than a small trial does.
MOST_CACHED_BYTES = 2**28


def waiting_place(device: torch.device, size: int) -> torch.device:
    """The device if it has plenty of room for tensors of so many bytes, and else the host."""
    return device if device.type == "cuda" and COPIES * size <= torch.cuda.mem_get_info()[0] else CPU


def release_cache() -> None:
    """Leaves the card's memory to the other process."""
    if torch.cuda.is_initialized() and torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > MOST_CACHED_BYTES:
        torch.cuda.empty_cache()


def hand_over(values: Any, path: Path) -> None:
    try:
        # The other process may still have the last file of this name mapped.
        path.unlink(missing_ok=True)
        with config.patch("save.compute_crc32", False):  # type: ignore[attr-defined]
            torch.save(values, path)
    except (OSError, RuntimeError) as error:
        raise BadCall(f"cannot write to {path.parent}; set TMPDIR to a disk with more room") from error

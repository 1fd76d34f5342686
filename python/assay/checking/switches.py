"""PyTorch's switches that go with a precision."""

from typing import Any

import torch

from assay._bridge import harness

Switches = tuple[bool, bool, bool]


def switches_for(precision: str | None) -> Switches:
    """TF32 in cuBLAS, TF32 in cuDNN, and cuDNN's autotuning. Without a precision, PyTorch's defaults."""
    tf32 = precision is not None and bool(harness.allows_tf32(precision))
    return tf32, tf32 or precision is None, False


def set_switches(switches: Switches) -> None:
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = switches


def current_switches() -> Switches:
    backends: Any = torch.backends
    return (
        backends.cuda.matmul.fp32_precision == "tf32",
        backends.cudnn.conv.fp32_precision == "tf32",
        backends.cudnn.benchmark,
    )

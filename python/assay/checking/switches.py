"""PyTorch's switches: those that go with a precision, and putting them back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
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


@contextmanager
def resettable_switches() -> Iterator[Callable[[], None]]:
    """Gives a function that puts the switches back as they are now, so that one side's change stays its own."""
    saved = harness.save_switches()
    try:
        yield partial(harness.apply_switches, saved)
    finally:
        harness.restore_switches(saved)

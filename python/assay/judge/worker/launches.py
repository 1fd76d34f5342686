"""Tells whether a call launches any kernel of the submission's own."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.autograd.profiler import profile

from assay.checking.watching import Watcher


def _on_gpu(call: Callable[[], object]) -> bool | None:
    """A kernel is its own unless one of PyTorch's operators launched it. None if the profiler sees no kernels here."""
    # Not torch.profiler, which first imports the compiler. That takes seconds.
    with profile(use_device="cuda", use_kineto=True) as profiler:
        call()
        torch.zeros(1, device="cuda").add_(1)
        torch.cuda.synchronize()
    events = profiler.function_events
    launched = [event.name for event in events if event.device_type.name == "CUDA"]
    by_torch = {kernel.name for event in events if event.name.startswith("aten::") for kernel in event.kernels}
    return any(name not in by_torch and not name.startswith("Mem") for name in launched) if launched else None


class _ForeignOperators(Watcher):
    seen = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen |= func.namespace not in ("aten", "prim", "prims", "profiler")
        return func(*args, **(kwargs or {}))


def _on_cpu(call: Callable[[], object], extensions: set[str]) -> bool:
    """Whether it calls an extension that it has built, or an operator that is not PyTorch's."""
    called: set[str] = set()

    def on_event(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            called.add(str(getattr(function, "__module__", "")))

    with _ForeignOperators() as operators:
        sys.setprofile(on_event)
        try:
            call()
        finally:
            sys.setprofile(None)
    return operators.seen or any(name == own or name.startswith(f"{own}_v") for name in called for own in extensions)


def launches_own_kernel(call: Callable[[], object], device: torch.device, extensions: set[str]) -> bool | None:
    return _on_gpu(call) if device.type == "cuda" else _on_cpu(call, extensions)

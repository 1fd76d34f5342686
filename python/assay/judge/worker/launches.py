"""Tells whether a call launches any kernel of the submission's own."""

import sys
from collections import defaultdict
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.autograd.profiler import profile

from assay.checking.watching import Watcher
from assay.judge.result import Coverage

INTERPRETER = "triton.runtime.interpreter"


def _on_gpu(call: Callable[[], object]) -> Coverage | None:
    """A kernel is its own unless one of PyTorch's operators launched it. None if the profiler sees no kernels here."""
    probe = torch.zeros(1, dtype=torch.int16, device="cuda")
    # Not torch.profiler, which first imports the compiler. That takes seconds.
    with profile(use_device="cuda", use_kineto=True) as profiler:
        call()
        torch.cuda.synchronize()
        probe.bitwise_not_()
        torch.cuda.synchronize()
    events = profiler.function_events
    launched = [event for event in events if event.device_type.name == "CUDA" and not event.name.startswith("Mem")]
    if not launched:
        return None
    times: dict[str, float] = defaultdict(float)
    for event in sorted(launched, key=lambda event: event.time_range.start)[:-1]:
        times[event.name] += event.time_range.elapsed_us()
    by_torch = {kernel.name for event in events if event.name.startswith("aten::") for kernel in event.kernels}
    own = [time for name, time in times.items() if name not in by_torch]
    return Coverage(len(own), len(times), sum(own), sum(times.values()))


class _Operators(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.own: set[str] = set()
        self.pytorchs: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        (self.pytorchs if func.namespace in ("aten", "prim", "prims", "profiler") else self.own).add(str(func))
        return func(*args, **(kwargs or {}))


def _on_cpu(call: Callable[[], object], extensions: set[str]) -> Coverage:
    """Its own are functions of an extension that it has built, interpreted Triton kernels, and foreign operators."""
    operators = _Operators()

    def on_event(frame: FrameType, event: str, function: Any) -> None:
        module = str(getattr(function, "__module__", "")) if event == "c_call" else ""
        if module and any(module == own or module.startswith(f"{own}_v") for own in extensions):
            operators.own.add(function.__name__)
        elif event == "call" and frame.f_globals.get("__name__") == INTERPRETER and frame.f_code.co_name == "run":
            operators.own.add(str(frame.f_locals.get("self")))

    with operators:
        sys.setprofile(on_event)
        try:
            call()
        finally:
            sys.setprofile(None)
    return Coverage(len(operators.own), len(operators.own | operators.pytorchs))


def coverage_of(call: Callable[[], object], device: torch.device, extensions: set[str]) -> Coverage | None:
    return _on_gpu(call) if device.type == "cuda" else _on_cpu(call, extensions)


def launches_own_kernel(call: Callable[[], object], device: torch.device, extensions: set[str]) -> bool | None:
    coverage = coverage_of(call, device, extensions)
    return None if coverage is None else coverage.own_kernels > 0

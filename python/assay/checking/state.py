"""Leaves the caller's random state, switches and modules as they were."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy
import torch

from assay._bridge import harness
from assay.checking.interpreter import rounding_as_a_gpu
from assay.checking.slots import borrowed, module_of


@contextmanager
def callers_state(*functions: Callable[..., Any]) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(harness.restore_switches, harness.save_switches())
        stack.callback(random.setstate, random.getstate())
        stack.callback(numpy.random.set_state, numpy.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(rounding_as_a_gpu())
        for function in functions:
            stack.enter_context(borrowed(module_of(function)))
        yield


@contextmanager
def on_device(device: torch.device) -> Iterator[None]:
    if device.type != "cuda":
        yield
        return
    state = torch.cuda.get_rng_state(device)
    with torch.cuda.device(device):
        try:
            yield
        finally:
            # A kernel that has taken the GPU down has been reported, and must not be hidden by this.
            with suppress(RuntimeError):
                torch.cuda.set_rng_state(state, device)

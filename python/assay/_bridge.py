"""Loads the C++ harness as `torch.ops.assay_harness`, and lends it Python functions by number."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from assay._native_files import load_library

load_library("bridge")
harness: Any = torch.ops.assay_harness

Tensors = list[torch.Tensor]
_lent: dict[int, Callable[..., Any]] = {}
_handles = itertools.count()


def lend(function: Callable[..., Any]) -> int:
    handle = next(_handles)
    _lent[handle] = function
    return handle


@contextmanager
def lent(*functions: Callable[..., Any]) -> Iterator[list[int]]:
    """A function takes tensors and returns a list of them or None, or takes text and returns text and such a list."""
    handles = [lend(function) for function in functions]
    try:
        yield handles
    finally:
        for handle in handles:
            _release(handle)


def _call(handle: int, arguments: Tensors) -> Tensors:
    return list(_lent[handle](*arguments) or [])


def _ask(handle: int, question: str) -> tuple[str, list[torch.Tensor | None]]:
    text, tensors = _lent[handle](question)
    return text, list(tensors)


def _prepare(handle: int, params: str, inputs: Tensors) -> int:
    return lend(_lent[handle](dict(word.split("=", 1) for word in params.split()), inputs))


def _release(handle: int) -> None:
    del _lent[handle]


_library = torch.library.Library("assay_harness", "IMPL")
_library.impl("call", _call, "CompositeImplicitAutograd")
_library.impl("ask", _ask, "CompositeImplicitAutograd")
_library.impl("prepare", _prepare, "CompositeImplicitAutograd")
_library.impl("release", _release, "CompositeImplicitAutograd")

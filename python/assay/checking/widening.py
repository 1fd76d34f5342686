"""Runs a reference in one floating-point type throughout, whatever types its code names."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

NARROW = (torch.float32, torch.float16, torch.bfloat16)
CASTS = (Tensor.float, Tensor.half, Tensor.bfloat16)
DRAWS = (torch.rand, torch.randn, torch.rand_like, torch.randn_like)
DROPOUTS = (functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d)


class _Widening(TorchFunctionMode):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in CASTS:
            return args[0].to(self._dtype)
        # A seed gives other numbers in float64, so they are drawn as the submission draws them.
        if func in DRAWS:
            return func(*args, **{**kwargs, "dtype": torch.float32}).to(self._dtype)
        if func in DROPOUTS:
            return args[0] * func(torch.ones_like(args[0], dtype=torch.float32), *args[1:], **kwargs)

        def widened(value: Any) -> Any:
            return self._dtype if isinstance(value, torch.dtype) and value in NARROW else value

        return func(*map(widened, args), **{name: widened(value) for name, value in kwargs.items()})


@contextmanager
def computing_in(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        with _Widening(dtype):
            yield
    finally:
        torch.set_default_dtype(before)

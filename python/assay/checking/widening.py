"""Runs a reference in one floating-point type throughout, whatever types its code names."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from assay._bridge import harness
from assay.checking.errors import CheckError
from assay.checking.trees import graph_nodes

NARROW = (torch.float32, torch.float16, torch.bfloat16)
HALVES = (torch.float16, torch.bfloat16)
CASTS = {
    Tensor.float: torch.float32,
    Tensor.half: torch.float16,
    Tensor.bfloat16: torch.bfloat16,
    Tensor.double: torch.float64,
    Tensor.cfloat: torch.complex64,  # type: ignore[attr-defined]
    Tensor.cdouble: torch.complex128,  # type: ignore[attr-defined]
}
DRAWS = (torch.rand, torch.randn, torch.rand_like, torch.randn_like)
DROPOUTS = (functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d)


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def computable(tensor: Tensor) -> Tensor:
    """PyTorch has hardly any arithmetic for float8."""
    return tensor.float() if is_float8(tensor.dtype) else tensor


def stored_as(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Float8 saturates, where a plain cast would give NaN."""
    return (values.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max) if is_float8(dtype) else values).to(dtype)


class Widening(TorchFunctionMode):
    def __init__(
        self, dtype: torch.dtype, stand_ins: dict[int, Tensor] | None = None, casts_copy: bool = False
    ) -> None:
        """`stand_ins` replace tensors by their id. With `casts_copy`, `.float()` copies, as it does from 16 bits."""
        super().__init__()
        self.dtype = dtype
        self._stand_ins = dict(stand_ins or {})
        self._casts_copy = casts_copy
        # So that no other tensor takes one of those ids.
        self._replaced: list[Tensor] = []

    def _wide_type(self, dtype: torch.dtype) -> torch.dtype:
        return self.dtype if dtype.is_floating_point else self.dtype.to_complex() if dtype.is_complex else dtype

    def widened(self, value: Any) -> Any:
        """Types, and tensors that the reference holds by itself."""
        if isinstance(value, Tensor):
            if id(value) not in self._stand_ins and self._wide_type(value.dtype) != value.dtype:
                self._replaced.append(value)
                self._stand_ins[id(value)] = (value.detach() if value.is_leaf else value).to(
                    self._wide_type(value.dtype)
                )
            return self._stand_ins.get(id(value), value)
        if type(value) in (list, tuple):
            return type(value)(map(self.widened, value))
        return self._wide_type(value) if isinstance(value, torch.dtype) else value

    def _after_cast(self, result: Tensor, source: Tensor, named: torch.dtype | None) -> Tensor:
        # Eight bits are part of what the reference means. Sixteen are only how it is stored, and count as noise.
        if named is not None and is_float8(named):
            return result.to(named).to(self.dtype)
        if result is source and (named in HALVES or (named == torch.float32 and self._casts_copy)):
            result = result.clone()
        return harness.cast_down(result, named) if named in HALVES else result

    def _bits_as(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """A view as another type. Only its size tells which type the values were meant to have."""
        if not tensor.is_floating_point():
            return self.widened(tensor.view(dtype))  # type: ignore[no-any-return]
        if dtype.itemsize != torch.float32.itemsize:
            raise CheckError(f"the reference views floating-point values as {dtype}, which float64 cannot follow")
        return tensor if dtype.is_floating_point else tensor.float().view(dtype)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = kwargs or {}
        wide_args = self.widened(tuple(args))
        wide_kwargs = {name: self.widened(value) for name, value in given.items()}
        if func in CASTS:
            return self._after_cast(wide_args[0].to(self._wide_type(CASTS[func])), wide_args[0], CASTS[func])
        if func in (Tensor.to, Tensor.type):
            named = next((value for value in (*args, *given.values()) if isinstance(value, torch.dtype)), None)
            return self._after_cast(func(*wide_args, **wide_kwargs), wide_args[0], named)
        if func is Tensor.view and (
            named := next((v for v in (*args, *given.values()) if isinstance(v, torch.dtype)), None)
        ):
            return self._bits_as(wide_args[0], named)
        # A seed gives other numbers in float64, so they are drawn as the candidate draws them.
        if func in DRAWS:
            return func(*wide_args, **{**wide_kwargs, "dtype": torch.float32}).to(self.dtype)
        if func in DROPOUTS:
            return wide_args[0] * func(torch.ones_like(wide_args[0], dtype=torch.float32), *args[1:], **given)
        # Of the orders that sorted=False leaves open, the truth has the sorted one.
        if func in (torch.topk, Tensor.topk):
            return func(*wide_args[:4], **{**wide_kwargs, "sorted": True})
        return func(*wide_args, **wide_kwargs)

    @contextmanager
    def active(self) -> Iterator[None]:
        before = torch.get_default_dtype()
        torch.set_default_dtype(self.dtype)
        try:
            with self:
                yield
        finally:
            torch.set_default_dtype(before)

    def cover(self, node: Any, open_scopes: ExitStack) -> None:
        """Also applies within a node whose backward pass is Python. That may raise, hence `open_scopes`."""

        def enter(_: Any) -> None:
            open_scopes.enter_context(self.active())

        node.register_prehook(enter)
        node.register_hook(lambda *_: open_scopes.close())

    def cover_python_nodes(self, outputs: list[Tensor], open_scopes: ExitStack) -> None:
        for node in graph_nodes(outputs):
            if isinstance(node, BackwardCFunction):
                self.cover(node, open_scopes)


@contextmanager
def computing_in(dtype: torch.dtype) -> Iterator[None]:
    with Widening(dtype).active():
        yield

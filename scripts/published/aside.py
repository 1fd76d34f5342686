"""A check stops at its first failure. Setting that aspect aside lets the next check find what lies behind it."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from assay.checking.families import NORMAL, STOCK, families_for
from assay.checking.layouts import VIEWS, copy_into, layout_of
from assay.checking.report import Report
from published.case import Function

WRITES = "writes to inputs and upstream gradients"
INPUT_VIEWS = "views of inputs"
UPSTREAM_VIEWS = "views of upstream gradients"
SECOND_BACKWARD = "a second backward pass"
GRADIENT = "gradient of "


def _copy(tensor: Tensor, is_dense: bool) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format) if is_dense else copy_into(layout_of(tensor), tensor)


class _Copy(torch.autograd.Function):
    """Unlike `clone`, it can keep gaps and misalignment."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, is_dense: bool) -> Tensor:
        return _copy(tensor, is_dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


@dataclass(frozen=True)
class Aside:
    aspects: list[str] = field(default_factory=list)
    gradients: list[str] = field(default_factory=list)
    failed_families: list[str] = field(default_factory=list)
    # They need not be tried again.
    finished_families: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        gradients = [f"the {GRADIENT}{name}" for name in self.gradients]
        return "; ".join(self.aspects + gradients + [f"the family '{name}'" for name in self.failed_families])

    def families(self) -> list[str] | None:
        if not self.failed_families:
            return None
        usual = [f.name for f in families_for([]) if not f.non_finite and f.name != "strong_weights"]
        return [name for name in usual if name not in self.failed_families + self.finished_families]

    def _intercept_upstream(self, output: Tensor) -> None:
        passes = 0

        def hook(gradient: Tensor | None) -> Tensor | None:
            nonlocal passes
            passes += 1
            if passes > 1 and SECOND_BACKWARD in self.aspects:
                raise RuntimeError("set aside by this script")
            if gradient is None or not {WRITES, UPSTREAM_VIEWS}.intersection(self.aspects):
                return None
            return _copy(gradient, UPSTREAM_VIEWS in self.aspects)

        output.register_hook(hook)

    def shielded(self, kernel: Function, written: list[int]) -> Function:
        """`written` are the positions of the arguments that the kernel is meant to write."""

        def call(*args: Any) -> Any:
            given = list(args)
            if {WRITES, INPUT_VIEWS}.intersection(self.aspects):
                copy: Function = _Copy.apply
                given = [copy(x, INPUT_VIEWS in self.aspects) if isinstance(x, Tensor) else x for x in args]
            result = kernel(*given)
            for i in written:
                args[i].copy_(given[i])
            for output in result if isinstance(result, tuple) else (result,):
                if output.requires_grad:
                    self._intercept_upstream(output)
            return result

        return call if self.aspects else kernel

    def without(self, aspect: str) -> "Aside | None":
        return None if aspect in self.aspects else replace(self, aspects=[*self.aspects, aspect])

    def after(self, report: Report) -> "Aside | None":
        """What the next check sets aside, or None if another would show nothing new."""
        first = report.failures[0]
        if not first.family or (first.family == STOCK and first.rule in ("exception", "structure")):
            return None
        if "second backward" in first.variation:
            aspect = SECOND_BACKWARD
        elif first.variation.endswith("upstream gradient"):
            aspect = UPSTREAM_VIEWS
        elif first.variation.endswith(tuple(VIEWS)):
            aspect = INPUT_VIEWS
        else:
            aspect = WRITES
        if first.variation and (following := self.without(aspect)):
            return following
        # A gradient that is wrong on ordinary inputs would fail every family.
        tensors = [failure.tensor or "" for failure in report.failures]
        if (first.variation or first.family in (STOCK, NORMAL)) and all(t.startswith(GRADIENT) for t in tensors):
            return replace(self, gradients=self.gradients + [tensor.removeprefix(GRADIENT) for tensor in tensors])
        # The calls would be varied on the next family, and fail there alike.
        if first.variation:
            return None
        # The calls are varied on `normal`, so it stays.
        finished = self.finished_families + [name for name in report.families if name != NORMAL]
        following = replace(self, failed_families=[*self.failed_families, first.family], finished_families=finished)
        return following if following.families() else None

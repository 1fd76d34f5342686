"""How far outputs lie from others. That picks, of many results, the one that is given to the verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from assay._bridge import Tensors

PIECE_ELEMENTS = 2**24
MOST_ELEMENTS = 2**28


def same_bits(a: Tensor, b: Tensor) -> bool:
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[a.element_size()]
    return a.dtype == b.dtype and a.device == b.device and a.view(bits).equal(b.view(bits))


def _relative(difference: Tensor, size: Tensor) -> Tensor:
    """To the element's size and to its neighbours' mean. Both arguments are overwritten."""
    return difference.div_(size.add_(size.mean() + torch.finfo(size.dtype).tiny))


def _largest_if_finite(a: Tensor, b: Tensor) -> Tensor:
    """In less than half the passes over memory. It is not finite if any value is not."""
    return torch.stack(_relative(a - b, b.abs()).aminmax()).abs_().max()


def _largest_difference(a: Tensor, b: Tensor) -> Tensor:
    difference = _relative((a - b).abs_(), b.abs().nan_to_num_(0, 0)).nan_to_num_(math.inf, math.inf)
    return difference.masked_fill_((a == b) | (a.isnan() & b.isnan()), 0).max()


def distance(a: Tensor, b: Tensor) -> float:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return math.inf
    if same_bits(a, b) or a.numel() == 0:
        return 0
    if not a.is_floating_point():
        return float((a.to(b.device) != b).count_nonzero())
    pieces = list(zip(a.flatten().split(PIECE_ELEMENTS), b.flatten().split(PIECE_ELEMENTS), strict=True))

    def largest(measure: Callable[[Tensor, Tensor], Tensor]) -> float:
        return float(torch.stack([measure(x.to(y.device).float(), y.float()) for x, y in pieces]).max())

    return found if math.isfinite(found := largest(_largest_if_finite)) else largest(_largest_difference)


def largest_errors(outputs: Tensors, standards: Tensors) -> dict[str, float] | None:
    """Absolute and relative, as other benchmarks report them. None if they are not finite, or cannot be told."""
    if [a.shape for a in outputs] != [b.shape for b in standards] or sum(map(Tensor.numel, outputs)) > MOST_ELEMENTS:
        return None
    largest = torch.zeros(2, dtype=torch.float64)
    for a, b in ((a, b) for a, b in zip(outputs, standards, strict=True) if a.numel()):
        for x, y in zip(a.flatten().split(PIECE_ELEMENTS), b.flatten().split(PIECE_ELEMENTS), strict=True):
            dtype = torch.float64 if y.element_size() > 4 else torch.float32
            ours, theirs = x.to(y.device, dtype), y.to(dtype)
            same = (ours == theirs) | (ours.isnan() & theirs.isnan())
            absolute = (ours - theirs).abs_().masked_fill_(same, 0)
            relative = (absolute / (theirs.abs() + 1e-8)).masked_fill_(same, 0)
            largest = largest.maximum(torch.stack([absolute.max(), relative.max()]).cpu())
    return dict(zip(("absolute", "relative"), largest.tolist(), strict=True)) if largest.isfinite().all() else None


@dataclass
class Farthest:
    """Of the results offered, those that lie farthest from their standards: in numbers, and in indices or flags."""

    # Whether the outputs that are offered stay as they are, so that they need no copy.
    takes_outputs: bool = False
    _kept: dict[bool, tuple[float, int, Tensors]] = field(default_factory=dict)

    def offer(self, number: int, outputs: Tensors, standards: Tensors) -> None:
        found = [(True, math.inf)]
        if len(outputs) == len(standards):
            found = [(b.is_floating_point(), distance(a, b)) for a, b in zip(outputs, standards, strict=True)]
        for kind, how_far in found:
            if how_far > self._kept.get(kind, (0,))[0]:
                self._kept[kind] = how_far, number, outputs if self.takes_outputs else [out.clone() for out in outputs]

    @property
    def results(self) -> dict[int, Tensors]:
        """By their numbers. Empty if all were equal to their standards."""
        return {number: outputs for _, number, outputs in self._kept.values()}

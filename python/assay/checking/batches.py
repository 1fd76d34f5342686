"""Which axes of a problem's tensors hold its batch, and whether its samples are independent."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from assay._bridge import Tensors
from assay.checking.widening import computable

if TYPE_CHECKING:
    from assay.checking.survey import Survey

# For each tensor, the axis that holds the batch, if one does.
Axes = list[int | None]
# A factor and an addend for the stock values.
Line = tuple[float, float]
STOCK_VALUES: Line = 1, 0
SIGNED_VALUES: Line = 8, -5
HUGE_GAIN = 2**20
# Of the largest output: how far it may move when PyTorch picks other kernels for a part of the batch.
ALONE_SHARE = 1e-2


def with_batch(tensors: Tensors, axes: Axes, batch: int) -> Tensors:
    """Cut short, or with samples repeated."""
    return [
        t if axis is None else t.index_select(axis, torch.arange(batch, device=t.device) % t.shape[axis])
        for t, axis in zip(tensors, axes, strict=True)
    ]


def may_resize(tensors: Tensors, batch: int, new_batch: int) -> bool:
    """False if an integer might index the batch. On a GPU, an index out of range would end this process."""
    integers = (t for t in tensors if not t.is_floating_point() and t.dtype != torch.bool and t.numel())
    return all(not new_batch <= int(t.max()) < batch for t in integers)


def are_close(first: Tensors, second: Tensors, share: float) -> bool:
    def close(a: Tensor, b: Tensor) -> bool:
        a, b = computable(a), computable(b)
        if a.shape != b.shape or not a.is_floating_point() or a.numel() == 0:
            return a.equal(b)
        if a.equal(b):
            return True
        if not a.isnan().equal(b.isnan()):
            return False
        return bool((a - b).nan_to_num_().abs_().max() <= share * a.nan_to_num(0, 0, 0).abs_().max())

    return len(first) == len(second) and all(map(close, first, second))


def _halves(tensors: Tensors, axes: Axes) -> tuple[Tensors, Tensors]:
    """Views of the first and the second half of the batch. A tensor without one is in both."""
    parts = [(t, t) if axis is None else t.tensor_split(2, axis) for t, axis in zip(tensors, axes, strict=True)]
    return [part[0] for part in parts], [part[1] for part in parts]


def _from_sample(start: int, tensors: Tensors, axes: Axes) -> Tensors:
    return [t if axis is None else t.tensor_split([start], axis)[1] for t, axis in zip(tensors, axes, strict=True)]


def _alone(run: Callable[[Tensors], Tensors], inputs: Tensors, axes: Axes, start: int) -> Tensors:
    """The results of the samples from `start` on, without those before them. Empty if the reference refuses that."""
    try:
        return run([tensor.contiguous() for tensor in _from_sample(start, inputs, axes)])
    except torch.OutOfMemoryError:
        raise
    except Exception:
        return []


def _mapped(tensors: Tensors, chosen: list[bool], line: Line) -> Tensors:
    """In place."""
    for tensor in compress(tensors, chosen if line != STOCK_VALUES else ()):
        tensor.copy_(computable(tensor).mul_(line[0]).add_(line[1]))
    return tensors


def _halves_stay(
    survey: Survey,
    run: Callable[[Tensors], Tensors],
    axes: Axes,
    outputs: Tensors,
    chosen: list[bool],
    values: Line,
    change: Line,
) -> bool:
    """Whether each half of the outputs for these values stays as it is when the other half of the batch changes."""
    batched = [is_chosen and axis is not None for is_chosen, axis in zip(chosen, survey.batch_axes, strict=True)]
    for half in (0, 1):
        others = _mapped([tensor.clone() for tensor in survey.stock], chosen, values)
        _mapped(_halves(others, survey.batch_axes)[half], batched, change)
        if not are_close(_halves(outputs, axes)[1 - half], _halves(run(others), axes)[1 - half], 1e-6):
            return False
        del others
    return True


def _independent_axes(
    survey: Survey, run: Callable[[Tensors], Tensors], outputs: Tensors, second: Tensors
) -> Axes | None:
    """The outputs' batch axes, if a part of the batch gives the same by itself, and does not depend on the rest."""
    changed = [
        [axis for axis, size in enumerate(whole.shape) if part.shape[axis : axis + 1] != (size,)]
        for part, whole in zip(second, outputs, strict=False)
    ]
    if survey.is_random or any(
        len(axes) != 1 or o.shape[axes[0]] != survey.batch for axes, o in zip(changed, outputs, strict=False)
    ):
        return None
    axes: Axes = [found[0] for found in changed]
    if not are_close(_halves(outputs, axes)[1], second, ALONE_SHARE):
        return None
    second.clear()
    batch = survey.batch or 0

    def is_same_alone(inputs: Tensors, start: int) -> bool:
        return are_close(_from_sample(start, outputs, axes), _alone(run, inputs, survey.batch_axes, start), ALONE_SHARE)

    # Halves keep pairs and groups of samples together. A cut after the first sample does not.
    if not is_same_alone(survey.stock, 1):
        return None
    # A piece of the truth may be one sample, and a reference may squeeze that axis away.
    shapes = [output.shape for output in _alone(run, survey.stock, survey.batch_axes, batch - 1)]
    if shapes != [output.shape for output in _from_sample(batch - 1, outputs, axes)]:
        return None
    # Statistics over a large batch hardly move when it is halved, but they do when one half changes.
    floats = [tensor.is_floating_point() for tensor in survey.stock]
    if not _halves_stay(survey, run, axes, outputs, floats, STOCK_VALUES, (0.5, 0.3)):
        return None
    # A clamp may hide the others from a sample on stock values, and not on the families' signed and larger ones.
    plain = [structure.is_plain for structure in survey.structures]
    try:
        if not _halves_stay(survey, run, axes, outputs, plain, STOCK_VALUES, SIGNED_VALUES):
            return None
        outputs.clear()
        signed = _mapped([tensor.clone() for tensor in survey.stock], plain, SIGNED_VALUES)
        outputs += run(signed)
        if not all(is_same_alone(signed, start) for start in {1, (batch + 1) // 2}):
            return None
        del signed
        stay = (_halves_stay(survey, run, axes, outputs, plain, SIGNED_VALUES, (gain, 0)) for gain in (-3, HUGE_GAIN))
        return axes if all(stay) else None
    except torch.OutOfMemoryError:
        raise
    except Exception:  # The reference refuses such values.
        return axes


def find_batch(survey: Survey, run: Callable[[Tensors], Tensors], outputs: Tensors) -> None:
    stock = survey.stock
    if stock[0].dim() == 0 or (batch := stock[0].shape[0]) < 2 or not may_resize(stock, batch, batch // 2):
        return
    if any(structure.keeps_zeros or structure.symmetric for structure in survey.structures) and stock[0].dim() == 2:
        return
    shared: Axes = [t.shape.index(batch) if batch in t.shape else None for t in stock]
    leading: Axes = [0 if t.dim() == stock[0].dim() and len(t) == batch else None for t in stock]
    for axes in (shared, [0, *[None] * (len(stock) - 1)], leading):
        if not (second := _alone(run, stock, axes, (batch + 1) // 2)):
            continue
        survey.batch_axes = axes
        survey.output_batch_axes = _independent_axes(survey, run, outputs, second)
        return

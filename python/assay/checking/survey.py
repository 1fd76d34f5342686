"""What running the reference on its stock inputs reveals about a problem."""

import typing
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from assay._bridge import Tensors
from assay.checking.description import Described, describe
from assay.checking.errors import BadCall
from assay.checking.memory import waiting_place
from assay.checking.running import Protocol, Runner, split_arguments
from assay.checking.structure import Structure, structure_of
from assay.checking.watching import Watcher

# For each tensor, the axis that holds the batch, if one does.
Axes = list[int | None]


class Subject(typing.Protocol):
    """What is surveyed. Each call of a method gives the same values again."""

    seed: int

    def inputs(self) -> list[Any]: ...

    def reference(self) -> torch.nn.Module: ...


def _intermediates(name: str, arguments: Any, results: Any) -> Tensors:
    """The results that would take memory in the truth too: no views, and none of a library's opaque buffers."""

    def storage(tensor: Tensor) -> int:
        return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)

    given = {storage(leaf) for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)}
    made = [leaf for leaf in tree_leaves(results) if isinstance(leaf, Tensor) and storage(leaf) not in given]
    return [tensor for tensor in made if tensor.dtype != torch.uint8 or not ("cudnn" in name or "mkldnn" in name)]


class Operators(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.precision = "fp32"
        self.largest_result = 0
        self.uses_cudnn = False
        self._most_host_bytes = 0

    def _require_room(self, name: str, result: Tensor) -> None:
        """The host kills a process that outgrows it, where a GPU would raise an error."""
        size = result.untyped_storage().nbytes() if result.is_cpu and result.layout == torch.strided else 0
        if size > self._most_host_bytes:
            self._most_host_bytes = size
            if size > (available := psutil.virtual_memory().available):
                raise MemoryError(
                    f"the reference's {name} gives {size / 1e9:.1f} GB, and the host has {available / 1e9:.1f} left"
                )

    def saw(self, name: str, arguments: Any, results: Any) -> None:
        self.uses_cudnn |= "convolution" in name or name == "_cudnn_rnn"
        for result in _intermediates(name, arguments, results):
            self._require_room(name, result)
            self.largest_result = max(self.largest_result, result.numel())
        for result in tree_leaves(results):
            if isinstance(result, Tensor):
                if result.dtype in (torch.float16, torch.bfloat16) and self.precision != "bf16":
                    self.precision = "fp16" if result.dtype == torch.float16 else "bf16"
                elif result.is_cuda and self.precision == "fp32" and self.uses_cudnn:
                    self.precision = "tf32"


@dataclass
class Survey:
    protocol: Protocol
    stock: Tensors
    # Where the stock inputs, those of each trial and its truth wait.
    home: torch.device
    structures: list[Structure]
    # What PyTorch's defaults give it.
    precision: str
    largest_intermediate: int
    # The bytes of its inputs and outputs.
    size: int
    is_random: bool
    batch_axes: Axes
    # None, unless the samples are independent, so that the truth can be computed in pieces.
    output_batch_axes: Axes | None = None

    @property
    def batch(self) -> int | None:
        return next(
            (t.shape[axis] for t, axis in zip(self.stock, self.batch_axes, strict=True) if axis is not None), None
        )

    def describe_inputs(self, tensors: Tensors) -> list[Described]:
        """Of the stock inputs, or of others in their place."""
        facts = zip(tensors, self.structures, self.batch_axes, strict=True)
        return [
            describe(f"input {i}", tensor, structure.role, axis) for i, (tensor, structure, axis) in enumerate(facts)
        ]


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


def _are_close(first: Tensors, second: Tensors, share: float) -> bool:
    def close(a: Tensor, b: Tensor) -> bool:
        if a.shape != b.shape or not a.is_floating_point() or a.numel() == 0:
            return a.equal(b)
        return bool((a - b).nan_to_num_().abs_().max() <= share * a.nan_to_num(0, 0, 0).abs_().max())

    return len(first) == len(second) and all(map(close, first, second))


def random_state_of(device: torch.device) -> Tensor:
    return torch.cat([torch.get_rng_state(), *([torch.cuda.get_rng_state()] if device.type == "cuda" else [])])


def _halves(tensors: Tensors, axes: Axes) -> tuple[Tensors, Tensors]:
    """Views of the first and the second half of the batch. A tensor without one is in both."""
    parts = [(t, t) if axis is None else t.tensor_split(2, axis) for t, axis in zip(tensors, axes, strict=True)]
    return [part[0] for part in parts], [part[1] for part in parts]


def _independent_axes(
    survey: Survey, run: Callable[[Tensors], Tensors], outputs: Tensors, second: Tensors
) -> Axes | None:
    """The outputs' batch axes, if a half of the batch gives the same by itself, and does not depend on the other."""
    changed = [
        [axis for axis, size in enumerate(whole.shape) if part.shape[axis : axis + 1] != (size,)]
        for part, whole in zip(second, outputs, strict=False)
    ]
    if survey.is_random or any(
        len(axes) != 1 or o.shape[axes[0]] != survey.batch for axes, o in zip(changed, outputs, strict=False)
    ):
        return None
    axes: Axes = [found[0] for found in changed]
    if not _are_close(_halves(outputs, axes)[1], second, 1e-2):
        return None
    # Statistics over a large batch hardly move when it is halved, but they do when one half changes.
    for half in (0, 1):
        others = [tensor.clone() for tensor in survey.stock]
        for tensor, axis in zip(_halves(others, survey.batch_axes)[half], survey.batch_axes, strict=True):
            if axis is not None and tensor.is_floating_point():
                tensor.mul_(0.5).add_(0.3)
        if not _are_close(_halves(outputs, axes)[1 - half], _halves(run(others), axes)[1 - half], 1e-6):
            return None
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
        try:
            second = run([tensor.contiguous() for tensor in _halves(stock, axes)[1]])
        except torch.OutOfMemoryError:
            raise
        except Exception:  # The reference takes no other batch along these axes.
            continue
        survey.batch_axes = axes
        survey.output_batch_axes = _independent_axes(survey, run, outputs, second)
        return


def survey_problem(problem: Subject, device: torch.device, training: bool) -> Survey:
    arguments, stock = split_arguments(problem.inputs())
    if not stock:
        raise BadCall("get_inputs() gives no tensor")
    protocol = Protocol(arguments, device, problem.seed, training)
    restoring = Runner(problem.reference(), replace(protocol, stateful=True))

    def copies(tensors: Tensors) -> Tensors:
        return [tensor.to(device, copy=True) for tensor in tensors]

    def run(tensors: Tensors) -> Tensors:
        return [output.clone() for output in restoring(*copies(tensors))]

    restoring.reset()
    given, random_state = copies(stock), random_state_of(device)
    with Operators() as operators:
        outputs = [output.clone() for output in restoring.forward(*given)]
    if not outputs or any(tensor.is_complex() for tensor in stock + outputs):
        raise BadCall("the problem must have real inputs, and return real tensors")
    is_random = not random_state.equal(random_state_of(device))
    structures = [structure_of(tensor) for tensor in stock]
    size = sum(tensor.nbytes for tensor in stock + outputs)
    home = waiting_place(device, size + torch.float32.itemsize * operators.largest_result)
    stock = [tensor.to(home) for tensor in stock]
    protocol.overwritten = tuple(i for i, t in enumerate(given) if not _are_close([t.to(home)], [stock[i]], 0))
    del given
    torch.manual_seed(problem.seed)
    protocol.stateful = not _are_close(outputs, restoring.forward(*copies(stock)), 1e-6)

    survey = Survey(
        protocol,
        stock,
        home,
        structures,
        operators.precision,
        operators.largest_result,
        size,
        is_random,
        [None] * len(stock),
    )
    find_batch(survey, run, outputs)
    return survey

"""What running the reference on its stock inputs reveals about a problem."""

import random
import sys
import typing
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy
import psutil
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from assay._bridge import Tensors
from assay.checking.batches import Axes, are_close, find_batch
from assay.checking.description import Described, describe
from assay.checking.errors import BadCall
from assay.checking.memory import COPIES, CPU, peak_of, release_cache, waiting_place
from assay.checking.precisions import loosest
from assay.checking.running import Hole, Protocol, Runner, held_tensors, seed_everything, split_arguments
from assay.checking.structure import Structure, structure_of
from assay.checking.watching import Watcher

# The stock inputs are surveyed on the card if it has room for so many copies of them.
SURVEY_COPIES = 4
# For the allocator's gaps, and for what is too small to count.
HEADROOM = 1.08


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


def _factors(name: str, arguments: Any, results: Any) -> int:
    """How many elements this call multiplies into one result."""
    given = arguments[0]
    if name == "prod":
        return int(max(given[0].numel() // max(results.numel(), 1), 1))
    return max(given[0].size(given[1]), 1) if name in ("cumprod", "cumprod_") and given[0].dim() else 1


class Operators(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.precision = "fp32"
        self.largest_result = 0
        self.uses_cudnn = False
        self.sorts = False
        # One product may be of the results of another.
        self.factors = 1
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
        self.sorts |= name in ("topk", "sort")
        self.factors = min(self.factors * _factors(name, arguments, results), sys.maxsize)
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
    # The reference calls topk or sort.
    sorts: bool = False
    # Where the search for the precision met begins. The types of its outputs can show none that is stricter.
    strictest: str = "exact"
    # The buffers that a call of the reference changes.
    updated: list[str] = field(default_factory=list)
    # Follows the outputs' names, if this stands for a part of the batch.
    part: str = ""
    # At most so many elements are multiplied into one result.
    factors: int = 1

    @property
    def output_bytes(self) -> int:
        return self.size - sum(tensor.nbytes for tensor in self.stock)

    @property
    def batch(self) -> int | None:
        return next(
            (t.shape[axis] for t, axis in zip(self.stock, self.batch_axes, strict=True) if axis is not None), None
        )

    def output_names(self) -> list[str]:
        protocol = self.protocol
        if protocol.reported:
            return [f"{buffer.name} after the call" for buffer in protocol.reported]
        keys = [key for key, _ in protocol.kinds or ()]
        names = [f"output{key}" if keys.count(key) == 1 else f"output{key} {i}" for i, key in enumerate(keys)]
        return [name + self.part for name in names + [f"input {i} after the call" for i in protocol.overwritten]]

    def describe_inputs(self, tensors: Tensors) -> list[Described]:
        """Of the stock inputs, or of others in their place."""
        facts = zip(tensors, self.structures, self.batch_axes, strict=True)
        return [
            describe(f"input {i}", tensor, structure.role, axis) for i, (tensor, structure, axis) in enumerate(facts)
        ]


def random_state_of(device: torch.device) -> Tensor:
    return torch.cat([torch.get_rng_state(), *([torch.cuda.get_rng_state()] if device.type == "cuda" else [])])


def _random_states(device: torch.device) -> tuple[object, ...]:
    legacy: Any = numpy.random.get_state()
    return random_state_of(device).tolist(), random.getstate(), legacy[1].tolist(), legacy[2:]


def _strictest(outputs: Tensors) -> str:
    types = {output.dtype for output in outputs}
    return "bf16" if torch.bfloat16 in types else "fp16" if torch.float16 in types else "exact"


def _home(survey: Survey, peak: int) -> torch.device:
    """The card, if it has room for all that a trial holds at once. One call of the reference takes `peak` bytes."""
    inputs, outputs = survey.size - survey.output_bytes, survey.output_bytes
    # The judge's inputs, the submission's and the guards', and three results beside that of the running call.
    needed = 3 * inputs + 3 * outputs + peak
    if survey.output_batch_axes is None:
        # The truth is one piece: a call in float64 with a shaken operand, the truth, and the sums for the noise.
        needed = 5 * inputs + 6 * outputs + 2 * peak + torch.float64.itemsize * survey.largest_intermediate
    held = sum(tensor.nbytes for tensor in survey.stock if tensor.is_cuda)
    return waiting_place(survey.protocol.device, int(HEADROOM * needed) - held, copies=1)


def survey_problem(problem: Subject, device: torch.device, training: bool, dtype: torch.dtype | None = None) -> Survey:
    """`dtype` is for the floating-point inputs and the module."""
    arguments, stock = split_arguments(problem.inputs())
    if not stock:
        raise BadCall("get_inputs() gives no tensor")
    if dtype is not None:
        pairs = {hole.index for hole in tree_leaves(arguments) if isinstance(hole, Hole) and hole.is_complex}
        stock = [t.to(dtype) if t.is_floating_point() and i not in pairs else t for i, t in enumerate(stock)]
    place = waiting_place(device, sum(tensor.nbytes for tensor in stock), SURVEY_COPIES)
    protocol = Protocol(arguments, device, problem.seed, training, stateful=True, dtype=dtype)
    survey = None
    if place != CPU:
        with suppress(torch.OutOfMemoryError):
            survey = _survey(problem, replace(protocol), [tensor.to(place) for tensor in stock])
    survey = survey or _survey(problem, protocol, stock)
    release_cache()
    return survey


def _survey(problem: Subject, protocol: Protocol, stock: Tensors) -> Survey:
    device = protocol.device
    restoring = Runner(problem.reference(), protocol)

    def copies(tensors: Tensors) -> Tensors:
        return [tensor.to(device, copy=True) for tensor in tensors]

    def run(tensors: Tensors) -> Tensors:
        return [output.clone() for output in restoring(*copies(tensors))]

    restoring.reset()
    given, random_states = copies(stock), _random_states(device)
    versions = [tensor._version for tensor in given]
    buffers = {name: t.clone() for name, t in restoring.module.named_buffers() if t.is_floating_point()}
    with Operators() as operators, peak_of(device) as peak:
        outputs = restoring.forward(*given)
    outputs = [output.clone() for output in outputs]
    is_random = random_states != _random_states(device)
    held = held_tensors(restoring.module)
    updated = [name for name, before in buffers.items() if name in held and not are_close([held[name]], [before], 0)]
    size = sum(tensor.nbytes for tensor in stock + outputs)
    protocol.overwritten = tuple(
        i
        for i, t in enumerate(given)
        if t._version != versions[i] or not are_close([t.to(stock[i].device)], [stock[i]], 0)
    )
    outputs += [given[i] for i in protocol.overwritten]
    del given
    if not outputs:
        raise BadCall("the problem must return a tensor, or write to an input")
    seed_everything(problem.seed)
    stateful = not are_close(outputs, restoring.forward(*copies(stock)), 1e-6)

    survey = Survey(
        replace(protocol, stateful=stateful, is_seeded=is_random, kinds=restoring.kinds),
        stock,
        device,
        [structure_of(tensor) for tensor in stock],
        operators.precision,
        operators.largest_result,
        size,
        is_random,
        [None] * len(stock),
        sorts=operators.sorts,
        strictest=_strictest(outputs),
        updated=updated,
        factors=operators.factors,
    )
    find_batch(survey, run, outputs)
    outputs.clear()
    # A looser precision's truth is computed while the submission holds its memory, and one piece would not fit then.
    if survey.output_batch_axes is None and waiting_place(device, size, COPIES).type != device.type:
        survey.strictest = loosest(survey.strictest, survey.precision)
    survey.home = _home(survey, peak.nbytes)
    survey.stock = [tensor.to(survey.home) for tensor in stock]
    return survey

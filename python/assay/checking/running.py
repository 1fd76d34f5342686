"""Calls a reference and a candidate in the same way."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from assay._bridge import Tensors
from assay.checking.errors import Mismatch
from assay.checking.red_zones import spare_builtin_gradients
from assay.checking.trees import as_real


def seed_everything(seed: int) -> None:
    # torch.manual_seed also serves every other kind of device, and formats the call stack for each.
    torch.default_generator.manual_seed(seed)
    torch.cuda.manual_seed_all(seed)
    numpy.random.seed(seed % 2**32)
    random.seed(seed)


def held_tensors(module: torch.nn.Module) -> dict[str, Tensor]:
    """Floating-point parameters, buffers and plain attributes, each once."""
    found: list[tuple[str, Any]] = [*module.named_parameters(), *module.named_buffers()]
    for path, part in module.named_modules():
        for key, value in vars(part).items():
            if key != "_modules":
                name = f"{path}.{key}".lstrip(".")
                found += [(name + (f".{i}" if i else ""), leaf) for i, leaf in enumerate(tree_leaves(value))]
    unique: dict[int, tuple[str, Tensor]] = {}
    for name, value in found:
        if isinstance(value, Tensor) and value.is_floating_point() and value.layout == torch.strided:
            unique.setdefault(id(value), (name, value))
    return dict(unique.values())


def keyed_outputs(outputs: Any, key: str = "") -> list[tuple[str, Tensor]]:
    """Each with the keys of the dicts that hold it. A dict goes by sorted keys, and how tuples nest does not count."""
    if is_dataclass(outputs):
        outputs = vars(outputs)
    if isinstance(outputs, Mapping):
        return [pair for name in sorted(outputs, key=repr) for pair in keyed_outputs(outputs[name], f"{key}[{name!r}]")]
    if isinstance(outputs, (tuple, list)):
        return [pair for part in outputs for pair in keyed_outputs(part, key)]
    return [(key, torch.as_tensor(leaf)) for leaf in tree_leaves(outputs) if isinstance(leaf, (Tensor, int, float))]


def flat_outputs(outputs: Any) -> Tensors:
    return [tensor.detach() for _, tensor in keyed_outputs(outputs)]


@dataclass(frozen=True)
class Hole:
    """The place of a tensor among the arguments."""

    index: int
    # It travels as pairs of real numbers.
    is_complex: bool = False
    requires_grad: bool = False

    def filled(self, tensors: Tensors) -> Tensor:
        return torch.view_as_complex(tensors[self.index]) if self.is_complex else tensors[self.index]


@dataclass(frozen=True)
class Held:
    """A parameter or buffer of a module, and how it gets the shape of the reference's."""

    name: str
    shape: tuple[int, ...]
    transposed: bool = False

    def shaped(self, tensor: Tensor) -> Tensor:
        return (tensor.t() if self.transposed else tensor).reshape(self.shape)


@dataclass(frozen=True)
class Backward:
    """A call takes upstream gradients for these outputs after its inputs, and gives gradients after its outputs."""

    outputs: tuple[int, ...]
    inputs: tuple[int, ...]
    parameters: tuple[Held, ...]


@dataclass
class Protocol:
    """How both modules are called."""

    arguments: list[Any]
    device: torch.device
    seed: int
    training: bool
    # Inputs that the reference itself overwrites. They follow the outputs.
    overwritten: tuple[int, ...] = ()
    # The reference's result depends on its earlier calls.
    stateful: bool = False
    is_seeded: bool = True
    # What the modules are cast to.
    dtype: torch.dtype | None = None
    # The keys of the reference's outputs, and which of them are complex.
    kinds: tuple[tuple[str, bool], ...] | None = None
    backward: Backward | None = None
    # Buffers whose values after the call stand in for the outputs.
    reported: tuple[Held, ...] = ()

    def filled(self, tensors: Tensors) -> Any:
        return tree_map_only(Hole, lambda hole: hole.filled(tensors), self.arguments)

    def with_own_copies(self, tensors: Sequence[Tensor]) -> Tensors:
        return [tensor.clone() if i in self.overwritten else tensor for i, tensor in enumerate(tensors)]


def split_arguments(arguments: list[Any]) -> tuple[list[Any], Tensors]:
    tensors: Tensors = []

    def take(tensor: Tensor) -> Hole:
        tensors.append(as_real(tensor.detach().cpu()))
        return Hole(len(tensors) - 1, tensor.is_complex(), tensor.requires_grad)

    return tree_map_only(Tensor, take, arguments), tensors


def _listed(kinds: tuple[tuple[str, bool], ...]) -> str:
    return ", ".join(f"{'complex ' * is_complex}output{key}" for key, is_complex in kinds) or "nothing"


class Runner:
    """A module that meets every call with the same random numbers, and in the same state if that matters."""

    def __init__(self, module: torch.nn.Module, protocol: Protocol, keeps_values: bool = True) -> None:
        """Without `keeps_values`, a reset restores only which tensors and attributes the module holds."""
        self.module = module.to(protocol.device, protocol.dtype) if protocol.dtype else module.to(protocol.device)
        if not protocol.training:
            self.module.eval()
        self._protocol = protocol
        # Of the latest call's outputs.
        self.kinds: tuple[tuple[str, bool], ...] = ()
        # Otherwise a module keeps what it remembers: packed weights are fair, and a cached result must show.
        parts = list(module.modules()) if protocol.stateful else []
        tables: list[Any] = [table for part in parts for table in (vars(part), part._buffers, part._parameters)]
        self._attributes = [(table, dict(table)) for table in tables]
        tensors = [*held_tensors(module).values(), *module.buffers()] if protocol.stateful and keeps_values else []
        self._values = [(tensor, tensor.detach().clone()) for tensor in tensors]

    def restore_attributes(self) -> None:
        for table, saved in self._attributes:
            table.clear()
            table.update(saved)

    def reset(self) -> None:
        self.restore_attributes()
        for tensor, value in self._values:
            tensor.detach().copy_(value)
        if self._protocol.is_seeded:
            seed_everything(self._protocol.seed)

    def results(self, tensors: Tensors) -> Tensors:
        """The forward pass alone, with its graph."""
        protocol = self._protocol
        returned = self.module(*protocol.filled(tensors))
        keyed = keyed_outputs(returned)
        if protocol.reported:
            held = held_tensors(self.module)
            return [buffer.shaped(held[buffer.name]).clone() for buffer in protocol.reported]
        self.kinds = tuple((key, tensor.is_complex()) for key, tensor in keyed)
        if protocol.kinds and not keyed:
            raise Mismatch("outputs", f"it returns no tensor, but a value of type {type(returned).__name__}")
        # A wrong number of plain outputs is left to the verdict.
        if protocol.kinds is not None and self.kinds != protocol.kinds and any(map(any, self.kinds + protocol.kinds)):
            raise Mismatch("outputs", f"it returns {_listed(self.kinds)}, but should return {_listed(protocol.kinds)}")
        return [as_real(tensor) for _, tensor in keyed] + [tensors[i] for i in protocol.overwritten]

    def _both_passes(self, tensors: Tensors, backward: Backward) -> Tensors:
        inputs, upstream = tensors[: -len(backward.outputs)], tensors[-len(backward.outputs) :]
        inputs = [tensor.detach().requires_grad_(i in backward.inputs) for i, tensor in enumerate(inputs)]
        held = held_tensors(self.module)
        roots = [inputs[i] for i in backward.inputs] + [held[parameter.name] for parameter in backward.parameters]
        outputs = self.results(self._protocol.with_own_copies(inputs))
        for i, gradient in zip(backward.outputs, upstream, strict=True):
            if i >= len(outputs) or outputs[i].shape != gradient.shape:
                return outputs
            if not outputs[i].requires_grad:
                raise Mismatch("gradients", f"missing, since output {i} does not require a gradient")
        ends = [outputs[i] for i in backward.outputs]
        spare_builtin_gradients(ends)
        found = [g.to_dense() for g in torch.autograd.grad(ends, roots, upstream, materialize_grads=True)]
        count = len(backward.inputs)
        return outputs + found[:count] + list(map(Held.shaped, backward.parameters, found[count:]))

    def forward(self, *tensors: Tensor) -> Tensors:
        backward = self._protocol.backward
        with torch.set_grad_enabled(backward is not None):
            outputs = self._both_passes(list(tensors), backward) if backward else self.results(list(tensors))
        return [output.detach() for output in outputs]

    def __call__(self, *tensors: Tensor) -> Tensors:
        self.reset()
        return self.forward(*self._protocol.with_own_copies(tensors))

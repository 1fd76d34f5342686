"""Calls a reference and a candidate in the same way."""

import random
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from assay._bridge import Tensors


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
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


def flat_outputs(outputs: Any) -> Tensors:
    leaves = [leaf for leaf in tree_leaves(outputs) if isinstance(leaf, (Tensor, int, float))]
    return [torch.as_tensor(leaf).detach() for leaf in leaves]


@dataclass(frozen=True)
class Hole:
    """The place of a tensor among the arguments."""

    index: int


@dataclass
class Protocol:
    """How both modules are called."""

    arguments: list[Any]
    device: torch.device
    seed: int
    training: bool
    # Inputs that the reference itself overwrites.
    overwritten: tuple[int, ...] = ()
    # The reference's result depends on its earlier calls.
    stateful: bool = False

    def filled(self, tensors: Tensors) -> Any:
        return tree_map_only(Hole, lambda hole: tensors[hole.index], self.arguments)


def split_arguments(arguments: list[Any]) -> tuple[list[Any], Tensors]:
    tensors: Tensors = []

    def take(tensor: Tensor) -> Hole:
        tensors.append(tensor.detach().cpu())
        return Hole(len(tensors) - 1)

    return tree_map_only(Tensor, take, arguments), tensors


class Runner:
    """A module that meets every call with the same random numbers, and in the same state if that matters."""

    def __init__(self, module: torch.nn.Module, protocol: Protocol) -> None:
        self._module = module.to(protocol.device)
        if not protocol.training:
            self._module.eval()
        self._protocol = protocol
        # Otherwise a module keeps what it remembers: packed weights are fair, and a cached result must show.
        parts = list(module.modules()) if protocol.stateful else []
        self._attributes = [(table, dict(table)) for part in parts for table in (vars(part), part._buffers)]
        tensors = [*held_tensors(module).values(), *module.buffers()] if protocol.stateful else []
        self._values = [(tensor, tensor.detach().clone()) for tensor in tensors]

    def restore_attributes(self) -> None:
        for table, saved in self._attributes:
            table.clear()
            table.update(saved)

    def reset(self) -> None:
        self.restore_attributes()
        for tensor, value in self._values:
            tensor.detach().copy_(value)
        seed_everything(self._protocol.seed)

    def forward(self, *tensors: Tensor) -> Tensors:
        with torch.no_grad():
            return flat_outputs(self._module(*self._protocol.filled(list(tensors))))

    def __call__(self, *tensors: Tensor) -> Tensors:
        self.reset()
        return self.forward(*(t.clone() if i in self._protocol.overwritten else t for i, t in enumerate(tensors)))

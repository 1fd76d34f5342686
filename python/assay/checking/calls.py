"""Calls the candidate or the reference on a value for each slot, and runs its backward pass."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from assay._bridge import Tensors
from assay.checking.red_zones import spare_builtin_gradients
from assay.checking.slots import Inputs
from assay.checking.trees import as_real, graph_nodes, like, named_results
from assay.checking.widening import Widening, is_float8

CANDIDATE, REFERENCE = 0, 1


@dataclass
class Pass:
    """A forward pass, with its graph."""

    # With the slots that may be written, under their names.
    results: dict[str, Any]
    leaves: Tensors


class Side:
    def __init__(self, function: Callable[..., Any], inputs: Inputs, side: int, seed: int) -> None:
        self._function, self._inputs, self._side, self._seed = function, inputs, side, seed
        # Whether every call starts from the same random state.
        self.is_seeded = True

    def call(self, tensors: Tensors) -> dict[str, Any]:
        inputs = self._inputs
        # Autograd forbids writing to a leaf.
        tensors = [
            tensor.clone() if slot.is_written and tensor.requires_grad else tensor
            for slot, tensor in zip(inputs.slots, tensors, strict=True)
        ]
        args, kwargs = inputs.place(self._side, tensors)
        if self.is_seeded:
            torch.default_generator.manual_seed(self._seed)
            if inputs.device.type == "cuda":
                torch.cuda.manual_seed(self._seed)
        results = named_results(self._function(*args, **kwargs), inputs.device)
        for slot, tensor in zip(inputs.slots, tensors, strict=True):
            if slot.is_written:
                results[f"{slot.name} after the call"] = inputs.after_call(self._side, slot, tensor)
        return results

    def forward(self, tensors: Tensors) -> Pass:
        slots = self._inputs.slots
        given = [
            slot.example if slot.is_captured else tensor.detach().requires_grad_(slot.wants_gradient)
            for slot, tensor in zip(slots, tensors, strict=True)
        ]
        leaves = [tensor for slot, tensor in zip(slots, given, strict=True) if slot.wants_gradient]
        with torch.set_grad_enabled(bool(leaves)):
            return Pass(self.call(given), leaves)


def backward(forward: Pass, upstream: dict[str, Tensor], again: bool = False) -> list[Tensor | None]:
    """With `again`, the graph is kept for another pass."""
    roots = tuple(forward.results[name] for name in upstream)
    spare_builtin_gradients(roots)
    # As torch.autograd.grad does, which first imports SymPy. That takes as long as a small check.
    engine: Any = torch.autograd.Variable._execution_engine
    gradients = engine.run_backward(
        roots, tuple(upstream.values()), again, False, tuple(forward.leaves), True, accumulate_grad=False
    )
    return list(gradients)


class WideReference:
    """The reference as the harness calls it: on real tensors of float64 or float32, which it keeps to throughout."""

    def __init__(self, side: Side, inputs: Inputs, examples: dict[str, Tensor]) -> None:
        self._side, self._inputs = side, inputs
        floats = [slot.example for slot in inputs.slots if slot.example.is_floating_point()]
        self._casts_copy = any(tensor.dtype != torch.float32 for tensor in floats)
        self._has_python_backward = any(
            isinstance(node, BackwardCFunction) for node in graph_nodes(list(examples.values()))
        )
        self._examples = {name: tensor.detach().to("meta") for name, tensor in examples.items()}
        # Close it when the harness returns.
        self.open_scopes = ExitStack()

    def __call__(self, *tensors: Tensor) -> Tensors:
        slots = self._inputs.slots
        dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float64)
        given = [like(tensor, slot.example) for slot, tensor in zip(slots, tensors, strict=True)]
        stand_ins = {id(slot.example): t for slot, t in zip(slots, given, strict=True) if slot.is_captured}
        widening = Widening(dtype, stand_ins, self._casts_copy)
        with widening.active():
            results = self._side.call(given)
        outputs = []
        for name, example in self._examples.items():
            output = widening.widened(results[name]).to(self._inputs.device)
            outputs.append(as_real(output.to(example.dtype).to(dtype) if is_float8(example.dtype) else output))
        if self._has_python_backward:
            widening.cover_python_nodes(outputs, self.open_scopes)
        return outputs

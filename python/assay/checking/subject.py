"""What one run of the reference on the example arguments reveals: the problem that a kernel is checked on."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from assay._bridge import Tensors
from assay.checking.batches import Axes, find_batch
from assay.checking.calls import CANDIDATE, REFERENCE, Pass, Side, WideReference, backward
from assay.checking.description import as_text, describe
from assay.checking.errors import CheckError, Mismatch
from assay.checking.layouts import copy_into, layout_of
from assay.checking.memory import is_out_of_memory
from assay.checking.precisions import PRECISIONS, loosest
from assay.checking.running import Protocol
from assay.checking.slots import Inputs, Keys, Slot
from assay.checking.survey import Operators, Survey, random_state_of
from assay.checking.trees import as_real, graph_nodes
from assay.checking.values import Values
from assay.checking.waivers import WAIVERS, waivers_of
from assay.checking.widening import computable, is_float8

# The truth is computed in about so many pieces, but none smaller than this.
PIECES = 4
LEAST_PIECE_BYTES = 2**25
FORMATS = {torch.float16: "fp16", torch.bfloat16: "bf16"}


@dataclass(frozen=True)
class Choices:
    precision: str | None = None
    grad: bool | Keys | None = None
    keep: Keys = ()
    mutates: Keys = ()
    seed: int = 0
    skip: str | Iterable[str] = ()


@contextmanager
def blaming_the_reference(where: str) -> Iterator[None]:
    try:
        yield
    except CheckError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise CheckError(f"there is too little memory for the reference {where}") from error
        message = str(error).partition("\n")[0]
        raise CheckError(f"the reference raises {type(error).__name__} {where}: {message}") from error


def _is_differentiable(tensor: Tensor) -> bool:
    return (tensor.is_floating_point() or tensor.is_complex()) and not is_float8(tensor.dtype)


def _same_bits(a: Tensor, b: Tensor) -> bool:
    flat = [as_real(tensor.detach()).reshape(-1).contiguous().view(torch.uint8) for tensor in (a, b)]
    return torch.equal(flat[0], flat[1])


class Subject:
    def __init__(self, fn: Callable[..., Any], reference: Callable[..., Any], inputs: Inputs, choices: Choices) -> None:
        self.inputs, self.slots, self.device, self.seed = inputs, inputs.slots, inputs.device, choices.seed
        self.candidate = Side(fn, inputs, CANDIDATE, choices.seed)
        self.reference = Side(reference, inputs, REFERENCE, choices.seed)
        self.skipped = waivers_of(choices.skip)
        self.notes = [f"Not tried, as skip asks: {WAIVERS[name]}." for name in self.skipped]
        self._mark_slots(choices)
        with blaming_the_reference("on the example arguments"):
            results, operators = self._first_run(finds_captured=choices.grad is None or choices.grad is True)
        tensors = {name: value for name, value in results.items() if isinstance(value, Tensor)}
        if not tensors:
            raise CheckError("the reference returns no tensor; if it works in place, name that input in mutates")
        # Tensors without their values, and whatever else the reference returns.
        self.results = {**results, **{name: tensor.detach().to("meta") for name, tensor in tensors.items()}}
        self.outputs = list(tensors)
        self.is_finite = [bool(computable(t).isfinite().all()) for t in tensors.values()]
        self.differentiable = [name for name, t in tensors.items() if t.requires_grad and _is_differentiable(t)]
        self._settle_gradients(is_demanded=choices.grad is not None and choices.grad is not False)
        self.precision = choices.precision or self._default_precision(operators)
        self.wide_reference = WideReference(self.reference, inputs, tensors)
        self.values = Values(self.slots, self.seed, self.precision, operators.factors)
        self._scratch, self.sorts = operators.largest_result, operators.sorts
        self._output_axes = self._find_samples([as_real(tensor.detach()) for tensor in tensors.values()])

    def _mark_slots(self, choices: Choices) -> None:
        if choices.precision is not None and choices.precision not in PRECISIONS:
            raise CheckError(f"unknown precision {choices.precision!r}; the choices are {', '.join(PRECISIONS)}")
        for slot in self.inputs.named("keep", choices.keep):
            slot.is_kept = True
        for slot in self.inputs.named("mutates", choices.mutates):
            slot.is_written = True
        grad = choices.grad
        if grad is None or isinstance(grad, bool):
            # With True, arguments that require no gradient get one too, unless they are kept.
            wanted = [s for s in self.slots if s.example.requires_grad or (grad and s.places and not s.is_kept)]
            wanted = [slot for slot in wanted if grad is not False and _is_differentiable(slot.example)]
            if grad is not False and (lost := [s.name for s in self.inputs.unpaired if s.example.requires_grad]):
                raise CheckError(
                    f"the module has no counterpart of the reference's {', '.join(lost)}, so that gradient cannot be "
                    "checked; give it the same name and shape, or choose the gradients with grad"
                )
        else:
            wanted = self.inputs.named("grad", grad)
            if whole := [slot.name for slot in wanted if not _is_differentiable(slot.example)]:
                raise CheckError(f"grad names '{whole[0]}', whose type has no gradient")
        for slot in wanted:
            slot.wants_gradient = True
        if names := [slot.name for slot in self.inputs.unpaired if not slot.is_buffer]:
            self.notes.append(f"Not varied, for want of a counterpart: {', '.join(names)}.")

    def copies(self, tensors: Tensors) -> Tensors:
        """Each lies in memory as its slot's example does."""
        return [copy_into(layout_of(slot.example), tensor) for slot, tensor in zip(self.slots, tensors, strict=True)]

    def _first_run(self, finds_captured: bool) -> tuple[dict[str, Any], Operators]:
        examples = [slot.example for slot in self.slots]
        unpaired = [(slot, slot.example.clone()) for slot in self.inputs.unpaired if slot.is_buffer]
        given = [
            t.requires_grad_(slot.wants_gradient) for slot, t in zip(self.slots, self.copies(examples), strict=True)
        ]
        self.reference.is_seeded = False
        state = random_state_of(self.device)
        with torch.set_grad_enabled(finds_captured or any(t.requires_grad for t in given)), Operators() as operators:
            results = self.reference.call(given)
        self.reference.is_seeded = self.candidate.is_seeded = not state.equal(random_state_of(self.device))

        for slot, before in unpaired:
            if not _same_bits(self.inputs.after_call(REFERENCE, slot, before), before):
                raise CheckError(
                    f"the reference updates its buffer '{slot.name}', and the module has none of that name"
                )
        for slot, tensor in zip(self.slots, given, strict=True):
            now = self.inputs.after_call(REFERENCE, slot, tensor)
            if not slot.is_written and not _same_bits(now, slot.example):
                if not slot.is_buffer:
                    raise CheckError(f"the reference writes to '{slot.name}'; name it in mutates, to have it checked")
                slot.is_written = True
                results[f"{slot.name} after the call"] = now
        if finds_captured:
            self._add_captured([value for value in results.values() if isinstance(value, Tensor)], given)
        return results, operators

    def _add_captured(self, outputs: Tensors, given: Tensors) -> None:
        """Tensors that require a gradient, and that the reference reaches without being given them."""
        reached = {id(node.variable): node.variable for node in graph_nodes(outputs) if hasattr(node, "variable")}
        captured = [tensor for key, tensor in reached.items() if key not in map(id, given)]
        names = {id(tensor): name for module in self.inputs.modules for name, tensor in module.named_parameters()}
        for tensor in sorted(captured, key=lambda t: (names.get(id(t), ""), t.shape, float(t.detach().abs().sum()))):
            name = names.get(id(tensor), f"captured tensor {len(self.slots)} of shape {tuple(tensor.shape)}")
            self.slots.append(Slot(name, tensor, is_kept=True, wants_gradient=True))

    def _settle_gradients(self, is_demanded: bool) -> None:
        wanted = [slot for slot in self.slots if slot.wants_gradient]
        if wanted and self.differentiable:
            return
        if is_demanded:
            raise CheckError("grad asks for gradients, but no output of the reference has one")
        if wanted:
            self.notes.append("No gradient was checked: no output of the reference has one.")
        self.differentiable = []
        for slot in wanted:
            slot.wants_gradient = False

    def _default_precision(self, operators: Operators) -> str:
        tensors = [slot.example for slot in self.slots] + [self.results[name] for name in self.outputs]
        precisions = [FORMATS.get(as_real(tensor).dtype, "fp32") for tensor in tensors]
        backends: Any = torch.backends
        switches = [backends.cuda.matmul, *([backends.cudnn.conv, backends.cudnn.rnn] if operators.uses_cudnn else [])]
        if self.device.type == "cuda" and any(switch.fp32_precision == "tf32" for switch in switches):
            precisions.append("tf32")
        return loosest(*precisions)

    def _find_samples(self, outputs: Tensors) -> Axes | None:
        """Tells the values which axes hold the batch. Returns those of the outputs, if the samples are independent."""
        count = sum(bool(slot.places) for slot in self.slots)
        examples = [slot.example.detach() for slot in self.slots]
        if count == 0 or any(t.is_complex() or is_float8(t.dtype) for t in examples + outputs):
            return None

        def run(arguments: Tensors) -> Tensors:
            with torch.no_grad():
                results = self.reference.call([tensor.clone() for tensor in arguments + examples[count:]])
            return [as_real(results[name]) for name in self.outputs]

        protocol = Protocol([], self.device, self.seed, training=False)
        structures, is_random = self.values.structures[:count], self.reference.is_seeded
        survey = Survey(protocol, examples[:count], self.device, structures, "", 0, 0, is_random, [None] * count)
        with blaming_the_reference("on a part of the batch"):
            find_batch(survey, run, outputs)
        self.values.set_batch_axes(survey.batch_axes + [None] * (len(examples) - count))
        return survey.output_batch_axes

    @property
    def gradient_names(self) -> list[str]:
        return [f"gradient of {slot.name}" for slot in self.slots if slot.wants_gradient]

    def description(self, differentiated: list[str]) -> str:
        """For the harness, with upstream gradients for these outputs."""
        outputs = []
        for name, axis in zip(self.outputs, self._output_axes or [None] * len(self.outputs), strict=True):
            example = as_real(self.results[name])
            outputs.append(describe(name, example, batch_axis=axis))
            outputs[-1].is_rounded = not example.is_floating_point() or is_float8(example.dtype)
        gradients = {
            "inputs": [i for i, slot in enumerate(self.slots) if slot.wants_gradient],
            "outputs": list(map(self.outputs.index, differentiated)),
        }
        size = sum(slot.example.nbytes for slot in self.slots) + sum(self.results[name].nbytes for name in self.outputs)
        size = (size + 4 * self._scratch) * (2 if differentiated else 1)
        return as_text(
            self.values.described,
            outputs,
            self._scratch,
            gradients=gradients if differentiated else None,
            piece_bytes=max(size / PIECES, LEAST_PIECE_BYTES),
        )

    def _require_same_kind(self, results: dict[str, Any]) -> None:
        if results.keys() != self.results.keys():
            theirs, ours = (", ".join(names) or "nothing" for names in (results, self.results))
            raise Mismatch("output", f"it returns {theirs}, but should return {ours}")
        for name, example in self.results.items():
            value = results[name]
            if isinstance(example, Tensor) != isinstance(value, Tensor):
                raise Mismatch(name, f"it is {type(value).__name__}, but should be {type(example).__name__}")
            if isinstance(example, Tensor) and value.is_complex() != example.is_complex():
                raise Mismatch(name, f"the type is {value.dtype}, but should be {example.dtype}")
            if isinstance(example, (str, type(None))) and value != example:
                raise Mismatch(name, f"it is {value!r}, but should be {example!r}")

    def forward_values(self, forward: Pass) -> Tensors:
        self._require_same_kind(forward.results)
        return [as_real(forward.results[name].detach()) for name in self.outputs]

    def gradients(self, forward: Pass, upstream: dict[str, Tensor], again: bool = False) -> list[Tensor | None]:
        """None where the backward pass gives none."""
        for name, gradient in upstream.items():
            output = forward.results[name]
            if (output.shape, output.dtype) != (gradient.shape, gradient.dtype):
                ours, theirs = (f"{tuple(t.shape)} of {t.dtype}".replace("torch.", "") for t in (gradient, output))
                raise Mismatch(name, f"its shape and type are {theirs}, but should be {ours}")
            if not output.requires_grad:
                raise Mismatch(
                    ", ".join(self.gradient_names),
                    f"missing, since {name} does not require a gradient; grad=False checks the outputs alone",
                )
        found = backward(forward, upstream, again) if upstream else []
        return [None if gradient is None else as_real(gradient.to_dense()) for gradient in found]

"""The harness's truth, noise and verdict for the reference at one set of inputs and parameters."""

import copy
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import psutil
import torch
from torch import Tensor

from assay._bridge import Tensors, harness, lent
from assay.judge.description import as_text, describe
from assay.judge.modules import Runner, flat_outputs, held_tensors, seed_everything
from assay.judge.survey import Survey
from assay.judge.widening import computing_in

CPU = torch.device("cpu")
# Host memory for each byte of inputs and outputs: with the truth in pieces, and in one piece.
HOST_BYTES_IN_PIECES = 6
HOST_BYTES_WHOLE = 14


class Grade(IntEnum):
    PASS = 0
    INCONCLUSIVE = 1
    FAIL = 2


@dataclass(frozen=True)
class Verdict:
    grade: Grade
    # Of error to noise.
    ratio: float
    evidence: str


class NoRoom(Exception):
    """The judge itself lacks memory."""


class Truth:
    def __init__(self, survey: Survey, module: torch.nn.Module, inputs: Tensors, family: str) -> None:
        self._survey, self._module, self._inputs, self._family = survey, module, inputs, family
        if not survey.protocol.training:
            module.eval()
        self._held = list(held_tensors(module).values())
        self._expected: dict[str, list[Tensor | None]] = {}
        # PyTorch's own float32 result.
        self.stock_outputs = self._run_stock()
        self._description = self._describe()

    def _run_stock(self) -> Tensors:
        protocol = replace(self._survey.protocol, stateful=False)
        runner = Runner(copy.deepcopy(self._module), protocol)
        return [output.cpu() for output in runner(*(tensor.to(protocol.device) for tensor in self._inputs))]

    def _describe(self) -> str:
        survey = self._survey
        inputs = [
            describe(f"input {i}", tensor, structure.role, axis)
            for i, (tensor, structure, axis) in enumerate(
                zip(self._inputs, survey.structures, survey.batch_axes, strict=True)
            )
        ]
        inputs += [describe("held", t, "weight" if isinstance(t, torch.nn.Parameter) else "fixed") for t in self._held]
        outputs = self.stock_outputs
        axes = survey.output_batch_axes or [None] * len(outputs)
        described = [
            describe("output" if len(outputs) == 1 else f"output {i}", tensor, batch_axis=axis)
            for i, (tensor, axis) in enumerate(zip(outputs, axes, strict=True))
        ]
        return as_text(inputs, described, survey.largest_intermediate)

    def _reference(self, *tensors: Tensor) -> Tensors:
        """A fresh copy of the module each time, so that no call sees what another left behind."""
        dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float64)
        given = tensors[len(self._inputs) :]
        replacements: dict[int, Any] = {
            id(old): torch.nn.Parameter(new, requires_grad=False) if isinstance(old, torch.nn.Parameter) else new
            for old, new in zip(self._held, given, strict=True)
        }
        replacements |= {
            id(b): b.to(tensors[0].device, copy=True) for b in self._module.buffers() if id(b) not in replacements
        }
        module = copy.deepcopy(self._module, replacements)
        seed_everything(self._survey.protocol.seed)
        with computing_in(dtype):
            outputs = flat_outputs(module(*self._survey.protocol.filled(list(tensors))))
        return [output.to(dtype) if output.is_floating_point() else output for output in outputs]

    def _compute_on(self, device: torch.device, precision: str) -> list[Tensor | None]:
        survey = self._survey
        if device == CPU:
            whole = HOST_BYTES_WHOLE * (survey.size + 4 * survey.largest_intermediate) // 2
            needed = HOST_BYTES_IN_PIECES * survey.size if survey.output_batch_axes else whole
            if needed > (available := psutil.virtual_memory().available):
                raise NoRoom(
                    f"the truth needs about {needed / 1e9:.1f} GB, and the host has {available / 1e9:.1f} free"
                )
        tensors = [tensor.detach().to(device) for tensor in self._inputs + self._held]
        with lent(self._reference) as (reference,):
            expected = harness.expect(self._description, reference, tensors, precision)
        return [None if tensor is None else tensor.cpu() for tensor in expected]

    def expected(self, precision: str) -> list[Tensor | None]:
        """Kept on the host, so that the submission has the GPU's memory to itself."""
        if precision not in self._expected:
            try:
                found = self._compute_on(self._survey.protocol.device, precision)
            except torch.OutOfMemoryError:
                found = None
            torch.cuda.empty_cache()
            self._expected = {precision: found or self._compute_on(CPU, precision)} | (
                {} if self._survey.size > 2**28 else self._expected
            )
        return self._expected[precision]

    def is_finite(self) -> bool:
        return all(bool(output.isfinite().all()) for output in self.stock_outputs)

    def judge(self, outputs: Tensors, precision: str) -> Verdict:
        expected = self.expected(precision)
        device = self._survey.protocol.device
        needed = sum(tensor.nbytes for tensor in expected + outputs if tensor is not None)
        if device != CPU and needed + 2**31 < torch.cuda.mem_get_info()[0]:
            expected = [None if tensor is None else tensor.to(device) for tensor in expected]
        grade, ratio, evidence = harness.judge(self._description, outputs, expected, precision, self._family)
        del expected
        torch.cuda.empty_cache()
        return Verdict(Grade(grade), ratio, evidence)

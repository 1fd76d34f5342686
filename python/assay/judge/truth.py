"""The harness's truth, noise and verdict for the reference at one set of inputs and parameters."""

from dataclasses import dataclass, replace
from enum import IntEnum

import psutil
import torch
from torch import Tensor

from assay._bridge import Tensors, harness, lent
from assay.judge.description import as_text, describe
from assay.judge.memory import CPU, release_cache
from assay.judge.modules import Runner, held_tensors, seed_everything
from assay.judge.survey import Survey
from assay.judge.widening import computing_in

# Host memory for each byte of inputs and outputs: with the truth in pieces, and in one piece.
HOST_BYTES_IN_PIECES = 6
HOST_BYTES_WHOLE = 14
# For each element of a parameter or buffer: a copy from the card, and two in float64 for every piece.
HOST_BYTES_A_WEIGHT = 20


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
        protocol = replace(survey.protocol, stateful=True)
        runner = Runner(module, protocol)
        # PyTorch's own float32 result.
        self.stock_outputs = [
            output.to(survey.home, copy=True) for output in runner(*(tensor.to(protocol.device) for tensor in inputs))
        ]
        runner.reset()
        self._runner = Runner(module, replace(protocol, device=CPU))
        self._held = list(held_tensors(module).values())
        self._expected: dict[str, list[Tensor | None]] = {}
        self._description = self._describe()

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
        """The module's tensors take the given values in place, since closures may hold on to it and to them."""
        dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float64)
        counters = [buffer for buffer in self._module.buffers() if not buffer.is_floating_point()]
        values = [*tensors[len(self._inputs) :], *(counter.to(tensors[0].device, copy=True) for counter in counters)]
        swaps = [(tensor, tensor.data, value) for tensor, value in zip(self._held + counters, values, strict=True)]
        seed_everything(self._survey.protocol.seed)
        try:
            for tensor, _, value in swaps:
                tensor.data = value
            with computing_in(dtype):
                outputs = self._runner.forward(*tensors)
        finally:
            for tensor, original, _ in swaps:
                tensor.data = original
            self._runner.restore_attributes()
        return [output.to(dtype) if output.is_floating_point() else output for output in outputs]

    def _compute_on(self, device: torch.device, precision: str) -> list[Tensor | None]:
        survey = self._survey
        if device == CPU:
            whole = HOST_BYTES_WHOLE * (survey.size + 4 * survey.largest_intermediate) // 2
            needed = HOST_BYTES_IN_PIECES * survey.size if survey.output_batch_axes else whole
            needed += HOST_BYTES_A_WEIGHT * sum(tensor.numel() for tensor in self._held)
            if needed > (available := psutil.virtual_memory().available):
                raise NoRoom(
                    f"the truth needs about {needed / 1e9:.1f} GB, and the host has {available / 1e9:.1f} free"
                )
        tensors = [tensor.detach().to(device) for tensor in self._inputs + self._held]
        with lent(self._reference) as (reference,):
            expected = harness.expect(self._description, reference, tensors, precision)
        return [None if tensor is None else tensor.to(survey.home) for tensor in expected]

    def expected(self, precision: str) -> list[Tensor | None]:
        if precision not in self._expected:
            try:
                found = self._compute_on(self._survey.protocol.device, precision)
            except torch.OutOfMemoryError:
                found = None
            release_cache()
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
        release_cache()
        return Verdict(Grade(grade), ratio, evidence)

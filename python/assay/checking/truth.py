"""The harness's truth, noise and outcome for the reference at one set of inputs and parameters."""

from dataclasses import replace

import psutil
import torch
from torch import Tensor

from assay._bridge import Tensors, harness, lent
from assay.checking.description import as_text, describe
from assay.checking.errors import NoRoom
from assay.checking.memory import CPU, release_cache
from assay.checking.pipeline import Derived, Launch, Outcome, Request, run_pipeline
from assay.checking.running import Runner, held_tensors, seed_everything
from assay.checking.survey import Survey
from assay.checking.widening import computing_in

# Host memory for each byte of inputs and outputs: with the truth in pieces, and in one piece.
HOST_BYTES_IN_PIECES = 6
HOST_BYTES_WHOLE = 14
# For each element of a parameter or buffer: a copy from the card, and two in float64 for every piece.
HOST_BYTES_A_WEIGHT = 20
COMPARISON_BYTES = 2**31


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
        self._expected: dict[tuple[str, bool], Derived] = {}
        self._description = self._describe()

    def _describe(self) -> str:
        survey = self._survey
        inputs = survey.describe_inputs(self._inputs)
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

    def _compute_on(self, device: torch.device, precision: str, thorough: bool) -> Derived:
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
            traits, expected = harness.derive(self._description, reference, tensors, precision, thorough)
        return traits, [None if tensor is None else tensor.to(survey.home) for tensor in expected]

    def _derived(self, precision: str, thorough: bool) -> Derived:
        key = precision, thorough
        if key not in self._expected:
            try:
                found = self._compute_on(self._survey.protocol.device, *key)
            except torch.OutOfMemoryError:
                found = None
            release_cache()
            self._expected = {key: found or self._compute_on(CPU, *key)} | (
                {} if self._survey.size > 2**28 else self._expected
            )
        return self._expected[key]

    def expected(self, precision: str) -> list[Tensor | None]:
        """For each output: its truth, its noise, and where it may be non-finite."""
        return self._derived(precision, thorough=False)[1][: 3 * len(self.stock_outputs)]

    def is_finite(self) -> bool:
        return all(bool(output.isfinite().all()) for output in self.stock_outputs)

    def check(self, launch: Launch, precision: str, strictest: str, diagnose: bool = True) -> Outcome:
        """The outcome at `precision`, with the search for the precision met starting at `strictest`."""
        request = Request(self._family, precision, strictest, diagnose, second_look=False)
        device = self._survey.protocol.device
        # The comparison takes its pieces to the GPU, unless that is nearly full.
        if device != CPU and torch.cuda.mem_get_info()[0] < COMPARISON_BYTES:
            device = self._survey.home
        try:
            return run_pipeline(self._description, request, self._derived, launch, lambda: self.stock_outputs, device)
        finally:
            release_cache()

"""The harness's truth, noise and outcome for the reference at one set of inputs and parameters."""

from contextlib import ExitStack
from dataclasses import replace

import psutil
import torch
from torch import Tensor
from torch.nn import Parameter

from assay._bridge import Tensors, harness, lent
from assay.checking.description import as_text, describe
from assay.checking.errors import NoRoom
from assay.checking.memory import CPU, free_bytes, release_cache, waiting_place
from assay.checking.orders import Orders
from assay.checking.pipeline import Derived, Launch, Outcome, Request, run_pipeline
from assay.checking.running import Runner, held_tensors, seed_everything
from assay.checking.survey import Survey
from assay.checking.widening import HALVES, Widening, computable, is_float8

# Host memory for each byte of inputs and outputs: with the truth in pieces, and in one piece.
HOST_BYTES_IN_PIECES = 6
HOST_BYTES_WHOLE = 14
# For each element of a parameter or buffer: a copy from the card, and two in float64 for every piece.
HOST_BYTES_A_WEIGHT = 20
# The weights wait on the card if the kernel's own copies fit beside them. Each trip to the host takes 0.5 s a GB.
WEIGHT_COPIES = 3
COMPARISON_BYTES = 2**31
# With larger inputs and outputs, the truth is kept for one precision at a time.
MOST_BYTES_FOR_SEVERAL = 2**28


class Truth:
    def __init__(self, survey: Survey, module: torch.nn.Module, inputs: Tensors, family: str) -> None:
        """With a backward pass, the upstream gradients follow the inputs."""
        self._survey, self._module, self._family = survey, module, family
        self._inputs, self._upstream = inputs[: len(survey.stock)], inputs[len(survey.stock) :]
        protocol = replace(survey.protocol, stateful=True)
        runner = Runner(module, protocol)

        def run() -> Tensors:
            return [out.to(survey.home, copy=True) for out in runner(*(t.to(protocol.device) for t in inputs))]

        self._orders = Orders(run, inputs, survey.precision) if survey.sorts else None
        # PyTorch's own result, in the problem's types.
        self.stock_outputs = self._orders.outputs if self._orders else run()
        runner.reset()
        weight_bytes = sum(tensor.nbytes for tensor in held_tensors(module).values())
        home = waiting_place(survey.home, weight_bytes, WEIGHT_COPIES)
        self._runner = Runner(module, replace(protocol, device=home, dtype=None, kinds=None), keeps_values=False)
        self._held = held_tensors(module)
        self._expected: dict[tuple[str, bool], Derived] = {}
        self._open_scopes = ExitStack()
        self._description = self._describe()

    @property
    def nbytes(self) -> int:
        derived = [tensor for _, tensors in self._expected.values() for tensor in tensors if tensor is not None]
        tensors = [*self._inputs, *self._upstream, *self.stock_outputs, *derived, *self._held.values()]
        return sum(tensor.nbytes for tensor in tensors)

    def _describe(self) -> str:
        survey = self._survey
        inputs = survey.describe_inputs(self._inputs)
        inputs += [describe(n, t, "weight" if isinstance(t, Parameter) else "fixed") for n, t in self._held.items()]
        outputs = []
        for i, (name, tensor) in enumerate(zip(survey.output_names(), self.stock_outputs, strict=False)):
            outputs.append(describe(name, tensor, batch_axis=(survey.output_batch_axes or {i: None})[i]))
            outputs[-1].is_rounded = not tensor.is_floating_point() or is_float8(tensor.dtype)
        self._can_jump = survey.protocol.backward is not None or any(output.is_rounded for output in outputs)
        gradients = None
        if backward := survey.protocol.backward:
            parameters = [len(self._inputs) + list(self._held).index(held.name) for held in backward.parameters]
            gradients = {"inputs": [*backward.inputs, *parameters], "outputs": backward.outputs}
        return as_text(inputs, outputs, survey.largest_intermediate, gradients=gradients)

    def _reference(self, *tensors: Tensor) -> Tensors:
        """The module's tensors take the given values in place, since closures may hold on to it and to them."""
        protocol, count = self._survey.protocol, len(self._inputs)
        dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float64)
        given = zip(self._held.values(), tensors[count:], strict=True)
        pairs = [(held, value if isinstance(held, Parameter) else value.clone()) for held, value in given]
        stand_ins = {id(held): value for held, value in pairs if protocol.backward}
        counters = [buffer for buffer in self._module.buffers() if not buffer.is_floating_point()]
        pairs += [(counter, counter.to(tensors[0].device, copy=True)) for counter in counters]
        swaps = [(tensor, tensor.data, value) for tensor, value in pairs]
        widening = Widening(dtype, stand_ins, casts_copy=any(t.dtype in HALVES for t in self._inputs))
        seed_everything(protocol.seed)
        try:
            for tensor, _, value in swaps:
                tensor.data = value
            # A custom autograd function takes its arguments past the widening.
            for table in (table for part in self._module.modules() for table in (part._parameters, part._buffers)):
                table.update({name: stand_ins[id(t)] for name, t in table.items() if id(t) in stand_ins})  # type: ignore[misc]
            with torch.set_grad_enabled(protocol.backward is not None), widening.active():
                outputs = self._runner.results(protocol.with_own_copies(tensors[:count]))
        finally:
            for tensor, original, _ in swaps:
                tensor.data = original
            self._runner.restore_attributes()
        if protocol.backward is None:
            outputs = [output.detach() for output in outputs]
        widening.cover_python_nodes(outputs, self._open_scopes)
        return [output.to(tensors[0].device, dtype if output.is_floating_point() else None) for output in outputs]

    def _compute_on(self, device: torch.device, precision: str, thorough: bool) -> Derived:
        survey = self._survey
        if device == CPU:
            whole = HOST_BYTES_WHOLE * (survey.size + 4 * survey.largest_intermediate) // 2
            needed = HOST_BYTES_IN_PIECES * survey.size if survey.output_batch_axes else whole
            needed += HOST_BYTES_A_WEIGHT * sum(tensor.numel() for tensor in self._held.values())
            if needed > (available := psutil.virtual_memory().available):
                raise NoRoom(
                    f"the truth needs about {needed / 1e9:.1f} GB, and the host has {available / 1e9:.1f} free"
                )
        tensors = [tensor.detach().to(device) for tensor in (*self._inputs, *self._held.values(), *self._upstream)]
        with lent(self._reference) as (reference,), self._open_scopes:
            traits, expected = harness.derive(self._description, reference, tensors, precision, thorough)
        return traits, [None if tensor is None else tensor.to(survey.home) for tensor in expected]

    def _derived(self, precision: str, thorough: bool) -> Derived:
        key = precision, thorough
        if key not in self._expected:
            if self._survey.size > MOST_BYTES_FOR_SEVERAL:
                self._expected.clear()
            try:
                found = self._compute_on(self._survey.protocol.device, *key)
            except torch.OutOfMemoryError:
                found = None
            release_cache()
            self._expected[key] = found or self._compute_on(CPU, *key)
        return self._expected[key]

    def expected(self, precision: str) -> list[Tensor | None]:
        """For each output: its truth, its noise, and where it may be non-finite."""
        return self._derived(precision, thorough=False)[1][: 3 * len(self.stock_outputs)]

    def is_finite(self) -> bool:
        return all(bool(computable(output).isfinite().all()) for output in self.stock_outputs)

    def check(self, launch: Launch, precision: str, strictest: str, diagnose: bool = True) -> Outcome:
        """The outcome at `precision`, with the search for the precision met starting at `strictest`."""
        request = Request(self._family, precision, strictest, diagnose, second_look=self._can_jump)
        own_result = self.stock_outputs
        if self._orders:
            truths = [truth for truth in self.expected(strictest)[::3] if truth is not None]
            launch, own_result = self._orders.around(launch, truths), self._orders.own_result(truths)
        device = self._survey.protocol.device
        # The comparison takes its pieces to the GPU, unless that is nearly full.
        if device != CPU and free_bytes() < COMPARISON_BYTES:
            device = self._survey.home
        try:
            return run_pipeline(self._description, request, self._derived, launch, lambda: own_result, device)
        finally:
            release_cache()

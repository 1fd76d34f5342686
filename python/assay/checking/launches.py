"""The ways in which the candidate is run on one set of values. Each gives its outputs, and then its gradients."""

import itertools
import warnings
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

import torch
from torch import Tensor

from assay._bridge import Tensors, harness, lent
from assay.checking.calls import Pass, Side
from assay.checking.errors import Mismatch
from assay.checking.layouts import VIEWS, copy_into, layout_of
from assay.checking.pipeline import Launch
from assay.checking.red_zones import RedZones
from assay.checking.slots import Slot
from assay.checking.subject import Subject
from assay.checking.trees import as_real, like
from assay.checking.waivers import INPUTS_GUARD, WRITES
from assay.checking.widening import computable

# Fewer may be roundings that fell the other way.
LEAST_UPDATES = 8


@dataclass
class Launches:
    subject: Subject
    inputs: Tensors
    # By the names of the outputs.
    upstream: dict[str, Tensor]
    # The gradients that the candidate's latest backward pass left out.
    missing: set[str] = field(default_factory=set)

    def for_harness(self) -> Tensors:
        return [as_real(tensor) for tensor in (*self.inputs, *self.upstream.values())]

    def _upstream_copies(self, view: str | None = None) -> dict[str, Tensor]:
        return {name: copy_into(VIEWS[view] if view else layout_of(g), g) for name, g in self.upstream.items()}

    def _gradients(self, forward: Pass, upstream: dict[str, Tensor], again: bool = False) -> Tensors:
        found = self.subject.gradients(forward, upstream, again)
        self.missing = {name for name, g in zip(self.subject.gradient_names, found, strict=False) if g is None}
        return [
            torch.zeros_like(as_real(leaf.detach())) if gradient is None else gradient
            for leaf, gradient in zip(forward.leaves, found, strict=False)
        ]

    def _run(self, side: Side, inputs: Tensors, upstream: dict[str, Tensor]) -> Tensors:
        forward = side.forward(inputs)
        outputs = self.subject.forward_values(forward) + self._gradients(forward, upstream)
        if self.subject.device.type == "cuda":
            torch.cuda.synchronize()
        return outputs

    def plain(self) -> Tensors:
        return self._run(self.subject.candidate, self.subject.copies(self.inputs), self._upstream_copies())

    def first(self, is_acceptable: Callable[[Tensors], bool]) -> tuple[Tensors, dict[str, str]]:
        """A plain call, with red zones after what it allocates."""
        inputs, upstream = self.subject.copies(self.inputs), self._upstream_copies()
        with RedZones() as zones:
            outputs = self._run(self.subject.candidate, inputs, upstream)
        return outputs, zones.findings()

    def unwritten(self, outputs: Tensors) -> dict[str, str]:
        """An update may be too small for the verdict to miss it. It must not be left out altogether."""
        subject = self.subject
        for slot, given in zip(subject.slots, self.inputs, strict=True):
            if slot.is_written and not slot.is_buffer:
                before, i = computable(as_real(given)), subject.outputs.index(f"{slot.name} after the call")
                if computable(outputs[i]).equal(before):
                    changed = int((computable(self.of_the_reference()[i]) != before).count_nonzero())
                    if changed >= LEAST_UPDATES:
                        return {
                            "writes": f"it leaves '{slot.name}' as it was, where the reference changes {changed} values"
                        }
        return {}

    def of_the_reference(self) -> Tensors:
        missing = self.missing
        outputs = self._run(self.subject.reference, self.subject.copies(self.inputs), self._upstream_copies())
        self.missing = missing
        return outputs

    def on_views(self, view: str, slots: list[Slot]) -> Tensors:
        inputs = [
            copy_into(VIEWS[view] if slot in slots else layout_of(slot.example), tensor)
            for slot, tensor in zip(self.subject.slots, self.inputs, strict=True)
        ]
        return self._run(self.subject.candidate, inputs, self._upstream_copies())

    def with_upstream_views(self, view: str) -> Tensors:
        return self._run(self.subject.candidate, self.subject.copies(self.inputs), self._upstream_copies(view))

    def around_another_call(self) -> Tensors:
        """Another call comes between the two passes, and its backward pass before anything is read."""
        subject = self.subject
        first = subject.candidate.forward(subject.copies(self.inputs))
        outputs = subject.forward_values(first)
        other = subject.candidate.forward(subject.copies(subject.values.others(self.inputs)))
        outputs += self._gradients(first, self._upstream_copies())
        # The shapes of outputs may depend on the values.
        with suppress(Mismatch):
            subject.gradients(other, {name: gradient * -2 for name, gradient in self.upstream.items()})
        return outputs

    def second_backward(self) -> Tensors:
        forward = self.subject.candidate.forward(self.subject.copies(self.inputs))
        outputs = self.subject.forward_values(forward)
        self._gradients(forward, {name: gradient * -2 for name, gradient in self.upstream.items()}, again=True)
        return outputs + self._gradients(forward, self._upstream_copies())

    def guarded(self, is_acceptable: Callable[[Tensors], bool]) -> tuple[Tensors, dict[str, str]]:
        slots, upstream, calls = self.subject.slots, self.upstream, itertools.count()

        def launch(*buffers: Tensor) -> Tensors:
            tensors = [like(buffer, t) for buffer, t in zip(buffers, (*self.inputs, *upstream.values()), strict=True)]
            gradients = dict(zip(upstream, tensors[len(slots) :], strict=True))
            # The first call has other values, on which the shapes of outputs may depend.
            with suppress(Mismatch) if next(calls) == 0 else nullcontext():
                return self._run(self.subject.candidate, tensors[: len(slots)], gradients)
            return []

        # The guards place their buffers as these lie.
        inputs = [
            tensor if tensor.stride() == slot.example.stride() else copy_into(layout_of(slot.example), tensor)
            for slot, tensor in zip(slots, self.inputs, strict=True)
        ]
        names = [slot.name for slot in slots] + [f"upstream gradient of {name}" for name in upstream]
        keeps = [not structure.is_plain for structure in self.subject.values.structures] + [False] * len(upstream)
        written = [slot.is_written for slot in slots] + [False] * len(upstream)
        tensors = [as_real(tensor) for tensor in (*inputs, *upstream.values())]
        with (
            lent(launch, lambda *outputs: [torch.tensor(is_acceptable(list(outputs)))]) as handles,
            warnings.catch_warnings(),
        ):
            # The guards run in deterministic mode, where new tensors are filled with NaN.
            warnings.filterwarnings("ignore", ".*determinis", UserWarning)
            outputs, findings = harness.guard_call(*handles, tensors, names, keeps, written)
        waived = INPUTS_GUARD if WRITES in self.subject.skipped else None
        return list(outputs), {guard: detail for guard, detail in findings.items() if guard != waived}


def once(run: Callable[[], Tensors]) -> Launch:
    return lambda is_acceptable: (run(), {})

"""The ways in which a submission is called on the inputs of one trial."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from assay._bridge import Tensors, harness, lent
from assay.checking.layouts import VIEWS, changes, copy_into, layout_of
from assay.checking.red_zones import RedZones
from assay.checking.structure import Structure, inputs_for_round
from assay.checking.switches import resettable_switches
from assay.judge.worker.distances import Farthest, same_bits

MAX_REPEATS = 256
REPEAT_SECONDS = 0.25
# A slow submission gets so many calls even if they take longer, up to this time.
LEAST_REPEATS = 64
MAX_REPEAT_SECONDS = 2.5
# Any other trial gets up to as many calls in this time.
BRIEF_REPEAT_SECONDS = 0.01
MAX_HELD_BYTES = 2**26


@dataclass
class Calls:
    launch: Callable[..., Tensors]
    inputs: Tensors
    device: torch.device
    # Asks for the verdict. Outputs that are not acceptable fail the trial.
    is_acceptable: Callable[[Tensors], bool]
    # The first call's inputs. If the guards got their addresses, a cache by address would hold the right result.
    _held: Tensors | None = None

    def _copies(self) -> Tensors:
        return [copy_into(layout_of(tensor), tensor.to(self.device)) for tensor in self.inputs]

    def plain(self) -> Tensors:
        return [output.clone() for output in self.launch(*self._copies())]

    def first(self) -> tuple[Tensors, dict[str, str]]:
        """A plain call, with red zones after what it allocates."""
        inputs = self._copies()
        self._held = inputs if sum(tensor.nbytes for tensor in inputs) <= MAX_HELD_BYTES else None
        with RedZones() as zones:
            outputs = self.launch(*inputs)
        return [output.clone() for output in outputs], zones.findings()

    def guarded(self, structures: list[Structure], on_default_stream: bool) -> tuple[Tensors, dict[str, str]]:
        # Upstream gradients have no structure.
        is_fixed = [not structure.is_plain for structure in structures] + [False] * (len(self.inputs) - len(structures))
        # A copy from the host would wait for the stream that the stream guard holds.
        inputs = self.inputs if on_default_stream else [tensor.to(self.device) for tensor in self.inputs]
        with lent(self.launch, lambda *outputs: [torch.tensor(self.is_acceptable(list(outputs)))]) as handles:
            outputs, findings = harness.guard(*handles, inputs, is_fixed, self.device, on_default_stream)
        return list(outputs), dict(findings)

    def first_call_fault(self, first: Tensors, later: Tensors) -> dict[str, str]:
        if self.is_acceptable(first) or not self.is_acceptable(later):
            return {}
        return {"first call": "the first call is wrong, and later calls on the same inputs are right"}

    def repeat_fault(self, right: Tensors, call_seconds: float, is_brief: bool = False) -> dict[str, str]:
        """Many calls on one module, for a fault that is rare."""
        if is_brief and call_seconds >= BRIEF_REPEAT_SECONDS / 4:
            return {}
        # They could add nothing to a result that is wrong already.
        if LEAST_REPEATS * call_seconds > REPEAT_SECONDS and not self.is_acceptable(right):
            return {}
        inputs, farthest, start, count = self._copies(), Farthest(), time.monotonic(), 0
        with resettable_switches():
            # New tensors are then filled with NaN, and not with the last call's results.
            torch._C._set_deterministic_algorithms(True, warn_only=True)
            while count < (LEAST_REPEATS if is_brief else MAX_REPEATS):
                farthest.offer(count := count + 1, self.launch(*inputs), right)
                limit = MAX_REPEAT_SECONDS if count < LEAST_REPEATS else REPEAT_SECONDS
                if time.monotonic() - start > (BRIEF_REPEAT_SECONDS if is_brief else limit):
                    break
        del inputs
        for number, outputs in farthest.results.items():
            if not self.is_acceptable(outputs) and self.is_acceptable(right):
                return {"repeats": f"call {number} of {count} more on the same inputs is wrong, and others are right"}
        return {}

    def on_views(self, view: str, chosen: list[int]) -> Tensors:
        inputs = [copy_into(VIEWS[view], t) if i in chosen else t for i, t in enumerate(self._copies())]
        return self.launch(*inputs)


def viewable(view: str, inputs: Tensors) -> list[int]:
    return [i for i, tensor in enumerate(inputs) if changes(view, tensor)]


def overwrites_earlier_result(launch: Callable[..., Tensors], inputs: Tensors, structures: list[Structure]) -> bool:
    outputs = launch(*(copy_into(layout_of(tensor), tensor) for tensor in inputs))
    before = [output.clone() for output in outputs]
    launch(*(copy_into(layout_of(tensor), tensor) for tensor in inputs_for_round(structures, inputs, 7)))
    return not all(map(same_bits, outputs, before))

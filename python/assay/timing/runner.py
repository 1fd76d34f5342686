"""One call of an implementation, in steps, so that nothing but the call itself is timed."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from assay._bridge import Tensors
from assay.checking.calls import Pass
from assay.checking.launches import Launches
from assay.checking.session import Function
from assay.checking.trees import as_real, named_results
from assay.timing.naming import Arguments
from assay.timing.seating import Seat
from assay.timing.track import Track


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


class Runner:
    def __init__(self, function: Function, seat: Seat, track: Track, set_switches: Callable[[], None]) -> None:
        self._function, self._seat, self._set_switches = function, seat, set_switches
        self.track, self.device = track, track.subject.device
        self._written = [(i, slot) for i, slot in enumerate(track.subject.slots) if slot.is_written]
        self.release()

    def release_results(self) -> None:
        self._returned: Any = None
        self._gradients: tuple[Tensor | None, ...] = ()

    def release(self) -> None:
        """Frees all that belongs to the latest call."""
        self.release_results()
        self._given: Tensors = []
        self._call: Arguments = (), {}

    def prepare(self, values: Launches) -> None:
        """Only queues work on a GPU."""
        subject = self.track.subject
        self.track.load(values)
        self._given = list(self.track.inputs)
        for i, slot in self._written:
            if slot.wants_gradient:
                # Autograd forbids writing to a leaf.
                self._given[i] = self._given[i].clone()
        self._call = self._seat.place(self._given)
        self._set_switches()
        if subject.candidate.is_seeded:
            torch.default_generator.manual_seed(subject.seed)
            if self.device.type == "cuda":
                torch.cuda.manual_seed(subject.seed)

    def _results(self) -> dict[str, Any]:
        results = named_results(self._returned, self.device)
        for i, slot in self._written:
            results[f"{slot.name} after the call"] = self._seat.after_call(slot, self._given[i])
        return results

    def work(self) -> None:
        args, kwargs = self._call
        self._returned = self._function(*args, **kwargs)
        if upstream := self.track.upstream:
            results = self._results()
            if results.keys() != self.track.subject.results.keys():
                # This raises, and names the difference.
                self.track.subject.forward_values(Pass(results, []))
            roots = [results[name] for name in upstream]
            self._gradients = torch.autograd.grad(roots, self.track.leaves, list(upstream.values()), allow_unused=True)

    def outputs(self) -> Tensors:
        """Copies of the latest call's outputs, and then of its gradients."""
        leaves = self.track.leaves
        gradients = [
            as_real(torch.zeros_like(leaf) if gradient is None else gradient.detach().to_dense())
            for leaf, gradient in zip(leaves, self._gradients, strict=True)
        ]
        outputs = self.track.subject.forward_values(Pass(self._results(), leaves))
        return [tensor.clone() for tensor in outputs + gradients]

    def run(self, values: Launches, keeps_outputs: bool) -> Tensors:
        """A whole call, untimed."""
        try:
            self.prepare(values)
            self.work()
            synchronize(self.device)
            return self.outputs() if keeps_outputs else []
        finally:
            self.release()

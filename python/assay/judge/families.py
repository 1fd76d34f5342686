"""The harness's input families for one problem: inputs that keep their structure, and varied parameters."""

import json
from dataclasses import dataclass

import torch

from assay._bridge import Tensors, harness
from assay.judge.creation import Pins, Slot
from assay.judge.description import Described, as_text, describe
from assay.judge.matching import is_varied
from assay.judge.survey import Survey

STOCK = "stock"
NORMAL = "normal"


@dataclass(frozen=True)
class Family:
    name: str
    applies: bool
    # Its truth may hold NaN and infinity, so it shows a limit and not a fault.
    non_finite: bool
    needs_float32_range: bool


def family_names() -> list[str]:
    return [family["name"] for family in json.loads(harness.families(as_text([], [])))]


def _role(slot: Slot, value: torch.Tensor) -> str:
    if slot.constant is not None:
        return "bias" if slot.constant == 0 else "gain"
    # Positive values may have to stay so, and what a parameter is derived from may have a range of its own.
    if slot.name is None or value.min() >= 0:
        return "fixed"
    return "weight" if sum(size > 1 for size in slot.shape) > 1 else "bias"


class Families:
    def __init__(self, survey: Survey, slots: list[Slot], values: Pins) -> None:
        self._survey, self._values = survey, values
        self._inputs = [
            describe(f"input {i}", tensor, structure.role, axis)
            for i, (tensor, structure, axis) in enumerate(
                zip(survey.stock, survey.structures, survey.batch_axes, strict=True)
            )
        ]
        self._slots = {slot.key: slot for slot in slots if is_varied(slot, survey.protocol.training)}
        self._parameters: list[Described] = []
        for key, slot in self._slots.items():
            described = describe(key, values[key], _role(slot, values[key]))
            described.size = float(values[key].float().square().mean().sqrt())
            self._parameters.append(described)
        self._mark_channels()
        listed = json.loads(harness.families(as_text(self._inputs + self._parameters, [])))
        self.all = [Family(**family) for family in listed]

    def _mark_channels(self) -> None:
        """Only the first weight is scaled by channel: scales of 1e6 in every layer would overflow."""
        weight = next((described for described in self._parameters if described.role == "weight"), None)
        if weight is None:
            return
        weight.output_channel_axis = 0
        x = self._inputs[0]
        axis = len(x.shape) - 1 if len(weight.shape) == 2 else 1
        if self._survey.structures[0].is_plain and 0 < axis < len(x.shape) and x.shape[axis] in weight.shape[:2]:
            x.input_channel_axis, weight.input_channel_axis = axis, int(x.shape[axis] == weight.shape[1])

    def _generate(self, described: Described, family: str) -> torch.Tensor:
        """On the problem's device, which is faster than the host and gives the same bits."""
        protocol = self._survey.protocol
        generated: Tensors = harness.generate(as_text([described], []), family, protocol.seed, protocol.device)
        return generated[0]

    def inputs(self, family: str) -> Tensors:
        survey = self._survey
        return [
            stock
            if family == STOCK or structure.role == "fixed"
            else structure.imposed_on(self._generate(described, family), stock).to(survey.home)
            for described, structure, stock in zip(self._inputs, survey.structures, survey.stock, strict=True)
        ]

    def parameters(self, family: str) -> Pins:
        """A value for every slot of the reference."""
        values = dict(self._values)
        for described in self._parameters:
            if family != STOCK and described.role != "fixed":
                value = self._generate(described, family).cpu()
                values[described.name] = value * (self._slots[described.name].constant or 1)
        return values

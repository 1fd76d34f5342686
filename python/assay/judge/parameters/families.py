"""The input families of a problem, with values for its parameters too."""

import torch

from assay.checking.description import Described, describe
from assay.checking.families import STOCK, InputFamilies, families_for
from assay.checking.survey import Survey
from assay.judge.parameters.creation import Pins, Slot
from assay.judge.parameters.matching import is_varied


def _role(slot: Slot, value: torch.Tensor) -> str:
    if slot.constant is not None:
        return "bias" if slot.constant == 0 else "gain"
    # Positive values may have to stay so, and what a parameter is derived from may have a range of its own.
    if slot.name is None or value.min() >= 0:
        return "fixed"
    return "weight" if sum(size > 1 for size in slot.shape) > 1 else "bias"


class Families(InputFamilies):
    def __init__(self, survey: Survey, slots: list[Slot], values: Pins, home: torch.device | None = None) -> None:
        """A family's values wait at `home`, or else on the device that `values` lie on."""
        super().__init__(survey)
        self._values, self._home = values, home
        self._latest: tuple[str, Pins] = STOCK, values
        self._slots = {slot.key: slot for slot in slots if is_varied(slot, survey.protocol.training)}
        self._parameters: list[Described] = []
        for key, slot in self._slots.items():
            described = describe(key, values[key], _role(slot, values[key]))
            described.size = float(values[key].float().square().mean().sqrt())
            self._parameters.append(described)
        self._mark_channels()
        self.all = families_for(self._inputs + self._parameters)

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

    def parameters(self, family: str) -> Pins:
        """A value for every slot of the reference."""
        if family == STOCK:
            return dict(self._values)
        if family != self._latest[0]:
            self._latest = STOCK, self._values
            self._latest = family, self._values | self._varied(family)
        return dict(self._latest[1])

    def _varied(self, family: str) -> Pins:
        varied = [described for described in self._parameters if described.role != "fixed"]
        values = {d.name: self._generate(d, family).to(self._home or self._values[d.name].device) for d in varied}
        for key, value in values.items():
            if (constant := self._slots[key].constant) not in (None, 0, 1):
                value.mul_(constant or 1)
        return values

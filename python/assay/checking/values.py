"""The values of each input family for the slots of a call. The example arguments are the family `stock`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from assay._bridge import Tensors, harness
from assay.checking.description import NO_AXIS, Described, as_text, describe
from assay.checking.families import EDGES, STOCK, TINY, Family, enlarged_for_half, families_for
from assay.checking.slots import Slot
from assay.checking.structure import Structure, structure_of
from assay.checking.trees import as_real, like
from assay.checking.widening import HALVES, computable, is_float8, stored_as

FIXED = Structure("fixed")
STATISTICS = {"running_mean": Structure("bias"), "running_var": Structure("gain")}


def _numbers(tensor: Tensor) -> Tensor:
    return computable(as_real(tensor.detach()))


def _structure(slot: Slot, first: Tensor | None) -> Structure:
    """`first` is the first floating-point argument, which is taken to be the data."""
    values = _numbers(slot.example)
    if slot.is_buffer and not slot.is_kept and (statistic := STATISTICS.get(slot.name.rpartition(".")[2])):
        return statistic
    if slot.is_kept or slot.is_buffer or not values.is_floating_point() or not values.numel() or 0 in values.stride():
        return FIXED
    low, high = (float(value) for value in values.aminmax())
    is_data = bool(slot.places) and first is not None and slot.example.shape == first.shape
    is_learned = slot.wants_gradient or slot.example.requires_grad or not slot.places
    if low == high == 1 and "mask" not in slot.name and (is_learned or values.dim() == 1):
        return Structure("activation" if is_data else "gain")
    if low == high == 0 and is_learned:
        return Structure("activation" if is_data else "bias")
    structure = structure_of(values)
    # Every value of a float8 tensor may be a whole number.
    if is_float8(slot.example.dtype) and low < high:
        structure = Structure("activation")
    if is_data or not structure.is_plain:
        return structure
    is_matrix = sum(size > 1 for size in slot.example.shape) > 1
    # Positive values may have to stay so, as a variance or a scale must.
    if low >= 0 and not (is_matrix and slot.places):
        return Structure("gain") if is_learned and low > 0 else FIXED
    if slot.places and first is not None and slot.example.dim() == first.dim() > 2:
        return structure
    return Structure("weight" if is_matrix else "bias")


class Values:
    def __init__(self, slots: list[Slot], seed: int, precision: str, factors: int = 1) -> None:
        """The reference multiplies at most `factors` elements into one result."""
        self._slots, self._seed, self._factors = slots, seed, factors
        self._has_halves = precision == "fp16" or any(as_real(s.example).dtype == torch.float16 for s in slots)
        self._device = slots[0].example.device
        first = next((s.example for s in slots if s.places and as_real(s.example).is_floating_point()), None)
        self.structures = [_structure(slot, first) for slot in slots]
        self.described = [
            describe(slot.name, as_real(slot.example), structure.role)
            for slot, structure in zip(slots, self.structures, strict=True)
        ]
        # A gain varies around its own size.
        self._sizes = [1.0] * len(slots)
        for i, (slot, described) in enumerate(zip(slots, self.described, strict=True)):
            if described.role in ("weight", "bias", "gain"):
                described.size = float(_numbers(slot.example).float().square().mean().sqrt())
                if self.structures[i] == Structure("gain"):
                    self._sizes[i] = described.size
        # Only the first weight is scaled by channel: scales of 1e6 in every layer would overflow.
        if weight := next((described for described in self.described if described.role == "weight"), None):
            weight.output_channel_axis = 0

    def set_batch_axes(self, axes: Sequence[int | None]) -> None:
        for described, axis in zip(self.described, axes, strict=True):
            described.batch_axis = NO_AXIS if axis is None else axis

    def families(self) -> list[Family]:
        return families_for(self.described)

    @property
    def can_vary(self) -> bool:
        return any(structure != FIXED for structure in self.structures)

    def _generate(self, described: Described, family: str) -> Tensor:
        problem = as_text([described], [], factors=self._factors)
        generated: Tensors = harness.generate(problem, family, self._seed, self._device)
        return generated[0]

    def _of_slot(self, i: int, family: str, keeps_signs: bool) -> Tensor:
        example, structure = self._slots[i].example.detach(), self.structures[i]
        if family == STOCK or structure == FIXED:
            return example
        stock = _numbers(example)
        # That family alone chooses its values by their type.
        dtype = self.described[i].dtype if family == EDGES and example.dtype in HALVES else "float32"
        values = self._generate(Described(**{**vars(self.described[i]), "dtype": dtype}), family).float()
        if family == TINY and self._has_halves:
            values = enlarged_for_half(values)
        if not structure.is_plain:
            values = structure.imposed_on(values, stock.contiguous())
        if self._sizes[i] != 1:
            values = values * self._sizes[i]
        if keeps_signs and (sign := 1 if stock.min() >= 0 else -1 if stock.max() <= 0 else 0):
            values = values.abs() * sign
        return like(stored_as(values, as_real(example).dtype).contiguous(), example)

    def inputs(self, family: str, keeps_signs: bool = False) -> Tensors:
        """With `keeps_signs`, an input whose examples all have one sign keeps it."""
        return [self._of_slot(i, family, keeps_signs) for i in range(len(self._slots))]

    def others(self, inputs: Tensors) -> Tensors:
        """Values as valid as these, for a call in between."""
        return [
            tensor * 0.5 + 0.25 if structure.is_plain and not is_float8(tensor.dtype) else tensor
            for structure, tensor in zip(self.structures, inputs, strict=True)
        ]

    def upstream(self, name: str, example: Tensor, family: str) -> Tensor:
        described = describe(f"gradient of {name}", as_real(example), "state")
        described.size = 1
        return like(self._generate(described, family), example)

"""Gives an implementation the track's tensors: as arguments, and as the parameters and buffers of its module."""

from torch import Tensor

from assay._bridge import Tensors
from assay.checking.calls import CANDIDATE, REFERENCE
from assay.checking.session import Function
from assay.checking.slots import Inputs, Slot
from assay.checking.subject import Subject
from assay.timing.naming import Arguments


class Seat:
    """That of the kernel, or of the reference."""

    def __init__(self, subject: Subject, side: int) -> None:
        self._subject, self._side = subject, side

    def place(self, tensors: Tensors) -> Arguments:
        # In both modules, since a baseline may be a closure around either.
        self._subject.inputs.place(CANDIDATE if self._side == REFERENCE else REFERENCE, tensors)
        return self._subject.inputs.place(self._side, tensors)

    def after_call(self, slot: Slot, given: Tensor) -> Tensor:
        return self._subject.inputs.after_call(self._side, slot, given)


class ModuleSeat(Seat):
    """That of a third module, whose tensors are paired with the reference's as the kernel's are."""

    def __init__(self, subject: Subject, module: Function, reference: Function, call: Arguments) -> None:
        super().__init__(subject, REFERENCE)
        # Pairing goes by value too, so the modules must hold their own tensors again.
        super().place([slot.example for slot in subject.slots])
        self._inputs = Inputs(module, reference, *call)
        own = {(id(slot.example), bool(slot.places)): slot for slot in self._inputs.slots}
        self._counterparts = {slot: own.get((id(slot.example), bool(slot.places))) for slot in subject.slots}

    def place(self, tensors: Tensors) -> Arguments:
        super().place(tensors)
        given = dict(zip(self._counterparts.values(), tensors, strict=True))
        return self._inputs.place(CANDIDATE, [given.get(slot, slot.example) for slot in self._inputs.slots])

    def after_call(self, slot: Slot, given: Tensor) -> Tensor:
        own = self._counterparts[slot]
        return given if own is None else self._inputs.after_call(CANDIDATE, own, given)

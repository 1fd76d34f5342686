"""The parts of `<op>/<case>/<precision>/<implementation>`, and what tells one case from another."""

import re
from dataclasses import dataclass
from typing import Any

from torch import dtype
from torch.utils._pytree import tree_leaves

from assay.checking.errors import CheckError
from assay.checking.session import Function, name_of
from assay.checking.subject import Subject

KERNEL, EAGER, COMPILED = "kernel", "eager", "compiled"
STEP = "_step"

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class Case:
    operator: str
    name: str
    precision: str
    # The gate compares no times whose parameters differ.
    parameters: str
    input_shape: str
    # Of the inputs, outputs and gradients, each counted once.
    tensor_bytes: int


def require_valid_name(name: object) -> None:
    if name is not None and not (isinstance(name, str) and re.fullmatch(r"[^/\s]+(/[^/\s]+)?", name)):
        raise CheckError(f"name must be '<op>' or '<op>/<case>', without spaces, but is {name!r}")


def word_for(function: Function) -> str:
    """Empty for a lambda."""
    name = name_of(function)
    return name if name.isidentifier() else ""


def _parameters(subject: Subject, call: Arguments) -> str:
    def is_setting(value: Any) -> bool:
        return all(isinstance(leaf, (int, float, str, dtype)) for leaf in tree_leaves(value))

    settings = [(f"argument_{i}", value) for i, value in enumerate(call[0])] + sorted(call[1].items())
    words = [f"{slot.name}={','.join(map(str, slot.example.shape))}" for slot in subject.slots if slot.places]
    words += [f"{name}={value}" for name, value in settings if is_setting(value)]
    if wanted := [slot for slot in subject.slots if slot.wants_gradient]:
        names = [slot.name for slot in wanted if slot.places] + ["parameters"] * any(not s.places for s in wanted)
        words.append(f"grad={','.join(names)}")
    return " ".join(word.replace(", ", ",").replace(" ", "_") for word in words)


def case_of(name: str | None, fn: Function, reference: Function, subject: Subject, call: Arguments) -> Case:
    operator, _, case = (name or word_for(fn) or word_for(reference) or KERNEL).partition("/")
    shape = list(map(str, subject.slots[0].example.shape))
    case = case or "x".join(shape) or "scalar"
    if subject.differentiable and not case.endswith(STEP):
        case += STEP
    size = sum(slot.example.nbytes * (1 + slot.wants_gradient) for slot in subject.slots)
    size += sum(subject.results[output].nbytes for output in subject.outputs + subject.differentiable)
    return Case(operator, case, subject.precision, _parameters(subject, call), ",".join(shape), size)

"""From the arguments of `assay.check` to a subject that is ready for its rounds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from assay.checking.errors import CheckError
from assay.checking.families import family_names
from assay.checking.options import require_seed
from assay.checking.report import Report
from assay.checking.rounds import Rounds
from assay.checking.slots import Inputs
from assay.checking.state import callers_state, on_device
from assay.checking.subject import Choices, Subject

Function = Callable[..., Any]


def name_of(function: Function) -> str:
    inner = getattr(function, "func", function)
    name = str(getattr(inner, "__name__", type(inner).__name__))
    return {"<lambda>": "the kernel", "apply": getattr(getattr(inner, "__self__", None), "__name__", name)}.get(
        name, name
    )


def chosen_families(families: str | Iterable[str] | None) -> list[str] | None:
    if families is None:
        return None
    chosen = [name.strip() for name in families.split(",")] if isinstance(families, str) else list(families)
    if unknown := [name for name in chosen if name not in family_names()]:
        raise CheckError(f"unknown family {unknown[0]!r}; the choices are {', '.join(family_names())}")
    if not chosen:
        raise CheckError("families is empty, so nothing would be checked")
    return chosen


@contextmanager
def opened(
    fn: Function, reference: Function, args: Sequence[Any] | Tensor, kwargs: Mapping[str, Any] | None, choices: Choices
) -> Iterator[Rounds]:
    for role, function in (("fn", fn), ("reference", reference)):
        if not callable(function):
            raise CheckError(f"{role} must be a function or a module, but is {type(function).__name__}")
    if not isinstance(args, (tuple, list, Tensor)):
        raise CheckError(f"args must be a tuple of example arguments, but is {type(args).__name__}")
    if not isinstance(kwargs, Mapping | None):
        raise CheckError(f"kwargs must be a dict, but is {type(kwargs).__name__}")
    require_seed(choices.seed)
    with callers_state(fn, reference):
        inputs = Inputs(fn, reference, (args,) if isinstance(args, Tensor) else args, kwargs or {})
        with on_device(inputs.device):
            subject = Subject(fn, reference, inputs, choices)
            yield Rounds(subject, Report(name_of(fn), subject.precision, choices.seed, notes=subject.notes))

"""The tensors that go into a call: arguments, and the parameters and buffers of modules."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_unflatten

from assay._bridge import Tensors
from assay.checking.errors import CheckError

# A position among the arguments, or the name of an argument, a parameter or a buffer.
Key = int | str
Keys = Key | Iterable[Key]
# The tables of a module that hold one tensor, each with its key there.
Homes = list[tuple[dict[str, Any], str]]


@dataclass(eq=False)
class Slot:
    name: str
    example: Tensor
    keys: set[Key] = field(default_factory=set)
    # Among the flattened arguments. One tensor may be passed twice.
    places: list[int] = field(default_factory=list)
    # In the candidate's module and the reference's.
    homes: tuple[Homes, Homes] = field(default_factory=lambda: ([], []))
    # The candidate's module holds it transposed.
    is_transposed: bool = False
    is_buffer: bool = False
    is_kept: bool = False
    is_written: bool = False
    wants_gradient: bool = False

    @property
    def is_captured(self) -> bool:
        """Both functions reach it by themselves, so it can take no other values."""
        return not self.places and not self.homes[1]


def module_of(function: Callable[..., Any]) -> Module | None:
    owner = function if isinstance(function, Module) else getattr(function, "__self__", None)
    return getattr(owner, "_orig_mod", owner) if isinstance(owner, Module) else None


@contextmanager
def borrowed(module: Module | None) -> Iterator[None]:
    """Afterwards the module holds the very tensors and attributes that it held before."""
    parts = [] if module is None else list(module.modules())
    tables = [(table, dict(table)) for part in parts for table in (vars(part), part._parameters, part._buffers)]
    copies: dict[int, Tensor] = {}
    try:
        for part in parts:
            for key, buffer in part._buffers.items():
                if buffer is not None:
                    part._buffers[key] = copies.setdefault(id(buffer), buffer.detach().clone())
        yield
    finally:
        for table, saved in tables:
            table.clear()
            table.update(saved)  # type: ignore[arg-type]


def _held(module: Module) -> dict[str, Slot]:
    slots: dict[int, Slot] = {}
    for path, part in module.named_modules():
        tables: tuple[dict[str, Any], ...] = (part._parameters, part._buffers)
        for table in tables:
            for key, tensor in table.items():
                if tensor is not None:
                    name = f"{path}.{key}".lstrip(".").replace("_orig_mod.", "")
                    slot = slots.setdefault(id(tensor), Slot(name, tensor, is_buffer=table is part._buffers))
                    slot.keys.add(name)
                    slot.homes[1].append((table, key))
    return {slot.name: slot for slot in slots.values()}


def _is_alike(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype and a.device == b.device


def _is_equal(a: Tensor, b: Tensor) -> bool:
    return _is_alike(a, b) and torch.equal(a, b)


def _pair(candidate: Module, reference: Module) -> tuple[list[Slot], list[Slot]]:
    """The reference's tensors that have a counterpart, and those without. By name, by value, and then by order."""
    theirs, ours = list(_held(candidate).values()), list(_held(reference).values())
    everything = list(ours)

    def is_flipped(a: Slot, b: Slot) -> bool:
        return b.example.dim() == 2 and _is_equal(a.example, b.example.T) and not _is_equal(a.example, b.example)

    tests: list[Callable[[Slot, Slot], bool]] = [
        lambda a, b: a.name == b.name and (_is_alike(a.example, b.example) or is_flipped(a, b)),
        lambda a, b: a.is_buffer == b.is_buffer and (_is_equal(a.example, b.example) or is_flipped(a, b)),
        lambda a, b: not a.is_buffer and not b.is_buffer and _is_alike(a.example, b.example),
    ]
    for test in tests:
        for slot in list(ours):
            if other := next((other for other in theirs if test(slot, other)), None):
                slot.homes[0].extend(other.homes[1])
                slot.keys |= other.keys
                slot.is_transposed = is_flipped(slot, other)
                ours.remove(slot)
                theirs.remove(other)
    return [slot for slot in everything if slot not in ours], ours


def _positional_names(function: Callable[..., Any]) -> list[str]:
    with suppress(TypeError, ValueError):  # A built-in function may have no signature.
        module = module_of(function)
        signature = inspect.signature(
            module.forward if module is not None and isinstance(function, Module) else function
        )
        return [p.name for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return []


class Inputs:
    """All slots of a call. Both sides are given the same values in them."""

    def __init__(
        self, fn: Callable[..., Any], reference: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        flat, self._structure = tree_flatten_with_path((tuple(args), dict(kwargs)))
        self._leaves = [leaf for _, leaf in flat]
        self.modules = [module for module in map(module_of, (fn, reference)) if module is not None]
        held, self.unpaired = _pair(*self.modules) if len(self.modules) == 2 else ([], [])
        tensors = [leaf for leaf in self._leaves if isinstance(leaf, Tensor)] + [slot.example for slot in held]
        if not tensors:
            raise CheckError("the arguments hold no tensor")
        self.device = next((tensor.device for tensor in tensors if not tensor.is_cpu), torch.device("cpu"))
        if self.device.type not in ("cpu", "cuda"):
            raise CheckError(f"the tensors are on '{self.device}', and only the CPU and CUDA are supported")
        names = [_positional_names(reference), _positional_names(fn)]
        self._known: set[Key] = {
            *range(len(args)),
            *kwargs,
            *(name for listed in names for name in listed[: len(args)]),
        }
        arguments: dict[int, Slot] = {}
        for place, (path, leaf) in enumerate(flat):
            if isinstance(leaf, Tensor):
                key: Any = getattr(path[1], "idx", getattr(path[1], "key", None))
                aliases = [key] if isinstance(key, str) else [listed[key] for listed in names if key < len(listed)]
                name = (aliases[0] if aliases else f"argument {key}") + keystr(path[2:])
                slot = arguments.setdefault(id(leaf), Slot(name, leaf))
                slot.keys |= {key, *aliases}
                slot.places.append(place)
        # A tensor on the host beside ones on a GPU, such as a list of lengths, is passed as it is.
        self.slots = [slot for slot in (*arguments.values(), *held) if slot.example.device == self.device]
        self._known |= {key for slot in held + self.unpaired for key in slot.keys}
        for slot in self.slots:
            if slot.example.layout != torch.strided or slot.example.is_nested or slot.example.is_quantized:
                raise CheckError(f"'{slot.name}' is sparse, nested or quantized, and only dense tensors are supported")

    def named(self, option: str, keys: Keys) -> list[Slot]:
        listed = [keys] if isinstance(keys, (int, str)) else list(keys)
        for key in listed:
            if not isinstance(key, (int, str)) or key not in self._known:
                choices = ", ".join(sorted(map(repr, self._known)))
                shown = "a tensor" if isinstance(key, Tensor) else repr(key)
                raise CheckError(
                    f"{option} names {shown}, which is no position or name here; the choices are {choices}"
                )
        return [slot for slot in self.slots if slot.keys.intersection(listed)]

    def place(self, side: int, tensors: Tensors) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Puts a value for each slot into the module of one side, and returns the arguments."""
        leaves = list(self._leaves)
        for slot, tensor in zip(self.slots, tensors, strict=True):
            for place in slot.places:
                leaves[place] = tensor
            for table, key in slot.homes[side]:
                table[key] = tensor.T.contiguous() if side == 0 and slot.is_transposed else tensor
        args, kwargs = tree_unflatten(leaves, self._structure)
        return args, kwargs

    def after_call(self, side: int, slot: Slot, given: Tensor) -> Tensor:
        """What a slot holds now. A module may have put a new tensor in a buffer's place."""
        held: Tensor = next((table[key] for table, key in slot.homes[side]), given)
        return held.T if side == 0 and slot.is_transposed else held

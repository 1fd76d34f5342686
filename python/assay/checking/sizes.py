"""The sizes that a sweep tries, and the search for the smallest that fail."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from assay.checking.errors import CheckError

Sizes = dict[str, int]
SMALL = (1, 3, 7)


@dataclass(frozen=True)
class Axis:
    # What it is while another axis varies.
    usual: int
    # In ascending order.
    values: list[int]
    # Whether the sizes between its values are valid too.
    is_free: bool
    # What it is when all axes end in a part of a block at once.
    ragged: int


def spelled(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def _whole_numbers(what: str, given: Any, least: int) -> list[int]:
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not all(type(number) is int and number >= least for number in listed):
        raise CheckError(f"{what} must be one or more whole numbers of at least {least}, but is {given!r}")
    return listed


def axes_of(sizes: Mapping[str, int | Iterable[int]], blocks: int | Iterable[int]) -> dict[str, Axis]:
    if not isinstance(sizes, Mapping) or not sizes or not all(isinstance(name, str) for name in sizes):
        raise CheckError(f"sizes must be a dict such as {{'rows': 4, 'width': 100}}, but is {sizes!r}")
    lengths = _whole_numbers("blocks", blocks, 2)
    edges = {length + step for length in lengths for step in (-1, 0, 1)}
    axes = {}
    for name, given in sizes.items():
        is_free = isinstance(given, int)
        if not (listed := _whole_numbers(f"the size '{name}'", given, 1 if is_free else 0)):
            raise CheckError(f"the size '{name}' has no values")
        values = sorted({*listed, *SMALL, *edges} if is_free else set(listed))
        axes[name] = Axis(listed[0], values, is_free, min(lengths) + 1 if is_free and lengths else listed[0])
    return axes


def cases(axes: dict[str, Axis]) -> list[Sizes]:
    """The usual sizes, then one axis at a time, then all at their least, and all past their first block."""
    usual = {name: axis.usual for name, axis in axes.items()}
    singles = [usual | {name: size} for name, axis in axes.items() for size in axis.values]
    least = {name: axis.values[0] for name, axis in axes.items()}
    ragged = {name: axis.ragged for name, axis in axes.items()}
    return list({spelled(sizes): sizes for sizes in (usual, *singles, least, ragged)}.values())


def _least_failing(axis: Axis, size: int, fails: Callable[[int], bool]) -> int:
    passing = 0
    for smaller in [value for value in axis.values if value < size]:
        if fails(smaller):
            size = smaller
            break
        passing = smaller
    while axis.is_free and size - passing > 1:
        middle = (passing + size) // 2
        passing, size = (passing, middle) if fails(middle) else (middle, size)
    return size


def shrunk(axes: dict[str, Axis], failing: Sizes, fails: Callable[[Sizes], bool]) -> Sizes:
    """Until no axis can be made smaller by itself. `fails` is asked about some sizes more than once."""

    def along(name: str, sizes: Sizes) -> Sizes:
        return sizes | {name: _least_failing(axes[name], sizes[name], lambda size: fails(sizes | {name: size}))}

    before = None
    while failing != before:
        before = failing
        for name in axes:
            failing = along(name, failing)
    return failing

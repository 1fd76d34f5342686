"""Checks and converts what the modules' constructors are given."""

from collections.abc import Iterable, Sequence
from typing import Any

Size3 = int | tuple[int, int, int]


def checked(precision: str | None) -> str | None:
    if precision not in (None, "fp32", "tf32"):
        raise ValueError(f"the precision must be 'fp32', 'tf32' or None, not {precision!r}")
    return None if precision is None else str(precision)


def plain(value: Any) -> Any:
    """With Python's own numbers for those of NumPy and PyTorch, which torch.compile would trace as tensors."""
    if hasattr(value, "tolist"):
        value = value.tolist()
        return tuple(value) if isinstance(value, list) else value
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, (tuple, list)):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    return value


def listed(values: int | Sequence[int]) -> list[int]:
    if type(values) is int:
        return [values] * 3
    if type(values) is tuple and len(values) == 3 and type(values[0]) is type(values[1]) is type(values[2]) is int:
        return list(values)
    values = plain(values)
    sizes = list(values) if isinstance(values, Iterable) else [values] * 3
    if any(isinstance(size, float) for size in sizes):
        raise RuntimeError(f"sizes, strides and paddings must be integers, but one is {values}")
    return sizes

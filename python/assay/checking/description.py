"""A problem as the C++ harness wants it described. python/bridge/description.cpp reads this."""

import json
from dataclasses import dataclass

from torch import Tensor

NO_AXIS = -1


@dataclass
class Described:
    name: str
    shape: list[int]
    dtype: str
    role: str = "fixed"
    # The root mean square of its stock values.
    size: float = 0
    batch_axis: int = NO_AXIS
    input_channel_axis: int = NO_AXIS
    output_channel_axis: int = NO_AXIS
    # Of an output: whole numbers, flags or float8 values, which may fall on either side of a boundary within noise.
    is_rounded: bool = False


def describe(name: str, tensor: Tensor, role: str = "fixed", batch_axis: int | None = None) -> Described:
    dtype = str(tensor.dtype).removeprefix("torch.")
    return Described(name, list(tensor.shape), dtype, role, batch_axis=NO_AXIS if batch_axis is None else batch_axis)


def as_text(inputs: list[Described], outputs: list[Described], scratch_elements: int = 0, **more: object) -> str:
    tensors = {"inputs": list(map(vars, inputs)), "outputs": list(map(vars, outputs))}
    return json.dumps({**tensors, "scratch_elements": scratch_elements, **more})

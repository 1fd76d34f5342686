"""Makes Triton's interpreter round to bfloat16 as a GPU does. By itself it truncates, which is a bias."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def rounding_as_a_gpu() -> Iterator[None]:
    interpreter: Any = sys.modules.get("triton.runtime.interpreter")
    convert: Any = getattr(interpreter, "_convert_float", None)
    if convert is None:
        yield
        return

    def rounded(values: Any, source: Any, target: Any, mode: Any) -> Any:
        if mode is None and source.is_fp32() and target.is_bf16():
            return torch.tensor(values.copy(), device="cpu").bfloat16().view(torch.uint16).numpy()
        return convert(values, source, target, mode)

    interpreter._convert_float = rounded
    try:
        yield
    finally:
        interpreter._convert_float = convert

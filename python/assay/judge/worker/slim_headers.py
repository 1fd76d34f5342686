"""Stand-ins for <torch/extension.h> and <torch/types.h> that hold only what one extension names.

The real ones declare every operator and module of PyTorch, and reading them takes most of a build's time.
"""

import re
from pathlib import Path

import torch

OPERATORS = Path(torch.__file__).parent / "include" / "ATen" / "ops"
# PyTorch's short names of types, and ATen's for them.
TYPE_NAMES = {
    **{f"kInt{bits}": name for bits, name in ((8, "kChar"), (16, "kShort"), (32, "kInt"), (64, "kLong"))},
    **{f"kFloat{bits}": name for bits, name in ((16, "kHalf"), (32, "kFloat"), (64, "kDouble"))},
    "kUInt8": "kByte",
}
# What the stand-ins would lack, or give another meaning: torch::tensor is not at::tensor, and ATen has no autograd.
NEEDS_ALL = re.compile(
    r"torch::(nn|autograd|jit|fft|linalg|special|cuda|python|tensor|from_blob|NoGradGuard|manual_seed)\b"
    r"|requires_grad|TORCH_LIBRARY|using +namespace +(torch|at)\b|include *[<\"]torch/(?!extension\.h|types\.h)"
)


def _includes(*headers: str) -> list[str]:
    return [f"#include <{header}>" for header in headers]


def slim_headers(cpp: str, cuda: str) -> dict[str, str] | None:
    """By their paths. None if these sources need the real ones."""
    if NEEDS_ALL.search(cpp + cuda):
        return None
    names = {name.removesuffix("_out") for name in re.findall(r"\b(?:torch|at)::(\w+)", cpp + cuda)}
    operators = [f"ATen/ops/{name}.h" for name in sorted(names) if (OPERATORS / f"{name}.h").is_file()]
    types = [
        "#define AT_PER_OPERATOR_HEADERS",
        *_includes("ATen/core/Tensor.h", "ATen/DeviceGuard.h", "ATen/Dispatch.h", "ATen/TensorOperators.h"),
        *_includes(*operators, *(["ATen/TensorIndexing.h"] if "indexing" in names else [])),
        *_includes("cfloat", "cmath", "iostream", "optional", "vector"),
        "namespace torch {",
        "using namespace at;",
        "using std::nullopt, std::optional;",
        "using Dtype = at::ScalarType;",
        *(f"constexpr Dtype {short} = at::{name};" for short, name in TYPE_NAMES.items()),
        "}",
    ]
    bindings = _includes("torch/csrc/utils/pybind.h", "torch/csrc/Exceptions.h")
    if not re.search(r"PYBIND11|pybind11|\bpy::", cuda):
        bindings = ["#ifndef __CUDACC__", *bindings, "#endif"]
    files = {"torch/types.h": types, "torch/extension.h": _includes("torch/types.h") + bindings}
    return {path: "\n".join(["#pragma once", *lines, ""]) for path, lines in files.items()}

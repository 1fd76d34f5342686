"""Assay tells whether a CUDA kernel is right, and how much faster it really is.

`assay.nn` holds the PyTorch modules, and importing it or `assay.ops` registers `torch.ops.assay`.
"""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    # On demand, since importing PyTorch takes seconds, and the report needs none.
    if name in ("nn", "ops"):
        return importlib.import_module(f"assay.{name}")
    raise AttributeError(f"module 'assay' has no attribute '{name}'")

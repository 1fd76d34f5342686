"""Assay tells whether a CUDA kernel is right, and how much faster it really is.

`assay.check` checks a kernel against a PyTorch reference, and `assay.bench` times it. `assay.nn` holds the PyTorch
modules, and importing it or `assay.ops` registers `torch.ops.assay`.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from assay.testing import CheckError, CheckFailed, Report, check, golden, sweep
    from assay.timing import bench

__all__ = ["CheckError", "CheckFailed", "Report", "bench", "check", "golden", "sweep"]


def __getattr__(name: str) -> Any:
    # On demand, since importing PyTorch takes seconds, and the report needs none.
    if name in ("nn", "ops", "testing"):
        return importlib.import_module(f"assay.{name}")
    if name in __all__:
        return getattr(importlib.import_module("assay.bench" if name == "bench" else "assay.testing"), name)
    raise AttributeError(f"module 'assay' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing a module binds it in its package, where the module `assay.bench` would hide the function.
        super().__setattr__(name, value.bench if name == "bench" and isinstance(value, ModuleType) else value)


sys.modules[__name__].__class__ = _Package

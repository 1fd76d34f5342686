"""The submission's own process: how it is started and ended, and what runs in it."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    # On demand, since the keeper and a batch need no PyTorch.
    if name in ("Worker", "WANTS_GPU"):
        return getattr(importlib.import_module(f"{__name__}.server"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")

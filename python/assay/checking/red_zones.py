"""Pads the tensors that a kernel allocates for itself, to see whether it writes past their ends."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode, _pop_mode

from assay.checking.trees import graph_nodes
from assay.checking.watching import Watcher

GUARD = "stray writes"
ALLOCATIONS = {
    form.format(name) for name in ("empty", "zeros", "empty_strided") for form in ("{}", "{}_like", "new_{}")
}
ZONE_BYTES = 2**14
PATTERN = 0xA5
# Padded tensors are held until the call ends, so a call gets only so many bytes of them.
MAX_BYTES = 2**30


class RedZones(Watcher):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._zones: list[tuple[tuple[int, ...], Tensor]] = []
        self._bytes = 0

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Or torch.compile would run its functions uncompiled.
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "_opname", "") in ALLOCATIONS and "out" not in (kwargs or {}):
            self._pad(result)
        return result

    def _pad(self, tensor: Tensor) -> None:
        if type(tensor) is not Tensor or tensor.layout != torch.strided or tensor.is_meta or not tensor.numel():
            return
        storage = tensor.untyped_storage()
        size = storage.nbytes()
        is_captured = tensor.is_cuda and torch.cuda.is_current_stream_capturing()
        if self._bytes + size + ZONE_BYTES <= MAX_BYTES and not is_captured:
            self._bytes += size + ZONE_BYTES
            zone = tensor.new_empty(0, dtype=torch.uint8).set_(
                storage.resize_(size + ZONE_BYTES), size, [ZONE_BYTES], [1]
            )
            self._zones.append((tuple(tensor.shape), zone.fill_(PATTERN)))

    def findings(self) -> dict[str, str]:
        """By the name of the guard."""
        for shape, zone in self._zones:
            if count := int((zone != PATTERN).count_nonzero()):
                return {
                    GUARD: f"{count} bytes were written past the end of a tensor of shape {shape} that it allocated"
                }
        return {}


def _leave_red_zones(_: Any) -> None:
    # Autograd restores the modes after each node.
    if isinstance(_get_current_dispatch_mode(), RedZones):
        _pop_mode()


def spare_builtin_gradients(outputs: Sequence[Tensor]) -> None:
    """PyTorch's own gradients need no red zones. When watched, some take a coarser formula, as that of cumprod does."""
    if isinstance(_get_current_dispatch_mode(), RedZones):
        for node in graph_nodes(list(outputs)):
            if re.fullmatch(r"\w+Backward\d", type(node).__name__):
                node.register_prehook(_leave_red_zones)

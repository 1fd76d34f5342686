"""PyTorch's global settings at one moment, so that those of a submission never reach the timed reference."""

import torch

from assay._bridge import harness


class Settings:
    def __init__(self) -> None:
        # Kept until the process ends, since releasing them would set them.
        self._switches = harness.save_switches()
        self._threads, self._dtype = torch.get_num_threads(), torch.get_default_dtype()
        self._autocast = {device: torch.is_autocast_enabled(device) for device in ("cpu", "cuda")}

    def apply(self) -> None:
        harness.apply_switches(self._switches)
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        torch.set_default_dtype(self._dtype)
        for device, is_enabled in self._autocast.items():
            torch.set_autocast_enabled(device, is_enabled)

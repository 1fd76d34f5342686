"""The machine and its software, under the names that `assay bench` records."""

import ctypes
import importlib.metadata
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

import torch


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name") and ": " in line:
                return line.partition(": ")[2]
    return "unknown"


def _driver() -> str:
    with suppress(OSError, AttributeError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInit_v2() == 0:
            release = ctypes.create_string_buffer(80)
            status = nvml.nvmlSystemGetDriverVersion(release, len(release))
            nvml.nvmlShutdown()
            if status == 0:
                return release.value.decode()
    return "unknown"


def provenance(device: torch.device) -> dict[str, str]:
    facts = {
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "device": device.type,
        "processor": _processor(),
        "torch_version": torch.__version__.partition("+")[0],
    }
    with suppress(importlib.metadata.PackageNotFoundError):
        facts["assay_version"] = importlib.metadata.version("assay")
    if device.type == "cuda":
        facts |= {
            "card": torch.cuda.get_device_name(device),
            "compute_capability": ".".join(map(str, torch.cuda.get_device_capability(device))),
            "cuda_version": str(torch.version.cuda),
            "driver_version": _driver(),
        }
    return facts

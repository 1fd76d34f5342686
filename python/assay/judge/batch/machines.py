"""The cards of this machine, or of a Ray cluster."""

import json
import os
import subprocess
from dataclasses import dataclass
from typing import Any

import psutil

from assay._command import python_command
from assay.judge.job import BadCall, Options

# nvcc and g++ side by side on PyTorch's headers.
BYTES_A_COMPILATION = 5e9
LIST_CARDS = "import torch; print([[*torch.cuda.get_device_capability(i)] for i in range(torch.cuda.device_count())])"


@dataclass(frozen=True)
class Card:
    # For CUDA_VISIBLE_DEVICES.
    name: str
    architecture: str


def local_cards() -> list[Card]:
    """Asked in another process, so that this one holds no card open."""
    answer = subprocess.run(python_command(LIST_CARDS), capture_output=True, text=True, check=False)
    if answer.returncode != 0:
        raise BadCall(f"cannot list the GPUs: {''.join(answer.stderr.splitlines()[-1:])}")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    capabilities = enumerate(json.loads(answer.stdout))
    return [Card(visible[i] if visible[0] else str(i), f"{major}.{minor}") for i, (major, minor) in capabilities]


def cards_for(options: Options) -> list[Card]:
    cards = [] if options.device == "cpu" else local_cards()
    if options.device == "cuda" and not cards and not options.compile_only:
        raise BadCall("cannot use --device cuda: PyTorch finds no GPU")
    return cards


def compilations_that_fit() -> int:
    return max(1, min(len(os.sched_getaffinity(0)) // 2, int(psutil.virtual_memory().available / BYTES_A_COMPILATION)))


@dataclass(frozen=True)
class Cluster:
    ray: Any
    # Those that the options allow.
    gpus: int
    # Of one of them.
    architecture: str | None


def connect(address: str, options: Options) -> Cluster:
    try:
        import ray
    except ImportError as error:
        raise BadCall("--ray needs the package ray: install Assay with its extra, as assay[ray]") from error
    try:
        ray.init(address=address, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise BadCall(f"cannot reach Ray at {address}: {error}") from error
    gpus = 0 if options.device == "cpu" else int(ray.cluster_resources().get("GPU", 0))
    if options.device == "cuda" and not gpus and not options.compile_only:
        raise BadCall("cannot use --device cuda: the Ray cluster has no GPU")
    cards = ray.get(ray.remote(local_cards).options(num_gpus=1).remote()) if gpus else []
    return Cluster(ray, gpus, cards[0].architecture if cards else None)

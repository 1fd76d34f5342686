"""Builds the wheel with scikit-build-core, ties it to its PyTorch, and bundles the system's libraries into it."""

import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import (
    build_editable,
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_wheel,
)

__all__ = ["build_editable", "build_sdist", "get_requires_for_build_sdist", "prepare_metadata_for_build_wheel"]

DEFAULT_TORCH = "2.11"
# PyTorch brings these, and a second copy in its process would do harm.
FROM_PYTORCH = ("libtorch*", "libc10*", "libcuda*", "libcublas*", "libgomp*")

Settings = dict[str, Any] | None


def _torch_to_build_with() -> str:
    return f"torch=={os.environ.get('ASSAY_TORCH') or DEFAULT_TORCH}.*"


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return [*build.get_requires_for_build_wheel(config_settings), _torch_to_build_with(), "auditwheel>=6.4", "patchelf"]


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return [*build.get_requires_for_build_editable(config_settings), _torch_to_build_with()]


def dynamic_metadata(field: str, settings: dict[str, list[str]]) -> list[str]:
    """The dependencies. LibTorch's binary interface changes with each minor release."""
    if importlib.util.find_spec("torch") is None:  # A source distribution is made without it.
        return [_torch_to_build_with(), *settings["others"]]
    major, minor = importlib.metadata.version("torch").split(".")[:2]
    return [f"torch=={major}.{minor}.*", *settings["others"]]


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    if importlib.util.find_spec("auditwheel") is None:
        print("assay: without auditwheel, the wheel needs the system's HDF5 and Google Benchmark", file=sys.stderr)
        return build.build_wheel(wheel_directory, config_settings, metadata_directory)
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, build.build_wheel(folder, config_settings, metadata_directory))
        repair = ["repair", f"--wheel-dir={folder}/bundled", *(f"--exclude={name}" for name in FROM_PYTORCH), plain]
        # An environment that is not activated lacks its own patchelf.
        path = os.pathsep.join([os.environ["PATH"], sysconfig.get_path("scripts")])
        subprocess.run(
            [sys.executable, "-m", "auditwheel", *map(str, repair)], check=True, env=os.environ | {"PATH": path}
        )
        [bundled] = Path(folder, "bundled").iterdir()
        return Path(shutil.copy(bundled, wheel_directory)).name

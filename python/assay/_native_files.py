"""Finds the compiled part of Assay: inside a wheel's package, or around the package in a build or an installation."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import NoReturn


def prefix() -> Path:
    package = Path(os.path.abspath(__file__)).parent
    for folder in (package / "_native", *package.parents[3:4]):
        if (folder / "share" / "assay" / "torch_release").is_file():
            return folder
    raise ImportError(f"{package} has no compiled part: install Assay with pip, or use build/bin/assay-python")


def load_library(name: str) -> None:
    import torch

    built_for = (prefix() / "share" / "assay" / "torch_release").read_text().strip()
    if not torch.__version__.startswith(f"{built_for}.") or torch.version.cuda is None:
        raise ImportError(f"Assay was built for PyTorch {built_for} with CUDA, but this is {torch.__version__}")
    torch.ops.load_library(str(prefix() / "lib" / f"libassay_{name}.so"))


def run_assay() -> NoReturn:
    """The `assay` command of a wheel: the C++ program, with this Python's LibTorch."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        print("assay: PyTorch is not installed", file=sys.stderr)
        sys.exit(2)
    torch = Path(spec.origin).parent
    folders = [str(torch / "lib"), str(torch.parent / "nvidia" / "cu13" / "lib"), os.environ.get("LD_LIBRARY_PATH", "")]
    program = prefix() / "bin" / "assay"
    environment = {
        **os.environ,
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders)),
        "ASSAY_COMMAND": sys.argv[0],
    }
    os.execve(program, ["assay", *sys.argv[1:]], environment)

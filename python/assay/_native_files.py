"""Finds the compiled part of Assay: inside a wheel's package, or around the package in a build or an installation."""

import importlib.util
import os
import runpy
import sys
from pathlib import Path
from typing import NoReturn


def prefix() -> Path:
    package = Path(os.path.abspath(__file__)).parent
    for folder in (package / "_native", *package.parents[3:4]):
        if (folder / "share" / "assay" / "torch_release").is_file():
            return folder
    raise ImportError(f"{package} has no compiled part: install Assay with pip, or use build/bin/assay-python")


def _require_its_pytorch(version: str, cuda: str | None) -> None:
    built_for = (prefix() / "share" / "assay" / "torch_release").read_text().strip()
    release = ".".join(version.split(".")[:2])
    if not (cuda or "").startswith("13."):
        kind = f"CUDA {cuda}" if cuda else "the CPU only"
        remedy = f"this {version} is for {kind}. Install PyTorch for CUDA 13, which also runs without a GPU"
    elif release != built_for:
        remedy = f"this is {version}. Rebuild it in Assay's source folder: ASSAY_TORCH={release} pip install ."
    else:
        return
    raise ImportError(f"Assay was built for PyTorch {built_for} with CUDA 13, but {remedy}")


def load_library(name: str) -> None:
    import torch

    _require_its_pytorch(torch.__version__, torch.version.cuda)
    torch.ops.load_library(str(prefix() / "lib" / f"libassay_{name}.so"))


def run_assay() -> NoReturn:
    """The `assay` command of a wheel: the C++ program, with this Python's LibTorch."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        print("assay: PyTorch is not installed", file=sys.stderr)
        sys.exit(2)
    torch = Path(spec.origin).parent
    facts = runpy.run_path(str(torch / "version.py"))
    try:
        _require_its_pytorch(facts["__version__"], facts["cuda"])
    except ImportError as error:
        print(f"assay: {error}", file=sys.stderr)
        sys.exit(2)
    folders = [str(torch / "lib"), str(torch.parent / "nvidia" / "cu13" / "lib"), os.environ.get("LD_LIBRARY_PATH", "")]
    program = prefix() / "bin" / "assay"
    environment = {
        **os.environ,
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders)),
        "ASSAY_COMMAND": sys.argv[0],
        "ASSAY_COMMAND_PYTHON": sys.executable,
    }
    os.execve(program, ["assay", *sys.argv[1:]], environment)

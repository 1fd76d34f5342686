"""Print the folder of this Python's PyTorch if Assay can build against it; else say why not and exit with 1.

Importing torch takes seconds, so only its version file is read.
"""

import importlib.util
import runpy
import sys
from pathlib import Path

CUDA_MAJOR = "13"


def main() -> None:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit("PyTorch is not installed.")
    folder = Path(spec.origin).parent
    facts = runpy.run_path(str(folder / "version.py"))
    cuda = facts.get("cuda")
    if cuda is None or cuda.split(".")[0] != CUDA_MAJOR:
        built_for = "the CPU only" if cuda is None else f"CUDA {cuda}"
        sys.exit(f"PyTorch {facts['__version__']} is built for {built_for}, and CUDA {CUDA_MAJOR} is needed.")
    if not (folder / "include" / "ATen" / "ATen.h").exists():
        sys.exit(f"{folder} has no C++ headers.")
    print(folder)


if __name__ == "__main__":
    main()

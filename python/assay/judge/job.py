"""What is to be judged, and how."""

import json
import os
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from assay.checking.errors import BadCall as BadCall
from assay.checking.precisions import PRECISIONS as PRECISIONS

DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


@dataclass(frozen=True)
class Options:
    precision: str | None = None
    device: str | None = None
    families: tuple[str, ...] = ()
    seed: int = 0
    timeout: float = 120
    eval: bool = False
    strict: bool = False
    compile_only: bool = False
    no_bench: bool = False
    # A key of DTYPES: what the floating-point inputs and both modules are cast to.
    dtype: str | None = None
    backward: bool = False
    fail_fast: bool = False

    def as_arguments(self) -> list[str]:
        values = {**vars(self), "families": ",".join(self.families) or None}
        named = {f"--{name.replace('_', '-')}": value for name, value in values.items()}
        return [
            n if value is True else f"{n}={value}"
            for n, value in named.items()
            if value is not None and value is not False
        ]


@dataclass(frozen=True)
class Source:
    path: Path
    code: str
    # Of a problem: the reference's class. A submission's has "New" after that name.
    entry_point: str = "Model"


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "assay"
    return Path(os.environ.get("ASSAY_CACHE") or default)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadCall(f"{path}: {error.strerror}") from error


def source_of(path: Path, contents: bytes) -> Source:
    """A Python file, or JSON with a `kernel_code` field."""
    try:
        if path.suffix.lower() != ".json":
            return Source(path.absolute(), decode_source(contents))
        document = json.loads(contents)
    except (UnicodeDecodeError, SyntaxError) as error:
        raise BadCall(f"{path}: not UTF-8 text") from error
    except (ValueError, RecursionError) as error:
        raise BadCall(f"{path}: damaged, or not JSON ({error})") from error
    if not isinstance(document, dict) or not isinstance(document.get("kernel_code"), str):
        raise BadCall(f"{path}: the JSON has no text field 'kernel_code'")
    return Source(path.absolute(), document["kernel_code"])


def read_source(path: Path) -> Source:
    return source_of(path, read_bytes(path))

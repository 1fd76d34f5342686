"""What is to be judged, and how."""

import json
from dataclasses import dataclass
from pathlib import Path

from assay.checking.errors import BadCall as BadCall
from assay.checking.precisions import PRECISIONS as PRECISIONS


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


def read_source(path: Path) -> Source:
    """A Python file, or JSON with a `kernel_code` field."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadCall(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise BadCall(f"{path}: not UTF-8 text") from error
    if path.suffix != ".json":
        return Source(path.absolute(), text)
    try:
        document = json.loads(text)
    except ValueError as error:
        raise BadCall(f"{path}: damaged, or not JSON ({error})") from error
    if not isinstance(document, dict) or not isinstance(document.get("kernel_code"), str):
        raise BadCall(f"{path}: the JSON has no text field 'kernel_code'")
    return Source(path.absolute(), document["kernel_code"])

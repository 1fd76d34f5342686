"""Reads a solution, and lays its sources out as files."""

import hashlib
import json
from pathlib import Path

from assay._files import write_atomically
from assay.judge.formats.traces.schema import BuildSpec, Solution, json_object, parse
from assay.judge.job import BadCall, cache_folder, read_bytes

INTERPRETED = ("python", "pytorch", "triton")
COMPILED = ("cuda", "cpp", "cuda_cpp")
WHAT_RUNS = "the judge runs Python, Triton, and CUDA or C++ with the binding 'torch'"


def _require_supported(spec: BuildSpec, path: Path) -> None:
    for language in spec.languages or [spec.language or ""]:
        if language not in INTERPRETED + COMPILED:
            raise BadCall(f"{path}: the language {language!r} is not supported; {WHAT_RUNS}")
        if (language in INTERPRETED) != (spec.entry_file.suffix == ".py"):
            raise BadCall(f"{path}: the entry point {spec.entry_point!r} does not suit the language {language!r}")
        binding = spec.binding or ("torch" if spec.is_sol else "tvm-ffi")
        if language in COMPILED and binding != "torch":
            default = "" if spec.binding else ", which is FlashInfer-Bench's default,"
            raise BadCall(f"{path}: the binding {binding!r}{default} is not supported; {WHAT_RUNS}")


def _text_beside(solution: Path, name: str) -> str:
    path = solution.parent / name
    if not path.resolve().is_relative_to(solution.parent.resolve()):
        raise BadCall(f"{solution}: {name!r} is a link that leaves the solution's folder")
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadCall(f"{path}: not UTF-8 text") from error


def read_solution(path: Path) -> Solution:
    solution = parse(Solution, json_object(read_bytes(path), path), path)
    _require_supported(solution.spec, path)
    for source in solution.sources:
        if source.content is None or (not source.content and (path.parent / source.path).is_file()):
            source.content = _text_beside(path, source.path)
    return solution


def unpack(solution: Solution) -> Path:
    """The folder is named for its contents. So a build is reused, but not after a header has changed."""
    files = {source.path: source.content or "" for source in solution.sources}
    folder = cache_folder().absolute() / "solutions" / hashlib.sha256(json.dumps(files).encode()).hexdigest()[:32]
    for name, text in files.items():
        if not (folder / name).is_file() or (folder / name).read_bytes() != text.encode():
            write_atomically(folder / name, text)
    return folder

"""Finds a definition, its workloads and the place of its traces, in the layout of either project."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from assay.judge.formats.traces.axes import shape_of, sizes_of
from assay.judge.formats.traces.schema import Definition, Solution, StoredInput, Workload, json_object, parse
from assay.judge.job import BadCall, read_bytes

GIT_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Case:
    # With absolute paths.
    workload: Workload
    # As it was read. A trace repeats it.
    document: dict[str, Any]


@dataclass(frozen=True)
class Benchmark:
    path: Path
    definition: Definition
    cases: list[Case]
    # Relative to the folder.
    traces: Path


def _mentioning(folder: Path, pattern: str, name: str) -> list[Path]:
    """So that the damaged file of another definition stops nothing."""
    spellings = [json.dumps(name, ensure_ascii=escapes).encode() for escapes in (True, False)]
    files = [path for path in sorted(folder.rglob(pattern)) if path.is_file()]
    return [path for path in files if path.stem == name or any(map(read_bytes(path).__contains__, spellings))]


def _find_definition(folder: Path, name: str) -> Path:
    paths = _mentioning(folder, "*.json", name)
    found = [path for path in paths if json_object(read_bytes(path), path).get("name") == name]
    if not found:
        raise BadCall(f"{folder} holds no definition named {name!r}, which the solution is for")
    if len(found) > 1:
        raise BadCall(f"{found[0]} and {found[1]} both define {name!r}")
    return found[0]


def _workload_documents(path: Path, name: str) -> Iterator[tuple[str, Any]]:
    """A line is a workload, or a trace that holds one."""
    for number, line in enumerate(read_bytes(path).removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        if line.strip():
            place = f"{path}:{number}"
            document = json_object(line, place)
            if document.get("definition", name) == name:
                yield place, document.get("workload", document)


def _find_tensor_file(folder: Path, text: str) -> Path:
    """SOL-ExecBench names files of FlashInfer's data set, with the folders that lead to its own copy."""
    parts, elsewhere = Path(text).parts, os.environ.get("FLASHINFER_TRACE_DIR")
    for root in [folder, *([Path(elsewhere)] if elsewhere else [])]:
        for start in range(len(parts)):
            if (path := root.joinpath(*parts[start:])).is_file():
                return path.absolute()
    raise BadCall(f"{text!r} is found neither in {folder} nor in FLASHINFER_TRACE_DIR")


def _check_tensor(stored: StoredInput, shape: tuple[int, ...]) -> None:
    with open(stored.path, "rb") as start:
        if start.read(len(GIT_LFS_POINTER)) == GIT_LFS_POINTER:
            raise BadCall(f"{stored.path} is only a pointer to the file; run git lfs pull")
    try:
        with safe_open(stored.path, framework="numpy") as file:
            found = tuple(file.get_slice(stored.tensor_key).get_shape())
    except SafetensorError as error:
        raise BadCall(f"{stored.path}: cannot read {stored.tensor_key!r}: {error}") from error
    if found != shape:
        raise BadCall(f"{stored.path}: {stored.tensor_key!r} has the shape {found}, and the axes give {shape}")


def _case(folder: Path, definition: Definition, place: str, document: Any) -> Case:
    workload = parse(Workload, document, place)
    try:
        sizes = sizes_of(definition, workload.axes)
        for name, given in workload.inputs.items():
            if name not in definition.inputs:
                raise BadCall(f"the definition has no input {name!r}")
            if given.type == "custom" and not definition.custom_inputs_entrypoint:
                raise BadCall(f"{name!r} is custom, and the definition has no custom_inputs_entrypoint")
            if isinstance(given, StoredInput):
                given.path = str(_find_tensor_file(folder, given.path))
                _check_tensor(given, shape_of(definition.inputs[name], sizes))
    except BadCall as error:
        raise BadCall(f"{place}: {error}") from error
    return Case(workload, document)


def _file_name(text: str) -> str:
    return re.sub(r"[/\\\x00-\x1f]|^\.", "_", text)


def read_benchmark(folder: Path, solution: Solution) -> Benchmark:
    name, is_one_problem = solution.definition, (folder / "definition.json").exists()
    if not folder.is_dir():
        raise BadCall(f"{folder} is not a folder")
    if not is_one_problem and not (folder / "definitions").is_dir():
        raise BadCall(f"{folder} holds neither definition.json (SOL-ExecBench) nor definitions/ (FlashInfer-Bench)")
    path = folder / "definition.json" if is_one_problem else _find_definition(folder / "definitions", name)
    definition = parse(Definition, json_object(read_bytes(path), path), path)
    if definition.name != name:
        raise BadCall(f"the solution is for {name!r}, and {path} defines {definition.name!r}")
    if is_one_problem:
        files, traces = [folder / "workload.jsonl"], Path("traces.jsonl")
    else:
        files = _mentioning(folder / "workloads", "*.jsonl", name)
        traces = Path("traces", *map(_file_name, (solution.author, definition.op_type or "", f"{name}.jsonl")))
    cases = [_case(folder, definition, *found) for file in files for found in _workload_documents(file, name)]
    if not cases:
        raise BadCall(f"{folder} holds no workload for {name!r}")
    return Benchmark(path, definition, cases, traces)

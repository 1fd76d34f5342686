"""A solution, as the `ModelNew` of a KernelBench submission. This runs in the submission's process."""

import importlib
import json
import sys
import traceback
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils import cpp_extension

from assay.judge.formats.traces.axes import Sizes, shape_of, sizes_of
from assay.judge.formats.traces.outputs import named_outputs
from assay.judge.formats.traces.schema import BuildSpec, CompileOptions, Definition

PACKAGE = "assay_solution"
COMPILED_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
PASSED_IN = 'The outputs are passed in after the inputs, unless the spec has "destination_passing_style": false.'
Shape = tuple[int, ...]


def _imported(spec: BuildSpec, folder: Path) -> ModuleType:
    # FlashInfer-Bench's files import each other as parts of a package, and SOL-ExecBench's by their bare names.
    package = sys.modules[PACKAGE] = ModuleType(PACKAGE)
    package.__path__ = [str(folder)]
    sys.path[:0] = [str(folder), str(folder / spec.entry_file.parent)]
    return importlib.import_module(".".join([PACKAGE, *spec.entry_file.with_suffix("").parts]))


def _built(spec: BuildSpec, folder: Path, files: list[str]) -> Any:
    options = spec.compile_options or CompileOptions()
    # SOL-ExecBench links the driver's library unasked, and a machine without a GPU has none.
    driver = ["-lcuda"] if spec.is_sol and torch.cuda.is_available() else []
    stubs = [f"-L{cpp_extension.CUDA_HOME}/lib64/stubs"] if driver and cpp_extension.CUDA_HOME else []
    return cpp_extension.load(
        # A solution may spell the name out in PYBIND11_MODULE, and this is SOL-ExecBench's.
        name="benchmark_kernel",
        sources=[str(folder / name) for name in files if name.endswith(COMPILED_SUFFIXES)],
        extra_cflags=options.cflags,
        extra_cuda_cflags=options.cuda_cflags,
        extra_ldflags=[flag for flag in options.ld_flags if flag != "-lcuda"] + stubs + driver,
        extra_include_paths=[str(folder)],
        with_cuda=spec.language == "cuda" or (spec.is_sol and torch.cuda.is_available()) or None,
    )


def _note_frames(error: Exception, folder: Path) -> None:
    """The judge quotes only the frames of the submission's one file, which is not the solution's code."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if folder in Path(frame.filename).parents]
    if text := "".join(traceback.format_list(frames[-5:])).replace(f"{folder}/", "").rstrip():
        vars(error).setdefault("__notes__", []).append(text)


def _entry(spec: BuildSpec, folder: Path, files: list[str]) -> Callable[..., Any]:
    try:
        module = _imported(spec, folder) if spec.entry_file.suffix == ".py" else _built(spec, folder, files)
    except Exception as error:
        _note_frames(error, folder)
        raise
    function: Callable[..., Any] | None = getattr(module, spec.entry_function, None)
    if not callable(function):
        raise ImportError(f"{spec.entry_file} has no function {spec.entry_function!r}")
    return function


def _output_shapes(definition: Definition, axes: Sizes, input_shapes: tuple[Shape, ...]) -> list[Shape]:
    """They follow the inputs, since the judge tries other batch sizes too."""
    seen: Sizes = {}
    for spec, shape in zip(definition.inputs.values(), input_shapes, strict=True):
        if spec.shape and len(spec.shape) == len(shape):
            seen = dict(zip(spec.shape, shape, strict=True)) | seen
    sizes = sizes_of(definition, axes | seen)
    return [shape_of(spec, sizes) for spec in definition.outputs.values()]


def _returning(
    function: Callable[..., Any], definition: Definition, axes: Sizes, allocate: Callable[..., Tensor]
) -> Callable[..., list[Tensor]]:
    """For a function that takes its outputs after its inputs."""
    shapes_for = cache(partial(_output_shapes, definition, axes))
    dtypes = [getattr(torch, spec.dtype) for spec in definition.outputs.values()]

    def call(*inputs: Any) -> list[Tensor]:
        device = next(value.device for value in inputs if isinstance(value, Tensor))
        shapes = shapes_for(tuple(getattr(value, "shape", ()) for value in inputs))
        outputs = [allocate(shape, dtype=dtype, device=device) for shape, dtype in zip(shapes, dtypes, strict=True)]
        try:
            function(*inputs, *outputs)
        except TypeError as error:
            if len(traceback.extract_tb(error.__traceback__)) == 1:  # The call itself does not fit.
                vars(error).setdefault("__notes__", []).append(PASSED_IN)
            raise
        return outputs

    return call


def load(text: str) -> type[torch.nn.Module]:
    data = json.loads(text)
    definition, spec, folder = Definition(**data["definition"]), BuildSpec(**data["spec"]), Path(data["folder"])
    function = _entry(spec, folder, data["files"])
    if spec.destination_passing_style:
        function = _returning(function, definition, data["axes"], torch.zeros if spec.is_sol else torch.empty)

    class ModelNew(torch.nn.Module):
        def forward(self, *inputs: Any) -> dict[str, Any]:
            try:
                return named_outputs(definition, function(*inputs))
            except Exception as error:
                _note_frames(error, folder)
                raise

    return ModelNew

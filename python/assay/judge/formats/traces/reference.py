"""A definition and a workload, as the three names of a KernelBench problem."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from assay.checking.errors import Mismatch
from assay.judge.formats.problem import execute
from assay.judge.formats.traces.axes import shape_of, sizes_of
from assay.judge.formats.traces.draws import draw
from assay.judge.formats.traces.outputs import named_outputs
from assay.judge.formats.traces.schema import Definition, ScalarInput, StoredInput, Workload
from assay.judge.job import BadCall, Source

Functions = dict[str, Callable[..., Any]]


def _functions(definition: Definition) -> Functions:
    try:
        names = vars(execute(Source(Path("/reference.py"), definition.reference), "assay_reference", {}))
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise BadCall(f"the definition's reference cannot be imported: {type(error).__name__}: {cause}") from error
    for name in filter(None, ("run", definition.custom_inputs_entrypoint)):
        if not callable(names.get(name)):
            raise BadCall(f"the definition's reference has no function {name!r}")
    return names


def _stored(given: StoredInput, dtype: str) -> Tensor:
    with safe_open(given.path, framework="pt") as file:
        tensor: Tensor = file.get_tensor(given.tensor_key)
    if tensor.dtype != getattr(torch, dtype):
        raise BadCall(f"{given.path}: {given.tensor_key!r} is {tensor.dtype}, and the definition says {dtype}")
    return tensor.clone()


def _inputs(definition: Definition, workload: Workload, functions: Functions, is_sol: bool) -> list[Any]:
    sizes, maker = sizes_of(definition, workload.axes), definition.custom_inputs_entrypoint
    values: dict[str, Any] = {name: i.value for name, i in workload.inputs.items() if isinstance(i, ScalarInput)}
    wanted = [name for name, given in workload.inputs.items() if given.type == "custom"]
    custom = functions[maker](sizes | values, torch.device("cpu")) if maker and wanted else {}
    for name, spec in definition.inputs.items():
        if name in wanted:
            if name not in custom:
                raise BadCall(f"the definition's {maker!r} gives no input {name!r}")
            values[name] = custom[name]
        elif isinstance(given := workload.inputs.get(name), StoredInput):
            values[name] = _stored(given, spec.dtype)
        elif name not in values:
            tensor = draw(name, spec, shape_of(spec, sizes), definition.op_type, is_sol)
            values[name] = tensor.item() if spec.shape is None else tensor
    return [values[name] for name in definition.inputs]


def _require_as_declared(definition: Definition, workload: Workload, outputs: dict[str, Any]) -> None:
    """A solution fills outputs of the declared types and shapes, and is compared with these."""
    sizes = sizes_of(definition, workload.axes)
    for name, spec in definition.outputs.items():
        if not isinstance(value := outputs[name], Tensor):
            raise Mismatch(name, f"{name!r} is no tensor")
        found = f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
        if found != (declared := f"{spec.dtype} {list(shape_of(spec, sizes))}"):
            raise Mismatch(name, f"{name!r} is {found}, and is declared as {declared}")


def load(text: str) -> tuple[type[torch.nn.Module], Callable[[], list[Any]], Callable[[], list[Any]]]:
    """`Model`, `get_inputs` and `get_init_inputs`."""
    data = json.loads(text)
    definition, workload = Definition(**data["definition"]), Workload(**data["workload"])
    functions = _functions(definition)
    # Later calls have other types and sizes than the workload's.
    is_first_call = True

    class Model(torch.nn.Module):
        def forward(self, *inputs: Any) -> dict[str, Any]:
            nonlocal is_first_call
            try:
                outputs = named_outputs(definition, functions["run"](*inputs))
                if is_first_call:
                    _require_as_declared(definition, workload, outputs)
                is_first_call = False
                return outputs
            except Mismatch as error:
                raise BadCall(f"the definition's reference returns the wrong outputs: {error.text}") from error

    return Model, partial(_inputs, definition, workload, functions, data["is_sol"]), list

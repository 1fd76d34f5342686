"""Runs the code of a problem or a submission."""

import ast
import copy
import linecache
import sys
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from assay.checking.running import seed_everything
from assay.judge.job import BadCall, Source


def execute(source: Source, name: str, given: dict[str, Any]) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(
        {key: value for key, value in given.items() if not key.startswith("__")}, __file__=str(source.path)
    )
    # Tracebacks, Triton and TorchScript look the code up, and it may have come from JSON.
    linecache.cache[str(source.path)] = (
        len(source.code),
        None,
        source.code.splitlines(keepends=True),
        str(source.path),
    )
    try:
        # Under its own name, a syntax error would quote the file.
        compile(source.code, "<source>", "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    except SyntaxError as error:
        error.filename = str(source.path)
        raise
    exec(compile(source.code, source.path, "exec", dont_inherit=True), vars(module))
    return module


class Problem:
    """A file in KernelBench's protocol."""

    def __init__(self, source: Source, seed: int) -> None:
        self.seed, self._entry_point = seed, source.entry_point
        seed_everything(seed)
        self.names = vars(execute(source, "assay_problem", {}))
        for name in (source.entry_point, "get_inputs", "get_init_inputs"):
            if not callable(self.names.get(name)):
                raise BadCall(f"{source.path}: the problem defines no {name}")
        seed_everything(seed)
        self.init_inputs = list(self.names["get_init_inputs"]())

    def inputs(self) -> list[Any]:
        seed_everything(self.seed)
        inputs = self.names["get_inputs"]()
        return [inputs] if isinstance(inputs, Tensor) else list(inputs)

    def construct(self, model: Any) -> torch.nn.Module:
        seed_everything(self.seed)
        module = model(*copy.deepcopy(self.init_inputs))
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"{type(module).__name__} is not a torch.nn.Module")
        return module

    def reference(self) -> torch.nn.Module:
        return self.construct(self.names[self._entry_point])

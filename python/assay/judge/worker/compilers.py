"""Tells when a compiler is at work inside a call, so that its time does not count as the call's."""

import functools
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# By module: the compiler's name, and the function through which it compiles.
COMPILERS = {
    "triton.compiler.compiler": ("Triton", "compile"),
    "triton.runtime.build": ("Triton", "_build"),
    "cutlass.base_dsl.dsl": ("CuTe", "BaseDSL.generate_mlir"),
    "torch._dynamo.convert_frame": ("torch.compile", "_compile"),
}

# Is given the name of the step, and lasts as long as it does.
Compiling = Callable[[str], AbstractContextManager[None]]


class _AfterImport(importlib.abc.MetaPathFinder):
    """Importing the compilers beforehand would take seconds, and fix settings that a submission may yet change."""

    def __init__(self, compiling: Compiling) -> None:
        self._compiling = compiling
        self._waiting = set(COMPILERS)

    def _wrap(self, module: ModuleType) -> None:
        compiler, path = COMPILERS[module.__name__]
        *owners, name = path.split(".")
        owner = getattr(module, owners[0], None) if owners else module
        if compile_ := getattr(owner, name, None):

            @functools.wraps(compile_)
            def announced(*arguments: Any, **options: Any) -> Any:
                with self._compiling(f"compiling with {compiler}"):
                    return compile_(*arguments, **options)

            setattr(owner, name, announced)

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        if fullname not in self._waiting:
            return None
        self._waiting.remove(fullname)
        spec: Any = importlib.util.find_spec(fullname)
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                self._wrap(module)

            spec.loader.exec_module = execute_and_wrap
        return spec  # type: ignore[no-any-return]


def watch_compilers(compiling: Compiling) -> None:
    sys.meta_path.insert(0, _AfterImport(compiling))

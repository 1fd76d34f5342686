"""Sees each operator that PyTorch runs."""

from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode


class Watcher(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Skipping it means importing it, which takes seconds.
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = func(*args, **(kwargs or {}))
        self.saw(func._schema.name.partition("::")[2], (args, kwargs), results)
        return results

    def saw(self, name: str, arguments: Any, results: Any) -> None:
        raise NotImplementedError

"""What a reference or a solution returns, under the definition's names."""

from typing import Any

import torch

from assay.checking.errors import Mismatch
from assay.judge.formats.traces.schema import Definition


def named_outputs(definition: Definition, result: Any) -> dict[str, Any]:
    specs = definition.outputs
    if isinstance(result, dict):
        values = [result[name] for name in specs if name in result]
    else:
        values = list(result) if isinstance(result, (tuple, list)) else [] if result is None else [result]
    if len(values) != len(specs):
        raise Mismatch("outputs", f"their number is {len(values)}, but should be {len(specs)}: {', '.join(specs)}")
    return {
        name: torch.tensor(value, dtype=getattr(torch, spec.dtype)) if isinstance(value, (int, float)) else value
        for (name, spec), value in zip(specs.items(), values, strict=True)
    }

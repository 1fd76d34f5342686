"""A problem and a submission in KernelBench's protocol. Their code is fixed, and what users wrote is one string."""

import json
from pathlib import Path

from assay.judge.formats.traces.schema import Definition, Solution, Workload
from assay.judge.job import Source


def _calling(module: str, names: str, path: Path, **data: object) -> Source:
    lines = [f"from {__package__}.{module} import load", f"data = {json.dumps(data)!r}", f"{names} = load(data)"]
    return Source(path.absolute(), "\n".join(lines) + "\n")


def problem_source(path: Path, definition: Definition, workload: Workload, is_sol: bool) -> Source:
    return _calling(
        "reference",
        "Model, get_inputs, get_init_inputs",
        path,
        definition=definition.model_dump(),
        workload=workload.model_dump(),
        is_sol=is_sol,
    )


def submission_source(
    path: Path, definition: Definition, workload: Workload, solution: Solution, folder: Path
) -> Source:
    """The solution's files are in `folder`."""
    return _calling(
        "candidate",
        "ModelNew",
        path,
        definition=definition.model_dump(),
        axes=workload.axes,
        spec=solution.spec.model_dump(),
        files=[source.path for source in solution.sources],
        folder=str(folder),
    )

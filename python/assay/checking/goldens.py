"""Keeps the inputs, truth and noise of a Python reference in an HDF5 file, and holds a kernel to that file."""

from contextlib import ExitStack, suppress
from pathlib import Path

import torch
from torch import Tensor

from assay._bridge import Tensors
from assay.checking.errors import CheckError
from assay.checking.expectation import Expectation, StaleGolden, from_golden
from assay.checking.families import STOCK
from assay.checking.launches import Launches, once
from assay.checking.record import Stop
from assay.checking.report import Failure
from assay.checking.reruns import how_to_update
from assay.checking.rounds import Rounds
from assay.checking.trees import as_real, like

# How far a truth may move: by a share of its allowance that is about its noise, and by what float64 sums differ.
DRIFT_OF_ALLOWANCE = 1 / 32
DRIFT_OF_VALUE = 1e-12


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _same_bits(a: Tensor, b: Tensor) -> bool:
    first, second = (as_real(tensor.detach()).contiguous().reshape(-1).view(torch.uint8) for tensor in (a, b))
    return torch.equal(first, second)


def _write(expectation: Expectation, path: Path, seed: int) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        expectation.save(path, seed)
    except (OSError, RuntimeError, ValueError) as error:
        raise CheckError(f"the golden {path} cannot be written: {_cause(error)}") from error


def save(rounds: Rounds, path: Path, family: str) -> None:
    values = rounds.subject.values
    [kind] = [kind for kind in values.families() if kind.name == family]
    # A logarithm or a root needs the sign that its examples have.
    for keeps_signs in (False, True):
        with rounds.expecting(rounds.launches_for(values.inputs(family, keeps_signs), family), family) as expectation:
            if family == STOCK or kind.non_finite or all(truth.isfinite().all() for truth in expectation.truths()):
                _write(expectation, path, rounds.subject.seed)
                rounds.report.notes.append(f"Wrote the golden {path}.")
                return
    raise CheckError(
        f"the reference is not finite on the family '{family}'; family='stock' saves the example arguments instead"
    )


def _stored_launches(rounds: Rounds, stored: Tensors) -> Launches:
    subject = rounds.subject
    count = len(subject.slots)
    inputs = [like(tensor, slot.example) for slot, tensor in zip(subject.slots, stored[:count], strict=True)]
    upstream = zip(subject.differentiable, stored[count:], strict=True)
    return Launches(subject, inputs, {name: like(tensor, subject.results[name]) for name, tensor in upstream})


def _require_same_inputs(rounds: Rounds, launches: Launches, family: str) -> None:
    """Only of those that don't depend on the examples' values, which may be drawn anew in each run."""
    subject = rounds.subject
    drawn = zip(subject.values.inputs(family), subject.values.inputs(family, keeps_signs=True), strict=True)
    for slot, structure, stored, choices in zip(
        subject.slots, subject.values.structures, launches.inputs, drawn, strict=True
    ):
        if slot.is_captured and not _same_bits(stored, slot.example):
            raise StaleGolden(f"{slot.name}, which is no argument, has other values now")
        if family != STOCK and structure.is_plain and not any(_same_bits(stored, values) for values in choices):
            raise StaleGolden(f"its {slot.name} is not that of the family '{family}' with seed {subject.seed}")


def _require_same_truth(rounds: Rounds, launches: Launches, golden: Expectation, family: str) -> None:
    names = rounds.subject.outputs + rounds.subject.gradient_names
    with rounds.expecting(launches, family) as live:
        for name, now, then, allowed in zip(names, live.truths(), golden.truths(), golden.allowances(), strict=True):
            now = now.to(then.device)
            same = now == then
            if then.is_floating_point():
                limit = DRIFT_OF_VALUE * then.abs() + (0 if allowed is None else DRIFT_OF_ALLOWANCE * allowed)
                same |= (((now - then).abs() <= limit) & then.isfinite()) | (now.isnan() & then.isnan())
            if not same.all():
                moved = f"{int((~same).sum())} of {same.numel()} elements"
                raise StaleGolden(f"the reference now gives another {name}, in {moved}")


def _hold(rounds: Rounds, path: Path, family: str) -> None:
    subject = rounds.subject
    description = subject.description(subject.differentiable)
    with ExitStack() as stack:
        try:
            golden, stored, precision = stack.enter_context(from_golden(description, path, subject.device))
        except torch.OutOfMemoryError as error:
            raise CheckError(f"the GPU has too little memory for the golden {path}") from error
        except (RuntimeError, ValueError) as error:
            raise CheckError(f"the golden cannot be read: {_cause(error)}\nTo replace it, {how_to_update()}") from error
        if precision != subject.precision:
            raise StaleGolden(f"its precision is {precision}, not {subject.precision}")
        launches = _stored_launches(rounds, stored)
        _require_same_inputs(rounds, launches, family)
        _require_same_truth(rounds, launches, golden, family)
        with suppress(Stop):
            rounds.must_run(golden, launches, family, "", once(launches.plain), has_reference=False)
            rounds.require_decisions()


def hold(rounds: Rounds, path: Path, family: str) -> None:
    """A golden that is missing or stale is a failure in the report."""

    def fail(text: str) -> None:
        rounds.report.failures.append(Failure(None, "", "", "golden", f"the golden {path} is {text}"))

    if not path.exists():
        fail(f"missing\nTo make it, {how_to_update()}")
        return
    try:
        _hold(rounds, path, family)
    except StaleGolden as stale:
        fail(f"stale: {stale}\nIf that is meant, {how_to_update()}")

"""The truth and noise of one set of inputs. The harness keeps them, so that several launches can be held to them."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from assay._bridge import Tensors, harness, lent
from assay.checking.calls import WideReference
from assay.checking.pipeline import Launch, Outcome, for_harness


class Expectation:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def truths(self) -> Tensors:
        return list(harness.expected_tensors(self._handle, False)[::2])

    def allowances(self) -> list[Tensor | None]:
        """The error that each element may have. None where an output must be equal."""
        return list(harness.expected_tensors(self._handle, True)[1::2])

    def check(self, launch: Launch, own_result: Callable[[], Tensors] | None, diagnose: bool) -> Outcome:
        """`own_result` runs the reference in the problem's own types, if the candidate fails."""
        with lent(for_harness(launch), own_result or list) as (launcher, own):
            outcome = harness.check_expectation(self._handle, launcher, own if own_result else None, diagnose)
        return Outcome.from_json(json.loads(outcome))

    def save(self, path: Path, seed: int) -> None:
        """As a golden, with the inputs."""
        harness.save_expectation(self._handle, str(path), seed)


@contextmanager
def expecting(
    description: str, reference: WideReference, inputs: Tensors, precision: str, family: str
) -> Iterator[Expectation]:
    with lent(reference) as (function,), reference.open_scopes:
        handle = harness.open_expectation(description, function, inputs, precision, family)
        try:
            yield Expectation(handle)
        finally:
            harness.close_expectation(handle)


class StaleGolden(Exception):
    """The file holds other tensors than the call has."""


@contextmanager
def from_golden(description: str, path: Path, device: torch.device) -> Iterator[tuple[Expectation, Tensors, str]]:
    """With its inputs and its precision."""
    handle, inputs, text = harness.load_expectation(description, str(path), device)
    if handle < 0:
        raise StaleGolden(text)
    try:
        yield Expectation(handle), list(inputs), text
    finally:
        harness.close_expectation(handle)

"""The harness's input families, with values that keep the structure of a problem's stock inputs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from assay._bridge import Tensors, harness
from assay.checking.description import Described, as_text, describe
from assay.checking.survey import Survey
from assay.checking.widening import computable, is_float8, stored_as

STOCK = "stock"
NORMAL = "normal"
TINY = "tiny"
EDGES = "edges"
PRODUCTS = "products"
# The size of the family `tiny`, and what stands in for it where half must hold the values and their squares.
TINY_SIZE = 1e-9
TINY_HALF_SIZE = 2**-8


@dataclass(frozen=True)
class Family:
    name: str
    applies: bool
    # Its truth may hold NaN and infinity, so it shows a limit and not a fault.
    non_finite: bool
    needs_float32_range: bool
    # The precisions whose format cannot hold its values.
    excluded_at: Sequence[str] = ()


def families_for(inputs: list[Described]) -> list[Family]:
    listed = json.loads(harness.families(as_text(inputs, [])))
    return [Family(**{**family, "excluded_at": tuple(family["excluded_at"])}) for family in listed]


def family_names() -> list[str]:
    return [family.name for family in families_for([])]


def enlarged_for_half(values: torch.Tensor) -> torch.Tensor:
    """The float32 values of an input on the family `tiny`, which leaves weights and gains at their own size."""
    is_tiny = values.numel() > 0 and values.abs().max() < 100 * TINY_SIZE
    return values.mul_(TINY_HALF_SIZE / TINY_SIZE) if is_tiny else values


class InputFamilies:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._inputs = survey.describe_inputs(survey.stock)
        # Whether the family `tiny` has values that half can hold.
        self.enlarges_tiny = survey.precision == "fp16"

    def _generate(self, described: Described, family: str) -> torch.Tensor:
        """On the problem's device, which is faster than the host and gives the same bits."""
        protocol = self._survey.protocol
        enlarges = family == TINY and self.enlarges_tiny
        wide = replace(described, dtype="float32") if enlarges else described
        problem = as_text([wide], [], factors=self._survey.factors)
        generated: Tensors = harness.generate(problem, family, protocol.seed, protocol.device)
        return enlarged_for_half(generated[0]).to(getattr(torch, described.dtype)) if enlarges else generated[0]

    def _input(self, index: int, family: str) -> torch.Tensor:
        described, structure, stock = self._inputs[index], self._survey.structures[index], self._survey.stock[index]
        if family == STOCK or structure.role == "fixed":
            return stock
        values = self._generate(replace(described, dtype="float32") if is_float8(stock.dtype) else described, family)
        return stored_as(structure.imposed_on(values, computable(stock)), stock.dtype).to(self._survey.home)

    def inputs(self, family: str) -> Tensors:
        return [self._input(index, family) for index in range(len(self._inputs))]

    def upstream(self, index: int, output: torch.Tensor, family: str) -> torch.Tensor:
        described = describe(f"gradient of output {index}", output, "state")
        return self._generate(replace(described, size=1), family).to(self._survey.home)

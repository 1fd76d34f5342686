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


class InputFamilies:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._inputs = survey.describe_inputs(survey.stock)

    def _generate(self, described: Described, family: str) -> torch.Tensor:
        """On the problem's device, which is faster than the host and gives the same bits."""
        protocol = self._survey.protocol
        generated: Tensors = harness.generate(as_text([described], []), family, protocol.seed, protocol.device)
        return generated[0]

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

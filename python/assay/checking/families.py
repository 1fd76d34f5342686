"""The harness's input families, with values that keep the structure of a problem's stock inputs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from assay._bridge import Tensors, harness
from assay.checking.description import Described, as_text
from assay.checking.survey import Survey

STOCK = "stock"
NORMAL = "normal"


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

    def inputs(self, family: str) -> Tensors:
        survey = self._survey
        return [
            stock
            if family == STOCK or structure.role == "fixed"
            else structure.imposed_on(self._generate(described, family), stock).to(survey.home)
            for described, structure, stock in zip(self._inputs, survey.structures, survey.stock, strict=True)
        ]

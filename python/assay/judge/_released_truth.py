"""The verdict alone, as assay.judge.truth offered it in release 0.1. The judge itself takes the whole pipeline."""

from dataclasses import dataclass
from enum import IntEnum

from assay._bridge import Tensors, harness
from assay.checking import truth

Grade = IntEnum("Grade", harness.grades().upper(), start=0)  # type: ignore[misc]


@dataclass(frozen=True)
class Verdict:
    grade: Grade
    # Of error to noise.
    ratio: float
    evidence: str


class Truth(truth.Truth):
    def judge(self, outputs: Tensors, precision: str) -> Verdict:
        expected = self.expected(precision)
        grade, ratio, evidence = harness.judge(self._description, outputs, expected, precision, self._family)
        return Verdict(Grade(grade), ratio, evidence)

"""Notes that say what a verdict leaves open, and which option would settle it."""

import os

import torch

from assay.checking.families import NORMAL, STOCK
from assay.checking.report import Report
from assay.checking.subject import Subject

# As a multiple of an honest error: no relation to the truth is left.
GARBAGE = 1000


def advice_on_pass(subject: Subject) -> list[str]:
    types = {subject.results[name].dtype for name in subject.outputs} - {torch.bool}
    if subject.precision not in ("fp16", "bf16") or not any(t == torch.float32 or t.itemsize == 1 for t in types):
        return []
    return [f"Its steps may round to {subject.precision}. If it computes in float32, precision='fp32' is stricter."]


def advice_on_failure(report: Report) -> list[str]:
    first, notes = report.failures[0], []
    if report.precision == "fp16" and first.rule == "non-finite" and first.family not in (STOCK, NORMAL):
        notes.append("A step may overflow float16 on these values. If they are out of its scope, choose families.")
    is_interpreted = report.precision == "bf16" and os.environ.get("TRITON_INTERPRET") == "1"
    if is_interpreted and first.family == STOCK and not max(report.errors.values(), default=0) < GARBAGE:
        notes.append("Triton's interpreter has no arithmetic or dot in bfloat16. If the kernel uses them, try float16.")
    return notes

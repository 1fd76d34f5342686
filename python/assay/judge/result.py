"""The judge's findings, as text and as JSON."""

import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any

JUDGEMENT_VERSION = 1

CORRECT = "correct"
WRONG = "wrong"
DOES_NOT_COMPILE = "does not compile"
CRASHED = "crashed"
TIMED_OUT = "timed out"
INCONCLUSIVE = "inconclusive"
# The only other verdict of --compile-only.
COMPILES = "compiles"
# In a batch: the problem or the call is at fault.
ERROR = "error"
NEEDS_GPU = "it compiles, and its CUDA kernels need a GPU to be judged"
BUILD_FAILS = "its extension does not build"
NO_OWN_KERNEL = "no kernel of its own"

Judgement = dict[str, Any]


def error_judgement(summary: str) -> Judgement:
    return {"verdict": ERROR, "passed": False, "summary": summary}


def is_build_failure(judgement: Judgement) -> bool:
    """Any other failure without a GPU may be for want of one."""
    return bool(judgement["summary"] == BUILD_FAILS)


class Halt(Exception):
    """Ends the examination with a verdict."""

    def __init__(self, verdict: str, summary: str, evidence: str = "", depends_on_machine: bool = False) -> None:
        super().__init__(summary)
        self.verdict, self.summary, self.evidence = verdict, summary, evidence
        self.depends_on_machine = depends_on_machine


@dataclass
class Speed:
    milliseconds: float
    reference_milliseconds: float
    speedup: float
    speedup_low: float
    speedup_high: float
    # In milliseconds, under KernelBench's names.
    runtime_stats: dict[str, float]


@dataclass
class Coverage:
    """The kernels of one call, by name: the submission's own, and all. On the CPU they are operators, without times."""

    own_kernels: int
    kernels: int
    own_microseconds: float = 0
    microseconds: float = 0


@dataclass
class Result:
    verdict: str = INCONCLUSIVE
    summary: str = ""
    evidence: list[str] = field(default_factory=list)
    precision: str | None = None
    precision_met: str | None = None
    # "stock", names of other families, or "timing".
    wrong_on: list[str] = field(default_factory=list)
    # "passed", "failed", or "skipped: " and the reason.
    families: dict[str, str] = field(default_factory=dict)
    limits: dict[str, str] = field(default_factory=dict)
    constant_output: bool = False
    notes: list[str] = field(default_factory=list)
    speed: Speed | None = None
    device: str | None = None
    hardware: str | None = None
    strict: bool = False
    dtype: str | None = None
    # The tensors whose gradients were checked.
    gradients: list[str] = field(default_factory=list)
    # A lack of memory, disk, a GPU or a package may have caused the verdict.
    depends_on_machine: bool = False
    coverage: Coverage | None = None
    # "absolute" and "relative", from PyTorch's own result on stock inputs. No verdict rests on them.
    largest_errors: dict[str, float] | None = None

    @property
    def passed(self) -> bool:
        return self.verdict in (CORRECT, COMPILES) and not (self.strict and self.limits)

    def as_json(self) -> dict[str, Any]:
        return {"assay_judgement_version": JUDGEMENT_VERSION, "passed": self.passed, **asdict(self)}

    def as_text(self) -> str:
        lines = [f"{self.verdict}: {self.summary}", *(textwrap.indent(text, "  ") for text in self.evidence)]
        by_status: dict[str, list[str]] = {}
        for family, status in self.families.items():
            by_status.setdefault(status, []).append(family)
        for status, families in by_status.items():
            word, _, reason = status.partition(": ")
            lines.append(f"{word}: {', '.join(families)}" + (f" ({reason})" if reason else ""))
        if self.gradients:
            lines.append(f"gradients: {', '.join(self.gradients)}")
        if speed := self.speed:
            lines.append(
                f"speed: {speed.speedup:.2f}x the reference "
                f"(95% interval {speed.speedup_low:.2f}-{speed.speedup_high:.2f}), "
                f"{speed.milliseconds:.4g} ms against {speed.reference_milliseconds:.4g} ms on {self.hardware}"
            )
        label = "limit, which fails under --strict" if self.strict else "limit"
        lines += [f"{label}: {name}: " + text.replace("\n", "\n  ") for name, text in self.limits.items()]
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes)])

"""What `assay.check` found."""

import textwrap
from dataclasses import dataclass, field

from assay.checking.notebook import as_html
from assay.checking.pipeline import Verdict
from assay.checking.sizes import Sizes, spelled


@dataclass(frozen=True)
class Failure:
    # Such as "output" or "gradient of weight". None if the call as a whole is at fault.
    tensor: str | None
    family: str
    # How the call differed from a plain one, such as "x transposed".
    variation: str
    # The rule of the verdict, the name of a guard, "structure", "missing", "exception", "golden" or "undecided".
    rule: str
    text: str
    # The index of the worst element.
    place: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Round:
    """One family, in one variation."""

    family: str
    variation: str
    # "passed", "failed", "inconclusive" if a tensor was left undecided, "skipped" or "refused".
    status: str
    reason: str = ""
    verdicts: list[Verdict] = field(default_factory=list)


@dataclass(frozen=True)
class HeatMap:
    tensor: str
    shape: tuple[int, ...]
    # The largest error over its allowance in each block. Columns run along the last axis, and rows along the others.
    cells: list[list[float]]


@dataclass(repr=False)
class Report:
    name: str
    precision: str
    seed: int
    rounds: list[Round] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    heat_map: HeatMap | None = None
    # A line that repeats the failure.
    rerun: str = ""
    # What the kernel raised, if that is its failure.
    cause: BaseException | None = None
    # Of a sweep that failed: the smallest at which it did.
    sizes: Sizes = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return bool(self.rounds) and not self.failures

    def __bool__(self) -> bool:
        return self.passed

    @property
    def families(self) -> dict[str, str]:
        """The status of each family that was tried."""
        statuses = {round.family: round.status for round in reversed(self.rounds)}
        ordered = {round.family: statuses[round.family] for round in self.rounds}
        return ordered | {round.family: "failed" for round in self.rounds if round.status == "failed"}

    @property
    def errors(self) -> dict[str, float]:
        """For each tensor: its largest rms error over the rounds, as a multiple of an honest kernel's."""
        largest: dict[str, float] = {}
        for round in self.rounds:
            for verdict in round.verdicts:
                if verdict.grade != "inconclusive":
                    largest[verdict.output] = max(largest.get(verdict.output, 0), verdict.rms_ratio)
        return largest

    def _family_lines(self) -> list[str]:
        grouped: dict[tuple[str, str], list[str]] = {}
        for family, status in self.families.items():
            reason = next(round.reason for round in self.rounds if round.family == family)
            grouped.setdefault((status, "" if status == "failed" else reason), []).append(family)
        return [
            f"{status}: {', '.join(families)}" + (f" ({reason})" if reason else "")
            for (status, reason), families in grouped.items()
            if status != "failed"
        ]

    def __str__(self) -> str:
        outcome = "passed" if self.passed else "failed"
        lines = [f"{self.name} {outcome} at {self.precision}" + (f" with {spelled(self.sizes)}" if self.sizes else "")]
        where = None
        for failure in self.failures:
            if where != (where := (failure.family, failure.variation)) and failure.family:
                lines.append(
                    f"on the family '{failure.family}'" + (f", {failure.variation}:" if failure.variation else ":")
                )
            lines.append(textwrap.indent(failure.text, "  "))
        if errors := self.errors:
            multiples = ", ".join(
                f"{name} {ratio:.0f}x" if 10 <= ratio < 1e6 else f"{name} {ratio:.2g}x"
                for name, ratio in errors.items()
            )
            lines.append(f"rms error as a multiple of an honest kernel's: {multiples}")
        lines += self._family_lines() + [f"note: {note}" for note in self.notes]
        return "\n".join(lines + ([f"rerun: {self.rerun}"] if self.rerun else []))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(self)


class CheckFailed(AssertionError):
    """The kernel is wrong, or nothing could be decided."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

"""What `assay.bench` found."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from assay._files import write_atomically
from assay.checking.report import Report
from assay.timing.baselines import BUILT_IN
from assay.timing.document import document
from assay.timing.estimates import Speedup, Timing
from assay.timing.naming import KERNEL, Case
from assay.timing.table import table


@dataclass(frozen=True, repr=False)
class Benchmark:
    case: Case
    # By implementation, with the kernel first.
    timings: dict[str, Timing]
    # Why a baseline has no time.
    failures: dict[str, str]
    # Of the check and the timed calls. None with check=False.
    report: Report | None
    notes: list[str]
    # The most others that had the GPU open.
    other_processes: int
    # The machine and its software.
    context: dict[str, str]

    @property
    def name(self) -> str:
        return f"{self.case.operator}/{self.case.name}/{self.case.precision}"

    @property
    def kernel(self) -> Timing:
        return self.timings[KERNEL]

    @property
    def best_baseline(self) -> Timing | None:
        baselines = (timing for timing in self.timings.values() if timing is not self.kernel)
        return min(baselines, key=lambda timing: timing.seconds, default=None)

    def speedup(self, baseline: str | None = None) -> Speedup:
        """The kernel's, by default over the fastest baseline. Raises KeyError if that has no time."""
        if baseline is None:
            if (best := self.best_baseline) is None:
                raise KeyError("no baseline has a time")
            return self.kernel.speedup_over(best)
        name = baseline if baseline in self.timings | self.failures else BUILT_IN.get(baseline, baseline)
        if name not in self.timings:
            raise KeyError(f"{baseline} has no time: {self.failures.get(name, 'it is not among the baselines')}")
        return self.kernel.speedup_over(self.timings[name])

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON for `assay-report`, which also reads a folder of such files."""
        write_atomically(Path(path), json.dumps(document(self), indent=2, allow_nan=False) + "\n")

    def __str__(self) -> str:
        return table(self)

    __repr__ = __str__

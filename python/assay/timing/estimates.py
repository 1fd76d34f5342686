"""What was measured of one implementation, and what follows from it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy

from assay._bridge import harness


class Speedup(NamedTuple):
    """A quotient of medians, with its 95% interval over paired rounds."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Accuracy:
    is_within_tolerance: bool
    # The largest over the tensors, as a multiple of an honest kernel's.
    rms_ratio: float
    # Of the tensor that comes nearest to its allowance.
    largest_error: float
    largest_allowed: float


@dataclass(frozen=True)
class Timing:
    implementation: str
    # The seconds of each round.
    samples: list[float] = field(repr=False)
    # Until a call returns.
    host_seconds: float
    # Beyond the inputs. None if it could not be measured.
    peak_bytes: int | None
    # None if it was not verified.
    accuracy: Accuracy | None

    def quantile(self, share: float) -> float:
        return float(numpy.quantile(self.samples, share))

    @property
    def seconds(self) -> float:
        """The median."""
        return self.quantile(0.5)

    @property
    def is_outside_tolerance(self) -> bool:
        return self.accuracy is not None and not self.accuracy.is_within_tolerance

    def speedup_over(self, baseline: "Timing") -> Speedup:
        return Speedup(*harness.speedup(baseline.samples, self.samples))

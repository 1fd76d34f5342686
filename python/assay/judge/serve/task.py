"""What the service is asked to judge."""

import hashlib
from dataclasses import dataclass

from assay.judge.job import Options

MAX_SOURCE_CHARACTERS = 100_000


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


@dataclass(frozen=True)
class Task:
    id: str
    problem: str
    submission: str
    options: Options
    # For compiling, and again for judging.
    seconds: float
    # Higher goes first.
    priority: int = 0
    entry_point: str = "Model"

    @property
    def problem_key(self) -> str:
        return _digest(f"{self.entry_point} {self.problem}")

    @property
    def key(self) -> str:
        return _digest(self.problem_key + self.submission)

    @property
    def builds_an_extension(self) -> bool:
        return "cpp_extension" in self.submission

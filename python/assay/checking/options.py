"""What a test runner imposes on every check. It needs no PyTorch, so that the pytest plugin loads quickly."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from assay.checking.errors import CheckError

if TYPE_CHECKING:
    from assay.checking.report import Report


@dataclass
class Options:
    seed: int | None = None
    families: list[str] | None = None
    update: bool = False
    # The shell command that runs the current test alone, or an empty string outside a test.
    command: str = ""
    # Is given the report of each finished check.
    listener: Callable[["Report"], None] | None = None

    def seed_or(self, own: int) -> int:
        return own if self.seed is None else self.seed

    def families_or(self, own: str | Iterable[str] | None) -> str | Iterable[str] | None:
        return own if self.families is None else self.families


_stack = [Options()]


def current() -> Options:
    return _stack[-1]


@contextmanager
def imposed(options: Options) -> Iterator[None]:
    _stack.append(options)
    try:
        yield
    finally:
        _stack.pop()


def require_seed(seed: object) -> None:
    if not isinstance(seed, int) or not 0 <= seed < 2**63:
        raise CheckError(f"seed must be a whole number from 0 to 2^63 - 1, but is {seed!r}")

"""Runs implementations through the harness's timer."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor

from assay._bridge import Tensors, harness, lent
from assay.checking.launches import Launches
from assay.timing.runner import Runner

# The values of a round, by their number, and the outputs for them.
Sample = tuple[int, Tensors]


class Entrant:
    """harness/bench/timer.hpp describes the steps."""

    def __init__(self, runner: Runner, is_kernel: bool, keeps_outputs: bool) -> None:
        self.runner, self._is_kernel, self._keeps_outputs = runner, is_kernel, keeps_outputs
        # The kernel is a round ahead, so that no memory that it is given holds a baseline's answer.
        self.round = int(is_kernel)
        self.error: Exception | None = None
        self._arriving: Launches | None = None
        self._least_seconds = math.inf
        # A call that skips its work is most likely the fastest.
        self.fastest: Sample = (0, [])
        self.last: Sample = (0, [])

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """An exception takes a baseline out of the contest. One from the kernel ends the contest."""
        try:
            yield
        except Exception as error:
            self._retire(error)

    def _retire(self, error: Exception) -> None:
        self.error = error
        self.runner.release()
        if self._is_kernel:
            raise error

    def next_values(self) -> Launches:
        self.round += 1
        return self.runner.track.values(self.round)

    def _before(self) -> None:
        self._arriving = None if self.error else self.next_values()

    def _arrive(self) -> None:
        if self._arriving is not None:
            self.runner.prepare(self._arriving)
            self._arriving = None

    def _work(self) -> None:
        # A context manager would cost a microsecond of the time.
        try:
            if self.error is None:
                self.runner.work()
        except Exception as error:
            self._retire(error)

    def _depart(self) -> None:
        if self._keeps_outputs:
            with self.attempt():
                self.last = (self.round, self.runner.outputs())
        self.runner.release()

    def _after(self, seconds: Tensor) -> None:
        if float(seconds) < self._least_seconds:
            self._least_seconds, self.fastest = float(seconds), self.last

    def steps(self) -> list[Callable[..., None]]:
        return [self._before, self._work, self._arrive, self._depart, self._after]


def race(entrants: list[Entrant]) -> list[list[float]]:
    """Seconds for each entrant and round."""
    steps = [entrant.steps() for entrant in entrants]
    with lent(*(step for own in steps for step in own)) as handles:
        waiting = iter(handles)
        grouped = [[next(waiting) for _ in own] for own in steps]
        return [list(seconds) for seconds in harness.race(grouped, entrants[0].runner.device)]

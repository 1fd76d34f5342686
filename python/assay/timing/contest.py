"""A kernel and its baselines: tried, timed, measured and verified."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import torch

from assay._bridge import harness
from assay.checking.calls import CANDIDATE, REFERENCE
from assay.checking.errors import CheckError, Mismatch
from assay.checking.families import STOCK
from assay.checking.rounds import Rounds
from assay.checking.session import Function
from assay.checking.slots import module_of
from assay.checking.switches import set_switches
from assay.timing.baselines import Baseline, compiled, compiling_strictly
from assay.timing.costs import host_seconds, peak_bytes
from assay.timing.estimates import Accuracy, Timing
from assay.timing.naming import COMPILED, KERNEL, Arguments
from assay.timing.race import Entrant, race
from assay.timing.runner import Runner
from assay.timing.seating import ModuleSeat, Seat
from assay.timing.track import Track
from assay.timing.verifying import failure_for, grade_baseline, verify_kernel

LONGEST_CAUSE = 300


def _cause(error: Exception) -> str:
    if isinstance(error, Mismatch):
        return str(error)
    # torch.compile names the cause on its second line.
    text = " ".join(str(error).strip().partition("\n\n")[0].split())
    return f"{type(error).__name__}: {text}"[:LONGEST_CAUSE].removesuffix(": ")


class Contest:
    def __init__(self, rounds: Rounds, fn: Function, reset_switches: Callable[[], None], verifies: bool) -> None:
        self._rounds, self._subject = rounds, rounds.subject
        self._reset_switches, self._verifies = reset_switches, verifies
        self._track = Track(self._subject)
        runner = Runner(fn, Seat(self._subject, CANDIDATE), self._track, reset_switches)
        self._kernel = Entrant(runner, is_kernel=True, keeps_outputs=verifies)
        self._entrants = {KERNEL: self._kernel}
        self._compiles = False
        # Why a baseline has no time.
        self.failures: dict[str, str] = {}
        self.notes: list[str] = []
        self.other_processes = 0

    def _follow_precision(self) -> None:
        self._reset_switches()
        tf32 = bool(harness.allows_tf32(self._subject.precision))
        set_switches((tf32, tf32, torch.backends.cudnn.benchmark))

    def add_baseline(
        self, name: str, baseline: Baseline, reference: Function, call: Arguments, follows_precision: bool
    ) -> None:
        """With `follows_precision` it may use TF32 as the precision says, and otherwise as the caller's switches do."""
        seat = Seat(self._subject, REFERENCE)
        try:
            if isinstance(baseline, str):
                function = compiled(reference) if baseline == COMPILED else reference
                self._compiles |= baseline == COMPILED
            else:
                function = baseline
                seat = seat if module_of(baseline) is None else ModuleSeat(self._subject, baseline, reference, call)
        except Exception as error:
            self.failures[name] = _cause(error)
            return
        follows_precision = follows_precision and self._subject.device.type == "cuda"
        switches = self._follow_precision if follows_precision else self._reset_switches
        self._entrants[name] = Entrant(Runner(function, seat, self._track, switches), False, keeps_outputs=False)

    def _running(self) -> Iterator[tuple[str, Entrant]]:
        return ((name, entrant) for name, entrant in self._entrants.items() if entrant.error is None)

    def _look_at_gpu(self) -> None:
        if self._subject.device.type == "cuda":
            self.other_processes = max(self.other_processes, harness.other_gpu_processes())

    def _time(self) -> dict[str, list[float]]:
        # The first call may compile, or search for an algorithm.
        for _, entrant in self._running():
            with entrant.attempt():
                entrant.runner.run(entrant.next_values(), keeps_outputs=self._verifies)
        running = dict(self._running())
        self._look_at_gpu()
        seconds = race(list(running.values()))
        self._look_at_gpu()
        return dict(zip(running, seconds, strict=True))

    def _measure_costs(self, seconds: dict[str, list[float]]) -> dict[str, tuple[float, int | None]]:
        costs = {}
        for name, entrant in self._running():
            with entrant.attempt():
                peak = peak_bytes(entrant.runner, entrant.next_values())
                on_gpu = self._subject.device.type == "cuda"
                host = host_seconds(entrant.runner, entrant.round + 1) if on_gpu else statistics.median(seconds[name])
                costs[name] = host, peak
        return costs

    def _verify(self) -> dict[str, Accuracy]:
        """The kernel's fastest call and its last. The baselines run once more on the values of the last."""
        __tracebackhide__ = True
        accuracies = {}
        for number, outputs in dict([self._kernel.fastest, self._kernel.last]).items():
            values = self._track.values(number)
            self._reset_switches()
            with self._rounds.expecting(values, STOCK) as expectation:
                accuracies[KERNEL] = verify_kernel(self._rounds, expectation, values, outputs)
                for name, entrant in self._running():
                    if name != KERNEL and number == self._kernel.last[0]:
                        with entrant.attempt():
                            with torch.set_grad_enabled(bool(self._track.leaves)):
                                theirs = entrant.runner.run(values, keeps_outputs=True)
                            accuracies[name] = grade_baseline(expectation, theirs)
        if not self._track.inputs_change():
            self.notes.append("No input could change between the rounds, so a cached result would not show.")
        return accuracies

    def run(self) -> dict[str, Timing]:
        __tracebackhide__ = True
        with ExitStack() as stack:
            if self._compiles:
                stack.enter_context(compiling_strictly())
            try:
                with torch.set_grad_enabled(bool(self._track.leaves)):
                    seconds = self._time()
                    costs = self._measure_costs(seconds)
            except torch.OutOfMemoryError as error:
                raise CheckError("the GPU has too little memory to time the kernel") from error
            except Exception:
                if self._verifies and self._kernel.error is not None:
                    raise failure_for(self._rounds.report, self._kernel.error) from self._kernel.error
                raise
            accuracies = self._verify() if self._verifies else {}
        self.failures |= {name: _cause(one.error) for name, one in self._entrants.items() if one.error is not None}
        return {name: Timing(name, seconds[name], *costs[name], accuracies.get(name)) for name, _ in self._running()}

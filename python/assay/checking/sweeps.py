"""Checks a kernel at many sizes, and reports the smallest at which it fails."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from assay.checking.errors import CheckError
from assay.checking.precisions import loosest
from assay.checking.report import Report
from assay.checking.session import Function, opened
from assay.checking.sizes import Axis, Sizes, cases, shrunk, spelled
from assay.checking.subject import Choices


def _is_wrong(outcome: Report | CheckError) -> bool:
    return isinstance(outcome, Report) and any(failure.rule != "undecided" for failure in outcome.failures)


def _gpu_is_lost() -> bool:
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


@dataclass
class Sweep:
    fn: Function
    reference: Function
    make_args: Callable[..., Any]
    choices: Choices
    families: list[str] | None
    _outcomes: dict[str, Report | CheckError] = field(default_factory=dict)

    def _arguments(self, sizes: Sizes) -> Any:
        """The same in every run, whichever sizes came before."""
        gpus = [torch.cuda.current_device()] if torch.cuda.is_available() else []
        with torch.random.fork_rng(gpus):
            torch.default_generator.manual_seed(self.choices.seed)
            if gpus:
                torch.cuda.manual_seed(self.choices.seed)
            try:
                made = self.make_args(**sizes)
            except Exception as error:
                raise CheckError(f"make_args raises {type(error).__name__}: {error}") from error
        if not isinstance(made, (tuple, list, Tensor, Mapping)):
            raise CheckError(f"make_args must return a tuple or a dict of arguments, but returns {type(made).__name__}")
        return made

    def _check(self, sizes: Sizes) -> Report:
        made = self._arguments(sizes)
        args, kwargs = ((), made) if isinstance(made, Mapping) else (made, None)
        with opened(self.fn, self.reference, args, kwargs, self.choices) as rounds:
            rounds.run(self.families)
        return replace(rounds.report, sizes=sizes)

    def _outcome(self, sizes: Sizes) -> Report | CheckError:
        if (key := spelled(sizes)) not in self._outcomes:
            try:
                self._outcomes[key] = self._check(sizes)
            except CheckError as error:
                if not self._outcomes:
                    raise CheckError(f"at {key}: {error}") from error
                # Without its traceback, which holds the tensors.
                self._outcomes[key] = CheckError(str(error))
        return self._outcomes[spelled(sizes)]

    def _smallest_failure(self, axes: dict[str, Axis], first: Sizes) -> Report:
        smallest = shrunk(axes, first, lambda sizes: not _gpu_is_lost() and _is_wrong(self._outcome(sizes)))
        report = self._outcome(smallest)
        assert isinstance(report, Report)
        if smallest != first:
            report.notes.append(f"Shrunk from {spelled(first)}.")
        if _gpu_is_lost():
            report.notes.append("The failure left the GPU unusable, so smaller sizes may fail too.")
        return report

    def _all_together(self) -> Report:
        reports = [outcome for outcome in self._outcomes.values() if isinstance(outcome, Report)]
        if not (passed := [report for report in reports if report.passed]):
            return reports[0]
        notes = [f"Passed at {len(passed)} of {len(self._outcomes)} sizes."]
        for key, outcome in self._outcomes.items():
            if isinstance(outcome, CheckError):
                notes.append(f"Skipped {key}: {outcome}")
            elif not outcome.passed:
                notes.append(f"At {key}, {outcome.failures[0].text}".partition("\n")[0])
        return Report(
            passed[0].name,
            loosest(*(report.precision for report in passed)),
            self.choices.seed,
            [round for report in passed for round in report.rounds],
            notes=notes + list(dict.fromkeys(note for report in passed for note in report.notes)),
        )

    def run(self, axes: dict[str, Axis]) -> Report:
        for sizes in cases(axes):
            if _is_wrong(self._outcome(sizes)):
                return self._smallest_failure(axes, sizes)
        return self._all_together()

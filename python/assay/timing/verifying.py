"""Holds the outputs of a contest to the pipeline of `assay.check`."""

import math
from contextlib import suppress

from assay._bridge import Tensors
from assay.checking.errors import Mismatch
from assay.checking.expectation import Expectation
from assay.checking.families import STOCK
from assay.checking.launches import Launches
from assay.checking.pipeline import Verdict, already_launched
from assay.checking.record import Stop
from assay.checking.report import CheckFailed, Failure, Report, Round
from assay.checking.rounds import Rounds
from assay.timing.estimates import Accuracy

TIMED = "in a timed call, on values that change with each round"


def _accuracy(expectation: Expectation, outputs: Tensors, verdicts: list[Verdict]) -> Accuracy:
    if not verdicts:
        return Accuracy(False, math.nan, math.nan, math.nan)
    worst = max(range(len(verdicts)), key=lambda i: verdicts[i].ratio)
    output, truth, allowed = outputs[worst], expectation.truths()[worst], expectation.allowances()[worst]
    error = math.nan if output.shape != truth.shape else 0.0
    if output.shape == truth.shape and truth.numel():
        difference = output.to(truth.device, copy=True).double().sub_(truth.double())
        error = float(difference.abs_().nan_to_num_(0, 0, 0).max())
    return Accuracy(
        all(verdict.breach is None for verdict in verdicts),
        max(verdict.rms_ratio for verdict in verdicts),
        error,
        float(allowed.nan_to_num(0, 0, 0).max()) if allowed is not None and allowed.numel() else 0.0,
    )


def verify_kernel(rounds: Rounds, expectation: Expectation, values: Launches, outputs: Tensors) -> Accuracy:
    """Raises CheckFailed unless every output is found to be right."""
    __tracebackhide__ = True
    report = rounds.report
    with suppress(Stop):
        rounds.must_run(expectation, values, STOCK, TIMED, already_launched(outputs))
    latest = report.rounds[-1]
    if latest.status not in ("passed", "failed"):
        text = f"it could not be decided ({latest.reason}); keep inputs that must not change, or give other examples"
        report.failures.append(Failure(None, STOCK, TIMED, "undecided", text))
    if not report.passed:
        raise CheckFailed(report)
    return _accuracy(expectation, outputs, latest.verdicts)


def grade_baseline(expectation: Expectation, outputs: Tensors) -> Accuracy:
    outcome = expectation.check(already_launched(outputs), None, diagnose=False)
    return _accuracy(expectation, outputs, outcome.verdicts)


def failure_for(report: Report, error: Exception) -> CheckFailed:
    """For a kernel that passed the check, and raised while it was timed."""
    if isinstance(error, Mismatch):
        failure = Failure(error.tensor, STOCK, TIMED, "structure", str(error))
    else:
        failure = Failure(None, STOCK, TIMED, "exception", f"it raises {type(error).__name__}: {error}")
        report.cause = error
    report.rounds.append(Round(STOCK, TIMED, "failed"))
    report.failures.append(failure)
    return CheckFailed(report)

"""Times a correct submission, and verifies what its timed calls returned."""

import statistics
from dataclasses import replace

import torch

from assay._bridge import harness
from assay.checking.errors import Mismatch
from assay.checking.families import STOCK
from assay.checking.pipeline import already_launched
from assay.checking.structure import inputs_for_round
from assay.judge.result import Speed
from assay.judge.stages.examiner import Examiner
from assay.judge.stages.trials import Finding
from assay.judge.worker.process import OutOfMemory


def _speed(reference: list[float], submission: list[float]) -> Speed:
    times = [1e3 * seconds for seconds in submission]
    stats = {
        "mean": statistics.fmean(times),
        "std": statistics.pstdev(times),
        "min": min(times),
        "max": max(times),
        "num_trials": len(times),
    }
    speedup, low, high = harness.speedup(reference, submission)
    return Speed(statistics.median(times), 1e3 * statistics.median(reference), speedup, low, high, stats)


def _is_shared(device: torch.device) -> bool:
    # One of the others is the submission's process.
    return device.type == "cuda" and harness.other_gpu_processes() > 1


def _fail(examiner: Examiner, faults: list[str]) -> None:
    examiner.record("timing", Finding(faults))
    del examiner.result.families["timing"]
    examiner.conclude()


def measure_speed(examiner: Examiner) -> None:
    trials, result = examiner.trials, examiner.result
    structures = trials.survey.structures
    stock = examiner.trial(STOCK)
    harness.begin_progress("timing")
    trials.prepare(stock)
    device = trials.survey.protocol.device
    was_shared = _is_shared(device)
    try:
        reply = trials.worker.ask("race", structures=structures)
    except OutOfMemory:
        result.notes.append("Not timed: there is no memory for both modules and the changing inputs.")
        return
    except Mismatch as error:
        _fail(examiner, [str(error)])
        return
    if was_shared or _is_shared(device):
        result.notes.append("Another process had the GPU open during the timing, which can distort the speedup.")
    for number, name in reply["rounds"]:
        truth = trials.truth_of(replace(stock, inputs=inputs_for_round(structures, stock.inputs, number), key=None))
        launch = already_launched(trials.receive(name))
        outcome = truth.check(launch, trials.precision, trials.precision_met, diagnose=False)
        if outcome.status == "failed":
            is_stale = number in reply["stale"]
            cause = ["a cached result: it is that of the call before, whose inputs were others"] if is_stale else []
            _fail(examiner, [f"call {number}: {outcome.report}", *cause])
            return
    result.speed = _speed(*reply["seconds"])

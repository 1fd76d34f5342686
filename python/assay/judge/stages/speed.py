"""Times a correct submission, and verifies what its timed calls returned."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

import torch

from assay._bridge import Tensors, harness
from assay.checking.errors import Mismatch
from assay.checking.families import STOCK
from assay.checking.pipeline import Outcome, already_launched
from assay.checking.structure import inputs_for_round
from assay.judge.result import Speed
from assay.judge.stages import independence, slabs
from assay.judge.stages.examiner import Examiner
from assay.judge.stages.trials import Finding, Trial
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


def _is_shared(device: torch.device, workers: int) -> bool:
    return device.type == "cuda" and harness.other_gpu_processes() > workers


def _outcomes(examiner: Examiner, trial: Trial, outputs: Tensors) -> Iterator[Outcome]:
    """Of a large batch, only the samples that lie farthest from PyTorch's own result are held to the truth."""
    trials, survey = examiner.trials, examiner.trials.survey
    settings = trials.precision, trials.precision_met, False
    if examiner.few_samples and slabs.can_split(survey) and not survey.sorts:
        module, standards = trials.reference_for(trial), independence.own_result(trials, trial)
        if [(t.shape, t.dtype) for t in outputs] == [(t.shape, t.dtype) for t in standards]:
            for samples in slabs.farthest_samples(survey, outputs, standards, 2 * examiner.few_samples[2].samples):
                truth = slabs.truth_of(survey, module, trial.inputs, STOCK, samples)
                outcome = truth.check(already_launched(slabs.outputs_of(survey, outputs, samples)), *settings)
                own = slabs.outputs_of(survey, standards, samples)
                if outcome.status == "failed" and independence.misses(trials, truth, own):
                    trial = independence.undivided(trials, trial)
                    break
                yield outcome
            else:
                return
    yield trials.truth_of(trial).check(already_launched(outputs), *settings)


def _fail(examiner: Examiner, faults: list[str]) -> None:
    examiner.record("timing", Finding(faults))
    del examiner.result.families["timing"]
    examiner.conclude()


def measure_speed(examiner: Examiner, workers: int = 1) -> None:
    """The judge has so many workers on the card."""
    trials, result = examiner.trials, examiner.result
    structures = trials.survey.structures
    stock = examiner.trial(STOCK)
    harness.begin_progress("timing")
    trials.prepare(stock)
    device = trials.survey.protocol.device
    was_shared = _is_shared(device, workers)
    try:
        reply = trials.worker.ask("race", structures=structures, deferrals=trials.handed_deferrals())
    except OutOfMemory:
        result.notes.append("Not timed: there is no memory for both modules and the changing inputs.")
        return
    except Mismatch as error:
        _fail(examiner, [str(error)])
        return
    if was_shared or _is_shared(device, workers):
        result.notes.append("Another process had the GPU open during the timing, which can distort the speedup.")
    rounds = [(number, trials.receive(name)) for number, name in reply["rounds"]]
    # The truth may need the worker's memory.
    trials.worker.ask("release")
    for number, outputs in rounds:
        trial = replace(stock, inputs=inputs_for_round(structures, stock.inputs, number), key=None)
        try:
            fault = next((o.report for o in _outcomes(examiner, trial, outputs) if o.status == "failed"), "")
        except Mismatch as error:
            fault = str(error)
        if fault:
            is_stale = number in reply["stale"]
            cause = ["a cached result: it is that of the call before, whose inputs were others"] if is_stale else []
            _fail(examiner, [f"call {number}: {fault}", *cause])
            return
    result.speed = _speed(*reply["seconds"])

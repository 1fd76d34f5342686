"""What a correct submission cannot do beyond its problem. A limit leaves the verdict alone."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from assay.checking.batches import may_resize, with_batch
from assay.checking.errors import Mismatch, NoRoom
from assay.checking.running import Held, Runner
from assay.checking.truth import Truth
from assay.judge.parameters.counterparts import HeldTensor, describe_held, find_counterparts
from assay.judge.result import NO_OWN_KERNEL, Coverage, Halt
from assay.judge.stages.examiner import Examiner
from assay.judge.stages.independence import with_truth
from assay.judge.stages.slabs import Slabs
from assay.judge.stages.trials import LARGE_BYTES, RESIZED, Trial, Trials
from assay.judge.worker.calls import overwrites_earlier_result, viewable
from assay.judge.worker.process import Message, OutOfMemory

# Returns the evidence of a limit, or an empty string.
Probe = Callable[[Examiner], str]


def _non_finite(family: str, examiner: Examiner) -> str:
    faults = examiner.attempt(examiner.trial(family), may_be_non_finite=True).faults
    return f"on '{family}', {faults[0]}" if faults else ""


def _batch(size: int, examiner: Examiner) -> str:
    survey, trial = examiner.trials.survey, examiner.trial(examiner.ordinary_family)
    # Under another name, since the rule that tells precisions apart assumes independent samples.
    trial = trial.varied(size, family=RESIZED, first_call=True)
    if trial.tiling and size > trial.tiling.samples:
        trial.tiling = replace(trial.tiling, batch=size)
    else:
        trial.inputs, trial.tiling = with_batch(trial.inputs, survey.batch_axes, size), None
    faults = examiner.attempt(trial).faults
    return f"at batch {size}, {faults[0]}" if faults else ""


def _default_stream(examiner: Examiner) -> str:
    trial = examiner.trial(examiner.ordinary_family)
    finding = examiner.attempt(trial, may_be_non_finite=True, on_default_stream=False)
    return "it is wrong when PyTorch's current stream is not the default one" if finding.faults else ""


class _Refused(Exception):
    """The submission raised an exception, which is a fair answer to a view."""


def _faults_on_view(trials: Trials, trial: Trial, truth: Truth | Slabs, view: str, chosen: list[int]) -> list[str]:
    def ask(answer: Callable[[Message], bool]) -> Message:
        if "refused" in (reply := trials.worker.ask("on_views", answer, view=view, chosen=chosen)):
            raise _Refused
        return reply

    try:
        return trials.check(trial, truth, ask).faults
    except _Refused:
        # A refusal of one input would hide what it does with the others.
        return [fault for i in chosen if len(chosen) > 1 for fault in _faults_on_view(trials, trial, truth, view, [i])]


def _views(examiner: Examiner) -> str:
    trials = examiner.trials
    trial, truth = with_truth(trials, examiner.trial(examiner.ordinary_family))
    trials.prepare(trial)
    for view in ("transposed", "sliced", "strided"):
        if (chosen := viewable(view, trial.inputs)) and (found := _faults_on_view(trials, trial, truth, view, chosen)):
            return f"with {view} inputs, {found[0]}"
    return ""


def _reused_output(examiner: Examiner) -> str:
    trials, trial = examiner.trials, examiner.trial(examiner.ordinary_family)
    structures, protocol = trials.survey.structures, trials.survey.protocol
    trials.prepare(trial)
    if not trials.worker.ask("overwrites", structures=structures)["overwrites"]:
        return ""
    reference, inputs = Runner(trials.reference_for(trial), protocol), [t.to(protocol.device) for t in trial.inputs]
    is_shared = overwrites_earlier_result(reference, inputs, structures)
    return "" if is_shared else "a later call overwrites the result of an earlier one"


def _running_statistics(examiner: Examiner) -> str:
    trials, trial = examiner.trials, examiner.trial(examiner.ordinary_family, whole=True)
    survey = trials.survey
    module = Runner(trials.reference_for(trial), survey.protocol).module
    ours = [held for held in describe_held(module) if held.name in survey.updated]
    trials.prepare(trial)
    theirs = [HeldTensor(**held) for held in trials.worker.ask("held")["held"]]
    found = find_counterparts(ours, [held for held in theirs if not held.requires_grad])
    if missing := [held.name for held in ours if held.name not in found]:
        return f"the reference updates {missing[0]}, and it has no such buffer"
    # Each call starts from the same statistics.
    protocol = replace(survey.protocol, stateful=True, reported=tuple(Held(h.name, tuple(h.shape)) for h in ours))
    faults = examiner.attempt(
        trial.varied(
            "statistics",
            survey=replace(survey, protocol=protocol, output_batch_axes=None),
            protocol=replace(protocol, reported=tuple(found[held.name] for held in ours)),
        )
    ).faults
    return faults[0] if faults else ""


def _own_kernel(examiner: Examiner) -> str:
    examiner.trials.prepare(examiner.trial(examiner.ordinary_family))
    if (found := examiner.trials.worker.ask("own_kernel")["coverage"]) is None:
        return ""
    examiner.result.coverage = Coverage(**found)
    return "" if found["own_kernels"] else "forward runs only PyTorch's operators"


def _probes(examiner: Examiner) -> Iterator[tuple[str, str, Probe]]:
    survey = examiner.trials.survey
    yield NO_OWN_KERNEL, "under the profiler", _own_kernel
    for family in examiner.families.all:
        if family.non_finite and family.applies and family.name not in examiner.result.families:
            yield "NaN handling", f"on '{family.name}'", partial(_non_finite, family.name)
    if survey.protocol.device.type == "cuda":
        yield "default stream", "on another stream", _default_stream
    yield "reused output", "in a second call", _reused_output
    if survey.updated:
        yield "running statistics", "on its buffers", _running_statistics
    # Random numbers follow the layout.
    if not survey.is_random:
        yield "strided inputs", "with strided inputs", _views
    if (batch := survey.batch) is not None:
        for size in sorted({1, batch - 1, batch + 1, max(batch, 64)} - {batch}):
            if (size < batch or survey.size * size < LARGE_BYTES * batch) and may_resize(survey.stock, batch, size):
                yield "other batch sizes", f"at batch {size}", partial(_batch, size)


def find_limits(examiner: Examiner, restart: Callable[[], None]) -> None:
    result = examiner.result
    examiner.trials.diagnoses = False
    is_broken = not examiner.trials.worker.folder.exists()
    for name, where, probe in _probes(examiner):
        if name in result.limits:
            continue
        if is_broken:
            restart()
        is_broken = False
        try:
            if evidence := probe(examiner):
                result.limits[name] = evidence
        except Halt as halt:
            is_broken = True
            if probe is not _own_kernel:
                result.limits[name] = f"{where}, {halt.summary}\n{halt.evidence}".rstrip()
        except Mismatch as error:
            result.limits[name] = f"{where}, {error}"
        except (NoRoom, OutOfMemory):
            is_broken = True
            result.notes.append(f"Not tried {where}, for lack of memory.")

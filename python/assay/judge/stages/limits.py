"""What a correct submission cannot do beyond its problem. A limit leaves the verdict alone."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from assay.checking.errors import NoRoom
from assay.checking.families import NORMAL, STOCK
from assay.checking.survey import may_resize, with_batch
from assay.judge.result import Halt
from assay.judge.stages.examiner import Examiner
from assay.judge.stages.trials import LARGE_BYTES
from assay.judge.worker.process import OutOfMemory

# Returns the evidence of a limit, or an empty string.
Probe = Callable[[Examiner], str]


def _non_finite(family: str, examiner: Examiner) -> str:
    faults = examiner.attempt(examiner.trial(family), may_be_non_finite=True).faults
    return f"on '{family}', {faults[0]}" if faults else ""


def _batch(size: int, examiner: Examiner) -> str:
    trial = examiner.trial(NORMAL if examiner.result.families.get(NORMAL) == "passed" else STOCK)
    inputs = with_batch(trial.inputs, examiner.trials.survey.batch_axes, size)
    # Under another name, since the rule that tells precisions apart assumes independent samples.
    faults = examiner.attempt(replace(trial, family="resized", inputs=inputs)).faults
    return f"at batch {size}, {faults[0]}" if faults else ""


def _default_stream(examiner: Examiner) -> str:
    finding = examiner.attempt(examiner.trial(STOCK), may_be_non_finite=True, on_default_stream=False)
    return "it is wrong when PyTorch's current stream is not the default one" if finding.faults else ""


def _own_kernel(examiner: Examiner) -> str:
    examiner.trials.prepare(examiner.trial(STOCK))
    launched = examiner.trials.worker.ask("own_kernel")["launched"]
    return "forward runs only PyTorch's operators" if launched is False else ""


def _probes(examiner: Examiner) -> Iterator[tuple[str, str, Probe]]:
    survey = examiner.trials.survey
    yield "no kernel of its own", "under the profiler", _own_kernel
    for family in examiner.families.all:
        if family.non_finite and family.applies and family.name not in examiner.result.families:
            yield "NaN handling", f"on '{family.name}'", partial(_non_finite, family.name)
    if survey.protocol.device.type == "cuda":
        yield "default stream", "on another stream", _default_stream
    if (batch := survey.batch) is not None:
        for size in sorted({1, batch - 1, batch + 1, max(batch, 64)} - {batch}):
            if (size < batch or survey.size * size < LARGE_BYTES * batch) and may_resize(survey.stock, batch, size):
                yield "other batch sizes", f"at batch {size}", partial(_batch, size)


def find_limits(examiner: Examiner, restart: Callable[[], None]) -> None:
    result = examiner.result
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
        except (NoRoom, OutOfMemory):
            is_broken = True
            result.notes.append(f"Not tried {where}, for lack of memory.")

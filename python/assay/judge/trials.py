"""One trial: the submission on one set of inputs and parameters, under the guards and against the truth."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from assay._bridge import Tensors, harness
from assay.judge import creation
from assay.judge.creation import Pins
from assay.judge.job import PRECISIONS
from assay.judge.memory import hand_over
from assay.judge.modules import Problem
from assay.judge.process import Message, OutOfMemory, WorkerProcess
from assay.judge.result import CRASHED, Halt
from assay.judge.survey import Survey
from assay.judge.truth import Grade, NoRoom, Truth, Verdict

# From here on, the judge's own copies may be what fills the memory.
LARGE_BYTES = 2**28


@dataclass
class Finding:
    """Neither of `faults` and `skipped` is set if the submission passed."""

    faults: list[str] = field(default_factory=list)
    skipped: str = ""
    # The strictest precision that every output met.
    precision: str = PRECISIONS[0]
    guards: dict[str, str] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not self.faults and not self.skipped


@dataclass
class Trial:
    family: str
    inputs: Tensors
    reference_pins: Pins
    submission_pins: Pins


class Trials:
    def __init__(self, problem: Problem, survey: Survey, worker: WorkerProcess, precision: str) -> None:
        self.survey, self.worker, self.precision = survey, worker, precision
        self._construct = partial(problem.construct, problem.names["Model"])
        self._guarded = True
        # The strictest precision that the submission has met so far.
        self.precision_met = PRECISIONS[0]
        self.notes: list[str] = []

    def truth_of(self, trial: Trial) -> Truth:
        harness.begin_progress(f"family '{trial.family}'")
        return Truth(self.survey, creation.build(self._construct, trial.reference_pins), trial.inputs, trial.family)

    def prepare(self, trial: Trial) -> None:
        path = self.worker.folder / "trial.pt"
        hand_over((trial.inputs, trial.submission_pins, trial.reference_pins), path)
        self.worker.ask("prepare", protocol=self.survey.protocol, trial=path)

    def receive(self, name: str) -> Tensors:
        path = self.worker.folder / Path(name).name
        outputs: Tensors = torch.load(path, weights_only=True, mmap=True)
        path.unlink()
        return outputs

    def grade(self, truth: Truth, outputs: Tensors, finding: Finding) -> Verdict:
        """Loosens the finding's precision until the outputs meet it, or it is the one required."""
        while (
            verdict := truth.judge(outputs, finding.precision)
        ).grade == Grade.FAIL and finding.precision != self.precision:
            finding.precision = PRECISIONS[PRECISIONS.index(finding.precision) + 1]
        return verdict

    def describe_fault(self, truth: Truth, outputs: Tensors, verdict: Verdict) -> str:
        for precision in PRECISIONS[PRECISIONS.index(self.precision) + 1 :]:
            if "worst element" in verdict.evidence and truth.judge(outputs, precision).grade == Grade.PASS:
                return f"{verdict.evidence}\non these inputs the result would have met {precision}"
        return verdict.evidence

    def _launch(self, answer: Callable[[Message], bool], on_default_stream: bool) -> Message:
        try:
            return self.worker.ask(
                "run",
                answer,
                guarded=self._guarded,
                structures=self.survey.structures,
                on_default_stream=on_default_stream,
            )
        except OutOfMemory as error:
            if self.survey.size < LARGE_BYTES:
                raise Halt(CRASHED, "it ran out of memory, or was killed", str(error)) from error
            if not self._guarded or not self.worker.folder.exists():
                raise NoRoom(str(error)) from error
        self._guarded = False
        self.notes.append("The guards were left out: there is no memory for their copies of the tensors.")
        return self._launch(answer, on_default_stream)

    def run(self, trial: Trial, truth: Truth, on_default_stream: bool = True) -> Finding:
        finding = Finding(precision=self.precision_met)
        truth.expected(finding.precision)
        verdicts: list[Verdict] = []

        def is_acceptable(message: Message) -> bool:
            outputs = self.receive(message["outputs"])
            verdicts.append(verdict := self.grade(truth, outputs, finding))
            if verdict.grade == Grade.FAIL and not finding.faults:
                finding.faults.append(self.describe_fault(truth, outputs, verdict))
            return verdict.grade != Grade.FAIL

        self.prepare(trial)
        reply = self._launch(is_acceptable, on_default_stream)
        is_acceptable(reply)
        finding.guards = reply["guards"]
        if finding.faults and len({verdict.evidence for verdict in verdicts}) > 1 and not finding.guards:
            finding.faults.append("repeats on the same inputs differ: a race, or memory that it never wrote")
        finding.faults += [f"guard '{name}': {detail}" for name, detail in finding.guards.items()]

        if finding.faults and not finding.guards.keys() & {"stray writes", "inputs unchanged"}:
            if truth.judge(truth.stock_outputs, self.precision).grade == Grade.FAIL:
                return Finding(skipped=f"PyTorch's own result misses {self.precision}")
        elif verdicts[-1].grade == Grade.INCONCLUSIVE:
            finding.skipped = "too ill-conditioned for a pass to mean anything"
        return finding

"""One trial: the submission on one set of inputs and parameters, under the guards and against the truth."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch

from assay._bridge import Tensors, harness
from assay.checking.errors import NoRoom
from assay.checking.pipeline import Outcome
from assay.checking.precisions import PRECISIONS
from assay.checking.survey import Survey
from assay.checking.truth import Truth
from assay.judge.formats.problem import Problem
from assay.judge.parameters import creation
from assay.judge.parameters.creation import Pins
from assay.judge.result import CRASHED, Halt
from assay.judge.worker.process import Message, OutOfMemory, WorkerProcess
from assay.judge.worker.transfer import hand_over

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
    damages_memory: bool = False

    @classmethod
    def of(cls, outcome: Outcome) -> "Finding":
        if outcome.status == "excluded":
            return cls(skipped=outcome.report)
        finding = cls(guards=outcome.failed_guards, damages_memory=outcome.damages_memory)
        if outcome.wrong_outputs:
            lines = [verdict.description for verdict in outcome.wrong_outputs]
            if outcome.precision_met:
                lines.append(f"on these inputs the result would have met {outcome.precision_met}")
            finding.faults.append("\n".join(lines))
        elif outcome.precision_met:
            finding.precision = outcome.precision_met
        if outcome.failures_vary and not finding.guards:
            finding.faults.append("repeats on the same inputs differ: a race, or memory that it never wrote")
        finding.faults += [f"guard '{name}': {detail}" for name, detail in finding.guards.items()]
        if outcome.status == "inconclusive":
            finding.skipped = "too ill-conditioned for a pass to mean anything"
        return finding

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
        self._construct = problem.reference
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
        def launch(is_acceptable: Callable[[Tensors], bool]) -> tuple[Tensors, dict[str, str]]:
            self.prepare(trial)
            reply = self._launch(lambda question: is_acceptable(self.receive(question["outputs"])), on_default_stream)
            return self.receive(reply["outputs"]), reply["guards"]

        return Finding.of(truth.check(launch, self.precision, self.precision_met))

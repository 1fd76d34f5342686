"""One trial: the submission on one set of inputs and parameters, under the guards and against the truth."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from weakref import ref

import torch

from assay._bridge import Tensors, harness
from assay.checking.errors import Mismatch, NoRoom
from assay.checking.memory import free_bytes, memory_of, waiting_place
from assay.checking.pipeline import Outcome
from assay.checking.precisions import PRECISIONS
from assay.checking.running import Protocol
from assay.checking.survey import Survey
from assay.checking.truth import Truth
from assay.judge.formats.problem import Problem
from assay.judge.parameters import creation
from assay.judge.parameters.creation import Pins
from assay.judge.result import CRASHED, Halt
from assay.judge.stages.preparation import KeptTruths
from assay.judge.stages.slabs import Slabs, slabs_for
from assay.judge.worker import parcels
from assay.judge.worker.distances import largest_errors
from assay.judge.worker.process import Message, OutOfMemory, WorkerProcess
from assay.judge.worker.tiles import Tiling
from assay.judge.worker.transfer import hand_over

# From here on, the judge's own copies may be what fills the memory.
LARGE_BYTES = 2**28
# The family of a trial with another batch size than the survey's.
RESIZED = "resized"
ILL_CONDITIONED = "too ill-conditioned for a pass to mean anything"


@dataclass
class Finding:
    """Neither of `faults` and `skipped` is set if the submission passed."""

    faults: list[str] = field(default_factory=list)
    skipped: str = ""
    # The strictest precision that every output met.
    precision: str = PRECISIONS[0]
    guards: dict[str, str] = field(default_factory=dict)
    damages_memory: bool = False
    # Its values are right, if only at a looser precision.
    is_close: bool = False

    @classmethod
    def of(cls, outcome: Outcome) -> "Finding":
        if outcome.status == "excluded":
            return cls(skipped=outcome.report)
        finding = cls(guards=outcome.failed_guards, damages_memory=outcome.damages_memory)
        finding.is_close = outcome.precision_met is not None
        if outcome.wrong_outputs:
            lines = [verdict.description for verdict in outcome.wrong_outputs]
            if outcome.looks_like_rounding:
                lines.append(f"on these inputs the result would have met {outcome.precision_met}")
            finding.faults.append("\n".join(lines))
        elif outcome.precision_met:
            finding.precision = outcome.precision_met
        if outcome.failures_vary and not finding.guards:
            finding.faults.append("repeats on the same inputs differ")
        finding.faults += [f"guard '{name}': {detail}" for name, detail in finding.guards.items()]
        if outcome.status == "inconclusive":
            finding.skipped = ILL_CONDITIONED
        return finding

    @property
    def is_right_at_times(self) -> bool:
        """Then its parameters do match."""
        return "first call" in self.guards or "repeats" in self.guards

    @property
    def passed(self) -> bool:
        return not self.faults and not self.skipped


@dataclass
class Trial:
    family: str
    inputs: Tensors
    reference_pins: Pins
    submission_pins: Pins
    # All that its truth depends on, if that may be kept.
    key: Hashable = None
    # Where the reference or the submission is not called as the problem's survey says.
    survey: Survey | None = None
    protocol: Protocol | None = None
    tiling: Tiling | None = None
    # Whether a plain call comes before the guards, and many after them.
    first_call: bool = False
    repeats: bool = False

    def varied(self, how: Hashable, **changes: Any) -> "Trial":
        return replace(self, key=None if self.key is None else (self.key, how), **changes)


class Trials:
    def __init__(self, problem: Problem, survey: Survey, worker: WorkerProcess, precision: str) -> None:
        self.survey, self.worker, self.precision = survey, worker, precision
        self._construct = problem.reference
        self._guarded = True
        self._prepared: ref[Trial] | None = None
        # The strictest precision that the submission has met so far.
        self.precision_met = min(survey.strictest, precision, key=PRECISIONS.index)
        self.notes: list[str] = []
        # Whether wrong values are tried against the looser precisions, each of which costs a truth.
        self.diagnoses = True
        self.deferrals: creation.Deferrals = {}
        self.kept_truths: KeptTruths | None = None
        # By a trial's key: whether the truth of its few samples holds for the whole batch.
        self.tilings_hold: dict[Hashable, bool] = {}
        # Whether a first call has given other bits than the calls after it.
        self.first_call_differs = False
        # Of the last first call, from PyTorch's own result.
        self.largest_errors: dict[str, float] | None = None

    def truth_of(self, trial: Trial) -> Truth | Slabs:
        harness.begin_progress(f"family '{trial.family}'")

        def compute() -> Truth | Slabs:
            survey = trial.survey or self.survey
            arguments = survey, self.reference_for(trial), trial.inputs, trial.family
            device = survey.protocol.device
            room = free_bytes() if device.type == "cuda" else memory_of(device)
            slabs = slabs_for(survey, room) if trial.family != RESIZED else []
            return Slabs(*arguments, slabs) if slabs else Truth(*arguments)

        return compute() if self.kept_truths is None or trial.key is None else self.kept_truths.get(trial.key, compute)

    def reference_for(self, trial: Trial) -> torch.nn.Module:
        return creation.build(self._construct, trial.reference_pins, self.deferrals)

    def _begin_preparing(self, trial: Trial) -> None:
        self._prepared = None
        self.worker.settle()
        pins = trial.submission_pins, trial.reference_pins
        values = list({id(value): value for side in pins for value in side.values()}.values())
        places = {id(value): len(trial.inputs) + i for i, value in enumerate(values)}
        tensors = trial.inputs + values
        is_large = parcels.is_worthwhile(tensors, self.survey.protocol.device)
        if is_large and (ticket := self.worker.ask("expect", contents=parcels.contents_of(tensors))["ticket"]):
            parcels.copy(parcels.opened(ticket), tensors)
            tensors = []
        path = self.worker.folder / "trial.pt"
        hand_over(
            (tensors, len(trial.inputs), *({key: places[id(v)] for key, v in side.items()} for side in pins)), path
        )
        protocol, has_room = trial.protocol or self.survey.protocol, self.survey.home.type == "cuda"
        self.worker.begin("prepare", protocol=protocol, trial=path, tiling=trial.tiling, has_room=has_room)

    def prepare(self, trial: Trial) -> None:
        if self._prepared is None or self._prepared() is not trial:
            self._begin_preparing(trial)
        self._prepared = None
        self.worker.settle()

    def prepare_early(self, trial: Trial) -> None:
        """The worker builds the submission while the caller goes on, unless that takes memory that the truth needs."""
        if self.survey.home == self.survey.protocol.device:
            self._begin_preparing(trial)
            self._prepared = ref(trial)

    def handed_deferrals(self) -> Path:
        """The reference's, in a file for the worker."""
        path = self.worker.folder / "deferrals.pt"
        hand_over({key: (deferral.name, deferral.random_state) for key, deferral in self.deferrals.items()}, path)
        return path

    def receive(self, name: str | Message) -> Tensors:
        """From a file's name, or a parcel's ticket."""
        if not isinstance(name, str):
            theirs = parcels.opened(name)
            home = waiting_place(self.survey.protocol.device, sum(tensor.nbytes for tensor in theirs), copies=3)
            return parcels.copy([torch.empty(t.shape, dtype=t.dtype, device=home) for t in theirs], theirs)
        path = self.worker.folder / Path(name).name
        outputs: Tensors = torch.load(path, weights_only=True, mmap=True)
        path.unlink()
        return outputs

    def _launch(self, trial: Trial, answer: Callable[[Message], bool], on_default_stream: bool) -> Message:
        try:
            return self.worker.ask(
                "run",
                answer,
                guarded=self._guarded,
                structures=self.survey.structures,
                on_default_stream=on_default_stream,
                first_call=trial.first_call,
                repeats=trial.repeats,
            )
        except OutOfMemory as error:
            if self.survey.size < LARGE_BYTES:
                raise Halt(CRASHED, "it ran out of memory, or was killed", str(error), True) from error
            if not self._guarded or not self.worker.folder.exists():
                raise NoRoom(str(error)) from error
        self._guarded = False
        self.notes.append("The guards were left out: there is no memory for their copies of the tensors.")
        return self._launch(trial, answer, on_default_stream)

    def check(self, trial: Trial, truth: Truth | Slabs, ask: Callable[[Callable[[Message], bool]], Message]) -> Finding:
        """`ask` gets the worker's reply, and is given what answers its questions."""
        # The first samples of the tiles that failed. The report is on the last outputs if they fail, or else the first.
        failed: list[int] = []

        def launch(is_acceptable: Callable[[Tensors], bool]) -> tuple[Tensors, dict[str, str]]:
            def answer(question: Message) -> bool:
                if not (passes := is_acceptable(self.receive(question["outputs"]))):
                    failed.append(int(question["first_sample"]))
                return passes

            reply = ask(answer)
            outputs = self.receive(reply["outputs"])
            if any(failed) and not is_acceptable(outputs):
                failed.clear()
            if trial.first_call:
                self.largest_errors = largest_errors(outputs, truth.stock_outputs)
            return outputs, reply["guards"]

        try:
            outcome = truth.check(launch, self.precision, self.precision_met, self.diagnoses)
        except Mismatch as error:
            return Finding([str(error)])
        finding = Finding.of(outcome)
        if trial.tiling and finding.faults and any(verdict.worst is not None for verdict in outcome.wrong_outputs):
            finding.faults[0] += "\n" + trial.tiling.explain(failed[0] if failed else 0)
        return finding

    def run(self, trial: Trial, truth: Truth | Slabs, on_default_stream: bool = True) -> Finding:
        def ask(answer: Callable[[Message], bool]) -> Message:
            self.prepare(trial)
            reply = self._launch(trial, answer, on_default_stream)
            self.first_call_differs |= reply["first_call_differs"]
            return reply

        return self.check(trial, truth, ask)

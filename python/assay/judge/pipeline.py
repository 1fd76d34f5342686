"""Judges one submission, from loading the problem to the limits."""

import traceback
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

import torch

from assay._bridge import harness
from assay.checking.families import STOCK, family_names
from assay.checking.memory import is_out_of_memory
from assay.checking.switches import set_switches, switches_for
from assay.judge.job import BadCall, Options, Source
from assay.judge.parameters import creation
from assay.judge.parameters.matching import plans_for
from assay.judge.result import COMPILES, CORRECT, CRASHED, INCONCLUSIVE, NEEDS_GPU, WRONG, Halt, Result
from assay.judge.stages.constancy import has_constant_output
from assay.judge.stages.examiner import Examiner, IllConditioned
from assay.judge.stages.gradients import check_gradients
from assay.judge.stages.limits import find_limits
from assay.judge.stages.preparation import Preparation
from assay.judge.stages.speed import measure_speed
from assay.judge.stages.trials import Trials
from assay.judge.worker.process import OutOfMemory, WorkerProcess


def device_for(options: Options) -> torch.device:
    name = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cuda" and not torch.cuda.is_available():
        if not options.compile_only:
            raise BadCall("cannot use --device cuda: PyTorch finds no GPU")
        name = "cpu"
    return torch.device(name)


def _note_constancy(known: Preparation, examiner: Examiner) -> None:
    if known.has_constant_output is None:
        known.has_constant_output = has_constant_output(examiner.trials, examiner.trial(STOCK, whole=False))
    examiner.result.constant_output = known.has_constant_output
    if known.has_constant_output:
        examiner.result.notes.append(
            "The problem's output is constant: it does not depend on the inputs, so a speedup means little."
        )


class Session:
    def __init__(self, problem: Source, submission: Source, options: Options, worker: WorkerProcess) -> None:
        # Set it to that of an earlier session with the same problem and options, to reuse its truths.
        self.preparation: Preparation | None = None
        self.keeps_truths = False
        # A worker that is warming up for a later session.
        self.spare: WorkerProcess | None = None
        self._problem, self._submission, self._options, self.worker = problem, submission, options, worker
        self._device = device_for(options)
        hardware = torch.cuda.get_device_name() if self._device.type == "cuda" else "the CPU"
        self._result = Result(device=self._device.type, hardware=hardware, strict=options.strict, dtype=options.dtype)
        if unknown := [name for name in options.families if name not in family_names()]:
            raise BadCall(f"unknown family '{unknown[0]}'; the choices are {', '.join(family_names())}")

    def _begin_loading(self) -> None:
        options = self._options
        harness.begin_progress(self._submission.path.name)
        sources = {"problem": self._problem, "submission": self._submission}
        switches = switches_for(options.precision)
        self.worker.begin("load", **sources, seed=options.seed, device=self._device, switches=switches)

    def _restart(self, trials: Trials) -> None:
        trials.worker = self.worker = self.worker.successor()
        self._begin_loading()
        self.worker.finish()

    def _examine(self) -> None:
        options, result = self._options, self._result
        self._begin_loading()
        self.preparation = self.preparation or Preparation(self._problem, options, self._device, self.keeps_truths)
        if self._device.type == "cuda" and not options.compile_only:
            # While the submission loads. If that fails, it is the verdict, whatever the problem raises here.
            with suppress(Exception):
                _ = self.preparation.families, self.preparation.few_samples
        try:
            loaded = self.worker.finish()
        except Halt as halt:
            if not options.compile_only or halt.verdict != INCONCLUSIVE:
                raise
            raise Halt(COMPILES, "as far as its code runs without a GPU", halt.evidence) from halt
        result.notes += [
            f"An extension does not build, and the submission goes on without it:\n{e}" for e in loaded["errors"]
        ]
        if options.compile_only:
            result.verdict, result.summary = COMPILES, "nothing was run"
            return
        if loaded["uses_cuda"] and self._device.type == "cpu":
            raise Halt(INCONCLUSIVE, NEEDS_GPU, depends_on_machine=True)
        self._try(self.preparation, [creation.Slot(**slot) for slot in loaded["slots"]])

    def _spare_is_idle(self) -> bool:
        with suppress(Halt, OutOfMemory, BadCall):
            if self.spare is not None:
                self.spare.settle()
                return True
        return False

    def _try(self, known: Preparation, slots: list[creation.Slot]) -> None:
        options, result, survey = self._options, self._result, known.survey
        result.precision = options.precision or survey.precision
        trials = Trials(known.problem, survey, self.worker, result.precision)
        trials.notes, trials.kept_truths = result.notes, known.truths
        trials.tilings_hold = known.tilings_hold
        trials.diagnoses, trials.deferrals = not options.fail_fast, known.deferrals
        plans = plans_for(known.slots, slots, survey.protocol.training)
        examiner = Examiner(trials, known.families, plans, known.problem.init_inputs, result)
        examiner.restart, examiner.fails_fast = partial(self._restart, trials), options.fail_fast
        examiner.few_samples = known.few_samples
        examiner.may_give_up = options.precision is None and survey.precision == "tf32"
        steps = [partial(_note_constancy, known, examiner), partial(examiner.examine, options.families)]
        # Where inputs wait on the host, that note can take a minute, and must not delay a refusal for lack of memory.
        for step in steps if survey.home == self._device else reversed(steps):
            step()
        if result.verdict == CORRECT:
            check_gradients(examiner, with_parameters=options.backward)
        if result.verdict == CORRECT and not options.no_bench:
            measure_speed(examiner, workers=1 + self._spare_is_idle())
        if result.verdict == CORRECT:
            find_limits(examiner, examiner.restart)

    def _judge_without_tf32(self) -> Result:
        """A deep network can amplify the rounding of TF32, which PyTorch's defaults allow, beyond any test."""
        known, options = cast(Preparation, self.preparation), self._options
        self.worker = self.worker.successor()
        strict = Session(self._problem, self._submission, replace(options, precision="fp32"), self.worker)
        strict.preparation, strict.keeps_truths, strict.spare = known.without_tf32, self.keeps_truths, self.spare
        set_switches(switches_for("fp32"))
        try:
            result = strict.judge()
        finally:
            self.worker, known.without_tf32 = strict.worker, strict.preparation
            set_switches(switches_for(options.precision))
        if result.verdict == WRONG:
            result.verdict, result.wrong_on = INCONCLUSIVE, []
            result.summary = f"the problem is too ill-conditioned for tf32, and it is wrong {result.summary}"
        else:
            result.notes.append("The problem is too ill-conditioned for tf32, so it is judged and timed with TF32 off.")
        return result

    def judge(self) -> Result:
        result = self._result
        try:
            self._examine()
            return result
        except IllConditioned:
            return self._judge_without_tf32()
        except Halt as error:
            halt = error
        except OutOfMemory as error:
            halt = Halt(CRASHED, "it ran out of memory, or was killed", str(error), depends_on_machine=True)
        except BadCall:
            raise
        except (Exception, SystemExit) as error:
            if not is_out_of_memory(error):
                frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(self._problem.path)]
                place = f"{self._problem.path}" + (f":{frames[-1].lineno}" if frames else "")
                message = str(error).partition("\n")[0]
                raise BadCall(f"{place}: the problem cannot be run: {type(error).__name__}: {message}") from error
            cause = str(error).partition("\n")[0]
            halt = Halt(
                INCONCLUSIVE, "the judge has too little memory for this problem", cause, depends_on_machine=True
            )
        finally:
            harness.clear_progress()
        result.verdict, result.summary, result.precision_met = halt.verdict, halt.summary, None
        result.depends_on_machine = halt.depends_on_machine
        result.evidence += filter(None, [halt.evidence])
        return result

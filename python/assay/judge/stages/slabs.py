"""The truth for a run of independent samples, and for outputs so large that it is never held whole."""

from dataclasses import replace

import torch

from assay._bridge import Tensors
from assay.checking.batches import Axes
from assay.checking.errors import Mismatch
from assay.checking.pipeline import Launch, Outcome, already_launched
from assay.checking.precisions import PRECISIONS, loosest
from assay.checking.survey import Survey
from assay.checking.truth import Truth
from assay.judge.worker.distances import distance, same_bits

# Of the card's free memory. Outputs beyond this share are judged in slabs, each with about an eighth of it.
WHOLE_SHARE = 1 / 28
SLABS_A_SHARE = 8


def _narrowed(tensors: Tensors, axes: Axes, samples: range) -> Tensors:
    pairs = zip(tensors, axes, strict=True)
    return [t if axis is None else t.narrow(axis, samples.start, len(samples)) for t, axis in pairs]


def can_split(survey: Survey) -> bool:
    return survey.output_batch_axes is not None and survey.protocol.backward is None


def outputs_of(survey: Survey, outputs: Tensors, samples: range) -> Tensors:
    return _narrowed(outputs, survey.output_batch_axes or [], samples)


def truth_of(survey: Survey, module: torch.nn.Module, inputs: Tensors, family: str, samples: range) -> Truth:
    size, scratch = (n * len(samples) // (survey.batch or 1) for n in (survey.size, survey.largest_intermediate))
    part = replace(
        survey,
        stock=_narrowed(survey.stock, survey.batch_axes, samples),
        home=survey.protocol.device,
        size=size,
        largest_intermediate=scratch,
        part=f" from sample {samples.start} on" if samples.start else "",
    )
    own = [tensor.contiguous().to(part.home) for tensor in _narrowed(inputs, survey.batch_axes, samples)]
    return Truth(part, module, own, family)


def farthest_samples(survey: Survey, outputs: Tensors, standards: Tensors, most: int) -> set[range]:
    """For each output, a run of at most so many samples that holds its largest distance from the standard."""
    found = set()
    for pair, axis in zip(zip(outputs, standards, strict=True), survey.output_batch_axes or [], strict=True):
        samples = range(survey.batch or 0)
        while len(samples) > most:
            halves = samples[: len(samples) // 2], samples[len(samples) // 2 :]
            distances = [distance(*_narrowed(list(pair), [axis, axis], half)) for half in halves]
            samples = halves[distances[1] > distances[0]]
        found.add(samples)
    return found


def slabs_for(survey: Survey, memory: int) -> list[range]:
    """None, if the whole truth fits well into so many bytes."""
    if survey.output_bytes <= WHOLE_SHARE * memory or not can_split(survey):
        return []
    batch = survey.batch or 0
    count = min(batch, int(SLABS_A_SHARE * survey.output_bytes / (WHOLE_SHARE * memory)))
    return [range(batch * i // count, batch * (i + 1) // count) for i in range(count)]


class Slabs:
    """Stands in for a Truth. Each slab's is computed when it is needed, which costs less than a trip to the host."""

    def __init__(
        self, survey: Survey, module: torch.nn.Module, inputs: Tensors, family: str, slabs: list[range]
    ) -> None:
        self._survey, self._module, self._inputs, self._family, self._slabs = survey, module, inputs, family, slabs
        self._first = self._truth(slabs[0])
        # Of the first slab alone.
        self.stock_outputs, self.expected = self._first.stock_outputs, self._first.expected

    @property
    def nbytes(self) -> int:
        return self._first.nbytes

    def _truth(self, slab: range) -> Truth:
        return truth_of(self._survey, self._module, self._inputs, self._family, slab)

    def is_finite(self) -> bool:
        return all(self._truth(slab).is_finite() for slab in self._slabs)

    def _misshapen(self, outputs: Tensors) -> Mismatch | None:
        survey = self._survey
        if len(outputs) != len(self.stock_outputs):
            return Mismatch("outputs", f"there are {len(outputs)}, but should be {len(self.stock_outputs)}")
        facts = zip(survey.output_names(), outputs, self.stock_outputs, survey.output_batch_axes or [], strict=True)
        for name, output, part, axis in facts:
            if list(output.shape) != (shape := [survey.batch if i == axis else n for i, n in enumerate(part.shape)]):
                return Mismatch(name, f"the shape is {list(output.shape)}, but should be {shape}")
        return None

    def _grade(self, outputs: Tensors, precision: str, strictest: str, diagnose: bool) -> Outcome:
        """That of the first slab which fails, or else of one which is undecided."""
        undecided = None
        for slab in self._slabs:
            truth = self._truth(slab) if slab.start else self._first
            launch = already_launched(outputs_of(self._survey, outputs, slab))
            outcome = truth.check(launch, precision, strictest, diagnose)
            if outcome.status == "failed":
                return outcome
            strictest = loosest(outcome.precision_met or strictest, strictest)
            undecided = undecided or (None if outcome.status == "passed" else outcome)
        return undecided or outcome

    def check(self, launch: Launch, precision: str, strictest: str, diagnose: bool = True) -> Outcome:
        outcomes: list[Outcome] = []
        graded: Tensors = []

        def is_acceptable(outputs: Tensors) -> bool:
            if self._misshapen(outputs):
                return False
            if not graded or not all(map(same_bits, outputs, graded)):
                graded[:] = outputs
                met = loosest(outcomes[-1].precision_met or strictest, strictest) if outcomes else strictest
                outcomes.append(self._grade(outputs, precision, min(met, precision, key=PRECISIONS.index), diagnose))
            return outcomes[-1].status != "failed"

        outputs, guards = launch(is_acceptable)
        if mismatch := self._misshapen(outputs):
            raise mismatch
        is_acceptable(outputs)
        outcome = next((outcome for outcome in reversed(outcomes) if outcome.status == "failed"), outcomes[-1])
        if not guards:
            return outcome
        # The pipeline knows which guards mean damage to memory.
        first = already_launched(self._first.stock_outputs, guards)
        guarded = self._first.check(first, precision, precision, diagnose=False)
        if outcome.status == "excluded" and not guarded.damages_memory:
            return outcome
        return replace(outcome, status="failed", failed_guards=guards, damages_memory=guarded.damages_memory)

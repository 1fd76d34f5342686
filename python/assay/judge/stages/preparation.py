"""What the judge knows of a problem before it sees a submission. It serves every submission for that problem."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from assay.checking.batches import may_resize, with_batch
from assay.checking.memory import CPU, memory_of, waiting_place
from assay.checking.running import Runner
from assay.checking.survey import Survey, survey_problem
from assay.checking.switches import set_switches, switches_for
from assay.checking.truth import Truth
from assay.judge.formats.problem import Problem
from assay.judge.job import DTYPES, Options, Source
from assay.judge.parameters import creation
from assay.judge.parameters.families import Families
from assay.judge.stages.slabs import Slabs
from assay.judge.worker.distances import same_bits
from assay.judge.worker.tiles import Tiling

# The share of the device's memory that kept truths may take.
KEPT_SHARE = 0.2
# Beyond twice this size, the families other than stock have only about so many bytes of distinct samples.
FEW_SAMPLES_BYTES = 2**25
LEAST_SAMPLES = 4
# Copies of the weights in a trial: the family's values, the reference's, two in the worker, and five for the truth.
VARIED_COPIES = 9


class KeptTruths:
    """The earliest are kept, since every submission asks for them in the same order."""

    def __init__(self, device: torch.device) -> None:
        self._max_bytes = KEPT_SHARE * min(memory_of(device), memory_of(CPU))
        self._truths: dict[Hashable, Truth | Slabs] = {}

    def get(self, key: Hashable, compute: Callable[[], Truth | Slabs]) -> Truth | Slabs:
        # A truth grows with each precision that it is asked for.
        while sum(truth.nbytes for truth in self._truths.values()) > self._max_bytes:
            self._truths.popitem()
        if key not in self._truths:
            self._truths[key] = compute()
        return self._truths[key]


def _repeating_would_hide_faults(survey: Survey, samples: int) -> bool:
    for tensor, structure, axis in zip(survey.stock, survey.structures, survey.batch_axes, strict=True):
        # Its stock values are all equal, so only the families can show that it is read at the wrong sample.
        if axis is not None and structure.role in ("mask", "state"):
            return True
        # The labels, lengths or patterns of zeros of the later samples would meet only the stock values.
        if axis is not None and (structure.role == "fixed" or structure.keeps_zeros):
            kept, rest = tensor if structure.role == "fixed" else tensor == 0, tensor.shape[axis] - samples
            if not same_bits(kept.narrow(axis, 0, rest), kept.narrow(axis, samples, rest)):
                return True
    return False


class Preparation:
    def __init__(self, source: Source, options: Options, device: torch.device, keeps_truths: bool = False) -> None:
        self._options, self._device = options, device
        set_switches(switches_for(options.precision))
        self.problem = Problem(source, options.seed)
        self.seed = options.seed
        self.deferrals: creation.Deferrals = {}
        self.slots, values = creation.record(self.problem.reference, self.deferrals if device.type == "cuda" else None)
        home = waiting_place(device, sum(value.nbytes for value in values.values()))
        self._values = {key: value.to(home) for key, value in values.items()}
        self._keeps_truths = keeps_truths
        self.has_constant_output: bool | None = None
        self.tilings_hold: dict[Hashable, bool] = {}
        # The same at fp32, once the problem has proved to need that.
        self.without_tf32: Preparation | None = None

    def inputs(self) -> list[Any]:
        return self.problem.inputs()

    def reference(self) -> torch.nn.Module:
        """With its initial parameters, which are not drawn again."""
        pins = {key: self._values[key] for key in self.deferrals}
        return creation.build(self.problem.reference, pins, self.deferrals)

    @cached_property
    def truths(self) -> KeptTruths | None:
        return KeptTruths(self._device) if self._keeps_truths else None

    @cached_property
    def survey(self) -> Survey:
        options = self._options
        dtype = getattr(torch, DTYPES[options.dtype]) if options.dtype else None
        return survey_problem(self, self._device, not options.eval, dtype)

    @cached_property
    def _home_of_varied(self) -> torch.device:
        """A family's values may fit the card even where the initial ones wait on the host."""
        size = sum(value.nbytes for value in self._values.values() if value.is_cpu)
        return waiting_place(self._device, size, VARIED_COPIES)

    @cached_property
    def families(self) -> Families:
        return Families(self.survey, self.slots, self._values, self._home_of_varied)

    @cached_property
    def few_samples(self) -> tuple[Survey, Families, Tiling] | None:
        """For a large problem whose samples are independent."""
        survey, batch = self.survey, self.survey.batch
        if batch is None or survey.output_batch_axes is None:
            return None
        least = max(LEAST_SAMPLES, batch * FEW_SAMPLES_BYTES // (survey.size + 4 * survey.largest_intermediate or 1))
        samples = next((count for count in range(least, min(2 * least, batch // 2) + 1) if batch % count == 0), least)
        if samples > batch // 2 or not may_resize(survey.stock, batch, samples):
            return None
        if _repeating_would_hide_faults(survey, samples):
            return None
        stock = [tensor.to(self._device) for tensor in with_batch(survey.stock, survey.batch_axes, samples)]
        try:
            Runner(self.reference(), survey.protocol)(*stock)
        except Exception:  # The reference takes no such batch.
            return None
        size, scratch = (count * samples // batch for count in (survey.size, survey.largest_intermediate))
        few = replace(survey, stock=stock, home=self._device, size=size, largest_intermediate=scratch)
        tiling = Tiling(survey.batch_axes, survey.output_batch_axes, batch, samples)
        return few, Families(few, self.slots, self._values, self._home_of_varied), tiling

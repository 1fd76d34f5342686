"""Takes a candidate through the input families and the variations of a call. It stops at the first that fails."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import torch

from assay._bridge import Tensors
from assay.checking.advice import advice_on_failure, advice_on_pass
from assay.checking.errors import CheckError, Mismatch
from assay.checking.expectation import Expectation, expecting
from assay.checking.families import NORMAL, STOCK, TINY, Family
from assay.checking.heat import heat_map
from assay.checking.launches import Launches, once
from assay.checking.layouts import VIEWS, changes
from assay.checking.memory import is_out_of_memory
from assay.checking.orders import Orders
from assay.checking.pipeline import Launch
from assay.checking.record import Record, Stop
from assay.checking.report import Report, Round
from assay.checking.slots import Slot
from assay.checking.subject import Subject, blaming_the_reference
from assay.checking.trees import as_real
from assay.checking.waivers import INPUTS_GUARD, SECOND_BACKWARD, WRITES, hint
from assay.checking.widening import is_float8

# Each costs a truth of its own.
MOST_SINGLE_OUTPUTS = 4


class _Raised(Exception):
    """The candidate raised its cause."""


def _describe(error: BaseException) -> str:
    """With the last frame that is the kernel's own."""
    foreign = (str(Path(__file__).parents[1]), str(Path(torch.__file__).parent))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(foreign)]
    where = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{where}: {str(error).strip()[:1000]}".removesuffix(": ")


class Rounds:
    def __init__(self, subject: Subject, report: Report) -> None:
        self.subject, self.report = subject, report
        self._record = Record(report)
        # For each output and gradient, whether it is finite on the examples.
        self._is_finite = subject.is_finite + [all(subject.is_finite)] * len(subject.gradient_names)
        self._has_varied_calls = False

    def hold(
        self,
        expectation: Expectation,
        launches: Launches,
        family: str,
        variation: str,
        launch: Launch,
        has_reference: bool = True,
    ) -> None:
        """One round. Raises _Raised if the candidate raises."""
        shown: list[Tensors] = []

        def watched(is_acceptable: Callable[[Tensors], bool]) -> tuple[Tensors, dict[str, str]]:
            try:
                outputs, guards = launch(is_acceptable)
                if self.subject.device.type == "cuda":
                    torch.cuda.synchronize()
            except (Mismatch, CheckError):
                raise
            except Exception as error:
                raise _Raised from error
            shown.append(outputs)
            return outputs, guards

        own_result = launches.of_the_reference if has_reference else None
        checked: Launch = watched
        try:
            if self.subject.sorts and has_reference:
                orders, truths = (
                    Orders(launches.of_the_reference, launches.inputs, self.subject.precision),
                    expectation.truths(),
                )
                checked, own_result = orders.around(watched, truths), lambda: orders.own_result(truths)
            outcome = expectation.check(checked, own_result, diagnose=not variation and family in (STOCK, NORMAL))
        except Mismatch as error:
            raise self._record.fail(family, variation, error.tensor, "structure", str(error)) from None
        except (_Raised, CheckError):
            raise
        except Exception:
            with blaming_the_reference(f"on the family '{family}'"):
                raise
        if outcome.status != "failed":
            self._record.add_decisions(family, variation, outcome, expectation.truths())
            return
        self._record.add_failures(family, variation, outcome, launches.missing)
        for i, verdict in enumerate(outcome.verdicts):
            if verdict.worst is not None:
                truth, allowed = expectation.truths()[i], expectation.allowances()[i]
                self.report.heat_map = heat_map(verdict.output, shown[0][i], truth, allowed)
                break
        raise Stop

    def must_run(
        self,
        expectation: Expectation,
        launches: Launches,
        family: str,
        variation: str,
        launch: Launch,
        has_reference: bool = True,
    ) -> None:
        try:
            self.hold(expectation, launches, family, variation, launch, has_reference)
        except _Raised as raised:
            error = raised.__cause__ or raised
            if is_out_of_memory(error):
                raise CheckError("there is too little memory for the kernel beside the truth") from error
            self.report.cause = error
            raise self._record.fail(family, variation, None, "exception", f"it raises {_describe(error)}") from None

    def _may_refuse(
        self, expectation: Expectation, launches: Launches, family: str, variation: str, run: Callable[[], Tensors]
    ) -> bool:
        """Whether it ran."""
        try:
            self.hold(expectation, launches, family, variation, once(run))
        except _Raised as raised:
            text = _describe(raised.__cause__ or raised)
            try:
                if self.subject.device.type == "cuda":
                    torch.cuda.synchronize()
            except RuntimeError as fault:
                cause = str(fault).partition("\n")[0]
                text = f"it leaves the GPU unusable for this process: {cause}"
                raise self._record.fail(family, variation, None, "exception", text) from None
            self.report.rounds.append(Round(family, variation, "refused", text.partition("\n")[0]))
            return False
        return True

    def _try_views(self, expectation: Expectation, launches: Launches, family: str) -> None:
        def attempt(view: str, slots: list[Slot]) -> bool:
            variation = f"with {', '.join(slot.name for slot in slots)} {view}"
            return self._may_refuse(expectation, launches, family, variation, partial(launches.on_views, view, slots))

        for view in VIEWS:
            slots = [s for s in self.subject.slots if s.places and not s.is_kept and changes(view, s.example)]
            with self._waivable(view) as is_tried:
                if is_tried and slots and not attempt(view, slots):
                    refusal = self.report.rounds[-1].reason
                    # A refusal of one input would hide what it does with the others.
                    refused = slots if len(slots) == 1 else [slot for slot in slots if not attempt(view, [slot])]
                    names = ", ".join(slot.name for slot in refused or slots)
                    self.report.notes.append(f"It refuses {view} views of {names}: {refusal}")

    @contextmanager
    def _waivable(self, waiver: str, guard: str | None = None) -> Iterator[bool]:
        """Gives whether to try it. A failure, or one of this guard alone, gets a hint."""
        try:
            yield waiver not in self.subject.skipped
        except Stop:
            if guard is None or [failure.rule for failure in self.report.failures] == [guard]:
                self.report.notes.append(hint(waiver))
            raise

    def _vary_backward(self, expectation: Expectation, launches: Launches, family: str) -> None:
        with self._waivable(SECOND_BACKWARD) as is_tried:
            variation = "in a second backward pass over the same graph"
            if is_tried and not self._may_refuse(expectation, launches, family, variation, launches.second_backward):
                self.report.notes.append(f"It refuses a second backward pass: {self.report.rounds[-1].reason}")
        for view in ("transposed", "strided"):
            if view not in self.subject.skipped and any(changes(view, g) for g in launches.upstream.values()):
                launch = once(partial(launches.with_upstream_views, view))
                self.must_run(expectation, launches, family, f"with a {view} upstream gradient", launch)

    def vary_calls(self, expectation: Expectation, launches: Launches, family: str) -> None:
        """The same values, called in other ways."""
        run = partial(self.must_run, expectation, launches, family)
        with self._waivable(WRITES, INPUTS_GUARD):
            run("on later calls", launches.guarded)
        run("after a later call with other values", once(launches.around_another_call))
        if launches.upstream:
            self._vary_backward(expectation, launches, family)
        if self.subject.reference.is_seeded:
            self.report.notes.append("No views were tried: the reference's random numbers follow the layout.")
        else:
            self._try_views(expectation, launches, family)

    def launches_for(self, inputs: Tensors, family: str, outputs: list[str] | None = None) -> Launches:
        subject = self.subject
        names = subject.differentiable if outputs is None else outputs
        launches = Launches(subject, inputs, {n: subject.values.upstream(n, subject.results[n], family) for n in names})
        if subject.sorts and names:
            # If the reference cannot take these values, its truth says so.
            with suppress(Exception):
                orders = Orders(Launches(subject, inputs, {}).of_the_reference, inputs, subject.precision)
                launches.upstream = {name: orders.without_near_ties(g) for name, g in launches.upstream.items()}
        return launches

    @contextmanager
    def expecting(self, launches: Launches, family: str) -> Iterator[Expectation]:
        subject = self.subject
        description = subject.description(list(launches.upstream))
        with ExitStack() as stack:
            with blaming_the_reference(f"in float64, on the family '{family}'"):
                opened = expecting(
                    description, subject.wide_reference, launches.for_harness(), subject.precision, family
                )
                expectation = stack.enter_context(opened)
            yield expectation

    def _vary_upstream(self, inputs: Tensors, family: str) -> None:
        names = self.subject.differentiable
        variations = {}
        if any(self.subject.results[name].numel() > 1 for name in names) and not self.subject.sorts:
            # As the backward pass of a sum gives it.
            expanded = variations["with an expanded upstream gradient"] = self.launches_for(inputs, family)
            expanded.upstream = {
                n: g.flatten()[:1].clone().reshape(g.shape[:0]).expand(g.shape) if g.numel() else g
                for n, g in expanded.upstream.items()
            }
        for name in names[:MOST_SINGLE_OUTPUTS] if len(names) > 1 else []:
            variations[f"with an upstream gradient for {name} alone"] = self.launches_for(inputs, family, [name])
        for variation, launches in variations.items():
            with self.expecting(launches, family) as expectation:
                self.must_run(expectation, launches, family, variation, once(launches.plain))

    def _try_values(self, family: Family, inputs: Tensors, varies_calls: bool) -> str:
        """Returns why these values cannot serve, or an empty string."""
        launches = self.launches_for(inputs, family.name)
        with ExitStack() as stack:
            try:
                expectation = stack.enter_context(self.expecting(launches, family.name))
            except CheckError as error:
                if family.name == STOCK or is_out_of_memory(error.__cause__):
                    raise
                return f"the reference raises {type(error.__cause__).__name__}"
            is_finite = [bool(truth.isfinite().all()) for truth in expectation.truths()]
            if family.name == STOCK:
                self._is_finite = is_finite
            elif not family.non_finite and any(
                was and not now for was, now in zip(self._is_finite, is_finite, strict=True)
            ):
                return "the reference is not finite"
            is_first = not any(round.status != "skipped" for round in self.report.rounds)
            plain = launches.first if is_first else once(launches.plain)

            def launch(is_acceptable: Callable[[Tensors], bool]) -> tuple[Tensors, dict[str, str]]:
                outputs, guards = plain(is_acceptable)
                return outputs, guards | launches.unwritten(outputs)

            self.must_run(expectation, launches, family.name, "", launch)
            varies_calls = varies_calls and self.report.rounds[-1].status != "skipped"
            if varies_calls:
                self.vary_calls(expectation, launches, family.name)
        if varies_calls:
            self._has_varied_calls = True
            self._vary_upstream(inputs, family.name)
        return ""

    def _why_skipped(self, family: Family) -> str:
        if family.name == STOCK:
            return ""
        if not family.applies or not self.subject.values.can_vary:
            return "the call has nothing that it varies"
        types = {as_real(slot.example).dtype for slot in self.subject.slots}
        if family.name == TINY and not any(map(is_float8, types)):
            return ""
        if self.subject.precision in family.excluded_at:
            return f"outside the range of {self.subject.precision}"
        if family.needs_float32_range and (narrow := [t for t in types if t == torch.float16 or is_float8(t)]):
            return f"outside the range of {str(narrow[0]).removeprefix('torch.')}"
        return ""

    def _try_family(self, family: Family, varies_calls: bool) -> None:
        values = self.subject.values
        if not (reason := self._why_skipped(family)):
            inputs = values.inputs(family.name)
            # A logarithm or a root needs the sign that its examples have.
            if (reason := self._try_values(family, inputs, varies_calls)) and not all(
                map(
                    torch.equal,
                    map(as_real, inputs),
                    map(as_real, signed := values.inputs(family.name, keeps_signs=True)),
                )
            ):
                reason = self._try_values(family, signed, varies_calls)
        if reason:
            self._record.skip(family.name, reason)

    def require_decisions(self) -> None:
        subject = self.subject
        is_empty = all(subject.results[name].numel() == 0 for name in subject.outputs)
        self._record.require_decisions(subject.outputs + subject.gradient_names, is_empty)

    def run(self, chosen: list[str] | None) -> None:
        families = [
            family
            for family in self.subject.values.families()
            if (
                family.name in chosen
                if chosen
                else family.applies and not family.non_finite and family.name != "strong_weights"
            )
        ]
        try:
            # Calls are varied on `normal` if it can be used: examples such as ones would hide a wrong index.
            has_normal = any(family.name == NORMAL and not self._why_skipped(family) for family in families)
            for family in families:
                self._try_family(family, not self._has_varied_calls and not (family.name == STOCK and has_normal))
                if family.name == NORMAL and not self._has_varied_calls and families[0].name == STOCK:
                    self._try_family(families[0], varies_calls=True)
        except Stop:
            self.report.notes += advice_on_failure(self.report)
            return
        self.report.notes += advice_on_pass(self.subject)
        self.require_decisions()

"""Takes a submission through the input families, and comes to a verdict."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch.utils._pytree import tree_leaves

from assay._bridge import Tensors
from assay.checking.families import NORMAL, STOCK, TINY, Family
from assay.checking.memory import is_out_of_memory
from assay.checking.precisions import loosest
from assay.checking.structure import inputs_for_round
from assay.checking.survey import Survey
from assay.checking.widening import computable
from assay.judge.parameters.creation import Pins, Slot
from assay.judge.parameters.families import Families
from assay.judge.parameters.matching import Plan
from assay.judge.result import CORRECT, INCONCLUSIVE, WRONG, Halt, Result
from assay.judge.stages import independence
from assay.judge.stages.trials import ILL_CONDITIONED, Finding, Trial, Trials
from assay.judge.worker.tiles import Tiling


def _names(slots: list[Slot]) -> str:
    names = [slot.name or f"a tensor of shape {tuple(slot.shape)}" for slot in slots]
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def _is_all_zeros(outputs: Tensors) -> bool:
    return not any(computable(output).any() for output in outputs)


class IllConditioned(Exception):
    """At this precision, honest rounding drowns the result on ordinary inputs."""


class Examiner:
    def __init__(
        self, trials: Trials, families: Families, plans: list[Plan], init_inputs: list[Any], result: Result
    ) -> None:
        self.trials, self.families, self.result = trials, families, result
        # The ways of matching parameters that no trial has ruled out.
        self._plans = plans
        self._varies_parameters = True
        # A result has shown that it draws the reference's random numbers.
        self._draws_alike = False
        self._numbers = [value for value in tree_leaves(init_inputs) if isinstance(value, (int, float))]
        # Why no pass can be trusted, with its evidence.
        self._doubt: Halt | None = None
        # Gives the trials a new worker.
        self.restart: Callable[[], None] = lambda: None
        self.few_samples: tuple[Survey, Families, Tiling] | None = None
        self.fails_fast = False
        # Whether to raise IllConditioned.
        self.may_give_up = False

    def trial(
        self,
        family: str,
        plan: Plan | None = None,
        varies: bool = True,
        extra: list[Slot] | None = None,
        whole: bool | None = None,
    ) -> Trial:
        """Unless `whole`, it may have few distinct samples. By default, only stock is whole."""
        plan, varied = plan or self._plans[0], family if varies and self._varies_parameters else STOCK
        few = None if whole or (whole is None and family == STOCK) else self.few_samples
        survey, families, tiling = few or (None, self.families, None)
        values: Pins = families.parameters(varied)
        ours, theirs = plan.pins(values)
        ours |= {slot.key: values[slot.key] for slot in extra or []}
        sources = {id(value): key for key, value in values.items()}
        key = family, varied, tiling is None, frozenset((key, sources[id(value)]) for key, value in ours.items())
        return Trial(family, families.inputs(family), ours, theirs, key, survey, tiling=tiling)

    @property
    def ordinary_family(self) -> str:
        """One on which it was shown to be right."""
        return NORMAL if self.result.families.get(NORMAL) == "passed" else STOCK

    def _stands_in_for_stock(self, trial: Trial) -> bool:
        return trial.family == NORMAL and self.result.families.get(STOCK, "").startswith("skipped")

    def attempt(self, trial: Trial, may_be_non_finite: bool = False, on_default_stream: bool = True) -> Finding:
        self.trials.prepare_early(trial)
        try:
            trial, truth = independence.with_truth(self.trials, trial)
            if not may_be_non_finite and not truth.is_finite():
                return Finding(skipped="the reference is not finite")
            truth.expected(self.trials.precision_met)
        except Exception as error:
            if trial.family == STOCK or is_out_of_memory(error):
                raise
            return Finding(skipped=f"the reference raises {type(error).__name__}")
        finding = self.trials.run(trial, truth, on_default_stream)
        if finding.passed and self._stands_in_for_stock(trial) and _is_all_zeros(truth.stock_outputs):
            return Finding(skipped="the reference gives only zeros")
        if not finding.faults or not independence.slabs_are_wrong(self.trials, trial, truth):
            return finding
        del truth
        if trial.first_call and self.trials.first_call_differs:
            self.restart()
        return self.attempt(independence.undivided(self.trials, trial), may_be_non_finite, on_default_stream)

    def _first_plan_that_passes(self, family: str) -> Finding:
        findings: list[Finding] = []
        for plan in self._plans:
            is_stock = family == STOCK
            # The first call was spent on parameters that did not match.
            if is_stock and findings and self.trials.first_call_differs:
                self.restart()
            trial = replace(self.trial(family, plan), first_call=is_stock, repeats=family in (STOCK, NORMAL))
            findings.append(self.attempt(trial, may_be_non_finite=is_stock))
            if findings[-1].is_right_at_times:
                return findings[-1]
            if not findings[-1].faults:
                later = self._plans[len(findings) - 1 :]
                self._plans = [plan] if family != STOCK and findings[-1].passed else later
                return findings[-1]
        return findings[0]

    def _check_stock(self) -> Finding:
        finding = self._first_plan_that_passes(STOCK)
        self.result.largest_errors = self.trials.largest_errors
        plan = self._plans[0]
        unsure = [slot for slot in plan.unmatched + plan.guessed if slot.constant is None]
        if finding.faults and unsure and not finding.damages_memory and not finding.is_right_at_times:
            summary = f"its results differ, but nothing in it surely corresponds to the reference's {_names(unsure)}"
            raise Halt(
                INCONCLUSIVE, summary, "Create the parameters as the reference does, or give them its names and shapes."
            )
        return finding

    def _check(self, family: Family) -> Finding:
        if self.trials.precision in family.excluded_at and not (family.name == TINY and self.families.enlarges_tiny):
            return Finding(skipped=f"outside the range of {self.trials.precision}")
        finding = self._first_plan_that_passes(family.name)
        guessed = self._plans[0].guessed
        if finding.faults and guessed and self._varies_parameters:
            unvaried = self.attempt(self.trial(family.name, varies=False))
            if unvaried.passed and not any(
                status == "passed" for name, status in self.result.families.items() if name != STOCK
            ):
                self._varies_parameters = False
                summary = f"it is right at the initial parameters, but its counterpart of {_names(guessed)} is unclear"
                self._doubt = Halt(INCONCLUSIVE, summary, "Give its parameters the reference's names.")
                return unvaried
        return finding

    def _check_unmatched(self) -> None:
        """A constant parameter that the submission lacks does no harm if the result does not depend on it."""
        unmatched = self._plans[0].unmatched
        numbers = [
            s
            for s in unmatched
            if not s.shape and any(abs(n - (s.constant or 0)) <= 1e-6 * abs(n) for n in self._numbers)
        ]
        missing = [slot for slot in unmatched if slot.constant is not None and slot not in numbers]
        if missing and self._doubt is None and self.attempt(self.trial(NORMAL, extra=missing)).faults:
            summary = f"it is right at the initial parameters, but has no counterpart of {_names(missing)}"
            self._doubt = Halt(
                INCONCLUSIVE, summary, "The result depends on them, so trained values would not reach it."
            )
        elif unmatched:
            self.result.notes.append(f"Not varied, for want of a counterpart: {_names(unmatched)}.")

    def _check_for_a_cache(self) -> None:
        """Only a trial that begins with other values than its own shows a cache, and that of stock does not."""
        stock = self.trial(STOCK)
        trial = stock.varied("round", inputs=inputs_for_round(self.trials.survey.structures, stock.inputs, 7))
        if (finding := self.attempt(trial, may_be_non_finite=True)).faults:
            self.record(STOCK, finding)

    def record(self, family: str, finding: Finding) -> None:
        result = self.result
        result.families[family] = (
            "failed" if finding.faults else f"skipped: {finding.skipped}" if finding.skipped else "passed"
        )
        self._draws_alike |= finding.is_close
        if finding.faults:
            if len(result.wrong_on) < 3:
                result.evidence.append(f"on '{family}':\n  " + "\n".join(finding.faults).replace("\n", "\n  "))
            result.wrong_on.append(family)
        else:
            self.trials.precision_met = loosest(finding.precision, self.trials.precision_met)

    def examine(self, chosen: tuple[str, ...]) -> None:
        """Sets the verdict. Families with NaN and infinity count only if they are chosen by name."""
        result = self.result
        for family in self.families.all:
            counts = family.name in chosen if chosen else family.applies and not family.non_finite
            try:
                if family.name == STOCK:
                    # Even if it does not count, it settles how parameters are matched.
                    finding = self._check_stock()
                elif not counts or STOCK in result.wrong_on or (result.wrong_on and self.fails_fast):
                    continue
                elif not family.applies:
                    finding = Finding(skipped="the problem has nothing that it varies")
                else:
                    finding = self.attempt(self.trial(family.name), True) if family.non_finite else self._check(family)
            except Halt as halt:
                if halt.verdict != INCONCLUSIVE:
                    halt.summary += " on stock inputs" if family.name == STOCK else f" on the family '{family.name}'"
                raise
            if counts:
                self.record(family.name, finding)
            if self.may_give_up and all(
                result.families.get(name) == f"skipped: {ILL_CONDITIONED}" for name in (STOCK, NORMAL)
            ):
                raise IllConditioned
        if not result.wrong_on and [name for name, state in result.families.items() if state == "passed"] == [STOCK]:
            self._check_for_a_cache()
        if not result.wrong_on and chosen != (STOCK,):
            self._check_unmatched()
        self.conclude()

    def conclude(self) -> None:
        result, precision = self.result, self.trials.precision
        result.precision_met = None
        ordinary = [f"'{name}' is {result.families[name]}" for name in (STOCK, NORMAL) if name in result.families]
        passed = [name for name, status in result.families.items() if status == "passed"]
        if result.wrong_on and self.trials.survey.is_random and not self._draws_alike:
            result.verdict = INCONCLUSIVE
            result.summary = (
                "the reference draws random numbers, and the submission does not draw the same; --eval stops dropout"
            )
        elif result.wrong_on:
            result.verdict = WRONG
            where = "the outputs of its timed calls" if "timing" in result.wrong_on else ", ".join(result.wrong_on)
            only = "only on " if STOCK in passed and not self.fails_fast else "on "
            result.summary = f"at {precision}, " + ("on stock inputs" if STOCK in result.wrong_on else only + where)
        elif self._doubt is not None:
            raise self._doubt
        elif not passed:
            result.verdict, result.summary = INCONCLUSIVE, "no input family can judge this problem"
        elif ordinary and STOCK not in passed and NORMAL not in passed:
            result.verdict, result.summary = INCONCLUSIVE, "it could not be judged on ordinary inputs"
            result.evidence += ordinary
        else:
            result.verdict, result.precision_met = CORRECT, self.trials.precision_met
            required = "" if result.precision_met == precision else f", where {precision} is required"
            result.summary = f"it meets {result.precision_met}{required}"

"""Enters the outcomes of rounds in a report, and keeps track of which tensors they have decided."""

from assay._bridge import Tensors
from assay.checking.families import NORMAL, STOCK
from assay.checking.pipeline import Outcome
from assay.checking.report import Failure, Report, Round


class Stop(Exception):
    """The report has its failure."""


class Record:
    def __init__(self, report: Report) -> None:
        self.report = report
        self._decided: set[str] = set()
        self._doubts: dict[str, str] = {}
        # Tensors that the reference and the candidate both got wrong on ordinary inputs.
        self._missed: set[str] = set()

    def fail(self, family: str, variation: str, tensor: str | None, rule: str, text: str) -> Stop:
        self.report.rounds.append(Round(family, variation, "failed"))
        self.report.failures.append(Failure(tensor, family, variation, rule, text))
        return Stop()

    def skip(self, family: str, reason: str) -> None:
        self.report.rounds.append(Round(family, "", "skipped", reason))

    def add_failures(self, family: str, variation: str, outcome: Outcome, missing: set[str]) -> None:
        add = self.report.failures.append
        for name, detail in outcome.failed_guards.items():
            # A verdict that names the tensor says as much.
            if name != "writes" or not outcome.wrong_outputs:
                add(Failure(None, family, variation, name, f"guard '{name}': {detail}"))
        for verdict in outcome.wrong_outputs:
            if verdict.output in missing:
                text = f"{verdict.output}: missing, since the backward pass gives None for it"
                add(Failure(verdict.output, family, variation, "missing", text))
            else:
                add(
                    Failure(verdict.output, family, variation, verdict.breach or "", verdict.description, verdict.worst)
                )
        if outcome.looks_like_rounding:
            self.report.notes.append(f"On these inputs it would have met precision='{outcome.precision_met}'.")
        self.report.rounds.append(Round(family, variation, "failed", verdicts=outcome.verdicts))

    def add_decisions(self, family: str, variation: str, outcome: Outcome, truths: Tensors) -> None:
        undecided = []
        for verdict, truth in zip(outcome.verdicts, truths, strict=True):
            if outcome.status == "excluded" and verdict.breach:
                if verdict.output not in self._missed:
                    self._doubts[verdict.output] = (
                        f"it is wrong on '{family}', and so is the reference in these types. "
                        f"Let the reference compute in float32 to tell them apart.\n{verdict.description}"
                    )
            elif verdict.grade == "inconclusive":
                self._doubts.setdefault(verdict.output, verdict.description.removeprefix(f"{verdict.output}: "))
            elif truth.numel() and not truth.isfinite().any():
                self._doubts.setdefault(verdict.output, "the reference gives no finite value")
            elif verdict.output in self._missed and not truth.float().any():
                # A long product is 0 on most values, which does not make up for that miss.
                continue
            else:
                # A miss on ordinary inputs is not made up for by a pass on designed ones.
                if not variation and (family in (STOCK, NORMAL) or verdict.output not in self._missed):
                    self._decided.add(verdict.output)
                continue
            undecided.append(verdict.output)
        if outcome.status == "excluded":
            self._missed |= set(undecided) if family in (STOCK, NORMAL) else set()
            self.report.rounds.append(Round(family, variation, "skipped", outcome.report))
        else:
            status, reason = ("inconclusive", f"too noisy for {', '.join(undecided)}") if undecided else ("passed", "")
            self.report.rounds.append(Round(family, variation, status, reason, outcome.verdicts))

    def require_decisions(self, names: list[str], is_empty: bool) -> None:
        add = self.report.failures.append
        if is_empty:
            add(Failure(None, "", "", "undecided", "nothing was decided: every output is empty"))
        for name in names:
            if name not in self._decided:
                reason = self._doubts.get(name, "no input family could be used")
                add(Failure(name, "", "", "undecided", f"{name} could not be decided: {reason}"))

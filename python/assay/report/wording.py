"""Numbers and names as a reader wants them. These are the templates' filters."""

import math
import re
from collections.abc import Iterable

from assay.report.gate import Change
from assay.report.results import Contest, Run, Timing

TIMES = "\N{MULTIPLICATION SIGN}"
DASH = "\N{EN DASH}"
_FACTS = {
    "driver_version": "Driver",
    "cuda_version": "CUDA",
    "cudnn_version": "cuDNN",
    "torch_version": "PyTorch",
    "assay_version": "Assay",
    "assay_commit": "Assay's commit",
    "commit": "Commit",
    "date": "Date",
}


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:.{max(2 - math.floor(math.log10(rounded)), 0)}f}" if rounded > 0 else "0"


def _unit(milliseconds: float) -> tuple[float, str]:
    return (1e3, "µs") if milliseconds < 0.1 else (1, "ms")


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    scale, unit = _unit(milliseconds)
    return f"{figure(milliseconds * scale)} {unit}"


def spread(timing: Timing) -> str:
    scale, _ = _unit(timing.milliseconds)
    return f"{figure(timing.counters['q1_ms'] * scale)}{DASH}{figure(timing.counters['q3_ms'] * scale)}"


def speedup(timing: Timing, counter: str) -> str:
    return figure(timing.counters[counter]) + TIMES if counter in timing.counters else "not timed"


def interval(timing: Timing, counter: str) -> str:
    if counter not in timing.counters:
        return ""
    return figure(timing.counters[f"{counter}_low"]) + DASH + figure(timing.counters[f"{counter}_high"])


def size(count: float | None) -> str:
    if count is None:
        return "not measured"
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{figure(count / scale)} {unit}"
    return f"{count:.0f} B" if count else "none"


def error(timing: Timing) -> str:
    measured, allowed = timing.counters["error"], timing.counters["error_allowed"]
    return "exact" if measured == allowed == 0 else f"{measured:.1e} of {allowed:.1e}"


def largest_error(timing: Timing) -> str:
    return "0" if timing.counters["error"] == 0 else f"{timing.counters['error']:.1e}"


def allowed_error(timing: Timing) -> str:
    return "0" if timing.counters["error_allowed"] == 0 else f"{timing.counters['error_allowed']:.1e}"


def _repeats_shape(parameter: str, input_shape: str) -> bool:
    """Whether it is a `shape` whose sizes are all the input's, in their order: 2,32,64 is so for 2,32,32,64."""
    name, _, sizes = parameter.partition("=")
    remaining = iter(input_shape.split(","))
    return name == "shape" and all(size in remaining for size in sizes.split(","))


def problem(contest: Contest) -> str:
    """The first input's shape, and the parameters that say more than that."""
    others = " ".join(word for word in contest.parameters.split() if not _repeats_shape(word, contest.input_shape))
    return ", ".join(filter(None, (contest.input_shape.replace(",", TIMES), others)))


def row_name(contest: Contest, timing: Timing) -> str:
    return contest.name if timing.implementation == "assay" else f"{contest.name}/{timing.implementation}"


def losses(run: Run) -> str:
    """How many cases are slower than their best baseline, and the worst. Each precision and kernel counts as a case."""
    rows = [
        (timing, contest, best)
        for contest in run.contests.values()
        for timing in contest.candidates
        if (best := contest.best_baseline) and "speedup_best" in timing.counters
    ]
    untimed = sum(len(contest.failures.keys() - contest.failed_baselines) for contest in run.contests.values())
    rest = f" Another {untimed} {'has' if untimed == 1 else 'have'} no time." if untimed else ""
    if not rows:
        return "No case was timed beside a baseline."
    lost = sum(timing.counters["speedup_best"] < 1 for timing, _, _ in rows)
    timing, contest, best = min(rows, key=lambda row: row[0].counters["speedup_best"])
    cases = f"{len(rows)} {'case' if len(rows) == 1 else 'cases'}"
    return (
        f"{lost} of {cases} {'loses' if lost == 1 else 'lose'} to a baseline. "
        f"The {'worst' if lost else 'closest'} is {row_name(contest, timing)}, "
        f"at {speedup(timing, 'speedup_best')} the speed of {best.implementation}.{rest}"
    )


def percent_change(change: Change) -> str:
    if change.old_milliseconds is None or change.new_milliseconds is None:
        return ""
    return f"{change.new_milliseconds / change.old_milliseconds - 1:+.1%} ± {change.uncertainty:.1%}"


def _facts_of(context: dict[str, str]) -> dict[str, str]:
    return {label: context[key][: 10 if key == "date" else None] for key, label in _FACTS.items() if key in context}


def facts(run: Run) -> list[tuple[str, str]]:
    """Those that hold for every operator."""
    first, *others = [_facts_of(run.context_of(operator)) for operator in run.operators] or [_facts_of(run.context)]
    shared = [(label, value) for label, value in first.items() if all(other.get(label) == value for other in others)]
    return [("Card" if run.on_gpu else "Processor", run.hardware), *shared]


def origin(run: Run, operator: str) -> list[tuple[str, str]]:
    """What the operator was measured on: its sources, commit and date, and whatever differs between operators."""
    each = {name: _facts_of(run.context_of(name)) for name in run.operators}
    differing = [label for label in _FACTS.values() if len({own.get(label) for own in each.values()}) > 1]
    sources = run.sources_of(operator)
    return [
        ("Sources", sources[:12] if sources else "not recorded"),
        *(
            (label, each[operator].get(label, "not recorded"))
            for label in dict.fromkeys(["Commit", "Date", *differing])
        ),
    ]


def notes(contests: Iterable[Contest]) -> list[str]:
    """What a reader must know about these rows."""
    contests = list(contests)
    found = []
    if names := [contest.name for contest in contests if contest.is_throttled]:
        found.append(f"Power or heat throttled the GPU during {', '.join(names)}.")
    if names := [contest.name for contest in contests if contest.is_shared]:
        found.append(f"The GPU was busy: other processes had it open during {', '.join(names)}.")
    for contest in contests:
        found += [f"{contest.name}/{name} has no time: {text}" for name, text in contest.failures.items()]
    return found


def warnings(run: Run, shown: Iterable[Contest] | None = None) -> list[str]:
    """On the run as a whole, and then on the rows that are `shown`: by default, all."""
    found = [] if run.on_gpu else ["CPU-only run: these times say nothing about a GPU."]
    contests = run.contests.values()
    if run.on_gpu and not any(name.startswith("compiled") for contest in contests for name in contest.repetitions):
        found.append("torch.compile is not among the baselines. It can be far faster where it fuses operators.")
    return found + notes(contests if shown is None else shown)


def markdown(text: object) -> str:
    """Plain text on one line, whatever it holds. An underscore inside a word means nothing in Markdown."""
    line = " ".join(str(text).split())
    line = re.sub(r"[\\`*\[\]|#~!$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
    return line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "&#64;")

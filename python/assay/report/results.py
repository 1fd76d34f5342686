"""Reads the JSON of `assay bench`. docs/benchmarks.md describes it."""

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

# The newest that can be read. `assay bench` writes version 1, and version 2 holds operators from several runs.
RESULTS_VERSION = 2
MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}
# A power cap bites for a moment in any long run of tensor-core work.
THROTTLED_SHARE = 0.1
REQUIRED_COUNTERS = ("q1_ms", "q3_ms", "gb_per_s", "tflop_per_s", "workspace_bytes", "error", "error_allowed")
BASELINE_LABEL = "libtorch"

Value = TypeVar("Value")


class BadResults(Exception):
    """A file that cannot be used. The message is one line that names the cause."""


@dataclass(frozen=True)
class Timing:
    """One implementation in one contest."""

    implementation: str
    milliseconds: float
    rounds: int
    label: str
    counters: dict[str, float]

    @property
    def is_baseline(self) -> bool:
        return self.label.startswith(BASELINE_LABEL)

    @property
    def work_bytes(self) -> float:
        return self.counters["gb_per_s"] * self.milliseconds * 1e6


@dataclass
class Contest:
    """One case at one precision, with every implementation timed side by side."""

    operator: str
    case: str
    precision: str
    repetitions: dict[str, list[Timing]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    # Empty if the file does not record them.
    parameters: str = ""
    input_shape: str = ""
    # Those among the failures whose rows say that they are baselines.
    failed_baselines: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return f"{self.operator}/{self.case}/{self.precision}"

    @property
    def timings(self) -> list[Timing]:
        """The middle repetition of each implementation that never failed."""
        kept = (runs for name, runs in self.repetitions.items() if name not in self.failures)
        return [sorted(runs, key=lambda run: run.milliseconds)[len(runs) // 2] for runs in kept]

    @property
    def candidates(self) -> list[Timing]:
        return [timing for timing in self.timings if not timing.is_baseline]

    @property
    def best_baseline(self) -> Timing | None:
        return min((t for t in self.timings if t.is_baseline), key=lambda t: t.milliseconds, default=None)

    @property
    def is_throttled(self) -> bool:
        return any(timing.counters.get("throttled", 0) > THROTTLED_SHARE for timing in self.timings)

    @property
    def is_shared(self) -> bool:
        return any(timing.counters.get("other_processes", 0) > 0 for timing in self.timings)


@dataclass
class Run:
    """Results from one kind of card or processor, and for each operator from one build."""

    # These two hold what all operators share.
    context: dict[str, str]
    ceilings: dict[str, float]
    contests: dict[str, Contest]
    # For operators that were measured apart: the rest of each one's context.
    operator_contexts: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def on_gpu(self) -> bool:
        return self.context.get("device") == "cuda"

    @property
    def hardware(self) -> str:
        return self.context.get("card", "an unknown GPU") if self.on_gpu else self.context.get("processor", "a CPU")

    @property
    def operators(self) -> dict[str, list[Contest]]:
        grouped: dict[str, list[Contest]] = {}
        for contest in self.contests.values():
            grouped.setdefault(contest.operator, []).append(contest)
        return grouped

    @property
    def headlines(self) -> list[Contest]:
        """For each operator, its case "headline", or else all of them."""
        groups = self.operators.values()
        return [contest for group in groups for contest in [c for c in group if c.case == "headline"] or group]

    def context_of(self, operator: str) -> dict[str, str]:
        return operator_context(operator, self.context, self.operator_contexts.get(operator, {}))

    def ceilings_of(self, operator: str) -> dict[str, float]:
        return self.ceilings | _ceilings(self.operator_contexts.get(operator, {}))

    def sources_of(self, operator: str) -> str | None:
        """The hash of the sources that the operator was measured on, if the results record it."""
        return self.context.get(f"sources:{operator}")

    def only(self, operators: Collection[str]) -> "Run":
        return replace(self, contests={name: c for name, c in self.contests.items() if c.operator in operators})


def _owner(key: str) -> str:
    """The operator in a key such as "case:lstm/small" or "sources:lstm", or an empty string."""
    return key.partition(":")[2].partition("/")[0] if key.startswith(("case:", "input_shape:", "sources:")) else ""


def operator_context(operator: str, shared: Mapping[str, Value], own: Mapping[str, Value]) -> dict[str, Value]:
    """The context that a run of this operator alone would have."""
    return {key: value for key, value in {**shared, **own}.items() if _owner(key) in ("", operator)}


def split_contexts(contexts: Mapping[str, dict[str, Value]]) -> tuple[dict[str, Value], dict[str, dict[str, Value]]]:
    """The inverse of `operator_context`: one shared context, and the rest of each operator's, if there is any."""
    shared = {
        key: value
        for context in contexts.values()
        for key, value in context.items()
        if _owner(key) or all(key in other and other[key] == value for other in contexts.values())
    }
    rests = {name: {k: v for k, v in context.items() if k not in shared} for name, context in contexts.items()}
    return shared, {name: rest for name, rest in rests.items() if rest}


def _ceilings(context: Mapping[str, Any]) -> dict[str, float]:
    ceilings = {name.removeprefix("ceiling_"): float(v) for name, v in context.items() if name.startswith("ceiling_")}
    return {name: value for name, value in ceilings.items() if 0 < value < math.inf}


def _timing(implementation: str, entry: dict[str, Any]) -> Timing:
    counters = {name: float(value) for name, value in entry.items() if type(value) in (int, float)}
    speedups = [name + end for name in ("speedup", "speedup_best") if name in entry for end in ("", "_low", "_high")]
    for name in ("real_time", "iterations", *REQUIRED_COUNTERS, *speedups):
        value = counters.get(name, math.nan)
        must_be_positive = name in ("real_time", "iterations", *speedups)
        if not name.startswith("error") and not (0 <= value < 1e30 and (value > 0 or not must_be_positive)):
            raise ValueError(f"{entry['name']!r} has no valid '{name}'")
    counters.setdefault("error", math.nan)
    counters.setdefault("error_allowed", math.nan)
    milliseconds = counters["real_time"] * MILLISECONDS[entry["time_unit"]]
    return Timing(implementation, milliseconds, int(counters["iterations"]), str(entry["label"]), counters)


def _as_text(context: dict[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in context.items() if name != "assay_operators"}


def _operator_contexts(context: dict[str, Any]) -> dict[str, dict[str, str]]:
    contexts = context.get("assay_operators", {})
    if not isinstance(contexts, dict) or not all(isinstance(own, dict) for own in contexts.values()):
        raise ValueError("the context's 'assay_operators' must hold one object for each operator")
    for operator, own in contexts.items():
        if "card" in own or "device" in own:
            raise ValueError(f"{operator!r} names a card or device of its own")
        # A ceiling that is no number is refused now, while the file can be named.
        _ceilings(own)
    return {operator: _as_text(own) for operator, own in contexts.items()}


def _parse(context: dict[str, Any], entries: list[dict[str, Any]]) -> Run:
    run = Run(_as_text(context), _ceilings(context), {}, _operator_contexts(context))
    for entry in entries:
        if entry.get("run_type") == "aggregate":
            continue
        parts = entry["name"].removesuffix("/manual_time").rsplit("/", 2)
        if len(parts) != 3 or "/" not in parts[0]:
            raise ValueError(f"{entry['name']!r} is not <op>/<case>/<precision>/<implementation>")
        operator, case = parts[0].split("/", 1)
        parameters, input_shape = (run.context.get(f"{key}:{parts[0]}", "") for key in ("case", "input_shape"))
        fresh = Contest(operator, case, parts[1], parameters=parameters, input_shape=input_shape)
        contest = run.contests.setdefault(fresh.name, fresh)
        if entry.get("error_occurred"):
            contest.failures[parts[2]] = str(entry.get("error_message", "failed"))
            if str(entry.get("label")).startswith(BASELINE_LABEL):
                contest.failed_baselines |= {parts[2]}
        else:
            contest.repetitions.setdefault(parts[2], []).append(_timing(parts[2], entry))
    return run


def read_document(path: Path) -> tuple[dict[str, Any], Run]:
    """The JSON as it is stored, and what it means."""
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise BadResults(f"{path}: {error.strerror}") from error
    except RecursionError as error:
        raise BadResults(f"{path}: nested too deeply to be results") from error
    except MemoryError as error:
        raise BadResults(f"{path}: out of memory while reading it") from error
    except ValueError as error:
        raise BadResults(f"{path}: damaged, or not JSON ({error})") from error
    context = document.get("context") if isinstance(document, dict) else None
    if not isinstance(context, dict) or "assay_results_version" not in context:
        raise BadResults(f"{path}: JSON, but not the results of `assay bench`")
    try:
        if (version := int(context["assay_results_version"])) > RESULTS_VERSION:
            raise BadResults(
                f"{path}: results version {version} is newer than version {RESULTS_VERSION}; upgrade Assay"
            )
        run = _parse(context, document["benchmarks"])
    except KeyError as error:
        raise BadResults(f"{path}: damaged: {error} is missing or unknown") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise BadResults(f"{path}: damaged: {error}") from error
    if not run.contests:
        raise BadResults(f"{path}: holds no single runs; --benchmark_report_aggregates_only leaves them out")
    return document, run


def read_run(path: Path) -> Run:
    return read_document(path)[1]


def results_files(path: Path) -> list[Path]:
    """A file, or every JSON file in a folder."""
    if not path.is_dir():
        return [path]
    # macOS keeps a file's attributes in one named "._<file>".
    if not (files := sorted(file for file in path.glob("*.[jJ][sS][oO][nN]") if not file.name.startswith("._"))):
        raise BadResults(f"{path}: a folder without a readable .json file")
    return files


def read_runs(path: Path) -> list[Run]:
    return [read_run(file) for file in results_files(path)]


def require_operators(wanted: Collection[str], held: Collection[str], paths: Collection[Path]) -> None:
    for operator in wanted:
        if operator not in held:
            files = ", ".join(map(str, paths))
            raise BadResults(f"the results in {files} hold no operator {operator!r}, only {', '.join(held)}")


def _join(known: Contest, later: Contest) -> Contest:
    """Reruns of a contest are repetitions of it. Of two that differ, the one with the most implementations stays."""
    kept = later if len(later.repetitions) >= len(known.repetitions) else known
    repetitions = kept.repetitions
    if (known.parameters, known.repetitions.keys()) == (later.parameters, later.repetitions.keys()):
        # A file that is given twice is no second measurement.
        repetitions = {
            name: runs + [run for run in later.repetitions[name] if run not in runs]
            for name, runs in known.repetitions.items()
        }
    failures, baselines = known.failures | later.failures, known.failed_baselines | later.failed_baselines
    return replace(kept, repetitions=repetitions, failures=failures, failed_baselines=baselines)


def _build(run: Run, operator: str) -> tuple[str | None, ...]:
    """Times of an operator are reruns of each other where this is equal."""
    context = run.context_of(operator)
    # An outside project may add kernels to a built-in operator, whose sources leave those out.
    sources = None if "assay_commit" in context else run.sources_of(operator)
    code = (sources,) if sources else (context.get("commit"), context.get("kernels_hash"))
    return (run.hardware, context.get("driver_version"), context.get("torch_version"), *code)


def _add(whole: Run, run: Run, operator: str) -> None:
    contexts = {name: whole.context_of(name) for name in whole.operators}
    known = contexts.get(operator, {})
    later = run.context_of(operator) | {f"ceiling_{name}": str(v) for name, v in run.ceilings_of(operator).items()}
    contexts[operator] = known | later
    if "commit" in known and "commit" in later:
        # The same sources may have been measured at several commits.
        contexts[operator]["commit"] = ", ".join(dict.fromkeys([*known["commit"].split(", "), later["commit"]]))
    whole.context, whole.operator_contexts = split_contexts(contexts)
    whole.ceilings = _ceilings(whole.context)
    for contest in run.operators[operator]:
        whole.contests[contest.name] = _join(whole.contests.get(contest.name, contest), contest)


def merge(runs: list[Run]) -> list[Run]:
    """Joins the runs of one card or processor. An operator's times from another build go to a further run."""
    merged: list[Run] = []
    for run in runs:
        peers = [whole for whole in merged if (whole.on_gpu, whole.hardware) == (run.on_gpu, run.hardware)]
        homes = {
            operator: whole
            for operator in run.operators
            for whole in peers
            if operator in whole.operators and _build(whole, operator) == _build(run, operator)
        }
        if others := run.operators.keys() - homes.keys():
            home = next((whole for whole in peers if others.isdisjoint(whole.operators)), None)
            if home is None:
                merged.append(home := Run({}, {}, {}))
            homes |= dict.fromkeys(others, home)
        for operator in run.operators:
            _add(homes[operator], run, operator)
    return merged

"""Reads the JSON of `assay bench`. docs/benchmarks.md describes it."""

import json
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

RESULTS_VERSION = 1
MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}
# A power cap bites for a moment in any long run of tensor-core work.
THROTTLED_SHARE = 0.1
REQUIRED_COUNTERS = ("q1_ms", "q3_ms", "gb_per_s", "tflop_per_s", "workspace_bytes", "error", "error_allowed")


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
        return self.label.startswith("libtorch")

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
    """Results from one build on one machine."""

    context: dict[str, str]
    ceilings: dict[str, float]
    contests: dict[str, Contest]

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


def _parse(context: dict[str, Any], entries: list[dict[str, Any]]) -> Run:
    ceilings = {name.removeprefix("ceiling_"): float(v) for name, v in context.items() if name.startswith("ceiling_")}
    valid_ceilings = {name: value for name, value in ceilings.items() if 0 < value < math.inf}
    run = Run({name: str(value) for name, value in context.items()}, valid_ceilings, {})
    for entry in entries:
        if entry.get("run_type") == "aggregate":
            continue
        parts = entry["name"].removesuffix("/manual_time").rsplit("/", 2)
        if len(parts) != 3 or "/" not in parts[0]:
            raise ValueError(f"{entry['name']!r} is not <op>/<case>/<precision>/<implementation>")
        operator, case = parts[0].split("/", 1)
        fresh = Contest(operator, case, parts[1], parameters=run.context.get(f"case:{parts[0]}", ""))
        contest = run.contests.setdefault(fresh.name, fresh)
        if entry.get("error_occurred"):
            contest.failures[parts[2]] = str(entry.get("error_message", "failed"))
        else:
            contest.repetitions.setdefault(parts[2], []).append(_timing(parts[2], entry))
    return run


def read_run(path: Path) -> Run:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise BadResults(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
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
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise BadResults(f"{path}: damaged: {error}") from error
    if not run.contests:
        raise BadResults(f"{path}: holds no single runs; --benchmark_report_aggregates_only leaves them out")
    return run


def read_runs(path: Path) -> list[Run]:
    """A file, or every JSON file in a folder."""
    if not path.is_dir():
        return [read_run(path)]
    if not (files := sorted(path.glob("*.json"))):
        raise BadResults(f"{path}: a folder without a readable .json file")
    return [read_run(file) for file in files]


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
    return replace(kept, repetitions=repetitions, failures=known.failures | later.failures)


def merge(runs: list[Run]) -> list[Run]:
    """Joins the runs of one build and machine."""
    merged: dict[tuple[str | None, ...], Run] = {}
    for run in runs:
        key = (run.hardware, *map(run.context.get, ("driver_version", "torch_version", "commit", "kernels_hash")))
        whole = merged.setdefault(key, Run({}, {}, {}))
        whole.context.update(run.context)
        whole.ceilings.update(run.ceilings)
        for name, contest in run.contests.items():
            whole.contests[name] = _join(whole.contests.get(name, contest), contest)
    return list(merged.values())

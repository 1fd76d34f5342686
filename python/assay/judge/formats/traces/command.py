"""Judges one solution on every workload of its definition."""

import json
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from assay.judge.batch.station import Station
from assay.judge.formats.traces import records
from assay.judge.formats.traces.folders import Benchmark, Case, read_benchmark
from assay.judge.formats.traces.schema import Solution
from assay.judge.formats.traces.solutions import read_solution, unpack
from assay.judge.formats.traces.sources import problem_source, submission_source
from assay.judge.job import BadCall, Options
from assay.judge.result import DOES_NOT_COMPILE, ERROR, Judgement


def _judged(benchmark: Benchmark, solution: Solution, path: Path, options: Options) -> Iterator[Judgement]:
    definition, folder = benchmark.definition, unpack(solution)
    judgement: Judgement = {}
    with closing(Station()) as station:
        for case in benchmark.cases:
            # A build that has failed would fail again for each workload, and take as long.
            if judgement.get("verdict") != DOES_NOT_COMPILE or not judgement["summary"].endswith("does not build"):
                problem = problem_source(benchmark.path, definition, case.workload, solution.spec.is_sol)
                submission = submission_source(path, definition, case.workload, solution, folder)
                judgement = station.judge(problem, submission, options)
            yield judgement


def _label(case: Case) -> str:
    axes = ", ".join(f"{name}={size}" for name, size in case.workload.axes.items())
    return " ".join(f"workload {case.workload.uuid}{f' ({axes})' if axes else ''}".split())


def judge_solution(folder: Path, path: Path, output: Path | None, options: Options, as_json: bool) -> int:
    if options.dtype:
        raise BadCall("--dtype does not go with --solution: the definition sets the types")
    solution = read_solution(path)
    benchmark = read_benchmark(folder, solution)
    traces = (output or folder) / benchmark.traces
    records.require_writable(traces)
    results = []
    for judgement, case in zip(_judged(benchmark, solution, path, options), benchmark.cases, strict=True):
        if status := records.status_of(judgement):
            subject = {"definition": solution.definition, "solution": solution.name, "workload": case.document}
            records.append(traces, subject | {"evaluation": records.evaluation_of(judgement, status)})
        results.append((case, status, judgement))
        if judgement["verdict"] == ERROR:
            print(f"assay-judge: {_label(case)}: {judgement['summary']}", file=sys.stderr, flush=True)
        elif not as_json:
            text = textwrap.indent(records.text_of(judgement), "  ")
            print(f"{_label(case)}: {status or 'no trace'}\n{text}", flush=True)
    counts = Counter(status for _, status, _ in results if status)
    if as_json:
        listed = [{"uuid": case.workload.uuid, "status": status, "assay": found} for case, status, found in results]
        print(json.dumps({"traces": str(traces) if counts else None, "results": listed}, indent=2))
    elif counts:
        print(f"added to {traces}: " + ", ".join(f"{count} {status}" for status, count in counts.most_common()))
    return max(2 if found["verdict"] == ERROR else int(not found["passed"]) for _, _, found in results)

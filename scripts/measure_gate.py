"""Prints how often the gate errs on reruns of one build, as the table in docs/reports.md.

Run it with build/bin/assay-python. Every ordered pair of sides is compared as it is, where `slower` is a false alarm,
and with the newer side's candidates 5% slower, which should be caught.
"""

import argparse
import itertools
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from assay.report import gate
from assay.report.results import BadResults, Run, Timing, merge, read_runs

PLANTED = 1.05


def _slowed_timing(timing: Timing) -> Timing:
    if timing.is_baseline:
        return timing
    quartiles = {name: timing.counters[name] * PLANTED for name in ("q1_ms", "q3_ms")}
    return replace(timing, milliseconds=timing.milliseconds * PLANTED, counters=timing.counters | quartiles)


def _slowed(run: Run) -> Run:
    contests = {
        name: replace(
            contest, repetitions={who: list(map(_slowed_timing, runs)) for who, runs in contest.repetitions.items()}
        )
        for name, contest in run.contests.items()
    }
    return replace(run, contests=contests)


def _table(runs: list[Run], runs_a_side: int) -> str:
    if len(merge(runs)) > 1:
        raise BadResults("each operator's reruns must be of one build on one machine")
    if not 0 < 2 * runs_a_side <= len(runs):
        raise BadResults(f"{len(runs)} reruns cannot make two sides of {runs_a_side}")
    sides = [merge(runs[end - runs_a_side : end])[0] for end in range(runs_a_side, len(runs) + 1, runs_a_side)]
    compared: Counter[str] = Counter()
    alarms: Counter[str] = Counter()
    caught: Counter[str] = Counter()
    for old, new in itertools.permutations(sides, 2):
        for as_is, planted in zip(gate.compare(old, new), gate.compare(old, _slowed(new)), strict=True):
            if as_is.verdict in ("missing", "failed", "new"):
                raise BadResults(f"{as_is.name} has no comparable time in some rerun")
            case = as_is.name.rsplit("/", 2)[0]
            compared[case] += 1
            alarms[case] += as_is.fails
            caught[case] += planted.fails
    rows = [f"| `{case}` | {alarms[case]} of {count} | {caught[case]} of {count} |" for case, count in compared.items()]
    return "\n".join([f"| Case | False alarms | {PLANTED - 1:.0%} caught |", "|---|--:|--:|", *rows])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reruns", type=Path, metavar="FOLDER", help="results files of assay bench")
    parser.add_argument("--runs-a-side", type=int, default=1, metavar="N", help="join N successive files (default: 1)")
    arguments = parser.parse_args()
    try:
        print(_table(read_runs(arguments.reruns), arguments.runs_a_side))
    except BadResults as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""assay-report: a page and a summary from benchmark results, a gate against older ones, and their upkeep."""

import argparse
import sys
from pathlib import Path

from assay._files import write_atomically
from assay.report import gate, render, sources
from assay.report.results import BadResults, Run, merge, read_runs, results_files
from assay.report.update import update


def _percentage(text: str) -> float:
    value = float(text.removesuffix("%"))
    if not 0 < value < 1e6:
        raise argparse.ArgumentTypeError("must be a positive percentage")
    return value / 100


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="assay-report",
        description="Prints a Markdown summary of benchmark results, and writes a self-contained HTML page.",
        epilog="Exit codes: 0 done, 1 the gate failed or times are outdated, 2 bad usage or unusable input.",
    )
    parser.add_argument(
        "results", nargs="+", type=Path, metavar="RESULTS.json", help="from assay bench --benchmark_out=, or a folder"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="write report.html and summary.md here")
    parser.add_argument(
        "--operator", action="append", default=[], metavar="NAME", help="only this one; can be repeated"
    )
    task = parser.add_mutually_exclusive_group()
    task.add_argument("--against", type=Path, metavar="OLD.json", help="earlier results, or a folder of reruns")
    task.add_argument("--update", type=Path, metavar="RECORD.json", help="replace these operators' rows in that file")
    task.add_argument("--outdated", type=Path, metavar="CHECKOUT", help="compare the measured sources with those there")
    parser.add_argument("--drop-missing", action="store_true", help="let --update drop rows that the new results lack")
    parser.add_argument("--threshold", type=_percentage, metavar="PERCENT", help="the slowdown that fails (default: 3)")
    arguments = parser.parse_args()
    if arguments.threshold and not arguments.against:
        parser.error("--threshold needs --against")
    if arguments.drop_missing and not arguments.update:
        parser.error("--drop-missing needs --update")
    if arguments.output and (arguments.update or arguments.outdated):
        parser.error("--update and --outdated write no report, so they take no --output")
    return arguments


def _read(paths: list[Path], operators: list[str]) -> list[Run]:
    runs = [run for path in paths for run in read_runs(path)]
    return merge([run.only(operators) for run in runs] if operators else runs)


def _read_results(arguments: argparse.Namespace) -> list[Run]:
    runs = _read(arguments.results, arguments.operator)
    for operator in arguments.operator:
        if not any(operator in run.operators for run in runs):
            raise BadResults(f"the results hold no operator {operator!r}")
    return runs


def _update(arguments: argparse.Namespace) -> int:
    files = [file for path in arguments.results for file in results_files(path)]
    print("\n".join(update(arguments.update, files, arguments.operator, drop_missing=arguments.drop_missing)))
    return 0


def _outdated(arguments: argparse.Namespace) -> int:
    runs = _read_results(arguments)
    hashes = sources.hash_sources(arguments.outdated)
    states = sources.compare(runs, {op: hashes[op] for op in arguments.operator or hashes if op in hashes})
    print("\n".join(f"{operator}: {state}" for operator, state in states))
    return int(any(state != sources.CURRENT for _, state in states))


def _report(arguments: argparse.Namespace) -> int:
    runs = _read_results(arguments)
    threshold = arguments.threshold or gate.DEFAULT_THRESHOLD
    changes = None
    if arguments.against:
        if not (olds := _read([arguments.against], arguments.operator)):
            raise BadResults(f"{arguments.against}: holds no times of {', '.join(arguments.operator)}")
        for side, builds in (("old", olds), ("new", runs)):
            if len(builds) > 1:
                mixed = ", ".join(builds[1].operators)
                raise BadResults(f"--against needs {side} results from one build on one machine; not so for {mixed}")
        changes = gate.compare(olds[0], runs[0], threshold)
    summary = render.summary(runs, changes, threshold)
    print(summary, end="", flush=True)
    if arguments.output:
        write_atomically(arguments.output / "report.html", render.page(runs, changes, threshold))
        write_atomically(arguments.output / "summary.md", summary)
        print(f"\nThe page is {(arguments.output / 'report.html').resolve()}", file=sys.stderr)
    return int(any(change.fails for change in changes or []))


def main() -> int:
    arguments = _parse_arguments()
    try:
        return (_update if arguments.update else _outdated if arguments.outdated else _report)(arguments)
    except BadResults as error:
        print(f"assay-report: {error}", file=sys.stderr)
    except OSError as error:
        print(
            f"assay-report: cannot write to {arguments.update or arguments.output}: {error.strerror}", file=sys.stderr
        )
    return 2


if __name__ == "__main__":
    sys.exit(main())

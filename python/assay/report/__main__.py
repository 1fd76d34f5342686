"""assay-report: a page and a summary from benchmark results, a gate against older ones, and their upkeep."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from assay._command import run_command
from assay._files import write_atomically
from assay.report import gate, render, sources
from assay.report.results import BadResults, Run, merge, read_runs, require_operators, results_files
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


def _read(paths: list[Path]) -> list[Run]:
    return [run for path in paths for run in read_runs(path)]


def _merged(runs: list[Run], operators: list[str]) -> list[Run]:
    return merge([run.only(operators) for run in runs] if operators else runs)


def _read_results(arguments: argparse.Namespace) -> list[Run]:
    runs = _read(arguments.results)
    held = dict.fromkeys(operator for run in runs for operator in run.operators)
    require_operators(arguments.operator, held, arguments.results)
    return _merged(runs, arguments.operator)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadResults(f"cannot write to {path}: {error.strerror}") from error


def _update(arguments: argparse.Namespace) -> int:
    files = [file for path in arguments.results for file in results_files(path)]
    with _writing(arguments.update):
        lines = update(arguments.update, files, arguments.operator, drop_missing=arguments.drop_missing)
    print("\n".join(lines))
    return 0


def _outdated(arguments: argparse.Namespace) -> int:
    runs = _read_results(arguments)
    hashes = sources.hash_sources(arguments.outdated)
    states = sources.compare(runs, {op: hashes[op] for op in arguments.operator or hashes if op in hashes})
    print("\n".join(f"{operator}: {state}" for operator, state in states))
    return int(any(state != sources.CURRENT for _, state in states))


def _gate(arguments: argparse.Namespace, runs: list[Run], threshold: float) -> list[gate.Change]:
    if not (olds := _merged(_read([arguments.against]), arguments.operator)):
        raise BadResults(f"{arguments.against}: holds no times of {', '.join(arguments.operator)}")
    new_files = ", ".join(map(str, arguments.results))
    for side, files, builds in (("old", arguments.against, olds), ("new", new_files, runs)):
        if len(builds) > 1:
            mixed = ", ".join(builds[1].operators)
            raise BadResults(
                f"{files}: --against needs {side} results from one build on one machine; not so for {mixed}"
            )
    try:
        return gate.compare(olds[0], runs[0], threshold)
    except BadResults as error:
        raise BadResults(f"{new_files} against {arguments.against}: {error}") from error


def _report(arguments: argparse.Namespace) -> int:
    runs = _read_results(arguments)
    threshold = arguments.threshold or gate.DEFAULT_THRESHOLD
    changes = _gate(arguments, runs, threshold) if arguments.against else None
    summary = render.summary(runs, changes, threshold)
    # The files come first, so that a closed pipe does not cost them.
    if arguments.output:
        page = render.page(runs, changes, threshold)
        with _writing(arguments.output):
            write_atomically(arguments.output / "report.html", page)
            write_atomically(arguments.output / "summary.md", summary)
    print(summary, end="", flush=True)
    if arguments.output:
        print(f"\nThe page is {(arguments.output / 'report.html').resolve()}", file=sys.stderr)
    return int(any(change.fails for change in changes or []))


def _run() -> int:
    arguments = _parse_arguments()
    try:
        return (_update if arguments.update else _outdated if arguments.outdated else _report)(arguments)
    except BadResults as error:
        print(f"assay-report: {error}", file=sys.stderr)
        return 2


def main() -> int:
    return run_command("assay-report", _run)


if __name__ == "__main__":
    sys.exit(main())

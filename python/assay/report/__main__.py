"""assay-report: a page and a summary from benchmark results, and a gate against older ones."""

import argparse
import sys
from pathlib import Path

from assay._files import write_atomically
from assay.report import gate, render
from assay.report.results import BadResults, merge, read_runs


def _percentage(text: str) -> float:
    value = float(text.removesuffix("%"))
    if not 0 < value < 1e6:
        raise argparse.ArgumentTypeError("must be a positive percentage")
    return value / 100


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="assay-report",
        description="Prints a Markdown summary of benchmark results, and writes a self-contained HTML page.",
        epilog="Exit codes: 0 done, 1 the gate of --against failed, 2 bad usage or unreadable input.",
    )
    parser.add_argument(
        "results", nargs="+", type=Path, metavar="RESULTS.json", help="from assay bench --benchmark_out=, or a folder"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="write report.html and summary.md here")
    parser.add_argument("--against", type=Path, metavar="OLD.json", help="earlier results, or a folder of reruns")
    parser.add_argument("--threshold", type=_percentage, metavar="PERCENT", help="the slowdown that fails (default: 3)")
    arguments = parser.parse_args()
    if arguments.threshold and not arguments.against:
        parser.error("--threshold needs --against")
    return arguments


def _report(arguments: argparse.Namespace) -> int:
    runs = merge([run for path in arguments.results for run in read_runs(path)])
    threshold = arguments.threshold or gate.DEFAULT_THRESHOLD
    changes = None
    if arguments.against:
        olds = merge(read_runs(arguments.against))
        for side, builds in (("old", olds), ("new", runs)):
            if len(builds) > 1:
                raise BadResults(f"--against needs {side} results from one build on one machine")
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
        return _report(arguments)
    except BadResults as error:
        print(f"assay-report: {error}", file=sys.stderr)
    except OSError as error:
        print(f"assay-report: cannot write to {arguments.output}: {error.strerror}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
